// What the task log, Symphony's tags and Scaler's GUI are told of a task. Every task here is made up.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { Instances, MAX_PROCESSORS } from "../../src/bridge/instances.js";
import { tagOf } from "../../src/dispatch/task-ids.js";
import { SoamError } from "../../src/errors.js";
import { recordOf } from "../../src/observe/record-of.js";
import { NO_USAGE } from "../../src/protocol/envelope.js";
import { checkTaskTag } from "../../src/soam/session-options.js";
import { root, scratch, succeed } from "../support/processes.js";

describe("the line of a batch of 10 calls", () => {
  const OK = { ok: true };
  const raised = (type) => ({ ok: false, raised: type });
  const ranOf = (...results) => ({
    ran: { results, runMs: 70, startUpMs: 50 },
    usage: { ...NO_USAGE, runMs: 70 },
  });
  const errorOf = (code, cause) => ({ error: new SoamError(code, ""), cause });
  const HELD_UP = { overrun: { run: 1, results: [OK, raised("A")] }, skip: [0, 1, 3, 4, 5, 6, 7, 8, 9] };

  function lineOf(ended, task = {}) {
    const whole = { label: {}, needs: {}, submittedAt: 0, callCount: 10, ...task };
    const attempt = { sentAt: 0, report: { run: 1 } };
    return recordOf({ task: whole, at: 0, status: "failed", attempt, ...ended }, "Risk", 0);
  }

  it.each([
    [
      "leaves out those that it hands back",
      ranOf(OK, raised("A"), raised("B"), raised("A")),
      {},
      "4 1 A,2,B,1",
    ],
    [
      "fails all that were wanted when it is killed",
      errorOf("KILLED", "killed"),
      { skip: [2] },
      "9 0 killed,9",
    ],
    ["has none when each goes again alone", errorOf("TASK_FAILED", "failed by the grid"), {}, "0 0 "],
    ["counts early results once", ranOf(OK, raised("A"), OK), HELD_UP, "3 2 A,1"],
    ["keeps early results when the slow call is cancelled", { status: "canceled" }, HELD_UP, "3 1 A,1"],
    ["keeps them when it has run again", { ...ranOf(OK), attempt: { sentAt: 0 } }, HELD_UP, "3 2 A,1"],
  ])("%s", (_, ended, task, expected) => {
    const { calls, succeededCalls, failedCalls } = lineOf(ended, task);
    expect(`${calls} ${succeededCalls} ${failedCalls}`).toBe(expected);
  });

  it("is cancelled, and has not failed, when its program closes", () => {
    expect(lineOf(errorOf("CLOSED"))).toMatchObject({ outcome: "canceled", calls: 10, failedCalls: [] });
  });

  it("has the calls' time without the start-up, and no figure that was not measured", () => {
    expect(lineOf(ranOf(OK, OK))).toMatchObject({ runMs: 20, cpuMs: null, peakMemoryBytes: null });
  });
});

it("lets processes share a task log, and write all of it as they exit", async () => {
  const file = join(scratch(), "tasks.jsonl");
  const source = `
    const { TaskLog } = await import(${JSON.stringify(join(root, "dist/observe/task-log.js"))});
    const log = await TaskLog.open(process.argv[1], { log: console });
    for (let n = 0; n < 6000; n++) {
      log.add({ task: process.pid + "/" + n, client: "x".repeat(400) });
      if (n % 1000 === 500) await new Promise((resolve) => setTimeout(resolve, 100));
    }
    process.exit();`;
  await Promise.all(
    [1, 2, 3].map(() => succeed(process.execPath, ["--input-type=module", "-e", source, file])),
  );
  const lines = readFileSync(file, "utf8").split("\n").filter(Boolean);
  expect([lines.length, new Set(lines.map((line) => JSON.parse(line).task)).size]).toEqual([18_000, 18_000]);
});

it.each([
  [undefined, "0a1b"],
  ["price", "0a1b_price"],
  ["-é <b>\n.x", "0a1b__b_x"],
  ["x".repeat(256), `0a1b_${"x".repeat(123)}`],
])("tags a task of the function %j as Symphony allows", (text, tag) => {
  expect(checkTaskTag(tagOf({ id: "0a1b", label: { text } }))).toBe(tag);
});

describe("Scaler's processors", () => {
  function start(instances, number, report = {}) {
    const attempt = { host: "h", instance: String(number), report: { since: number, ...report } };
    const task = { state: "sent", job: { id: Buffer.from(`t${number}`) }, attempts: [attempt] };
    instances.observe({ type: "task-started", task });
    return task;
  }

  it("are the instances, each once, with the task that it has reported", () => {
    const instances = new Instances();
    for (const pid of "123") instances.note("h", pid, { runMs: 10, cpuMs: 5, peakMemoryBytes: 7 });
    const task = start(instances, 1, { cpu: { percent: 250 }, residentBytes: 9, isWaiting: true });
    const named = {
      taskId: task.job.id,
      taskAgeMs: 5000,
      cpuPercent: 250,
      residentBytes: 9,
      isSuspended: true,
    };
    expect(instances.load(4, 2, 5001)).toMatchObject({
      running: [["t1", { pid: 1, hasTask: true, isStarting: false, ...named }]],
      processors: [
        { pid: 3, hasTask: true, cpuPercent: 50, residentBytes: 7 },
        { pid: 2, hasTask: false, cpuPercent: 0 },
      ],
    });
    instances.observe({ type: "transition", task, from: "sent", to: "queued" });
    expect(instances.load(4, 0, 0).running).toEqual([]);
  });

  it("are only those of the longest-running tasks on a large grid", () => {
    const instances = new Instances();
    instances.note("idle", "1", NO_USAGE);
    const [first] = Array.from({ length: 10_000 }, (_, number) => start(instances, number));
    instances.observe({ type: "transition", task: first, from: "sent", to: "answering" });
    const { running, processors } = instances.load(10_000, 9999, 10_000);
    expect([running.map(([, { pid }]) => pid), processors]).toEqual([
      Array.from({ length: MAX_PROCESSORS }, (_, index) => index + 1),
      [],
    ]);
  });
});
