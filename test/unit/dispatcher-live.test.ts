// What the dispatcher does over the live link, on a made-up grid with a fake clock.
import { describe, expect, it } from "vitest";
import { nestingAdvice } from "../../src/bridge/event-log.js";
import { HOUR, linked, SECOND, Simulation, WAYS_IN } from "../support/simulated-grid.js";

const LONG = { runMs: HOUR };
const names = (prefix, length) => Array.from({ length }, (_, index) => `${prefix}${index}`);
const chain = (depth) => (depth === 0 ? {} : { children: [chain(depth - 1)] });
const tree = (depth, leaf) =>
  depth === 0 ? leaf : { children: [tree(depth - 1, leaf), tree(depth - 1, leaf)] };

describe.each(WAYS_IN)("a cancel in %s", (_, defaults) => {
  it("kills that task alone, and keeps the lane", () => {
    const sim = linked({ slots: 2 }, defaults);
    for (const id of ["victim", "neighbour", "next"]) sim.submit(id, LONG);
    sim.run(60 * SECOND);
    sim.cancel("victim");
    sim.run(50);
    expect([sim.running, sim.starts.length]).toEqual([["neighbour", "next"], 3]);
    sim.run(10 * SECOND);
    expect([sim.eventsOf("lane-retired"), sim.answered]).toEqual([[], []]);
  });

  it("never starts one that is pending, beside a task that is wanted", () => {
    const sim = linked({ slots: 2, limit: 300, grid: { hasSoamview: false } }, defaults);
    sim.submit("wanted", LONG);
    for (const id of names("item", 200)) sim.submit(id, LONG);
    sim.run(5 * SECOND);
    for (const id of names("item", 200)) sim.cancel(id);
    sim.submit("later");
    sim.run(2 * SECOND);
    expect([sim.starts, sim.running]).toEqual([["wanted", "item0", "later"], ["wanted"]]);
  });

  it("retires the lane if the link has been blocked", () => {
    const sim = linked({}, defaults);
    sim.submit("victim", LONG);
    sim.run(5 * SECOND);
    sim.grid.isLinkBlocked = true;
    sim.cancel("victim");
    sim.run(3 * SECOND);
    expect([sim.running, sim.eventsOf("lane-retired").length]).toEqual([[], 1]);
  });
});

it("runs again a task that comes back just as it is killed", () => {
  const sim = linked();
  sim.submit("a", { runMs: 10 * SECOND });
  sim.run(SECOND);
  sim.cancel("a");
  sim.submit("a");
  sim.run(11 * SECOND);
  expect([sim.answered, sim.starts]).toEqual([["a=ok"], ["a", "a"]]);
});

describe("output", () => {
  const prints = names("line ", 30);

  it("comes while the task runs", () => {
    const sim = linked();
    sim.submit("a", { ...LONG, prints });
    sim.run(250);
    expect(sim.printed.a).toBe("line 0line 1line 2");
  });

  it.each([
    ["is cut and opened again", (sim) => sim.instances[0].cut(), (sim) => sim.reconnect()],
    ["is blocked for good", (sim) => Object.assign(sim.grid, { isLinkBlocked: true }), () => {}],
    [
      "has a reader that is behind",
      (sim) => Object.assign(sim, { isBehind: true }),
      (sim) => Object.assign(sim, { isBehind: false }),
    ],
  ])("comes once and in order if the link %s", (_, harm, mend) => {
    for (let atMs = 500; atMs < 510; atMs++) {
      const sim = linked();
      sim.submit("a", { runMs: 3 * SECOND, prints });
      sim.run(atMs);
      harm(sim);
      sim.run(10);
      const before = sim.printed.a;
      sim.run(SECOND);
      expect(sim.printed.a).toBe(before);
      mend(sim);
      sim.run(3 * SECOND);
      expect([sim.answered, sim.printed.a, sim.starts]).toEqual([["a=ok"], prints.join(""), ["a"]]);
    }
  });
});

describe("nesting", () => {
  it.each([1, 2, 50])("finishes a recursion 10 deep on one slot, with a limit of %i", (limit) => {
    const sim = linked({ slots: 1, limit });
    sim.submit("root", chain(10));
    sim.runUntil(() => sim.answered.includes("root=ok"), 2 * SECOND);
    sim.run(SECOND);
    expect([sim.starts.length, sim.answers.length, sim.core.state.table.withSlots]).toEqual([11, 11, 0]);
    expect(sim.eventsOf("parents-block")).toEqual([]);
  });

  it("spreads a wide recursion over the grid, and runs each task once", () => {
    const sim = linked({ slots: 8, limit: 10, grid: { slotsPerHost: 2 } });
    sim.submit("root", tree(6, { runMs: SECOND }));
    // 64 leaves of a second on 8 slots.
    sim.runUntil(() => sim.answered.includes("root=ok"), 11 * SECOND);
    expect([sim.starts.length, new Set(sim.starts).size, new Set(sim.startHosts).size]).toEqual([
      127, 127, 4,
    ]);
  });

  it("finishes parents that outnumber the slots, also while it drains", () => {
    const sim = linked({ slots: 2, limit: 3 });
    for (const id of names("parent", 3)) sim.submit(id, tree(2, {}));
    sim.run(5);
    sim.handle({ type: "drain", isDraining: true });
    sim.runUntil(() => sim.eventsOf("drained").length > 0);
    expect(sim.answers).toHaveLength(21);
  });

  it("answers a parent while another's child still has its slot", () => {
    const sim = linked({ slots: 1, limit: 1 });
    sim.submit("parent", { children: [{}], runMs: SECOND });
    sim.run(500);
    sim.submit("stranger", { ...LONG, priority: 1 });
    sim.submit("next");
    sim.run(5 * SECOND);
    expect([sim.answered.at(-1), sim.running, sim.stateOf("next")]).toEqual([
      "parent=ok",
      ["stranger"],
      "queued",
    ]);
    sim.cancel("stranger");
    sim.run(100);
    expect(sim.answered.at(-1)).toBe("next=ok");
  });

  it.each([true, false])(
    "lends a slot to a child that needs more than its parent, with a ratio %s",
    (hasRatio) => {
      const sim = linked({ slots: 2, limit: 3, grid: { hasRatio } });
      sim.submit("parent", { children: [{ cores: 2 }] });
      sim.runUntil(() => sim.answered.includes("parent=ok"));
    },
  );

  it("sends a lent child again when the link breaks", () => {
    const sim = linked({ slots: 1, limit: 1 });
    sim.submit("parent", { children: [{ runMs: 2 * SECOND }] });
    sim.run(SECOND);
    sim.grid.isLinkBlocked = true;
    sim.run(20 * SECOND);
    sim.grid.isLinkBlocked = false;
    sim.reconnect();
    sim.run(3 * SECOND);
    expect(sim.answered.map((each) => each.replace(/\.\d+/, ".child"))).toEqual([
      "parent.child=ok",
      "parent=ok",
    ]);
  });

  it("ends all that a cancelled parent had submitted, and nothing else", () => {
    const sim = linked({ slots: 3, limit: 4 });
    sim.submit("other", LONG);
    sim.submit("root", tree(3, LONG));
    sim.run(5 * SECOND);
    sim.cancel("root");
    sim.run(SECOND);
    expect([sim.running, sim.core.state.table.byId.size]).toEqual([["other"], 1]);
  });

  it("ends the children of a parent that was reclaimed, so that it can start again", () => {
    const sim = linked({ slots: 3, limit: 5 });
    sim.submit("root", { children: [LONG, LONG, LONG, LONG] });
    sim.run(5 * SECOND);
    sim.reclaim(0);
    sim.resize(3);
    sim.runUntil(() => sim.starts.filter((id) => id === "root").length === 2, 3 * SECOND);
  });

  it("keeps the children of a parent whose link was only cut", () => {
    const sim = linked({ slots: 3, limit: 5 });
    sim.submit("root", { children: [{}, { runMs: 30 * SECOND }, { runMs: 30 * SECOND }] });
    sim.run(5 * SECOND);
    sim.instances[0].cut();
    sim.runUntil(() => sim.answered.includes("root=ok"), 60 * SECOND);
    expect(sim.answers.filter(({ result }) => !result.ok)).toEqual([]);
  });

  it("fails by name a child that is too deep for the one slot", () => {
    const sim = linked({ slots: 1, limit: 2 });
    sim.submit("root", chain(66));
    sim.runUntil(() => sim.answers.length > 0, 20 * SECOND);
    expect(sim.answers[0].result.error.message).toMatch(/nested more than 64 deep on one slot/);
    expect(sim.eventsOf("parents-block")).toEqual([]);
  });

  it.each([
    [12, 12],
    [12, 40],
  ])(
    "with no link and %i slots, gives advice that is enough to finish, from a limit of %i",
    (slots, limit) => {
      const run = (settings) => {
        const sim = new Simulation({ slots, ...settings });
        for (const id of names("root", 20)) sim.submit(id, chain(10));
        sim.run(30 * SECOND);
        return sim;
      };
      const advice = nestingAdvice(run({ limit }).eventsOf("parents-block")[0], 0);
      const [, nestedDepth, fixed = limit] = /--nested-depth (\d+)(?: --base-concurrency (\d+))?/.exec(
        advice,
      );
      expect(run({ nestedDepth: Number(nestedDepth), limit: Number(fixed) }).answers).toHaveLength(220);
    },
  );

  it("says so where no depth can finish", () => {
    expect(nestingAdvice({ depth: 2, slots: 2, limit: 2 }, 1)).toMatch(
      /needs at least 3 slots, and the grid grants 2/,
    );
  });
});
