import { once } from "node:events";
import {
  AbortError,
  BytesMessage,
  ConnectionError,
  connect,
  FatalException,
  MsgpackMessage,
  SessionError,
  SoamException,
  TextMessage,
  TimeoutError,
} from "soam-bridge";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { Order } from "../fixtures/messages.js";
import { eventually } from "../support/checks.js";
import { openGate } from "../support/gate.js";
import { startGrid } from "../support/grid.js";
import { connectTo, freshService } from "../support/services.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  grid = await startGrid({ hosts: 1, slots: 2 });
  process.env.SOAM_HOME = grid.home;
  await grid.registerService("Orders");
  await grid.registerService("Echo", { env: { ECHO: "default-message" } });
});
afterAll(() => grid.stop());

const open = async (options) => (await connectTo("Orders")).open(options);
const newOrder = () => new Order();

async function all(results) {
  const collected = [];
  for await (const result of results) collected.push(result);
  return collected;
}

const valuesOf = (results) => results.map(({ output }) => output.value).sort((a, b) => a - b);
const range = (length) => Array.from({ length }, (_, index) => index);

describe("attributes", () => {
  it("reach the grid", async () => {
    const { session } = await open({ name: "EOD <run>", tag: "desk 7", priority: 250, compression: true });
    await session.submit(new Order("echo"), new Order(), { tag: "trade_1-a" });
    expect(await grid.command("soamview", "session", `Orders:${session.id}`, "-l")).toMatch(
      /Name: +EOD <run>\nType: +RecoverableAllHistoricalData\nTag: +desk 7\nState: +open\nPriority: +250\nCompression: +requested/,
    );
    expect(await grid.command("soamview", "task", `Orders:${session.id}`)).toMatch(
      /^1 +done .* local-01 +0 +trade_1-a$/m,
    );
  });

  it.each([
    { priority: 0 },
    { priority: 10_001 },
    { tag: "x".repeat(129) },
    { name: 5 },
    { maxPendingTasks: 0 },
    { commonData: "text" },
    { signal: new AbortController() },
  ])("such as %j are refused", async (options) => {
    await expect(open(options)).rejects.toMatchObject({ code: "INVALID_ARGUMENT" });
  });

  it.each(["-a", "a b", "", "x".repeat(129)])("include no task tag like %j", async (tag) => {
    await expect((await open()).session.sendTaskInput(new Order(), { tag })).rejects.toThrow(/task tag/);
  });
});

describe("common data", () => {
  it("is updated in order, also for pending tasks and for an instance that comes late", async () => {
    const { open, journal } = await freshService(grid);
    const gate = await openGate();
    const { session, ask } = await open({ commonData: new Order("data", "v1") });
    const first = ask("hold", { port: gate.port });
    const held = await gate.next();
    for (const version of ["v2", "v3"]) await session.update({ commonData: new Order("data", version) });
    expect((await ask("describe")).common).toBe("v3");
    expect(journal(/enter|update/)).toEqual(["enter v1", "enter v1", "update v2", "update v3"]);
    held.release();
    await first.catch(() => {});
    const again = [ask("hold", { port: gate.port, label: 1 }), ask("hold", { port: gate.port, label: 2 })];
    for (const each of await gate.several(2)) each.release();
    await Promise.all(again);
    expect(journal(/enter|update/).slice(4)).toEqual(["update v2", "update v3"]);
  });

  it("cannot be added later", async () => {
    await expect((await open()).session.update({ commonData: new Order() })).rejects.toThrow(
      /created with commonData/,
    );
  });
});

describe("results as an iterator", () => {
  it("come as they finish, with their tasks, and end with the last", async () => {
    const { session } = await open();
    const gate = await openGate();
    const slow = await session.sendTaskInput(new Order("hold", { port: gate.port, label: "slow" }), {
      tag: "slow",
    });
    const failing = await session.sendTaskInput(new Order("fail", "fatal"));
    const results = session.results(newOrder);
    expect((await results.next()).value).toMatchObject({
      ok: false,
      task: failing,
      taskId: await failing.waitForSubmissionComplete(),
      error: { serviceCode: 42 },
    });
    (await gate.next()).release();
    expect(await all(results)).toMatchObject([{ ok: true, task: slow, output: { value: "slow" } }]);
    expect([slow.tag, await all(session.results(newOrder))]).toEqual(["slow", []]);
  });

  it("report an unreadable output as that task's failure", async () => {
    const { session } = await open();
    await session.sendTaskInput(new Order("echo"));
    expect(await all(session.results(() => new BytesMessage()))).toMatchObject([
      { ok: false, error: { code: "BAD_MESSAGE" } },
    ]);
  });

  it("stop waiting on a signal, a timeout, a close or a failure, and lose nothing", async () => {
    const { session } = await open();
    const gate = await openGate();
    await session.sendTaskInput(new Order("hold", { port: gate.port, label: 1 }));
    await expect(all(session.results(newOrder, { timeoutMs: 1 }))).rejects.toBeInstanceOf(TimeoutError);
    const controller = new AbortController();
    const aborted = all(session.results(newOrder, { signal: controller.signal }));
    controller.abort();
    await expect(aborted).rejects.toBeInstanceOf(AbortError);
    (await gate.next()).release();
    expect(valuesOf(await all(session.results(newOrder)))).toEqual([1]);

    await session.sendTaskInput(new Order("hold", { port: gate.port }));
    await gate.next();
    const waits = Promise.allSettled([
      all(session.results(newOrder)),
      all(session.results(newOrder, { count: Infinity })),
    ]);
    await session.close();
    expect(await waits).toMatchObject([{ reason: { code: "CLOSED" } }, { value: [] }]);

    const killed = (await open()).session;
    const failed = all(killed.results(newOrder, { count: 1 })).catch((error) => error);
    await grid.command("soamcontrol", "session", "kill", `Orders:${killed.id}`, "-m", "Go home.");
    expect(await failed).toBeInstanceOf(SessionError);
    expect((await failed).message).toMatch(/Go home/);
  });
});

describe("back-pressure", () => {
  it("makes a producer wait for the grid, and sends nothing that was abandoned", async () => {
    const { session } = await open({ maxPendingTasks: 3 });
    const gate = await openGate();
    const send = (label, options) =>
      session.sendTaskInput(new Order("hold", { port: gate.port, label }), options);
    for (const label of [0, 1, 2]) await (await send(label)).waitForSubmissionComplete();
    await expect(send("abandoned", { timeoutMs: 1 })).rejects.toMatchObject({ code: "TIMEOUT" });
    await expect(
      session.submit(new Order("fail", "fatal"), new Order(), { timeoutMs: 1 }),
    ).rejects.toMatchObject({ code: "TIMEOUT" });
    let admitted = false;
    const fourth = send(3).then(() => {
      admitted = true;
    });
    const running = await gate.several(2);
    expect([await grid.status("Orders"), admitted]).toMatchObject([{ running: 2, pending: 1 }, false]);
    for (const each of running) each.release();
    await fourth;
    for (const each of await gate.several(2)) each.release();
    expect(valuesOf(await all(session.results(newOrder)))).toEqual([0, 1, 2, 3]);
    expect(await grid.command("soamview", "task", `Orders:${session.id}`, "-s", "error")).toMatch(
      /^No tasks/,
    );
  });

  it("keeps a producer no further ahead of its reader than the limit", async () => {
    const { session } = await open({ maxPendingTasks: 10 });
    let sent = 0;
    let read = 0;
    let lead = 0;
    const reading = (async () => {
      for await (const _ of session.results(newOrder, { count: 500 })) {
        lead = Math.max(lead, sent - ++read);
        // Slower than the grid, now and then.
        if (read % 100 === 0) await grid.status("Orders");
      }
    })();
    for (; sent < 500; sent++) await session.sendTaskInput(new Order("echo", sent));
    await reading;
    expect([read, lead <= 10]).toEqual([500, true]);
  });

  it("lets a reader send one task for each result, however many piled up before", async () => {
    const { session } = await open({ maxPendingTasks: 5 });
    for (const number of range(30)) await session.sendTaskInput(new Order("echo", number));
    let read = 0;
    for await (const _ of session.results(newOrder))
      if (++read <= 30) await session.sendTaskInput(new Order("echo", 0));
    expect(read).toBe(60);
  });

  it("holds back input that a stalled grid has not acknowledged", async () => {
    const { session } = await (await connectTo("Echo")).open();
    const input = new BytesMessage(Buffer.alloc(30 * 2 ** 20));
    grid.exec.child.kill("SIGSTOP");
    try {
      await session.sendTaskInput(input);
      await session.sendTaskInput(input);
      await expect(session.sendTaskInput(input, { timeoutMs: 1 })).rejects.toThrow(/room for the task/);
    } finally {
      grid.exec.child.kill("SIGCONT");
    }
    expect((await all(session.results(() => new BytesMessage()))).map(({ ok }) => ok)).toEqual([true, true]);
  });
});

describe("detaching", () => {
  it("with collectLater leaves every result for a later connection, which can send more", async () => {
    const first = await connectTo("Orders");
    const { session } = await first.open({ collectLater: true, maxPendingTasks: 5 });
    await expect(session.submit(new Order(), new Order())).rejects.toThrow(/collectLater/);
    for (const number of range(50)) await session.sendTaskInput(new Order("echo", number));
    await session.sendTaskInput(new Order("fail", "fatal"));
    await eventually(() => grid.command("soamview", "session", `Orders:${session.id}`)).toMatch(
      / open +1 +50 +0 +1 /,
    );
    await session.detach();
    await expect(session.sendTaskInput(new Order())).rejects.toThrow(/detached/);
    await first.connection.close();

    const reopened = await (await connectTo("Orders")).connection.openSession(session.id);
    const more = reopened.submit(new Order("echo", "more"), new Order());
    expect(() => reopened.results(newOrder)).toThrow(/count/);
    const results = await all(reopened.results(newOrder, { count: 51 }));
    expect(valuesOf(results.filter(({ ok }) => ok))).toEqual(range(50));
    expect(results.filter(({ ok }) => !ok)).toMatchObject([
      { taskId: "51", task: undefined, error: { serviceMessage: "no use" } },
    ]);
    expect((await more).value).toBe("more");
  });

  it("loses nothing to an open that is abandoned, or that reads only a part", async () => {
    const { session } = await open({ collectLater: true });
    for (const number of range(20)) await session.sendTaskInput(new Order("echo", number));
    await session.detach();
    await eventually(() => grid.command("soamview", "session", `Orders:${session.id}`)).toMatch(
      / open +1 +20 /,
    );

    const impatient = (await connectTo("Orders")).connection;
    const controller = new AbortController();
    const abandoned = impatient.openSession(session.id, { signal: controller.signal });
    controller.abort();
    await expect(abandoned).rejects.toBeInstanceOf(AbortError);
    await impatient.close();

    const collected = [];
    for (const count of [7, 13]) {
      const reopened = await (await connectTo("Orders")).connection.openSession(session.id);
      collected.push(...(await all(reopened.results(newOrder, { count }))));
      await reopened.detach();
    }
    expect(valuesOf(collected)).toEqual(range(20));

    const last = await (await connectTo("Orders")).connection.openSession(session.id);
    const waiting = all(last.results(newOrder, { count: 1 })).catch((error) => error);
    await grid.command("soamcontrol", "session", "kill", `Orders:${session.id}`);
    expect(await waiting).toMatchObject({
      code: "SESSION_FAILED",
      message: expect.stringMatching(/administrator/),
    });
  });

  /** A detached session whose tasks have all finished, and a way to reopen it. */
  async function finished(count) {
    const { session } = await open({ collectLater: true });
    for (const number of range(count)) await session.sendTaskInput(new Order("echo", number));
    await session[Symbol.asyncDispose]();
    await eventually(() => grid.command("soamview", "session", `Orders:${session.id}`)).toMatch(
      new RegExp(` open +1 +${count} `),
    );
    return async (options) => (await connectTo("Orders")).connection.openSession(session.id, options);
  }

  it("takes from the grid only what it hands over, however the reader stops", async () => {
    const reopen = await finished(1000);
    const collected = [];
    const first = await reopen();
    for await (const result of first.results(newOrder, { count: 1000 }))
      if (collected.push(result) === 300) break;
    await first.detach();

    const second = await reopen({ maxPendingTasks: 2 });
    await expect(all(second.results(Order, { count: 1 }))).rejects.toThrow(/without 'new'/);
    for (const number of range(5)) await second.sendTaskInput(new Order("echo", 1000 + number));
    await second[Symbol.asyncDispose]();

    const third = await reopen();
    const controller = new AbortController();
    const reading = third.results(newOrder, { count: 705, signal: controller.signal });
    const fetched = reading.next();
    controller.abort();
    collected.push((await fetched).value);
    await expect(reading.next()).rejects.toBeInstanceOf(AbortError);
    await third.detach();

    collected.push(...(await all((await reopen()).results(newOrder, { count: 704 }))));
    expect(valuesOf(collected)).toEqual(range(1005));
  });

  it("says so if submit had to take earlier results, and keeps them readable", async () => {
    const session = await (await finished(3))();
    await session.submit(new Order("echo", "more"), new Order());
    await expect(session.detach()).rejects.toThrow(/3 unread results/);
    expect(valuesOf(await all(session.results(newOrder, { count: 3 })))).toEqual(range(3));
  });

  it("warns if the profile has no type that outlives its client", async () => {
    const warned = once(process, "warning");
    const session = await (await connectTo("Orders")).connection.createSession({ collectLater: true });
    expect((await warned)[0].message).toMatch(/may abort it.*type CollectLater/);
    await session.close();
  });

  it("is what closing the connection does to a session that is kept for later", async () => {
    const first = await connectTo("Orders");
    const { session } = await first.open({ collectLater: true });
    for (const number of range(2)) await session.sendTaskInput(new Order("echo", number));
    await first.connection.close();
    const collected = [];
    for (const _ of range(2)) {
      const { connection } = await connectTo("Orders");
      const reopened = await connection.openSession(session.id);
      await expect(all(reopened.results(Order, { count: 1 }))).rejects.toThrow(/without 'new'/);
      collected.push(...(await all(reopened.results(newOrder, { count: 1 }))));
      await connection.close();
    }
    expect(valuesOf(collected)).toEqual([0, 1]);
  });

  it("in mid-flow gives each result to exactly one of the two", async () => {
    const { session } = await open({ maxPendingTasks: 100 });
    const sending = Promise.all(
      range(2000).map((number) => session.sendTaskInput(new Order("echo", number))),
    );
    const early = await all(session.results(newOrder, { count: 10 }));
    await session.detach();
    await sending;
    early.push(...(await all(session.results(newOrder))));
    const reopened = await (await connectTo("Orders")).connection.openSession(session.id);
    const late = await all(reopened.results(newOrder, { count: 2000 - early.length }));
    expect(valuesOf([...early, ...late])).toEqual(range(2000));
  });

  it("is not needed to take a session over, and a closed one cannot be opened", async () => {
    const { session, ask } = await open();
    const gate = await openGate();
    const { connection } = await connectTo("Orders");
    const asked = ask("hold", { port: gate.port, label: 7 }).catch((error) => error);
    const held = await gate.next();
    const taken = await connection.openSession(session.id);
    expect(await asked).toMatchObject({
      code: "SESSION_FAILED",
      message: expect.stringMatching(/Another connection/),
    });
    await session.close();
    held.release();
    expect(valuesOf(await all(taken.results(newOrder, { count: 1 })))).toEqual([7]);
    await taken.close();
    await expect(connection.openSession(session.id)).rejects.toThrow(/no open session/);
  });
});

describe("errors", () => {
  it("have Symphony's exception as their cause, and that has the service's", async () => {
    const refused = await connect("Nowhere").catch((error) => error);
    expect([refused instanceof ConnectionError, refused.cause instanceof SoamException]).toEqual([
      true,
      true,
    ]);
    const { cause } = await (await open()).ask("fail", "fatal").catch((error) => error);
    expect(cause.cause).toBeInstanceOf(FatalException);
    expect(cause.cause).toMatchObject({ message: "no use", errorCode: 42 });
  });
});

describe("ready-made messages", () => {
  it("carry standard msgpack", async () => {
    const { session } = await (await connectTo("Echo")).open();
    const value = {
      text: "é",
      list: [1, -1.5, null, true],
      bytes: Buffer.from([1]),
      when: new Date(1e12),
      big: 2n ** 63n,
      count: 2 ** 40,
    };
    expect((await session.submit(new MsgpackMessage(value), new MsgpackMessage())).value).toEqual(value);
    const { payload } = await session.submit(new MsgpackMessage({ a: [1] }), new BytesMessage());
    expect(payload.toString("hex")).toBe("81a1619101");
    expect((await session.submit(new MsgpackMessage(), new MsgpackMessage(1))).value).toBeNull();
  });

  it("say what does not fit", async () => {
    const { session } = await (await connectTo("Echo")).open();
    const send = (input, output = new MsgpackMessage()) => session.submit(input, output);
    await expect(send(new MsgpackMessage({ ids: new Set() }))).rejects.toThrow(
      /value\.ids is an instance of Set/,
    );
    await expect(send(new MsgpackMessage(2n ** 64n))).rejects.toThrow(/does not fit msgpack/);
    await expect(send(new TextMessage("\ud800"))).rejects.toThrow(/lone surrogate/);
    await expect(send(new BytesMessage(Buffer.from([0x92])))).rejects.toThrow(/not msgpack/);
    await expect(send(new BytesMessage(), new TextMessage())).rejects.toThrow(
      /a string, but found a byte array/,
    );
  });
});
