// Feeds a plan's tasks and cancels to the clients, and lets its faults loose.
import { appendFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { ignore } from "../../dist/support/waits.js";
import { STRIKES } from "./faults.js";
import { CLIENTS, type PlannedTask, WINDOW } from "./plan.js";
import { type Rig, scalerProgram } from "./rig.js";
import type { Findings } from "./verdict.js";

type Report = { number: number; id: string } | { number: number; outcome: string };
/** The outages that have not ended yet. */
type Mending = Set<Promise<void>>;

/** Far longer than any fault takes to mend, so a lost task need not use up the whole bound. */
const STALL_MS = 120_000;
const SAMPLES = 200;
const FEWEST_TASKS_PER_SAMPLE = 40;
const PROGRESS_LINES = 10;

/** Resolves once every task has ended. */
async function feed(rig: Rig, { plan: { tasks }, ledger }: Findings, mending: Mending): Promise<void> {
  const cancels = tasks
    .flatMap(({ cancelAt }, number) => (cancelAt === undefined ? [] : [{ number, cancelAt }]))
    .sort((a, b) => b.cancelAt - a.cancelAt);
  const tasksPerSample = Math.max(FEWEST_TASKS_PER_SAMPLE, Math.floor(tasks.length / SAMPLES));
  const stalled = setTimeout(() => rig.fail(new Error(`No task ended for ${STALL_MS / 1000} s.`)), STALL_MS);
  let [next, sampleAt] = [0, 0];

  const order = (number: number, verb: string): void => {
    const { client, detail } = tasks[number] as PlannedTask;
    clients[client]?.stdin?.write(`${verb} ${number} ${detail}\n`);
  };
  const topUp = (): void => {
    for (; next < tasks.length && ledger.outstanding < WINDOW; next++) {
      ledger.submitted(next);
      order(next, (tasks[next] as PlannedTask).kind);
    }
    for (let due = cancels.at(-1); due && due.cancelAt <= ledger.counts.ended; due = cancels.at(-1)) {
      if (ledger.cancelling(due.number)) order(due.number, "cancel");
      cancels.pop();
    }
  };
  const onReport = (report: Report): void => {
    if ("id" in report) ledger.identified(report.number, report.id);
    else {
      ledger.ended(report.number, report.outcome);
      const { ended } = ledger.counts;
      stalled.refresh();
      // Answers still reach the clients during an outage, when the bridge has fewer threads and descriptors.
      if (ended >= sampleAt && mending.size === 0) {
        rig.bridge.sample(ended);
        sampleAt = ended + tasksPerSample;
      }
      if (ended % Math.ceil(tasks.length / PROGRESS_LINES) === 0)
        console.error(`== ${ended} tasks have ended`);
      topUp();
    }
  };
  const clients = Array.from({ length: CLIENTS }, (_, index) => {
    const argv = [scalerProgram("python"), "bench/soak/client.py", rig.links.clients.address];
    const client = rig.keep(`client-${index}`, argv, "pipes");
    client.stdin?.on("error", ignore);
    createInterface(client.stdout as Readable).on("line", (line) => {
      try {
        if (!rig.signal.aborted) onReport(JSON.parse(line) as Report);
      } catch (error) {
        rig.fail(error);
      }
    });
    return client;
  });

  try {
    await rig.until(() => rig.bridge.hasJoined);
    topUp();
    await rig.until(() => ledger.counts.ended === tasks.length);
  } finally {
    clearTimeout(stalled);
  }
}

/** Each fault waits for a victim, so one that follows another strikes as soon as that has one again. */
async function disturb(rig: Rig, { plan, ledger, struck }: Findings, mending: Mending): Promise<void> {
  for (const fault of plan.faults) {
    await rig.until(() => ledger.counts.ended >= fault.at);
    await sleep(fault.delayMs, undefined, { signal: rig.signal });
    await rig.until(() => {
      if (ledger.outstanding === 0) return true;
      const blow = STRIKES[fault.kind](rig, fault);
      if (!blow) return false;
      struck.push(fault.kind);
      const { mended } = blow;
      if (mended) {
        mending.add(mended);
        mended.then(() => mending.delete(mended), rig.fail);
      }
      const line = `${new Date().toISOString()} after ${ledger.counts.ended} tasks, ${fault.kind}: ${blow.victim}\n`;
      appendFileSync(join(rig.family.folder, "faults.log"), line);
      return true;
    });
  }
  await Promise.all(mending);
}

export async function run(rig: Rig, findings: Findings): Promise<void> {
  await rig.start(findings.ledger);
  const mending: Mending = new Set();
  try {
    await Promise.all([feed(rig, findings, mending), disturb(rig, findings, mending)]);
  } finally {
    findings.samples = rig.bridge.samples;
  }
  await rig.stop();
}
