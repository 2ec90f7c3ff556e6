import { randomUUID } from "node:crypto";
import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { Dispatcher } from "../../src/dispatch/dispatcher.js";
import { RUNNER_SESSION_TYPE, RunnerClient } from "../../src/dispatch/runner-client.js";
import { SoamError } from "../../src/errors.js";
import { BytesMessage, connect } from "../../src/index.js";
import { seal, unseal } from "../../src/protocol/envelope.js";
import { deferred } from "../../src/support/waits.js";
import { openGate } from "../support/gate.js";
import { pythonOf, startGrid } from "../support/grid.js";
import { succeed } from "../support/processes.js";
import { AS_POOL } from "../support/simulated-grid.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  grid = await startGrid({ hosts: 2, slots: 2 });
  process.env.SOAM_HOME = grid.home;
  await grid.deploy("Runner");
});
afterAll(() => grid.stop());

/** The inputs of a Scaler task, from Python expressions for its function and arguments. */
async function pickled(...expressions) {
  const source = `import cloudpickle, json, os, socket, subprocess, sys
from scaler.client.serializer.default import DefaultSerializer
for value in [DefaultSerializer(), ${expressions.join(", ")}]: print(cloudpickle.dumps(value).hex())`;
  const lines = (await succeed(pythonOf("newest"), ["-c", source])).trim().split("\n");
  return lines.map((line) => Buffer.from(line, "hex"));
}

const unpickle = async (input) =>
  (
    await succeed(
      pythonOf("newest"),
      ["-c", "import pickle, sys; print(repr(pickle.load(sys.stdin.buffer)))"],
      { input },
    )
  ).trim();

async function open() {
  const connection = await connect("Runner");
  onTestFinished(() => connection.close());
  const session = await connection.createSession({ type: RUNNER_SESSION_TYPE });
  const sent = [];
  const send = async (envelope) =>
    unseal((await session.submit(new BytesMessage(envelope), new BytesMessage())).payload);
  const runner = new RunnerClient({
    submit: (input, ...rest) => {
      sent.push(input.payload.length);
      return session.submit(input, ...rest);
    },
  });
  const dispatcher = new Dispatcher({
    ...AS_POOL,
    application: "Runner",
    observers: [],
    view: { list: async () => undefined, survey: async () => ({}) },
    live: false,
    quarantine: { list: async () => [] },
    readCredentials: async () => ({}),
    createSession: async () => ({ session, runner, options: {} }),
    answer: ({ job }, { ran, error }) => (ran ? job.resolve(ran) : job.reject(error)),
  });
  await dispatcher.start({});
  const close = () =>
    Promise.all([dispatcher.close(new SoamError("CLOSED", "Closed."), {}), session.close()]);
  onTestFinished(close);
  const runOne = async (inputs, kind = "scaler") => {
    const job = deferred();
    const work = { settings: { kind }, calls: [inputs] };
    dispatcher.submit({
      id: randomUUID(),
      owner: "test",
      client: "test",
      label: { text: undefined },
      priority: 0,
      needs: { cores: 1, gpus: 0 },
      work,
      job,
    });
    const { results, ...origin } = await job.promise;
    return { ...origin, ...results[0] };
  };
  return {
    runOne,
    close,
    sent,
    send,
    call: (inputs) => runOne(inputs.map((bytes) => ({ bytes }))),
  };
}

it("names its host, instance and run time", async () => {
  const result = await (await open()).call(
    await pickled('lambda: (os.environ["SOAM_BRIDGE_HOST"], os.getppid(), os.getpgrp() == os.getpid())'),
  );
  expect(await unpickle(result.output)).toBe(`('${result.host}', ${result.instance}, True)`);
  expect(result.runMs).toBeGreaterThanOrEqual(result.usage.runMs);
  expect(result.usage.runMs).toBeGreaterThan(0);
});

it("completes a call that raises as one Symphony task, with no retry", async () => {
  const { call } = await open();
  const before = await grid.status("Runner");
  const result = await call(await pickled("lambda: 1 / 0"));
  expect([result.ok, await unpickle(result.output)]).toEqual([
    false,
    "ZeroDivisionError('division by zero')",
  ]);
  expect(await grid.status("Runner")).toMatchObject({ done: before.done + 1, blockedHosts: [] });
});

it("answers each call of a batch, from one long-lived Python", async () => {
  const blobs = await pickled("os.getpid", "lambda: [][0]");
  const calls = [1, 2, 1].map((blob) => [{ blob: 0 }, { blob }]);
  const reply = await (await open()).send(seal({ op: "run", kind: "scaler", calls }, blobs));
  expect(reply.body.results.map(({ ok }) => ok)).toEqual([true, false, true]);
  expect(reply.blobs[2]).toEqual(reply.blobs[0]);
});

it("refuses a kind that is not allowed, another version, and what is no envelope", async () => {
  const { send, runOne } = await open();
  await expect(runOne([], "shell")).rejects.toMatchObject({
    code: "REFUSED",
    message: expect.stringMatching(/not allow "shell".*allows: scaler/),
  });
  const later = seal({ op: "probe" });
  later.writeUInt16LE(2, 4);
  expect((await send(later)).body).toMatchObject({
    status: "refused",
    reason: expect.stringMatching(
      /client's envelopes have version 2, and the runner's version 1\. Upgrade the runner/,
    ),
  });
  expect((await send(Buffer.from("hello"))).body.reason).toMatch(/not a soam-bridge envelope/);
});

it("says that it lacks an input before it runs anything", async () => {
  const gate = await openGate();
  const blobs = await pickled(`lambda: socket.create_connection(("127.0.0.1", ${gate.port})).close()`);
  const calls = [
    [{ blob: 0 }, { blob: 1 }],
    [{ blob: 0 }, { id: "cold" }],
  ];
  expect((await (await open()).send(seal({ op: "run", kind: "scaler", calls }, blobs))).body).toMatchObject({
    status: "missing",
    ids: ["cold"],
  });
  expect(gate.arrivals()).toBe(0);
});

it("gives each task its own value of an input that Python has kept, wherever that stands", async () => {
  const blobs = await pickled(
    "lambda *lists: [each.pop() for each in lists]",
    '[bytes(70_000), "a"]',
    '[bytes(70_000), "b"]',
    '["s"]',
  );
  const orders = ["ab", "ab", "ab", "ba", "ba", "bs", "b", "aa", "aa", "sa", "ab"];
  const calls = orders.map((order) =>
    [0, 1, ...[...order].map((name) => 2 + "abs".indexOf(name))].map((blob) => ({ blob })),
  );
  const reply = await (await open()).send(seal({ op: "run", kind: "scaler", calls }, blobs));
  const values = await Promise.all(reply.blobs.map(unpickle));
  expect(values.map((value) => value.replace(/\W/g, ""))).toEqual(orders);
});

it("sends a large input for each instance, not for each task, and keeps sessions apart", async () => {
  const [serializer, length, large] = await pickled("len", "bytes(300_000)");
  const inputs = [{ bytes: serializer }, { bytes: length }, { id: "large", bytes: large }];
  const { runOne, sent } = await open();
  const results = await Promise.all(Array.from({ length: 200 }, () => runOne(inputs)));
  expect(new Set(results.map(({ output }) => output.toString("hex"))).size).toBe(1);
  expect(await unpickle(results[0].output)).toBe("300000");
  // A resend may land on an instance that is warm already, so four instances can take more than four.
  expect(sent.filter((size) => size > large.length).length).toBeLessThanOrEqual(20);

  const calls = [[{ id: "large" }]];
  expect((await (await open()).send(seal({ op: "run", kind: "scaler", calls }))).body.status).toBe("missing");
});

it("passes a large input to each Python once, whether or not tasks can change it", async () => {
  const read = '__import__("re").findall("rchar: (.*)", open("/proc/self/io").read())[0]';
  const [serializer, task, text, list] = await pickled(
    `lambda *_: f"<{os.getpid()} {${read.replaceAll('"', "'")}}>"`,
    '"x" * 2**20',
    "[bytes(2**20)]",
  );
  const inputs = [{ bytes: serializer }, { bytes: task }, { id: "a", bytes: text }, { id: "b", bytes: list }];
  const { runOne, sent } = await open();
  const readSoFar = new Map();
  const warmReads = [];
  for (let round = 0; round < 40; round++) {
    const [, pid, total] = /<(\d+) (\d+)>/.exec((await runOne(inputs)).output.toString("latin1"));
    if (readSoFar.has(pid) && sent.at(-1) < 2 ** 20) warmReads.push(total - readSoFar.get(pid));
    readSoFar.set(pid, total);
  }
  expect(warmReads.length).toBeGreaterThan(0);
  expect(Math.max(...warmReads)).toBeLessThan(2 ** 16);
});

it.each([
  ["its session closes", ({ close }) => close()],
  ["its instance is killed", ({ runner }) => process.kill(runner, "SIGKILL")],
])("ends a task that holds the interpreter's lock, and its children, when %s", async (_, end) => {
  const { close, call } = await open();
  const gate = await openGate();
  // The child shares the gate's socket, which closes only once both have gone.
  const task = `lambda: (lambda gate: (
    subprocess.Popen(["sleep", "1000"], pass_fds=[gate.fileno()]),
    gate.sendall(json.dumps({"runner": os.getppid()}).encode() + b"\\n"),
    sum(range(10**15))))(socket.create_connection(("127.0.0.1", ${gate.port})))`;
  const called = call(await pickled(task)).catch((error) => error.code);
  const { runner, gone } = await gate.next();
  await end({ close, runner });
  await gone;
  await close();
  expect(await called).toBe("CLOSED");
});

it("gives a new session a new Python, so that upgraded modules are seen", async () => {
  const inputs = await pickled('lambda: sys.modules.setdefault("seen", os.urandom(8).hex())');
  const marksOf = async ({ call }) => {
    const marks = new Set();
    for (let round = 0; round < 12; round++) marks.add((await call(inputs)).output.toString("hex"));
    return marks;
  };
  const before = await marksOf(await open());
  const after = await marksOf(await open());
  expect(before.size).toBeLessThanOrEqual(4);
  expect([...after].filter((mark) => before.has(mark))).toEqual([]);
});

it("keeps one Python for the sessions that were open before it started", async () => {
  const inputs = await pickled("lambda: (os.getppid(), os.getpid())");
  const sessions = [await open(), await open()];
  const seen = new Map();
  for (let round = 0; round < 24; round++) {
    const { instance, output } = await sessions[Math.floor(round / 6) % 2].call(inputs);
    seen.set(output.toString("hex"), instance);
  }
  expect(seen.size).toBe(new Set(seen.values()).size);
});
