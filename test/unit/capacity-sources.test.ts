import { expect, test } from "vitest";
import { waitingTasks } from "../../src/capacity/sources/scaler.js";
import { writeMessage } from "../../src/scaler/capnp.js";
import { readReport } from "../../src/scaler/monitor.js";
import { newWorkerIdentity } from "../../src/scaler/scheduler.js";
import { hostsOfTasks, locateRunningTasks } from "../../src/symphony/hosts.js";

const native = (sent, busyProcessors) => ({ identity: "Worker|NAT|0f", sent, queued: 0, busyProcessors });
const bridge = (sent, queued) => ({
  identity: newWorkerIdentity("any|name"),
  sent,
  queued,
  busyProcessors: 0,
});

test.each([
  ["no worker", 7, [], undefined, 7],
  ["tasks queued in workers", 2, [native(10, 1), native(5, 1)], undefined, 15],
  ["one slow task (report 2)", 0, [native(1, 1), native(0, 0)], undefined, 0],
  ["a task that is newer than the heartbeat", 0, [native(1, 0)], undefined, 0],
  ["a heartbeat that is older than the result", 3, [native(0, 1)], undefined, 3],
  ["a parent that waits for its child", 0, [native(2, 2)], undefined, 0],
  ["a bridge's margin", 0, [bridge(6, 0)], { running: 4, pending: 2 }, 2],
  ["a bridge whose heartbeat is old", 0, [bridge(100, 0)], { running: 4, pending: 2 }, 96],
  ["a bridge behind another client's tasks", 0, [bridge(2, 0)], { running: 4, pending: 2 }, 2],
  ["a bridge beside another client's tasks", 0, [bridge(2, 0)], { running: 4, pending: 0 }, 0],
  ["a bridge on an unnamed application", 0, [bridge(100, 94), native(3, 1)], undefined, 96],
])("Scaler's demand with %s", (_, inactive, workers, grid, waiting) => {
  const running = workers.reduce((sum, { sent }) => sum + sent, 0);
  expect(waitingTasks({ inactive, running, workers }, grid)).toBe(waiting);
});

test("a report without counts is an error, and another message with its tag is no report", () => {
  const message = (pointer) =>
    writeMessage({ data: Uint8Array.of(16), pointers: [{ pointers: Array(6).fill(pointer) }] });
  expect(() => readReport(message({ pointers: [null] }))).toThrow(/no counts/);
  expect(readReport(message(Buffer.from("task")))).toBeUndefined();
});

// Made up: no real output of soamview task has been published.
test.each([
  ["TASK STAT HOST\n1 running A.example.com\n2 running b\n3 running a\n", ["a", "b", "a"]],
  ["TASK HOST STAT\n1 b running\n", ["b"]],
  ["TASK STAT HOST\n1 running a\n2 running compute*\n", undefined],
  ["TASK STAT HOST TAG\n1 running a b\n", undefined],
  ["TASK STAT\n1 running\n", undefined],
  ["No tasks found.\n", []],
  ["Unknown option\n", undefined],
])("the hosts of %j", (text, hosts) => {
  expect(hostsOfTasks(text, new Set(["a", "b"]))).toEqual(hosts);
});

test.each([
  ["has ended meanwhile", 8, ["a"]],
  ["has not ended", 7, undefined],
])("a running task that is not listed, and %s", async (_, done, hosts) => {
  const sessions = (count) => `SESSION STAT PRI DONE RUN\n1 open 1 ${count} 2\n`;
  const answers = [sessions(7), "TASK HOST\n9 a\n", sessions(done)];
  const commands = { attempt: async () => ({ status: 0, stdout: answers.shift(), stderr: "" }) };
  expect(await locateRunningTasks(commands, "Risk", new Set(["a"]))).toEqual(hosts);
});
