// Made-up task logs, for the report's benchmark and tests. The same options always give the same log.
import type { TaskRecord } from "../dist/observe/record.js";

export interface Shape {
  tasks: number;
  hosts: number;
  /** The work comes in this many batches, nine days apart. */
  batches: number;
  batchMinutes: number;
}

const START = Date.parse("2026-03-02T09:00:00Z");
const CAUSES = ["ValueError", "ValueError", "ValueError", "KeyError", "ZeroDivisionError", "time limit"];

export function* madeUpLog({ tasks, hosts, batches, batchMinutes }: Shape): Generator<TaskRecord> {
  let seed = 1;
  const random = (): number => {
    seed = (seed * 48_271) % 2_147_483_647;
    return seed / 2_147_483_647;
  };
  const iso = (time: number): string => new Date(time).toISOString();
  const hex = (): string => (random() * 2 ** 31 + 2 ** 31).toString(16).slice(0, 8);
  for (let index = 0; index < tasks; index++) {
    const batch = Math.floor((index * batches) / tasks);
    const done = (index * batches) / tasks - batch;
    // Slow to start and to end, as a batch is.
    const through = Math.acos(1 - 2 * done) / Math.PI;
    const ended = START + batch * 9 * 86_400_000 + through * batchMinutes * 60_000 + random() * 500;
    const runMs = Math.round(batchMinutes * 60 * Math.exp(2 * (random() + random() + random()) - 2));
    const host = Math.floor(random() * hosts * Math.min(1, 0.4 + 2 * through));
    const isSick = host === 6 && through > 0.5 && random() < 0.6;
    const luck = random();
    const outcome = isSick || luck < 0.004 ? "failed" : luck < 0.015 ? "canceled" : "succeeded";
    const cause = isSick ? "MemoryError" : (CAUSES[Math.floor(random() * CAUSES.length)] ?? null);
    const isTimed = outcome === "succeeded" || (outcome === "failed" && cause !== "time limit");
    yield {
      version: 1,
      task: hex() + hex() + hex() + hex(),
      function: index % 10 === 0 ? "calibrate" : "price",
      cores: index % 10 === 0 ? 4 : 1,
      gpus: 0,
      client: `Client|desk-${batch % 3}|made-up`,
      application: "Risk",
      session: String(batch + 1),
      symphonyTask: String(index + 1),
      host: isTimed ? `compute-${host + 1}.example.test` : null,
      instance: isTimed ? String(4000 + host) : null,
      package: "Risk-5d41402abc4b2a76",
      received: iso(ended - runMs - 60),
      sent: iso(ended - runMs - 40),
      ended: iso(ended),
      runMs: isTimed ? runMs : null,
      cpuMs: isTimed ? Math.round(runMs * 0.93) : null,
      peakMemoryBytes: isTimed ? Math.round(8e7 + random() * 4e8) : null,
      attempts: random() < 0.002 ? 2 : 1,
      outcome,
      cause: outcome === "failed" ? cause : null,
      calls: 1,
      succeededCalls: Number(outcome === "succeeded"),
      failedCalls: outcome === "failed" ? [[cause, 1]] : [],
    };
  }
}
