import { randomBytes } from "node:crypto";
import { BytesMessage, connect, SoamError, TaskFailedError } from "soam-bridge";
import { afterAll, afterEach, beforeAll, describe, expect, it, onTestFinished, vi } from "vitest";
import { EXTREMES, Order } from "../fixtures/messages.js";
import { openGate } from "../support/gate.js";
import { startGrid } from "../support/grid.js";
import { fixture, root, run } from "../support/processes.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  grid = await startGrid();
  process.env.SOAM_HOME = grid.home;
  await Promise.all([
    grid.registerService("Orders"),
    grid.registerService("Echo", { env: { ECHO: "default-message" } }),
  ]);
});
afterAll(() => grid.stop());
afterEach(() => vi.unstubAllEnvs());

async function open(application, options) {
  const connection = await connect(application);
  onTestFinished(() => connection.close());
  const session = await connection.createSession(options);
  const ask = (...order) => session.submit(new Order(...order), new Order());
  return { connection, session, ask };
}

const program = (source, env = grid.env) =>
  run(
    process.execPath,
    ["--expose-gc", "--input-type=module", "-e", `import * as soam from "soam-bridge";\n${source}`],
    {
      env,
      cwd: root,
    },
  );

async function expectEachReplyMatches(session, count) {
  const payloads = Array.from({ length: count }, (_, index) => Buffer.from(`task ${index}`));
  const replies = await Promise.all(
    payloads.map((each) => session.submit(new BytesMessage(each), new BytesMessage())),
  );
  expect(replies.map(({ payload }) => String(payload))).toEqual(payloads.map(String));
}

describe("messages", () => {
  it.each([0, 1, 64, 20_000_000])("echoes %i bytes", async (size) => {
    const { session } = await open("Echo");
    const payload = randomBytes(size);
    const output = new BytesMessage();
    expect(await session.submit(new BytesMessage(payload), output)).toBe(output);
    expect(output.payload.equals(payload)).toBe(true);
  });

  it("sends just the viewed part of a Uint8Array", async () => {
    const { session } = await open("Echo");
    const view = new Uint8Array([1, 2, 3, 4, 5]).subarray(1, 3);
    expect([...(await session.submit(new BytesMessage(view), new BytesMessage())).payload]).toEqual([2, 3]);
  });

  it("is unharmed when the caller frees its buffer at once", async () => {
    const finished = await program(`
      const connection = await soam.connect("Echo");
      const session = await connection.createSession();
      const replies = Array.from({ length: 4 }, () => {
        const payload = new Uint8Array(40e6).fill(9);
        const reply = session.submit(new soam.BytesMessage(payload), new soam.BytesMessage());
        new ReadableStream({ type: "bytes", start: (controller) => controller.enqueue(payload) });
        gc();
        return reply;
      });
      console.log((await Promise.all(replies)).every(({ payload }) => payload.equals(Buffer.alloc(40e6, 9))));
      await connection.close();`);
    expect(finished).toMatchObject({ status: 0, stdout: "true\n" });
  });

  it("is unharmed when a worker thread is ended with sends queued", async () => {
    const inWorker = `import("soam-bridge").then(async (soam) => {
      const session = await (await soam.connect("Echo")).createSession();
      const send = () => session.submit(new soam.BytesMessage(Buffer.alloc(30e6, 1)), new soam.BytesMessage());
      await send();
      send(), send();
      (await import("node:worker_threads")).parentPort.postMessage("sent");
    })`;
    const finished = await program(`
      import { once } from "node:events";
      import { Worker } from "node:worker_threads";
      const worker = new Worker(${JSON.stringify(inWorker)}, { eval: true });
      await once(worker, "message");
      await worker.terminate();
      const connection = await soam.connect("Echo");
      const session = await connection.createSession();
      console.log((await session.submit(new soam.BytesMessage(Buffer.alloc(90e6)), new soam.BytesMessage())).payload.length);
      await connection.close();`);
    expect(finished).toMatchObject({ status: 0, stdout: "90000000\n" });
  });

  it.each(["data-block", "length-prefixed"])(
    "carries bytes as %s, which no other encoding reads",
    async (encoding) => {
      const name = `Echo${encoding.length}`;
      await grid.registerService(name, { env: { ECHO: encoding } });
      const { session } = await open(name, { type: "NoRetries" });
      const as = (payload) => new BytesMessage(payload, { encoding });
      expect(String((await session.submit(as(Buffer.from("abc")), as())).payload)).toBe("abc");
      await expect(session.submit(new BytesMessage(), as())).rejects.toThrow(/but found a byte array/);
    },
  );

  it("says that this SDK lacks writeByteArray", async () => {
    const { session } = await open("Echo");
    const input = new BytesMessage(Buffer.alloc(1), { encoding: "byte-array" });
    await expect(session.submit(input, new BytesMessage())).rejects.toThrow(/This SDK lacks writeByteArray/);
  });

  it("round-trips the extremes of every type", async () => {
    const { ask } = await open("Orders");
    expect((await ask("echo", null, ...EXTREMES)).fields).toEqual(EXTREMES);
  });

  it.each([
    ["Int8", 128],
    ["Uint16", -1],
    ["Int32", 1.5],
    ["Int64", 1],
    ["Uint64", -1n],
    ["Boolean", "yes"],
    ["Double", "1"],
    ["String", 5],
    ["ByteArray", "text"],
  ])("refuses to write as %s the value %s", async (type, value) => {
    const { ask } = await open("Orders");
    await expect(ask("echo", null, [type, value])).rejects.toMatchObject({ code: "INVALID_ARGUMENT" });
  });

  it("names a read of the wrong type, past the end, or after onDeserialize", async () => {
    const { session, ask } = await open("Orders");
    const reading = (action, onDeserialize) =>
      session.submit(new Order(action), { onSerialize() {}, onDeserialize });
    await expect(reading("echo", (stream) => stream.readInt32())).rejects.toThrow(
      /32-bit integer, but found a string/,
    );
    await expect(reading("silence", (stream) => stream.readString())).rejects.toThrow(/past the end/);
    await expect(reading("echo", async () => {})).rejects.toThrow(/must be synchronous/);
    const streams = [];
    await reading("echo", (stream) => streams.push(stream));
    expect(() => streams[0].readString()).toThrow(/only inside onDeserialize/);
    expect((await ask("echo", "still works")).value).toBe("still works");
  });

  it("refuses what is not a message, or is over 1 GiB", async () => {
    const { session } = await open("Echo");
    await expect(session.submit(Buffer.alloc(1), new BytesMessage())).rejects.toThrow(/Expected a Message/);
    await expect(session.submit(new BytesMessage())).rejects.toThrow(/Expected a Message/);
    const huge = new BytesMessage(Buffer.allocUnsafe(2 ** 30 + 1));
    await expect(session.submit(huge, new BytesMessage())).rejects.toMatchObject({ code: "LIMIT_EXCEEDED" });
  });
});

describe("matching responses to tasks", () => {
  const modes = [
    ["overlapped sends", {}],
    ["plain sends", { SOAM_BRIDGE_SEND: "sync" }],
    ["an SDK that refuses to overlap", { SOAM_LOCAL_QUIRKS: "no-overlap" }],
    ["an SDK whose state stays pending", { SOAM_LOCAL_QUIRKS: "stuck-pending" }],
  ];

  it.each(modes)("holds for 3,000 tasks at once with %s", async (_, env) => {
    for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
    await expectEachReplyMatches((await open("Echo")).session, 3000);
  });

  it.each(modes)("holds when responses overtake acknowledgements, with %s", async (_, env) => {
    const slow = await startGrid({ latency: 100 });
    onTestFinished(slow.stop);
    await slow.registerService("Echo", { env: { ECHO: "default-message" } });
    for (const [name, value] of Object.entries({ ...env, SOAM_HOME: slow.home })) vi.stubEnv(name, value);
    const { session } = await open("Echo");
    // The first round starts the instances, so that in the second they answer at once.
    await expectEachReplyMatches(session, 8);
    await expectEachReplyMatches(session, 8);
  });

  it("sends later tasks while the first is not yet acknowledged", async () => {
    const slow = await startGrid({ latency: 60_000 });
    onTestFinished(slow.stop);
    await slow.registerService("Orders");
    vi.stubEnv("SOAM_HOME", slow.home);
    const { ask, session } = await open("Orders");
    const gate = await openGate();
    const asked = Promise.allSettled([1, 2, 3, 4].map((label) => ask("hold", { port: gate.port, label })));
    // One at a time, the four would outlast this test's own limit.
    expect((await gate.several(4)).map(({ label }) => label).sort()).toEqual([1, 2, 3, 4]);
    await session.close();
    await asked;
  });

  it("does not hold a quick result behind a slow one", async () => {
    const { ask } = await open("Orders");
    const gate = await openGate();
    const slow = ask("hold", { port: gate.port, label: "slow" });
    const held = await gate.next();
    expect((await ask("echo", "quick")).value).toBe("quick");
    held.release();
    expect((await slow).value).toBe("slow");
  });
});

describe("failures", () => {
  it("gives a failed task the service's own message and code", async () => {
    const { ask } = await open("Orders");
    const error = await ask("fail", "fatal").catch((thrown) => thrown);
    expect(error).toBeInstanceOf(TaskFailedError);
    expect(error).toBeInstanceOf(SoamError);
    expect(error).toMatchObject({ code: "TASK_FAILED", serviceMessage: "no use", serviceCode: 42 });
  });

  it("abandons only the wait on a signal or a timeout", async () => {
    const { session, ask } = await open("Orders");
    const gate = await openGate();
    const controller = new AbortController();
    const output = new Order("untouched");
    const aborted = session.submit(new Order("hold", { port: gate.port, label: 1 }), output, {
      signal: controller.signal,
    });
    const held = await gate.next();
    controller.abort("enough");
    await expect(aborted).rejects.toMatchObject({ name: "AbortError", code: "ABORTED", cause: "enough" });
    held.release();
    await held.gone;

    const timed = session.submit(new Order("hold", { port: gate.port }), new Order(), { timeoutMs: 1 });
    await expect(timed).rejects.toMatchObject({ code: "TIMEOUT" });
    await gate.next();
    expect((await ask("echo", "next")).value).toBe("next");
    expect(output.action).toBe("untouched");
  });

  it("rejects unfinished tasks on close, and any use afterwards", async () => {
    const { connection, session, ask } = await open("Orders");
    const gate = await openGate();
    const unfinished = ask("hold", { port: gate.port }).catch((error) => error);
    await gate.next();
    await connection[Symbol.asyncDispose]();
    expect(await unfinished).toMatchObject({ code: "CLOSED" });
    expect(await session.closed()).toBeUndefined();
    await expect(ask("echo")).rejects.toMatchObject({ code: "CLOSED" });
    await expect(connection.createSession()).rejects.toMatchObject({ code: "CLOSED" });
  });

  it("logs on as the options say, or else the environment, or else as Guest", async () => {
    const logsOnAs = async (logon, options) => {
      vi.stubEnv("SOAM_LOCAL_LOGON", logon);
      await (await connect("Echo", options)).close();
    };
    await logsOnAs("Guest:Guest");
    vi.stubEnv("SOAM_USER", "night");
    vi.stubEnv("SOAM_PASSWORD", "made-up one");
    await logsOnAs("night:made-up one");
    await logsOnAs("day:made-up twö", { user: "day", password: "made-up twö" });
    const refused = await logsOnAs("night:another").catch((error) => error);
    expect(refused).toMatchObject({
      code: "CONNECT_FAILED",
      reason: "PASSWORD_REJECTED",
      message: expect.stringMatching(/password is wrong/),
    });
    expect(refused.message).not.toMatch(/made-up/);
  });

  it("names an unknown application or session type", async () => {
    await expect(connect("Nowhere")).rejects.toThrow(/Nowhere is not registered.*soamview app/);
    await expect(connect("Passwords")).rejects.not.toHaveProperty("reason");
    const { connection } = await open("Orders");
    await expect(connection.createSession({ type: "Fancy" })).rejects.toThrow(/no session type Fancy/);
  });

  it("fails the session, and does not hang, when the grid dies", async () => {
    const doomed = await startGrid();
    await doomed.registerService("Orders");
    vi.stubEnv("SOAM_HOME", doomed.home);
    const { session, ask } = await open("Orders");
    const gate = await openGate();
    const asked = ask("hold", { port: gate.port, stubborn: true }).catch((error) => error);
    const held = await gate.next();
    doomed.exec.child.kill("SIGKILL");
    expect(await asked).toMatchObject({ code: "SESSION_FAILED" });
    expect(await session.closed()).toBe(await asked);
    // The instance ends itself, though its handler never returns.
    await held.gone;
    await doomed.stop();
  });

  it("times out on a grid that does not answer, and still exits", async () => {
    const frozen = await startGrid();
    onTestFinished(() => frozen.exec.child.kill("SIGCONT") && frozen.stop());
    frozen.exec.child.kill("SIGSTOP");
    const source =
      'await soam.connect("Orders", { timeoutMs: 200 }).catch((error) => console.log(error.code));';
    expect(await program(source, frozen.env)).toMatchObject({ status: 0, stdout: "TIMEOUT\n" });
  });
});

describe("a program", () => {
  it("exits by itself once it has closed its connections", async () => {
    const finished = await run(process.execPath, [fixture("exercise.js")], { env: grid.env });
    expect(finished).toMatchObject({ status: 0, stdout: "exercised\n", stderr: "" });
  });

  it("lets go of a closed session that has unread results", async () => {
    const finished = await program(`
      import { Hub } from "./dist/soam/hub.js";
      const connection = await soam.connect("Echo");
      await (async () => {
        const session = await connection.createSession({ maxPendingTasks: 1 });
        // With room for one, the second is taken only once the first has its result.
        for (const _ of [1, 2]) await session.sendTaskInput(new soam.BytesMessage());
        await session.close();
      })();
      let released = false;
      (await Hub.shared()).native.outputRelease = () => (released = true);
      for (let turn = 0; turn < 1000 && !released; turn++) await new Promise(setImmediate).then(() => gc());
      console.log(released);
      await connection.close();`);
    expect(finished).toMatchObject({ status: 0, stdout: "true\n" });
  });

  it("can exit with tasks in flight", async () => {
    const finished = await program(`
      const session = await (await soam.connect("Echo")).createSession();
      const send = () => session.submit(new soam.BytesMessage(Buffer.alloc(1e5)), new soam.BytesMessage());
      await Promise.race(Array.from({ length: 500 }, send));
      process.exit(7);`);
    expect(finished).toMatchObject({ status: 7, stderr: "" });
  });

  it("waits for the grid without a timer", async () => {
    const gate = await openGate();
    const finished = program(`
      import { createHook } from "node:async_hooks";
      import { Order } from "./test/fixtures/messages.js";
      const connection = await soam.connect("Orders");
      const session = await connection.createSession();
      const timers = [];
      createHook({ init: (_, type) => /Timeout|Immediate/.test(type) && timers.push(type) }).enable();
      const reply = session.submit(new Order("hold", { port: ${gate.port}, label: 1 }), new Order());
      const active = process.getActiveResourcesInfo().filter((type) => /Timeout|Immediate/.test(type));
      console.log((await reply).value, timers, active);
      await connection.close();`);
    (await gate.next()).release();
    expect((await finished).stdout).toBe("1 [] []\n");
  });

  it("is pointed to the local grid when SOAM_HOME is not set", async () => {
    const source = 'await soam.connect("Echo").catch((error) => console.log(error.code, error.message));';
    expect((await program(source, { SOAM_HOME: undefined })).stdout).toMatch(/^NO_INSTALL .*local exec/);
  });
});
