import { expect, test } from "vitest";
import { ScalerMembership } from "../../src/capacity/sources/scaler.js";
import { demandOf, waitingTasks } from "../../src/capacity/sources/scaler-backlog.js";
import { SymphonyMembership } from "../../src/capacity/sources/symphony.js";
import { writeMessage } from "../../src/scaler/capnp.js";
import { newSiblingIdentity, newWorkerIdentity } from "../../src/scaler/identity.js";
import { readReport } from "../../src/scaler/monitor.js";
import { viewApplication } from "../../src/symphony/applications.js";
import { locateRunningTasks, parseTasks } from "../../src/symphony/hosts.js";
import { NEVER } from "../support/capacity-world.js";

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

const tasks = (gpus, waiting, sent, running) => ({ cores: 1, gpus, waiting, sent, running });

test.each([
  [
    "GPU tasks that are pending behind running ones",
    [tasks(0, 0, 100, 100), tasks(1, 392, 8, 0)],
    0,
    true,
    [[1, 400]],
  ],
  ["tasks that are not known to run", [tasks(0, 50, 108, 0)], 0, true, [[0, 58]]],
  ["tasks that the scheduler keeps from it", [tasks(0, 0, 100, 100)], 400, true, []],
  ["a full queue", [tasks(0, 0, 100, 100)], 400, false, [[0, 400]]],
])("Scaler's demand by the note of a bridge with %s", (_, classes, inactive, hasRoom, pending) => {
  const sent = classes.reduce((sum, each) => sum + each.waiting + each.sent, 0);
  const demand = demandOf(
    { inactive, running: sent, workers: [bridge(sent, 0)] },
    {
      size: { cores: 1, gpus: 0, memoryMiB: 0 },
      grid: { running: 100, pending: classes.reduce((sum, each) => sum + each.sent, -100) },
      bridges: [{ classes, hasRoom, capabilities: ["cores"] }],
    },
  );
  expect(demand.pending.map(({ gpus, count }) => [gpus, count])).toEqual(pending);
  expect(demand.ignored).toHaveLength(Number(inactive > 0 && hasRoom));
});

test("a bridge's workers count as one", async () => {
  const first = bridge(2, 5);
  const workers = [first, { ...bridge(8, 1), identity: newSiblingIdentity(first.identity) }];
  expect(waitingTasks({ inactive: 0, running: 10, workers })).toBe(6);
  const membership = new ScalerMembership({ read: async () => ({ workers }) }, 1);
  expect(await membership.list(NEVER)).toMatchObject([{ cores: 1, usedCores: 1 }]);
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
  ["TASK STAT PID\n1 running 4711\n", undefined],
  ["TASK STAT INSTANCE\r\n1 running a:4711\r\n2 running 4711@b.example.com\r\n", ["a", "b"]],
  ["No tasks found.\n", []],
  ["Unknown option\n", undefined],
])("the hosts of %j", (text, hosts) => {
  expect(parseTasks(text, new Set(["a", "b", "4711"]))?.map(({ host }) => host)).toEqual(hosts);
});

test.each([
  ["has ended meanwhile", 8, [{ id: "Risk:1:9", host: "a" }]],
  ["has not ended", 7, undefined],
])("a running task that is not listed, and %s", async (_, done, hosts) => {
  const sessions = (count) => `SESSION STAT PRI DONE RUN\n1 open 1 ${count} 2\n`;
  const answers = [sessions(7), "TASK HOST\n9 a\n", sessions(done)];
  const commands = { attempt: async () => ({ status: 0, stdout: answers.shift(), stderr: "" }) };
  expect(await locateRunningTasks(commands, "Risk", new Set(["a"]))).toEqual(hosts);
});

/** Commands that print made-up text, by the first words of their arguments. */
function commandsSaying(answers) {
  const commands = {
    asked: [],
    until: () => commands,
    async attempt(_, args) {
      commands.asked.push(args.join(" "));
      const [, answer] = Object.entries(answers).find(([start]) => args.join(" ").startsWith(start));
      if (answer instanceof Error) throw answer;
      return { status: 0, stdout: answer, stderr: "" };
    },
  };
  return commands;
}

function membershipOver(commands, logged = []) {
  const logAt = (level) => (text) => logged.push(`${level}: ${text}`);
  return new SymphonyMembership(commands, "Risk", 1, { info: logAt("info"), warn: logAt("warn") });
}

test.each([
  ["Pending tasks in suspended sessions: 9\nPending tasks in open sessions:   4\nRunning tasks:  2", 4],
  ["Pending tasks in suspended sessions: 9\nRunning tasks: 2", null],
  ["Pending tasks: 5\nRunning tasks: 2", 5],
])("the pending tasks of %j", async (text, pending) => {
  const { tasks } = await viewApplication(commandsSaying({ app: text }), "Risk");
  expect(tasks).toMatchObject({ pending, running: 2 });
});

test.each([
  ["its own application has tasks", 1, 4],
  ["only another application has", 0, 0],
])("a CLOSED host, where soamview gives process ids alone and %s", async (_, pending, usedCores) => {
  const commands = commandsSaying({
    resource: '"NAME","status","ncpus"\n"a","CLOSED","4"\n',
    "app Risk": `Pending tasks in open sessions: ${pending}\nRunning tasks: 0\n`,
    app: "APPLICATION STATUS CONSUMER\nOther enabled /Other\n",
    session: "SESSION STAT PRI DONE RUN\n1 open 1 0 1\n",
    task: "TASK STAT PID\n1 running 4711\n",
  });
  expect(await membershipOver(commands).list(NEVER)).toEqual([
    { name: "a", state: "closed", cores: 4, usedCores, tasks: undefined },
  ]);
});

test.each([
  ["No resource found", /^info: This logon can probably close hosts/],
  ["Not authorized to perform this operation.", /^warn: This logon may not close hosts.*egosh user logon/],
  ["Permission denied", /^warn: This logon may not close hosts/],
  ["user account:", /^warn: This logon may not close hosts/],
  ["Error 17", /^warn: Cannot tell whether.*"Error 17".*egosh user logon/],
  ["", /^warn: Cannot tell whether/],
  [new Error("egosh is not on PATH."), /^warn: Cannot tell whether.*not on PATH/],
])("the check of the logon, when egosh says %j", async (answer, message) => {
  const commands = commandsSaying({ resource: answer });
  const logged = [];
  await membershipOver(commands, logged).checkPermission(NEVER);
  expect(logged).toEqual([expect.stringMatching(message)]);
  expect(commands.asked).toEqual([expect.stringMatching(/^resource close soam-bridge-check-\w{10}$/)]);
});
