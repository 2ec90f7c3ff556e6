// Feeds a plan's tasks and cancels to the clients, and injects its faults.
import { appendFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { ignore } from "../../dist/support/waits.js";
import { INJECTORS } from "./faults.js";
import { CLIENTS, type PlannedTask, WINDOW } from "./plan.js";
import { scalerProgram, type Testbed } from "./testbed.js";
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
async function feed(
  testbed: Testbed,
  { plan: { tasks }, ledger }: Findings,
  mending: Mending,
): Promise<void> {
  const cancels = tasks
    .flatMap(({ cancelAt }, number) => (cancelAt === undefined ? [] : [{ number, cancelAt }]))
    .sort((a, b) => b.cancelAt - a.cancelAt);
  const tasksPerSample = Math.max(FEWEST_TASKS_PER_SAMPLE, Math.floor(tasks.length / SAMPLES));
  const stalled = setTimeout(
    () => testbed.fail(new Error(`No task ended for ${STALL_MS / 1000} s.`)),
    STALL_MS,
  );
  let next = 0;
  let sampleAt = 0;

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
        testbed.bridge.sample(ended);
        sampleAt = ended + tasksPerSample;
      }
      if (ended % Math.ceil(tasks.length / PROGRESS_LINES) === 0)
        console.error(`== ${ended} tasks have ended`);
      topUp();
    }
  };
  const clients = Array.from({ length: CLIENTS }, (_, index) => {
    const argv = [scalerProgram("python"), "bench/soak/client.py", testbed.links.clients.address];
    const client = testbed.keep(`client-${index}`, argv, "pipes");
    client.stdin?.on("error", ignore);
    createInterface(client.stdout as Readable).on("line", (line) => {
      try {
        if (!testbed.signal.aborted) onReport(JSON.parse(line) as Report);
      } catch (error) {
        testbed.fail(error);
      }
    });
    return client;
  });

  try {
    await testbed.until(() => testbed.bridge.hasJoined);
    topUp();
    await testbed.until(() => ledger.counts.ended === tasks.length);
  } finally {
    clearTimeout(stalled);
  }
}

/** Each fault waits until it has a victim, so one that follows another comes as soon as the victim is back. */
async function injectFaults(
  testbed: Testbed,
  { plan, ledger, struck }: Findings,
  mending: Mending,
): Promise<void> {
  for (const fault of plan.faults) {
    await testbed.until(() => ledger.counts.ended >= fault.at);
    await sleep(fault.delayMs, undefined, { signal: testbed.signal });
    await testbed.until(() => {
      if (ledger.outstanding === 0) return true;
      const injected = INJECTORS[fault.kind](testbed, fault);
      if (!injected) return false;
      struck.push(fault.kind);
      const { mended } = injected;
      if (mended) {
        mending.add(mended);
        mended.then(() => mending.delete(mended), testbed.fail);
      }
      const line = `${new Date().toISOString()} after ${ledger.counts.ended} tasks, ${fault.kind}: ${injected.victim}\n`;
      appendFileSync(join(testbed.processes.folder, "faults.log"), line);
      return true;
    });
  }
  await Promise.all(mending);
}

export async function run(testbed: Testbed, findings: Findings): Promise<void> {
  await testbed.start(findings.ledger);
  const mending: Mending = new Set();
  try {
    await Promise.all([feed(testbed, findings, mending), injectFaults(testbed, findings, mending)]);
  } finally {
    findings.samples = testbed.bridge.samples;
  }
  await testbed.stop();
}
