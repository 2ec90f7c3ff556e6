import { join } from "node:path";
import { BytesMessage, TextMessage } from "soam-bridge";
import { afterAll, beforeAll, expect, it } from "vitest";
import { Order } from "../fixtures/messages.js";
import { eventually } from "../support/checks.js";
import { openGate } from "../support/gate.js";
import { startGrid } from "../support/grid.js";
import { fixture, run } from "../support/processes.js";
import { connectTo, freshService as serviceOn } from "../support/services.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  // One slot, so that each test's tasks meet the same instance.
  grid = await startGrid({ hosts: 1, slots: 1, env: { NOT_FOR_SERVICES: "1" } });
  process.env.SOAM_HOME = grid.home;
});
afterAll(() => grid.stop());

const freshService = (profile) => serviceOn(grid, profile);

it("awaits each handler in turn, and enters only sessions that have common data", async () => {
  const { name, open, journal } = await freshService();
  const plain = await open();
  const withData = await open({ commonData: new Order("data", "curves") });
  expect((await plain.ask("describe")).common).toBeUndefined();
  expect((await withData.ask("describe")).common).toBe("curves");
  await withData.ask("echo");
  await withData.session.close();
  await grid.command("soamcontrol", "app", "disable", name, "-f");
  await eventually(journal).toEqual([
    ...["create", "invoke describe", "enter curves", "invoke describe", "invoke echo", "leave", "destroy"],
  ]);
});

it("reads and answers as the handler says, whatever it did with the last task", async () => {
  await grid.json(["deploy", "Moody", "--service", fixture("moody.ts"), "--json"]);
  const { session } = await (await connectTo("Moody")).open();
  const ask = async (input) => String((await session.submit(input, new BytesMessage())).payload).trim();
  const bytes = (text) => new BytesMessage(Buffer.from(text));
  const answers = [];
  for (const input of [
    bytes("bytes"),
    bytes("twice"),
    bytes("text"),
    new TextMessage("bytes"),
    bytes("discarded"),
  ])
    answers.push(await ask(input));
  expect(answers).toEqual(["bytes", "bytes", "twice", "text", "bytes"]);
  // Its first try finds the input gone, and the grid tries again.
  expect(await ask(bytes("bytes"))).toBe("bytes");
});

it("gives handlers their contexts, and the instance only the profile's environment", async () => {
  // biome-ignore lint/suspicious/noTemplateCurlyInString: a variable of Symphony's
  const { name, open } = await freshService({ env: { WORK: "${SOAM_HOME}/work <&>" } });
  const { session, ask } = await open();
  const { env, ...contexts } = await ask("describe");
  expect(contexts).toMatchObject({
    serviceName: `${name}Service`,
    applicationName: name,
    consumerId: `/${name}`,
    logDirectory: join(grid.home, "logs"),
    sessionId: session.id,
    taskId: "1",
  });
  expect(env).toMatchObject({ WORK: `${grid.home}/work <&>`, SOAM_BRIDGE_HOST: "local-01" });
  expect(env).not.toHaveProperty("NOT_FOR_SERVICES");
});

it.each([
  ["a FatalException", ["fail", "fatal"], 1, { serviceMessage: "no use", serviceCode: 42 }],
  ["a FailureException", ["fail", "failure"], 3, { serviceMessage: "try again", serviceCode: 7 }],
  [
    "any other error",
    ["fail", "bug"],
    3,
    { serviceMessage: expect.stringMatching(/^TypeError: a bug\n.*service\.js/) },
  ],
  [
    "an exit",
    ["exit"],
    3,
    { serviceMessage: undefined, message: expect.stringMatching(/local-01 exited with status 3/) },
  ],
])("retries after %s as the profile says", async (_, order, runs, error) => {
  const { open, journal } = await freshService();
  const { ask } = await open();
  await expect(ask(...order)).rejects.toMatchObject({ code: "TASK_FAILED", ...error });
  expect(journal().filter((line) => line.startsWith("invoke"))).toHaveLength(runs);
  expect(await ask("echo", "next")).toBe("next");
});

it("aborts the session when onSessionEnter fails for good", async () => {
  const { open } = await freshService();
  const { ask } = await open({ commonData: new Order("refuse", "bad curves") });
  await expect(ask("echo")).rejects.toMatchObject({
    code: "SESSION_FAILED",
    message: expect.stringMatching(/bad curves/),
  });
});

it("fires the task's signal when its session closes, and keeps the instance", async () => {
  const { open, journal } = await freshService();
  const gate = await openGate();
  const { session, ask } = await open();
  const asked = ask("hold", { port: gate.port }).catch(() => {});
  await gate.next();
  await Promise.all([session.close(), asked]);
  await (await open()).ask("echo");
  expect(journal()).toEqual(["create", "invoke hold", "interrupt killed 60000", "invoke echo"]);
});

it("kills an instance that outlasts its grace period", async () => {
  const { open, journal } = await freshService();
  const gate = await openGate();
  const { session, ask } = await open({ type: "NoRetries" });
  const asked = ask("hold", { port: gate.port, stubborn: true }).catch(() => {});
  const held = await gate.next();
  await Promise.all([session.close(), asked, held.gone]);
  await (await open()).ask("echo");
  expect(journal(/create|invoke/)).toEqual(["create", "invoke hold", "create", "invoke echo"]);
});

it("refuses a kept context, a second run, and a context inside onDeserialize", async () => {
  const { ask } = await (await freshService()).open();
  expect(await ask("rerun")).toMatch(/only one service/);
  expect(await ask("stale")).toMatch(/handler has ended/);
  expect(await ask("nested")).toMatch(/inside onDeserialize/);
});

it("gives a busy application's slot to another that has none", async () => {
  const busy = await freshService();
  const other = await freshService();
  const gate = await openGate();
  const { session, ask } = await busy.open();
  const backlog = Promise.allSettled([1, 2].map((label) => ask("hold", { port: gate.port, label })));
  const first = await gate.next();
  const waiting = (await other.open()).ask("echo", "my turn");
  await eventually(async () => (await grid.stateOf(other.name)).pending).toBe(1);
  first.release();
  expect(await waiting).toBe("my turn");
  await session.close();
  await backlog;
});

it("says so when it is run by hand", async () => {
  const { status, stderr } = await run(process.execPath, [fixture("service.js")], { env: grid.env });
  expect(status).toBe(1);
  expect(stderr).toMatch(/must be started by the grid/);
});

it("tells a task of an interrupt that comes right behind it", async () => {
  const { open, journal } = await freshService();
  const gate = await openGate();
  await (await open()).ask("echo", 1);
  for (let round = 0; round < 10; round++) {
    const { session } = await open();
    const order = new Order("hold", { port: gate.port }, ["ByteArray", Buffer.alloc(8e6)]);
    await (await session.sendTaskInput(order)).waitForSubmissionComplete();
    await session.close();
    await (await open()).ask("echo", 1);
  }
  // An instance that missed one would have been killed, and created again.
  expect(journal(/create/)).toHaveLength(1);
});

it("lets a synchronous loop see that it is interrupted", async () => {
  const { open, journal } = await freshService();
  const gate = await openGate();
  const { session } = await open();
  await session.sendTaskInput(new Order("spin", { port: gate.port }));
  const { label: interruptedAtFirst, gone } = await gate.next();
  await session.close();
  await gone;
  await (await open()).ask("echo", 1);
  expect([interruptedAtFirst, journal(/spinning|create/)]).toEqual([
    false,
    ["create", "stopped spinning, killed"],
  ]);
});

it.each([
  ["error", /^TypeError: a bug\n.*service\.js/],
  ["rejection", /^RangeError: a stray rejection\n.*service\.js/],
])("reports an uncaught %s with its stack", async (kind, stack) => {
  const { ask } = await (await freshService()).open({ type: "NoRetries" });
  await expect(ask("stray", kind)).rejects.toMatchObject({ serviceMessage: expect.stringMatching(stack) });
  expect(await ask("echo", 1)).toBe(1);
});

it("lets a handler end after a stray rejection, before its retry starts", async () => {
  const { open, journal } = await freshService();
  await expect((await open()).ask("stray", "rejection")).rejects.toThrow(/a stray rejection/);
  expect(journal(/stray|ended/)).toEqual(Array(3).fill(["invoke stray", "ended after the rejection"]).flat());
});

it("does not fail a task for what an earlier one left behind, and exits only between tasks", async () => {
  const { open, journal } = await freshService();
  const { ask } = await open();
  const first = await ask("print", "");
  for (const fault of ["rejection", "exception", "exit"])
    expect([await ask("plant", fault), await ask("book")]).toEqual([first, first]);
  expect(await ask("print", "")).not.toBe(first);
  expect([journal(/book/).length, journal(/print/).length]).toEqual([3, 2]);
});

it("shows in local status why it cannot start", async () => {
  await grid.register({ name: "Forgetful", startCmd: "true" });
  await (await (await connectTo("Forgetful")).open()).session.sendTaskInput(new Order());
  await eventually(async () => (await grid.cli(["local", "status"])).stdout).toMatch(
    /Forgetful: .*status 0.*call run/s,
  );
});

it("cuts an enormous error short, and keeps its code", async () => {
  const { ask } = await (await freshService()).open();
  await expect(ask("fail", "wordy")).rejects.toMatchObject({
    serviceMessage: "x".repeat(16_000),
    serviceCode: 42,
  });
});

it("keeps a session's context valid until it is left or its data is discarded", async () => {
  const { open } = await freshService();
  const { ask } = await open({ commonData: new Order("data", 1) });
  expect(await ask("reread")).toBe("no error");
  expect(await ask("discard")).toEqual([
    expect.stringMatching(/discarded/),
    expect.stringMatching(/discarded/),
  ]);
  expect(await (await open()).ask("reread")).toMatch(/handler has ended/);
});
