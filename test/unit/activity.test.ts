// What people are shown of a dispatcher, and its kill, on a made-up grid with a fake clock.
import { afterEach, describe, expect, it, vi } from "vitest";
import { MAX_GROUPS } from "../../src/observe/activity/call-groups.js";
import {
  MAX_TAIL_SIZE,
  MAX_TOTAL_SIZE,
  OutputTail,
  OutputTails,
} from "../../src/observe/activity/output-tails.js";
import { Samples } from "../../src/observe/activity/samples.js";
import { KEEP_FAILED_MS, KEEP_OTHERS_MS } from "../../src/observe/activity/task-index.js";
import { AS_POOL, HOUR, linked, MIB, SECOND, Simulation, WAYS_IN } from "../support/simulated-grid.js";

const LONG = { runMs: HOUR };
const names = (prefix, length) => Array.from({ length }, (_, index) => `${prefix}${index}`);
const overviewOf = (sim) => sim.activity.overview({ since: 0 });
const tasksOf = async (sim, filter = {}) => (await sim.activity.tasks({ limit: 1000, ...filter })).tasks;
const idsOf = async (sim, filter) => (await tasksOf(sim, filter)).map(({ id }) => id);
const waitsOf = async (sim) =>
  Object.fromEntries((await tasksOf(sim)).map(({ id, state, waitsFor }) => [id, `${state} ${waitsFor}`]));
const textOf = ({ printed }) => printed.map(([, text]) => text).join("");

afterEach(() => vi.useRealTimers());

describe("tasks", () => {
  it("says what each waits for", async () => {
    const sim = linked({ slots: 1, limit: 2 });
    sim.store.missing.add("lost");
    sim.submit("lost");
    for (const id of ["runs", "next"]) sim.submit(id, LONG);
    sim.run(500);
    sim.submit("mine", LONG);
    sim.submit("theirs", { ...LONG, owner: "other" });
    sim.submit("gpu", { ...LONG, gpus: 1 });
    expect(await waitsOf(sim)).toEqual({
      lost: "queued input",
      runs: "running null",
      next: "pending slot",
      mine: "queued slot",
      theirs: "queued turn",
      gpu: "queued gpus",
    });
    sim.handle({ type: "drain", isDraining: true });
    expect((await waitsOf(sim)).mine).toBe("queued drain");
  });

  it("tells a want of memory from a want of slots, and a parent from a task that works", async () => {
    const sim = linked({ slots: 4, limit: 4 }, AS_POOL);
    sim.latency = () => HOUR;
    for (const id of names("large", 3)) sim.submit(id, { inputBytes: 100 * MIB });
    expect((await waitsOf(sim)).large2).toBe("queued memory");
    const nested = linked({ slots: 1 });
    nested.submit("parent", { children: [LONG] });
    nested.run(5 * SECOND);
    expect(Object.values(await waitsOf(nested))).toEqual(["running children", "running null"]);
  });

  it("does not claim to know what runs, with no link or once that is cut", async () => {
    const unlinked = new Simulation();
    const cut = linked();
    for (const sim of [unlinked, cut]) {
      sim.submit("a", LONG);
      sim.run(SECOND);
    }
    cut.instances[0].cut();
    cut.run(10);
    expect([await waitsOf(unlinked), await waitsOf(cut)]).toEqual([{ a: "sent null" }, { a: "sent null" }]);
    expect((await overviewOf(unlinked)).linkProblem).toMatch(/no live link/);
  });

  it("lists the oldest first, filters, and counts what it leaves out", async () => {
    const sim = linked({ slots: 2, grid: { slotsPerHost: 1 } });
    for (const [id, owner, text] of [
      ["c", "Desk-A", "price"],
      ["a", "desk-b", "reprice"],
      ["b", "Desk-A", "risk"],
    ]) {
      sim.submit(id, { ...LONG, owner, label: { text } });
      sim.run(SECOND);
    }
    expect(await sim.activity.tasks({ limit: 2 })).toMatchObject({
      total: 3,
      tasks: [
        { id: "c", ageMs: 3000, host: "h0", attempt: 1 },
        { id: "a", ageMs: 2000, host: "h1" },
      ],
    });
    expect(await idsOf(sim, { function: "PRICE" })).toEqual(["c", "a"]);
    expect(await idsOf(sim, { client: "desk-a" })).toEqual(["c", "b"]);
    expect(await idsOf(sim, { host: "H1.example.com" })).toEqual(["a"]);
    expect(await idsOf(sim, { states: ["pending"] })).toEqual(["b"]);
  });

  it("gives CPU use over the last heartbeat, and not since the start", async () => {
    const sim = linked();
    sim.submit("a", LONG);
    sim.run(200);
    const { attempt, run } = sim.core.state.table.byId.get("a").attempts[0].report;
    for (const cpuMs of [0, 0, 0, 3000]) {
      sim.run(1500);
      const message = { type: "running", attempt, run, cpuMs, residentBytes: 5 * MIB };
      sim.handle({ type: "running", peer: 0, message });
    }
    expect(await tasksOf(sim)).toMatchObject([{ cpuPercent: 200, memoryBytes: 5 * MIB }]);
  });

  it("marks a straggler against its own function, unless that function's times vary widely", async () => {
    const sim = linked({ slots: 30, limit: 30 });
    const [steady, varied, unknown] = ["steady", "varied", "unknown"].map((text) => ({ text }));
    for (const [index, id] of names("earlier", 10).entries()) {
      sim.submit(`steady ${id}`, { label: steady, runMs: SECOND });
      sim.submit(`varied ${id}`, { label: varied, runMs: index < 7 ? SECOND : 30 * SECOND });
    }
    sim.run(40 * SECOND);
    for (const label of [steady, varied, unknown]) sim.submit(label.text, { ...LONG, label });
    sim.run(3 * SECOND);
    expect(await idsOf(sim, { stragglers: true })).toEqual([]);
    sim.run(20 * SECOND);
    expect(await tasksOf(sim, { stragglers: true })).toMatchObject([{ id: "steady", usualMs: SECOND }]);
    sim.run(30 * SECOND);
    expect(await idsOf(sim, { stragglers: true })).toEqual(["steady", "varied"]);
  });
});

describe("output", () => {
  it("is followed to its end, and kept for a while: longer after a failure", async () => {
    const sim = linked();
    sim.submit("bad", { runMs: SECOND, prints: ["one\n", "two\n"], raises: "ValueError" });
    sim.submit("good", { runMs: SECOND, prints: ["fine\n"] });
    const first = sim.activity.output({ id: "bad", from: 0, waits: true });
    sim.run(50);
    expect(await first).toMatchObject({ printed: [["stdout", "one\n"]], next: 4, state: "running" });
    const rest = sim.activity.output({ id: "bad", from: 4, waits: true });
    sim.run(2 * SECOND);
    expect(await rest).toMatchObject({ printed: [["stdout", "two\n"]], state: "failed" });
    const keptAfter = async (ms) => {
      sim.now += ms;
      sim.activity.tick();
      return idsOf(sim, { states: ["failed", "succeeded"] });
    };
    expect(await keptAfter(SECOND)).toEqual(["bad", "good"]);
    expect(await keptAfter(KEEP_OTHERS_MS)).toEqual(["bad"]);
    expect(textOf(await sim.activity.output({ id: "bad", from: 0 }))).toBe("one\ntwo\n");
    expect(await keptAfter(KEEP_FAILED_MS)).toEqual([]);
  });

  it("keeps the end of a flood, and says how much is gone", () => {
    const tail = new OutputTail();
    for (let line = 0; line < 100; line++) tail.add([["stdout", `${"😀".repeat(10_000)}${line}\n`]]);
    const read = tail.read(0);
    expect(tail.size).toBeLessThanOrEqual(MAX_TAIL_SIZE);
    expect(textOf(read)).toMatch(/^😀.*99\n$/su);
    expect(read.skipped + textOf(read).length).toBe(read.next);
  });

  it("bounds all tasks together, at the cost of those that print most", () => {
    const tails = new OutputTails();
    const [quiet, ...noisy] = Array.from({ length: 1000 }, () => new OutputTail());
    tails.add(quiet, [["stdout", "stuck here\n"]]);
    for (const tail of noisy) tails.add(tail, [["stdout", "x".repeat(60_000)]]);
    expect(noisy.reduce((sum, { size }) => sum + size, quiet.size)).toBe(tails.size);
    expect(tails.size).toBeLessThanOrEqual(MAX_TOTAL_SIZE);
    expect(textOf(quiet.read(0))).toBe("stuck here\n");
  });
});

describe.each(WAYS_IN)("a kill in %s", (_, defaults) => {
  const kill = (sim, id) => sim.activity.kill({ id, by: "the operator." });

  it("answers once with who did it, frees the slot, and disturbs no other task", async () => {
    const sim = linked({ slots: 2 }, defaults);
    for (const id of ["victim", "neighbour", "pending", "next"]) sim.submit(id, LONG);
    sim.run(10 * SECOND);
    expect([await kill(sim, "pending"), await kill(sim, "victim")]).toEqual([true, true]);
    sim.run(10 * SECOND);
    expect([sim.answered, sim.running]).toEqual([
      ["pending=KILLED", "victim=KILLED"],
      ["neighbour", "next"],
    ]);
    expect([sim.starts, sim.eventsOf("lane-retired")]).toEqual([["victim", "neighbour", "next"], []]);
    expect(sim.answers[1].result.error.message).toMatch(
      /victim, which was running on sound, .* by the operator/,
    );
    expect([await kill(sim, "victim"), await kill(sim, "nobody")]).toEqual([false, false]);
    expect((await overviewOf(sim)).failures).toMatchObject([
      { cause: "killed", count: 2, hosts: [{ host: null, count: 2 }] },
    ]);
  });

  it("blames no host for the children of a parent that is killed", async () => {
    const sim = linked({ slots: 1 }, defaults);
    sim.submit("parent", { children: [LONG] });
    sim.run(5 * SECOND);
    await kill(sim, "parent");
    sim.run(5 * SECOND);
    expect(await sim.activity.failuresByHost()).toMatchObject([
      { cause: "parent ended", host: null, count: 1 },
      { cause: "killed", host: null, count: 1 },
    ]);
  });

  it("with no link, answers at once and frees the slot for the task behind it", async () => {
    const sim = new Simulation({ slots: 1 }, defaults);
    sim.submit("victim", LONG);
    sim.submit("next");
    sim.run(10 * SECOND);
    await kill(sim, "victim");
    sim.run(5);
    expect(sim.answered).toEqual(["victim=KILLED"]);
    sim.runUntil(() => sim.answered.length === 2);
    expect([sim.answered[1], sim.running]).toEqual(["next=ok", []]);
  });
});

describe("the overview", () => {
  it("stops saying that a host has no link once it reports a task", async () => {
    const sim = linked({ slots: 1 });
    sim.run(SECOND);
    sim.activity.observe({ type: "link-failed", host: "sound", reason: "It timed out." });
    expect((await overviewOf(sim)).linkProblem).toBe("On sound: It timed out.");
    sim.submit("long", LONG);
    sim.run(SECOND);
    expect(await overviewOf(sim)).toMatchObject({ linkProblem: null, running: [{ host: "sound" }] });
  });

  it("shows progress by client and function, and the time left", async () => {
    const sim = linked({ slots: 4, limit: 4 });
    const label = { text: undefined };
    for (const id of names("a", 400)) sim.submit(id, { owner: "desk", label, runMs: SECOND });
    sim.run(50);
    expect((await overviewOf(sim)).functions).toMatchObject([{ name: null, waiting: 396, leftMs: null }]);
    const message = { type: "running", attempt: 1, run: 1, label: "price" };
    sim.handle({ type: "running", peer: 0, message });
    sim.run(25.5 * SECOND);
    const { total, clients, functions } = await overviewOf(sim);
    const counts = { waiting: 296, running: 4, succeeded: 100, failed: 0 };
    expect([total, ...clients, ...functions]).toMatchObject([
      counts,
      { ...counts, name: "desk" },
      { ...counts, name: "price", usualMs: SECOND },
    ]);
    const tookMs = sim.runUntil(() => sim.answers.length === 400, HOUR);
    for (const { leftMs } of [total, ...functions]) expect(Math.abs(leftMs / tookMs - 1)).toBeLessThan(0.05);
  });

  it("groups failures by cause and host, and keeps a task's attempts", async () => {
    const sim = linked({ slots: 4, grid: { slotsPerHost: 2, faults: { h0: "dies" } } });
    for (const id of names("a", 20)) sim.submit(id, { runMs: SECOND });
    sim.submit("own", { raises: "ValueError" });
    sim.runUntil(() => sim.answers.length === 21, HOUR);
    const { failures, hosts, total } = await overviewOf(sim);
    const deaths = sim.startHosts.filter((host) => host === "h0").length;
    expect(total).toMatchObject({ waiting: 0, running: 0, succeeded: 20, failed: 1 });
    expect(failures).toMatchObject([
      { cause: "ValueError", hosts: [{ host: "h1" }], count: 1, retried: 0, task: "own" },
      { cause: expect.stringContaining("SIGILL"), hosts: [{ host: "h0" }], count: deaths, retried: deaths },
    ]);
    expect(hosts).toMatchObject([
      { host: "h0", standing: "quarantined", by: "dispatcher", failed: deaths, succeeded: 0 },
      { host: "h1", standing: "ok", failed: 1, succeeded: 20 },
    ]);
    const [{ attempts }] = await sim.activity.find({ prefix: "a0" });
    expect(attempts).toMatchObject([
      { number: 1, host: "h0", cause: expect.stringContaining("SIGILL") },
      { number: 2, host: "h1", cause: null },
    ]);
  });

  it("splits the time among waiting, transfer and running", async () => {
    const sim = linked({ slots: 1, limit: 2 });
    sim.store.putMs = 100;
    for (const id of names("a", 3)) sim.submit(id, { runMs: 10 * SECOND });
    sim.run(40 * SECOND);
    const { time } = await overviewOf(sim);
    const tenths = Object.values(time).map((ms) => Math.round(ms / 100));
    expect([Object.keys(time), tenths]).toEqual([
      ["queuedMs", "pendingMs", "transferMs", "startUpMs", "runningMs"],
      [100, 200, 3, 0, 300],
    ]);
  });

  it("samples each second, and counts tasks that are too short to be reported as load", async () => {
    vi.useFakeTimers({ toFake: ["Date"], now: 1_000_000 });
    const sim = linked({ slots: 2 });
    sim.submit("long", LONG);
    for (const id of names("short", 200)) sim.submit(id, { runMs: 49 });
    for (let second = 0; second < 3; second++) {
      sim.run(SECOND);
      vi.setSystemTime(Date.now() + SECOND);
      sim.activity.tick();
    }
    const { seconds, hosts } = await sim.activity.overview({ since: 1_002_000 });
    const near = (figure, digits) => expect.closeTo(figure, digits);
    expect(seconds).toEqual([[1_003_000, near(20, -0.5), 0, near(140, -1), near(2, 0.5), 4]]);
    expect(hosts).toMatchObject([{ busy: near(2, 0.5) }]);
  });

  it.each([
    ["tasks that are reported for half of their time", true, 211, 3.6, 4.4],
    ["long tasks with no link, which make no spike as they end", false, 29.5 * SECOND, 0, 4],
  ])("measures the load of %s", async (_, hasLink, runMs, least, most) => {
    vi.useFakeTimers({ toFake: ["Date"], now: 1_000_000 });
    const sim = new Simulation({ slots: 4, limit: 8, grid: { hasLink } });
    for (const id of names("a", 700)) sim.submit(id, { runMs });
    sim.afterStimulus = () => vi.setSystemTime(1_000_000 + sim.now);
    for (let second = 0; second < 31; second++) {
      sim.run(SECOND);
      sim.activity.tick();
    }
    const busy = (await overviewOf(sim)).seconds.map((sample) => sample[4]);
    const mean = busy.reduce((sum, each) => sum + each) / busy.length;
    expect(mean).toBeGreaterThan(least);
    expect(hasLink ? mean : Math.max(...busy)).toBeLessThanOrEqual(most);
  });

  it("averages a minute's readings, and keeps only the latest samples", () => {
    const samples = new Samples(60_000, 2);
    for (let second = 1; second <= 180; second++) {
      const reading = {
        lengthMs: 1000,
        succeeded: second % 2,
        failed: 0,
        waiting: second,
        busy: 4,
        slots: 8,
      };
      samples.add(reading, second * 1000);
    }
    expect(samples.after(0)).toEqual([
      [120_000, 0.5, 0, 90.5, 4, 8],
      [180_000, 0.5, 0, 150.5, 4, 8],
    ]);
  });

  it("stays small and adds up when every task has a label of its own", async () => {
    const { activity } = linked();
    for (const id of names("trade ", 2 * MAX_GROUPS)) {
      const task = { id, client: "desk", label: { text: id }, callCount: 1, since: 0 };
      activity.observe({ type: "transition", task, from: "new", to: "queued", spentMs: 0 });
    }
    const { total, functions } = await activity.overview({ since: 0 });
    expect([total.waiting, functions.length]).toEqual([2 * MAX_GROUPS, 50]);
  });
});
