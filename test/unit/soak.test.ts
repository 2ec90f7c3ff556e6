// The soak run's plan and judges, on made-up runs. Each check must be able to fail.
import { describe, expect, it } from "vitest";
import { CANCELLED, Ledger } from "../../bench/soak/ledger.js";
import { BRIDGE_KILLS_UNTIL, FAULT_KINDS, FEWEST_TASKS, makePlan } from "../../bench/soak/plan.js";
import { judgeTrends } from "../../bench/soak/trend.js";
import { judge } from "../../bench/soak/verdict.js";

const ECHO = { kind: "echo", detail: 0, client: 0 };

/** Plays steps such as "1 task" on the bridge's connection 1, "client result" and "ends value echo 0". */
function play(steps, task = ECHO) {
  const ledger = new Ledger([task]);
  ledger.submitted(0);
  ledger.identified(0, "ab");
  for (const step of steps) {
    const [, where, what] = /^(\S+) ?(.*)$/.exec(step);
    if (where === "cancels") ledger.cancelling(0);
    else if (where === "ends") ledger.ended(0, what);
    else if (where === "client") ledger.onClientLink(what, "ab");
    else ledger.onBridgeLink(Number(where), what, "ab");
  }
  return ledger;
}

const breachesOf = (ledger) =>
  Object.entries(ledger.breaches()).flatMap(([breach, lines]) => lines.map(() => breach));

describe("the plan", () => {
  it("depends on the seed alone", () => {
    expect(makePlan(7, 3000)).toEqual(makePlan(7, 3000));
    expect(makePlan(8, 3000).faults).not.toEqual(makePlan(7, 3000).faults);
    expect(makePlan(8, 3000).tasks).not.toEqual(makePlan(7, 3000).tasks);
  });

  it.each([0, 1, 2, 3, 4])(
    "has every kind of task and fault, and spares the last bridge (seed %i)",
    (seed) => {
      const { tasks, faults } = makePlan(seed, FEWEST_TASKS);
      expect(new Set(faults.map(({ kind }) => kind))).toEqual(new Set(FAULT_KINDS));
      expect(new Set(tasks.map(({ kind }) => kind)).size).toBe(4);
      expect(tasks.some((task) => "cancelAt" in task)).toBe(true);
      for (const { kind, at } of faults)
        expect(at).toBeLessThan(FEWEST_TASKS * (kind === "bridge" ? BRIDGE_KILLS_UNTIL : 1));
    },
  );
});

describe("the ledger", () => {
  const answered = ["client result", "ends value echo 0"];
  const cancelled = ["client canceled", `ends ${CANCELLED}`];

  it.each([
    ["one answer", ["1 task", "1 result", ...answered]],
    ["an answer that a cut lost, given again", ["1 task", "1 result", "2 task", "2 result", ...answered]],
    ["a task sent twice on one connection", ["1 task", "1 task", "1 result", "1 result", ...answered]],
    ["a cancel that crossed the result", ["1 task", "cancels", "1 result", "1 canceled", ...cancelled]],
    ["a cancel that came too late", ["1 task", "1 result", "cancels", ...answered]],
  ])("accepts %s", (_, steps) => {
    expect(breachesOf(play(steps))).toEqual([]);
  });

  it.each([
    ["lost", ["1 task", "1 result"]],
    ["answered twice", ["1 task", "1 result", "1 result", ...answered]],
    ["answered twice", ["1 task", "1 result", "2 result", ...answered]],
    ["answered twice", ["1 task", "cancels", "1 canceled", "1 result", ...cancelled]],
    ["answered twice", ["1 task", "1 result", "2 task", "2 result", "client result", ...answered]],
    ["answered twice", ["1 task", "1 result", ...answered, "ends value echo 0"]],
    ["answered wrongly", ["1 task", "1 result", "client result", "ends value echo 1"]],
    ["answered wrongly", ["1 task", "1 result", "client result", "ends raised RuntimeError On local-01"]],
    ["answered wrongly", ["1 task", "1 canceled", ...cancelled]],
    ["answered wrongly", ["1 task", ...answered]],
  ])("finds a task %s in %j", (breach, steps) => {
    expect(breachesOf(play(steps))).toEqual([breach]);
  });

  it("wants a task's own exception, and the digest of its own argument", () => {
    const outcome = (kind, text) => breachesOf(play([`ends ${text}`], { ...ECHO, kind }));
    expect(outcome("raise", "raised ValueError 0")).toEqual([]);
    expect(outcome("raise", "value raise 0")).toEqual(["answered wrongly"]);
    expect(outcome("shared", `value ${"0".repeat(40)} 0`)).toEqual(["answered wrongly"]);
  });

  it("says how far a lost task got", () => {
    expect(play(["1 task", "1 result", "3 task"]).breaches().lost).toEqual([
      "task 0 (ab): on the bridge's connections [1,3], results 1, sent to its client: nothing",
    ]);
  });
});

/** A life of 75,000 tasks, in which the caches fill. */
const life = (change = () => ({})) =>
  Array.from({ length: 150 }, (_, n) => {
    const tasks = n * 500;
    const cache = Math.min(n, 40);
    const sample = { tasks, liveMiB: 20 + cache, residentMiB: 90 + cache, descriptors: 25, threads: 15 };
    return { ...sample, ...change(sample, n) };
  });

describe("the trends", () => {
  const flatness = (samples) => judgeTrends(samples).map(({ levels }) => levels?.isFlat);

  it("are flat despite caches that fill, bursts and outages", () => {
    const noise = (_, n) => [{ descriptors: 40, residentMiB: 300 }, { descriptors: 20 }][n % 10];
    expect(flatness(life(noise))).toEqual([true, true, true, true]);
  });

  it.each([
    ["liveMiB", 100 / 2 ** 20, [false, true, true, true]],
    ["residentMiB", 1 / 1024, [true, false, true, true]],
    ["descriptors", 1 / 10_000, [true, true, false, true]],
    ["threads", 1 / 10_000, [true, true, true, false]],
  ])("show a slow leak of %s", (name, perTask, expected) => {
    expect(flatness(life((each) => ({ [name]: each[name] + each.tasks * perTask })))).toEqual(expected);
  });

  it("say nothing of memory until the caches are full", () => {
    expect(flatness(life().slice(0, 40))).toEqual([undefined, undefined, true, true]);
  });
});

describe("the verdict", () => {
  function failuresOf(change, tasks = [ECHO, { ...ECHO, cancelAt: 0 }]) {
    const ledger = new Ledger(tasks);
    for (const number of [0, 1]) ledger.submitted(number);
    for (const event of ["task", "result"]) ledger.onBridgeLink(1, event, "ab");
    ledger.ended(0, "value echo 0");
    ledger.cancelling(1);
    ledger.ended(1, CANCELLED);
    const findings = {
      plan: { tasks, faults: [] },
      ledger,
      struck: FAULT_KINDS,
      samples: life(),
      mishaps: [],
    };
    const { report, failures } = judge({ ...findings, ...change });
    expect(report).toMatch(failures.length > 0 ? /^FAILED$/m : /^PASSED$/m);
    return failures;
  }

  it("passes a sound run", () => {
    expect(failuresOf({})).toEqual([]);
  });

  it.each([
    [{ struck: FAULT_KINDS.filter((kind) => kind !== "host") }, "No host fault struck."],
    [{ ledger: play(["1 task", "1 result", "ends value echo 0"]) }, "No cancel fault struck."],
    [{ ledger: play(["ends value echo 0"]) }, "The proxy saw fewer results than the clients got."],
    [{ ledger: play([]) }, expect.stringMatching(/^lost: task 0/)],
    [{ samples: life((_, n) => ({ descriptors: n })) }, "The bridge's descriptors grew from 12 to 112."],
    [{ mishaps: ["Ran out of time."] }, "Ran out of time."],
  ])("fails for fault %#", (change, failure) => {
    expect(failuresOf(change)).toContainEqual(failure);
  });

  it("fails a full run that ends early, or has no samples", () => {
    expect(failuresOf({ samples: [] }, Array(100_000).fill(ECHO))).toEqual(
      expect.arrayContaining([
        "Only 2 of 100000 tasks ended.",
        "Too few samples to judge the bridge's live memory (MiB).",
      ]),
    );
  });
});
