// The local grid does as the profile says.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { Order } from "../fixtures/messages.js";
import { eventually, soleError } from "../support/checks.js";
import { openGate } from "../support/gate.js";
import { startGrid } from "../support/grid.js";
import { root, start } from "../support/processes.js";
import { connectTo, freshService } from "../support/services.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  grid = await startGrid({ hosts: 1, slots: 1 });
  process.env.SOAM_HOME = grid.home;
});
afterAll(() => grid.stop());

const service = (profile) => freshService(grid, profile);
const method = (name, ...rules) => `<Method name="${name}">${rules.join("")}</Method>`;
const actions = (instance, workload) =>
  `actionOnSI="${instance}" ${workload ? `actionOnWorkload="${workload}"` : ""}`;
const blocked = async (name) => (await grid.status(name)).blockedHosts;
const EVENTS = {
  timeout: ['Timeout duration="3"', { end: "hang" }],
  exit: ["Exit", { end: "exit" }],
  "return code": ['Return controlCode="5"', { code: 5 }],
  failure: ['Exception type="failure" controlCode="5"', { end: "failure", code: 5 }],
  fatal: ['Exception type="fatal" controlCode="0"', { end: "fatal" }],
};

describe("the Control table", () => {
  it.each([
    ["timeout", "restartService", "fail", 1, 2],
    ["exit", "restartService", "retry", 3, 4],
    ["exit", "restartService", "succeed", 1, 2],
    ["return code", "keepAlive", "fail", 1, 1],
    ["return code", "keepAlive", "retry", 3, 1],
    ["return code", "restartService", "succeed", 1, 2],
    ["failure", "keepAlive", "succeed", 1, 1],
    ["failure", "restartService", "fail", 1, 2],
    ["fatal", "keepAlive", "retry", 3, 1],
  ])("on a task's %s does %s and %s", async (event, instance, workload, runs, instances) => {
    const [element, how] = EVENTS[event];
    const { open, journal } = await service({
      control: method("Invoke", `<${element} ${actions(instance, workload)}/>`),
    });
    const { session, ask } = await open();
    const ignored = { onSerialize() {}, onDeserialize() {} };
    const outcome = await session.submit(new Order("act", how), ignored).then(
      () => "succeeded",
      (error) => error.code,
    );
    expect(outcome).toBe(workload === "succeed" ? "succeeded" : "TASK_FAILED");
    // The control code has gone back to 0.
    expect(await ask("echo", 1)).toBe(1);
    expect([journal(/invoke act/).length, journal(/create/).length]).toEqual([runs, instances]);
  });

  it.each(Object.keys(EVENTS))("on a task's %s blocks the host until it is unblocked", async (event) => {
    const [element, how] = EVENTS[event];
    const { name, open } = await service({
      control: method("Invoke", `<${element} ${actions("blockHost", "fail")}/>`),
    });
    const { ask } = await open();
    await expect(ask("act", how)).rejects.toMatchObject({ code: "TASK_FAILED" });
    const waiting = ask("echo", "later");
    await eventually(() => grid.stateOf(name)).toMatchObject({
      blockedHosts: ["local-01"],
      pending: 1,
      running: 0,
    });
    await grid.command("soamcontrol", "service", "unblock", name, "-r", "local-01");
    expect(await waiting).toBe("later");
  });

  it("retries without penalty, and takes a code that has no rule for 0", async () => {
    const rule = `<Exception type="failure" controlCode="8" ${actions("keepAlive", "retryWithoutPenalty")}/>`;
    const { open, journal } = await service({ control: method("Invoke", rule) });
    const { ask } = await open({ type: "NoRetries" });
    await ask("flaky", { code: 8, times: 5 });
    await ask("act", { code: 77 });
    expect(journal(/flaky/)).toHaveLength(6);
  });

  it("blocks a host whose service does not register in time, or is created with a bad code", async () => {
    await grid.register({
      name: "Mute",
      startCmd: "sleep 1000",
      control: method("Register", `<Timeout duration="1" ${actions("blockHost")}/>`),
    });
    const control = method("CreateService", `<Return controlCode="2" ${actions("blockHost")}/>`);
    for (const { name, open } of [
      { name: "Mute", ...(await connectTo("Mute")) },
      await service({ control, env: { ON_CREATE: '{"code":2}' } }),
    ]) {
      const { session } = await open();
      await session.sendTaskInput(new Order("echo"));
      await eventually(() => blocked(name)).toEqual(["local-01"]);
      await session.close();
    }
  });

  it("restarts a service whose creation fails, when told to, and blocks nothing", async () => {
    const control = method(
      "CreateService",
      `<Exception type="fatal" controlCode="0" ${actions("restartService")}/>`,
    );
    const { name, open, journal } = await service({ control, env: { ON_CREATE: '{"end":"fatal"}' } });
    await (await open()).session.sendTaskInput(new Order("echo"));
    await eventually(() => journal(/create/).length).toBeGreaterThan(1);
    expect([await blocked(name), journal(/invoke/)]).toEqual([[], []]);
  });

  it("acts on how a session is left, and ends a destroy that takes too long", async () => {
    const control =
      method("SessionLeave", `<Return controlCode="3" ${actions("restartService")}/>`) +
      method("DestroyService", '<Timeout duration="1"/>');
    const { open, journal } = await service({ control, env: { HANG_ON_DESTROY: "1" } });
    const { session, ask } = await open({ commonData: new Order("misbehave-on-leave", { code: 3 }) });
    const before = await ask("act", {});
    await session.close();
    expect(await (await open()).ask("act", {})).not.toBe(before);
    expect(journal(/leave$|destroy|create/).slice(-3)).toEqual(["leave", "destroy", "create"]);
  });
});

describe("a session", () => {
  it.each(["enter", "update"])("is aborted once failures to %s pass sessionRetryLimit", async (step) => {
    const { open, journal } = await service();
    const bad = new Order("misbehave", { end: "failure" });
    const { session, ask } = await open({ commonData: step === "enter" ? bad : new Order("data", 1) });
    if (step === "update") await session.update({ commonData: bad });
    await expect(ask("echo")).rejects.toMatchObject({
      code: "SESSION_FAILED",
      cause: { cause: { message: "try again" } },
    });
    expect(journal(/misbehave|invoke/)).toEqual([`${step} misbehave`, `${step} misbehave`]);
  });

  it("is aborted by a failed task with abortSessionIfTaskFail", async () => {
    const { open } = await service({ types: '<Type name="Strict" abortSessionIfTaskFail="true"/>' });
    const { ask } = await open({ type: "Strict" });
    const outcomes = await Promise.allSettled([ask("fail", "fatal"), ask("echo")]);
    expect(outcomes.map(({ reason }) => reason.code)).toEqual(["TASK_FAILED", "SESSION_FAILED"]);
  });

  it.each([
    ["true", /aborted/],
    ["false", /open/],
  ])("follows abortSessionIfClientDisconnect=%s when its client dies", async (abort, state) => {
    const { name, connection } = await service({
      types: `<Type name="Night" abortSessionIfClientDisconnect="${abort}"/>`,
    });
    const gate = await openGate();
    const source = `import { connect } from "soam-bridge"; import { Order } from "./test/fixtures/messages.js";
      const session = await (await connect("${name}")).createSession({ type: "Night" });
      console.log(session.id);
      await session.submit(new Order("hold", { port: ${gate.port}, label: "kept" }), new Order());`;
    const client = start(process.execPath, ["--input-type=module", "-e", source], {
      env: grid.env,
      cwd: root,
    });
    const [held, [id]] = await Promise.all([gate.next(), client.printed(/\d+/)]);
    await client.stop("SIGKILL");
    await eventually(() => grid.command("soamview", "session", `${name}:${id}`)).toMatch(state);
    held.release();
    const collected = connection
      .openSession(id)
      .then((session) => session.results(() => new Order(), { count: 1 }).next());
    if (abort === "true") await expect(collected).rejects.toThrow(/no open session/);
    else expect((await collected).value.output.value).toBe("kept");
  });

  it.each([
    ["in proportion to priority", "", { low: 1, high: 3 }],
    ["strictly by priority", 'policy="R_PriorityScheduling"', { high: 4 }],
  ])("gets slots %s", async (_, consumerAttributes, expected) => {
    const { name, open } = await service({ consumerAttributes, types: '<Type name="High" priority="3"/>' });
    const gate = await openGate();
    const blocker = await open();
    const blocking = blocker.ask("hold", { port: gate.port, label: 0 });
    const first = await gate.next();
    for (const [label, options] of [
      ["low", { priority: 1 }],
      ["high", { type: "High" }],
    ]) {
      const { session } = await open(options);
      for (let sent = 0; sent < 6; sent++)
        await session.sendTaskInput(new Order("hold", { port: gate.port, label }));
    }
    await eventually(async () => (await grid.stateOf(name)).pending).toBe(12);
    await grid.cli(["local", "resize", "--slots", "4"]);
    onTestFinished(() => grid.cli(["local", "resize", "--slots", "1"]));
    first.release();
    await blocking;
    const shares = {};
    for (const { label } of await gate.several(4)) shares[label] = (shares[label] ?? 0) + 1;
    expect(shares).toEqual(expected);
  });

  it("can be suspended, which puts its task back without penalty, and resumed", async () => {
    const { name, open, journal } = await service();
    const gate = await openGate();
    const { session, ask } = await open({ type: "NoRetries" });
    const asked = ask("hold", { port: gate.port, label: "again" });
    const first = await gate.next();
    await grid.command("soamcontrol", "session", "suspend", `${name}:${session.id}`);
    await first.gone;
    await eventually(() => grid.command("soamview", "session", name)).toMatch(/suspended +1 +0 +0 +0 +0 +1 /);
    await grid.command("soamcontrol", "session", "resume", name);
    (await gate.next()).release();
    expect(await asked).toBe("again");
    expect(journal(/interrupt|create/)).toEqual(["create", "interrupt suspended 60000"]);
  });

  it("shows its tasks in soamview, as far as its type keeps them", async () => {
    const { name, open } = await service({ types: '<Type name="Errors" persistTaskHistory="error"/>' });
    const { session, ask } = await open({ type: "Errors" });
    await Promise.allSettled([ask("echo", 1), ask("fail", "failure")]);
    await session.close();
    expect(await grid.command("soamview", "session", name)).toBe("No sessions found.\n");
    expect(await grid.command("soamview", "session", name, "-s", "all")).toMatch(
      /closed +1 +1 +0 +1 +0 +0 +\d\d\/\d\d, \d\d:\d\d:\d\d/,
    );
    expect(await grid.command("soamview", "task", `${name}:${session.id}`)).toMatch(
      /^TASK.*\n2 +error .* local-01 +1 +-\n$/,
    );
  });
});

describe("instances", () => {
  afterEach(() => grid.cli(["local", "resize", "--hosts", "1", "--slots", "1"]));

  it("are pre-started, and each has its own log file", async () => {
    await grid.cli(["local", "resize", "--hosts", "4"]);
    const { name, open, journal } = await service({
      consumerAttributes: 'preStartApplication="true" numOfSlotsForPreloadedServices="2"',
    });
    onTestFinished(() => grid.command("soamunreg", name, "-f"));
    await eventually(journal).toEqual(["create", "create"]);
    await (await open()).ask("print", "to the log");
    const logs = readdirSync(join(grid.home, "logs")).filter((file) => file.startsWith(`${name}.`));
    expect(logs.map((file) => readFileSync(join(grid.home, "logs", file), "utf8")).sort()).toEqual([
      "",
      "to the log\n",
    ]);
  });

  const allocated = async () =>
    Number((await grid.command("egosh", "rg")).match(/ComputeHosts.* (\d+)\n/)[1]);
  const statesOf = async (name) =>
    (await grid.command("soamview", "service", name)).match(/(idle|standby|retiring|busy)$/gm) ?? [];

  it.each([
    ["end when idle, by default", { standby: false }, [], 0],
    ["stand by without a slot", {}, ["standby", "standby"], 0],
    [
      "keep their slots at a water mark of 0",
      { consumerAttributes: 'taskLowWaterMark="0.0"' },
      ["idle", "idle"],
      2,
    ],
    [
      "keep only the pre-started slots",
      { standby: false, consumerAttributes: 'preStartApplication="true" numOfSlotsForPreloadedServices="1"' },
      ["idle"],
      1,
    ],
  ])("%s", async (_, profile, states, slots) => {
    await grid.cli(["local", "resize", "--slots", "2"]);
    const { name, open, journal } = await service(profile);
    const gate = await openGate();
    const { ask } = await open();
    const burst = async () => {
      const asked = [1, 2].map((label) => ask("hold", { port: gate.port, label }));
      for (const each of await gate.several(2)) each.release();
      await Promise.all(asked);
    };
    await burst();
    await eventually(async () => [await statesOf(name), await allocated()]).toEqual([states, slots]);
    await burst();
    expect(journal(/create/)).toHaveLength(4 - states.length);
    await grid.command("soamcontrol", "app", "disable", name, "-f");
    await eventually(() => journal(/destroy/)).toHaveLength(4 - states.length);
  });

  it("on standby leave their slot to others, leave an ended session, and go when their host is resized", async () => {
    await grid.cli(["local", "resize", "--slots", "2"]);
    const one = await service();
    const other = await service();
    const gate = await openGate();
    const { session, ask } = await one.open({ commonData: new Order("data", 1) });
    for (const asking of [ask, (await other.open()).ask]) {
      const asked = [1, 2].map((label) => asking("hold", { port: gate.port, label }));
      for (const each of await gate.several(2)) each.release();
      await Promise.all(asked);
    }
    await session.close();
    await eventually(() => one.journal(/leave|destroy/)).toEqual(["leave", "leave"]);
    expect(await statesOf(one.name)).toEqual(["standby", "standby"]);
    await grid.cli(["local", "resize", "--slots", "1"]);
    await eventually(() => statesOf(one.name)).toEqual([]);
  });

  it("belong to the service that the session, its type or the default names", async () => {
    const { name, open } = await service({
      otherServices: ["Second", "Third"],
      types: '<Type name="ToSecond" serviceName="Second"/>',
    });
    const serviceOf = async (options) => (await (await open(options)).ask("describe")).serviceName;
    expect([
      await serviceOf(),
      await serviceOf({ type: "ToSecond" }),
      await serviceOf({ serviceName: "Third" }),
    ]).toEqual([`${name}Service`, "Second", "Third"]);
    await expect(open({ serviceName: "Fourth" })).rejects.toThrow(/no service Fourth/);
  });

  it("are reclaimed by a resize: a task may finish in its grace period, or else runs again", async () => {
    await grid.command("soamcontrol", "app", "disable", "all", "-f");
    await eventually(async () => (await grid.state()).hosts[0].instances).toBe(0);
    const types = `<Type name="Brief" taskRetryLimit="0" suspendGracePeriod="60"/>
      <Type name="Patient" taskRetryLimit="0" reclaimGracePeriod="60"/>`;
    const { name, open, journal } = await service({ types });
    const gate = await openGate();
    await grid.cli(["local", "resize", "--hosts", "3"]);
    const asked = [];
    const held = [];
    for (const [type, label] of [
      ["NoRetries", "stays"],
      ["Patient", "finishes"],
      ["Brief", "moves"],
    ]) {
      asked.push((await open({ type })).ask("hold", { port: gate.port, label, stubborn: true }));
      held.push(await gate.next());
    }
    expect(held.map(({ host }) => host)).toEqual(["local-01", "local-02", "local-03"]);

    expect((await grid.cli(["local", "resize", "--hosts", "1"])).stdout).toMatch(/1 host of 1 slot/);
    expect((await grid.json(["nodes", "--size-from", "egosh"])).nodes).toBe(1);
    await eventually(() => journal(/interrupt suspended 60000/)).toHaveLength(1);
    await held[2].gone;
    for (const each of held.slice(0, 2)) each.release();
    const moved = await gate.next();
    expect(moved).toMatchObject({ label: "moves", host: "local-01" });
    moved.release();
    expect(await Promise.all(asked)).toEqual(["stays", "finishes", "moves"]);
    expect([gate.arrivals(), await blocked(name)]).toEqual([4, []]);
    expect(soleError(await grid.cli(["local", "resize"]), 2)).toMatch(/--hosts/);
  });

  it("go on taking tasks on a closed host, also after a restart, until none is pending, or its slots are reclaimed", async () => {
    const { name, open } = await service();
    const gate = await openGate();
    const egosh = (...args) => grid.command("egosh", "resource", ...args, "local-01");
    onTestFinished(() => egosh("open"));
    const { ask } = await open({ type: "NoRetries" });
    const hold = (label) => ask("hold", { port: gate.port, label, stubborn: true });
    const backlog = [hold(1), ask("act", { end: "exit" }).catch(({ code }) => code), hold(2)];
    const first = await gate.next();
    await egosh("close");
    first.release();
    (await gate.next()).release();
    expect(await Promise.all(backlog)).toEqual([1, "TASK_FAILED", 2]);
    await eventually(() => grid.command("egosh", "rg")).toMatch(/ComputeHosts +1 +1 +1 +0/);

    const later = hold(3);
    await eventually(() => grid.stateOf(name)).toMatchObject({ pending: 1, running: 0 });
    await egosh("open");
    const reclaimed = await gate.next();
    await egosh("close", "-reclaim");
    await reclaimed.gone;
    await eventually(() => grid.stateOf(name)).toMatchObject({ pending: 1, running: 0 });
    await egosh("open");
    (await gate.next()).release();
    expect(await later).toBe(3);
  });

  it("take no more tasks on a host that has been blocked", async () => {
    await grid.cli(["local", "resize", "--slots", "2"]);
    const control = method(
      "Invoke",
      `<Exception type="fatal" controlCode="0" ${actions("blockHost", "retry")}/>`,
    );
    const { name, open, journal } = await service({ control });
    const gate = await openGate();
    const { session, ask } = await open();
    const warming = Promise.all([1, 2].map((label) => ask("hold", { port: gate.port, label })));
    for (const each of await gate.several(2)) each.release();
    await warming;
    await session.sendTaskInput(new Order("fail", "fatal"));
    await eventually(() => journal(/destroy/)).toHaveLength(2);
    expect([journal(/invoke fail/).length, (await grid.status(name)).pending]).toEqual([1, 1]);
  });
});
