// The dispatcher's rules, on a made-up grid with a fake clock. Its invariants are checked after every stimulus.
import { describe, expect, it } from "vitest";
import { AWAY_MS, CLAIM_MS } from "../../src/dispatch/core/claims.js";
import { MAX_LANES } from "../../src/dispatch/core/lanes.js";
import { SoamError } from "../../src/errors.js";
import { AS_POOL, HOUR, MIB, SECOND, Simulation } from "../support/simulated-grid.js";

const names = (prefix, length) => Array.from({ length }, (_, index) => `${prefix}${index}`);
const LONG = { runMs: HOUR };

describe("the queue", () => {
  it("starts tasks by priority and then in order, and a repeated one once", () => {
    const sim = new Simulation({ limit: 1 });
    for (const id of ["first", "a", "b", "a"]) sim.submit(id);
    sim.submit("child", { priority: 1 });
    sim.submit("grandchild", { priority: 2 });
    sim.run(SECOND);
    expect(sim.starts).toEqual(["first", "grandchild", "child", "a", "b"]);
    expect(sim.answers).toHaveLength(5);
  });

  it("gives owners turns", () => {
    const sim = new Simulation({ limit: 2, slots: 2 });
    for (const id of names("bulk", 80)) sim.submit(id, { owner: "bulk" });
    sim.submit("lone", { owner: "lone" });
    for (const id of names("pair", 2)) sim.submit(id, { owner: "pair" });
    sim.run(SECOND);
    expect(sim.starts.slice(2, 9)).toEqual(["bulk2", "lone", "pair0", "bulk3", "pair1", "bulk4", "bulk5"]);
  });

  it("keeps slots for children, and says when parents hold them all", () => {
    const parents = (sim) => {
      for (const id of names("parent", 2)) sim.submit(id, LONG);
      sim.run(SECOND);
      sim.submit("child", { priority: 1 });
      sim.run(6 * SECOND);
      return [sim.answered, sim.eventsOf("parents-block")[0]?.depth];
    };
    expect(parents(new Simulation({ limit: 2, nestedDepth: 1 }))).toEqual([["child=ok"], undefined]);
    expect(parents(new Simulation({ limit: 2 }))).toEqual([[], 1]);
    expect(parents(new Simulation({ limit: 3, slots: 2 }))).toEqual([[], 1]);
  });

  it("refuses at once a task past the most that it may hold", () => {
    const sim = new Simulation({ maxTasks: 2 }, AS_POOL);
    for (const id of "abc") sim.submit(id);
    expect(sim.answered).toEqual(["c=LIMIT_EXCEEDED"]);
  });

  it("follows the slots that the grid grants", () => {
    const sim = new Simulation({ steers: true });
    for (const id of names("t", 300)) sim.submit(id, { runMs: 5 * SECOND });
    const limits = [4, 16, 2].map((slots) => {
      sim.resize(slots);
      sim.run(30 * SECOND);
      return [sim.tally.slots, sim.tally.limit];
    });
    expect(limits).toEqual([
      [4, 6],
      [16, 21],
      [2, 3],
    ]);
  });
});

describe("a cancel", () => {
  it.each(["cancel", "release"])("takes a queued task out: %s", (request) => {
    const sim = new Simulation({ limit: 1 });
    for (const id of "abc") sim.submit(id);
    expect(sim.cancel("b", request)).toBe("canceled");
    sim.run(SECOND);
    expect([sim.starts, sim.answered]).toEqual([
      ["a", "c"],
      ["a=ok", "c=ok"],
    ]);
  });

  it("lets the scheduler move a task that is still fetching its inputs, and then give it back", () => {
    const sim = new Simulation();
    sim.submit("a", { raises: "Stale" });
    expect([sim.stateOf("a"), sim.cancel("a", "release")]).toEqual(["fetching", "canceled"]);
    sim.submit("a");
    sim.run(SECOND);
    expect([sim.starts, sim.answered, sim.tally.totals.canceled]).toEqual([["a"], ["a=ok"], 0]);
  });

  it("keeps a running task unless it is forced, and then drops its result, keeping the session", () => {
    const sim = new Simulation();
    sim.submit("a", { runMs: SECOND });
    sim.run(100);
    expect([sim.cancel("a", "release"), sim.cancel("a")]).toEqual(["too-late", "canceled"]);
    sim.run(10 * SECOND);
    expect([sim.answered, sim.tally.started, sim.requests["open-lane"]]).toEqual([[], 0, 0]);
    expect(sim.eventsOf("task-ended")).toMatchObject([{ status: "canceled", attempt: { host: "sound" } }]);
  });

  it("counts a task as running until its result is sent, and then confirms a cancel that crossed it", () => {
    const sim = new Simulation();
    sim.submit("a");
    sim.runUntil(() => sim.stateOf("a") === "answering");
    expect(sim.cancel("a", "release")).toBe("too-late");
    sim.run(SECOND);
    expect(sim.answered).toEqual(["a=ok"]);
    expect([sim.cancel("a"), sim.cancel("a", "release"), sim.cancel("z")]).toEqual([
      "canceled",
      "canceled",
      "unknown",
    ]);
  });

  it("ends a long task by closing its session, but only once its neighbours there have finished", () => {
    const sim = new Simulation();
    sim.submit("unwanted", LONG);
    sim.submit("wanted", { runMs: 100 * SECOND });
    sim.run(5 * SECOND);
    sim.cancel("unwanted");
    sim.submit("later", LONG);
    sim.run(90 * SECOND);
    expect(sim.running).toEqual(["later", "unwanted", "wanted"]);
    sim.run(6 * SECOND);
    expect([sim.running, sim.starts, sim.answered]).toEqual([
      ["later"],
      ["unwanted", "wanted", "later"],
      ["wanted=ok"],
    ]);
    expect([sim.tally.reconnects, sim.eventsOf("health").length]).toEqual([0, 1]);
  });

  it("runs a younger task once, though a reclaim has left the cancelled one pending", () => {
    const sim = new Simulation({ slots: 2, stallTimeoutMs: 5 * SECOND });
    sim.submit("filler");
    sim.submit("older", LONG);
    sim.run(SECOND);
    sim.submit("younger", { runMs: 100 * SECOND });
    sim.run(5 * SECOND);
    sim.cancel("older");
    sim.resize(1);
    expect(sim.running).toEqual(["younger"]);
    sim.run(100 * SECOND);
    expect([sim.starts.filter((id) => id === "younger"), sim.answered.at(-1), sim.running]).toEqual([
      ["younger"],
      "younger=ok",
      [],
    ]);
    expect(sim.requests.list).toBeLessThan(12);
  });

  it.each([
    [true, ["waiting=ok"]],
    [false, []],
  ])(
    "frees a task that is pending behind cancelled ones only on the grid's word: %s",
    (hasSoamview, answered) => {
      const sim = new Simulation({ slots: 1 });
      sim.grid.hasSoamview = hasSoamview;
      sim.submit("unwanted", LONG);
      sim.submit("waiting");
      sim.run(5 * SECOND);
      sim.cancel("unwanted");
      sim.run(3 * SECOND);
      expect(sim.answered).toEqual(answered);
    },
  );

  it("keeps a bounded number of sessions", () => {
    const sim = new Simulation({ limit: 100, slots: 100 });
    for (const round of names("", 20)) {
      for (const kind of ["wanted", "unwanted"]) sim.submit(kind + round, LONG);
      sim.run(3 * SECOND);
      sim.cancel(`unwanted${round}`);
    }
    expect([sim.grid.sessions.size, sim.running.length]).toEqual([MAX_LANES, 40]);
  });

  it("goes on with the old session if the grid gives no second one", () => {
    const sim = new Simulation();
    for (const id of ["wanted", "unwanted"]) sim.submit(id, LONG);
    sim.run(3 * SECOND);
    sim.grid.refusal = new SoamError("SESSION_FAILED", "Too many sessions.");
    sim.cancel("unwanted");
    sim.submit("later");
    sim.run(10 * SECOND);
    expect([sim.answered, sim.health.state, sim.requests["open-lane"]]).toEqual([["later=ok"], "ready", 1]);
  });
});

describe("tasks that were handed back", () => {
  it("run on for a while if the scheduler stays away, and then give up their slots", () => {
    const sim = new Simulation();
    sim.submit("a", LONG);
    sim.run(SECOND);
    sim.handle({ type: "hand-back" });
    sim.run(AWAY_MS - SECOND);
    expect(sim.running).toEqual(["a"]);
    sim.run(2 * SECOND);
    expect(sim.running).toEqual([]);
  });

  it("are waited for as long as a backlog keeps coming back", () => {
    const sim = new Simulation({ limit: 1 });
    const backlog = names("queued", 10);
    for (const id of ["running", ...backlog]) sim.submit(id, LONG);
    sim.run(SECOND);
    sim.handle({ type: "hand-back" });
    sim.handle({ type: "attach" });
    for (const id of [...backlog, "running"]) {
      sim.run(CLAIM_MS - SECOND);
      sim.submit(id, LONG);
    }
    sim.run(60 * SECOND);
    expect([sim.starts, sim.running]).toEqual([["running"], ["running"]]);
  });

  it("never start if they were handed back after a stall, and then cancelled", () => {
    const sim = new Simulation({ slots: 0 });
    sim.submit("cancelled", LONG);
    sim.runUntil(() => sim.health.state === "stalled", 61 * SECOND);
    sim.handle({ type: "hand-back" });
    sim.run(SECOND);
    sim.resize(1);
    sim.runUntil(() => sim.health.state === "ready");
    sim.handle({ type: "attach" });
    sim.submit("new");
    sim.run(SECOND);
    expect([sim.starts, sim.answered]).toEqual([["new"], ["new=ok"]]);
  });

  it("still run on a grid that always takes longer than the stall timeout to grant a slot", () => {
    const sim = new Simulation({ slots: 0 });
    for (let stalls = 0; stalls < 2; stalls++) {
      sim.submit("a");
      sim.runUntil(() => sim.health.state === "stalled", 61 * SECOND);
      sim.handle({ type: "hand-back" });
      sim.run(30 * SECOND);
      sim.resize(1);
      sim.runUntil(() => sim.health.state === "ready");
      sim.resize(0);
      sim.handle({ type: "attach" });
    }
    sim.submit("a");
    sim.run(SECOND);
    expect([sim.starts, sim.answered]).toEqual([["a"], ["a=ok"]]);
  });
});

describe("memory", () => {
  const peakOf = (sim, read) => {
    const peak = { value: 0 };
    sim.afterStimulus = () => {
      peak.value = Math.max(peak.value, read(sim.core.state.table));
    };
    return peak;
  };

  it("fills a large grid with tasks that have large inputs, within the budget", () => {
    const sim = new Simulation({ limit: 200, slots: 200 });
    const peak = peakOf(sim, ({ heldBytes }) => heldBytes);
    for (const id of names("t", 200)) sim.submit(id, { ...LONG, inputBytes: 24 * MIB });
    sim.run(5 * SECOND);
    expect([sim.running.length, sim.core.state.table.heldBytes]).toEqual([200, 0]);
    expect(peak.value).toBeLessThanOrEqual((64 + 24) * MIB);
  });

  it("stops fetching while the grid accepts nothing, and lets a task over the budget go alone", () => {
    const sim = new Simulation({ limit: 40, slots: 40 });
    const peak = peakOf(sim, ({ heldBytes }) => heldBytes);
    sim.freeze(true);
    for (const id of names("t", 40)) sim.submit(id, { inputBytes: 900 * MIB });
    sim.run(10 * SECOND);
    expect(sim.tally.states.sent).toBe(1);
    sim.freeze(false);
    sim.run(SECOND);
    expect(sim.answers).toHaveLength(40);
    expect(peak.value).toBeLessThan(901 * MIB);
  });

  it("sends a shared input to cold instances one at a time, and counts a miss as no attempt", () => {
    const sim = new Simulation({ limit: 32, slots: 32 });
    const peak = peakOf(sim, ({ unacceptedBytes }) => unacceptedBytes);
    for (const id of names("t", 64))
      sim.submit(id, { runMs: SECOND, shared: "market", inputBytes: 200 * MIB });
    sim.run(10 * SECOND);
    expect([sim.answers.length, sim.starts.length, peak.value]).toEqual([64, 64, 200 * MIB]);
    expect(new Set(sim.eventsOf("task-ended").map(({ task }) => task.attemptCount))).toEqual(new Set([1]));
    expect(sim.tally.totals.resent).toBe(0);
  });

  it("starts nothing while large results wait for a slow store", () => {
    const sim = new Simulation({ limit: 4 });
    sim.store.putMs = 10 * SECOND;
    for (const id of names("t", 20)) sim.submit(id, { resultBytes: 100 * MIB });
    sim.run(9 * SECOND);
    expect(sim.starts).toHaveLength(4);
  });
});

describe("for a Pool", () => {
  it("runs its tasks again after a lost session, and makes none while idle", () => {
    const sim = new Simulation({}, AS_POOL);
    sim.submit("a", { runMs: 10 * SECOND });
    sim.run(SECOND);
    sim.abortSessions();
    sim.run(11 * SECOND);
    sim.abortSessions();
    sim.run(60 * SECOND);
    expect([sim.answered, sim.grid.sessions.size]).toEqual([["a=ok"], 0]);
    sim.submit("b");
    sim.run(SECOND);
    expect(sim.answered).toEqual(["a=ok", "b=ok"]);
  });

  it("fails its tasks once the grid has been away for the timeout, and gives later ones as long", () => {
    const sim = new Simulation({}, AS_POOL);
    sim.grid.refusal = new SoamError("CONNECT_FAILED", "The grid is down.");
    sim.abortSessions();
    for (const id of "ab") {
      sim.submit(id);
      expect(sim.runUntil(() => sim.answers.at(-1)?.id === id, 361 * SECOND)).toBeGreaterThan(300 * SECOND);
      sim.run(60 * SECOND);
    }
    expect(sim.answers[0].result.error).toMatchObject({
      code: "SESSION_FAILED",
      message: expect.stringMatching(/The grid is down/),
    });
  });

  it("does not send a call behind those that were cancelled a moment before", () => {
    const sim = new Simulation({ slots: 2 }, AS_POOL);
    for (const id of "abcd") sim.submit(id, LONG);
    sim.run(500);
    for (const id of "abcd") sim.cancel(id);
    sim.submit("next");
    sim.run(100);
    expect([sim.answered, sim.running]).toEqual([["next=ok"], []]);
  });

  it("fails its tasks at once on a rejected password, however long it may wait", () => {
    const sim = new Simulation({ reconnectTimeoutMs: Number.POSITIVE_INFINITY }, AS_POOL);
    sim.grid.refusal = Object.assign(new SoamError("CONNECT_FAILED", "No."), { reason: "PASSWORD_REJECTED" });
    sim.submit("a", LONG);
    sim.run(SECOND);
    sim.abortSessions();
    sim.run(100);
    expect(sim.answered).toEqual(["a=SESSION_FAILED"]);
  });

  it("fails a task that no host can start", () => {
    const sim = new Simulation({}, AS_POOL);
    sim.grid.sickSlots = 4;
    sim.submit("a");
    sim.run(11 * SECOND);
    expect(sim.answered).toEqual(["a=REFUSED"]);
  });

  it("fails every task on closing, and any that comes later", () => {
    const sim = new Simulation({ limit: 1 }, AS_POOL);
    for (const id of "ab") sim.submit(id, LONG);
    sim.run(SECOND);
    sim.handle({ type: "close", error: new SoamError("CLOSED", "Closed.") });
    sim.submit("c");
    expect(sim.answered).toEqual(["a=CLOSED", "b=CLOSED", "c=CLOSED"]);
  });
});
