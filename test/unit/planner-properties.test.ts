import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { Backlog, fillBest } from "../../src/capacity/planner/backlog.js";
import { plan } from "../../src/capacity/planner/plan.js";
import { HOST_STATES } from "../../src/capacity/planner/types.js";
import { decide, Simulation, situationOf } from "../support/planning.js";

const RUNS = Number(process.env.PLANNER_RUNS ?? 300);
const holds = (...parts) => fc.assert(fc.property(...parts), { seed: 8, numRuns: RUNS });

const between = (min, max) => fc.integer({ min, max });
const perhaps = (value) => fc.option(value, { nil: undefined, freq: 2 });
const gpus = fc.constantFrom(0, 0, 0, 1, 2);
const numbered = (key, item, lengths) =>
  fc.array(item, lengths).map((items) => items.map((each, index) => ({ ...each, [key]: `${key}${index}` })));

const hostTypes = numbered(
  "name",
  fc.record({
    cores: between(2, 12),
    gpus,
    memoryMiB: perhaps(between(4, 16)),
    maxHosts: perhaps(between(0, 4)),
  }),
  { minLength: 1, maxLength: 4 },
);
const job = { cores: between(1, 10), gpus, memoryMiB: between(0, 10), count: between(1, 4) };
const snapshots = hostTypes.chain((hostTypes) =>
  fc.record({
    now: fc.constant(1000),
    hostTypes: fc.constant(hostTypes),
    pending: numbered(
      "id",
      fc.record({ ...job, spansHosts: fc.boolean(), queuedAt: perhaps(between(900, 1000)) }),
      {
        maxLength: 6,
      },
    ),
    hosts: numbered(
      "name",
      fc.record({
        type: fc.constantFrom(...hostTypes.map(({ name }) => name)),
        static: fc.constantFrom(false, false, false, true),
        state: fc.constantFrom("ready", "ready", ...HOST_STATES),
        usedCores: fc.constantFrom(0, 0, 1),
        since: between(0, 1000),
        lastActiveAt: perhaps(between(0, 1000)),
      }),
      { maxLength: 8 },
    ),
    policy: fc
      .record({
        minHosts: between(0, 3),
        maxHosts: between(0, 10),
        batchSize: between(1, 4),
        releaseBatchSize: between(1, 4),
        reservedCores: between(0, 1),
        scaleUpAfterSeconds: fc.constantFrom(0, 30),
        idleSeconds: fc.constantFrom(0, 30),
      })
      .map((policy) => ({ ...policy, minHosts: Math.min(policy.minHosts, policy.maxHosts) })),
  }),
);

describe("for any snapshot, the planner", () => {
  it("launches within the batch, the maximum and each type's maximum", () => {
    holds(snapshots, (snapshot) => {
      const { launch } = decide(snapshot);
      const ours = snapshot.hosts.filter((host) => !host.static).map(({ type }) => type);
      const { batchSize, maxHosts } = snapshot.policy;
      expect(launch.length).toBeLessThanOrEqual(Math.min(batchSize, Math.max(0, maxHosts - ours.length)));
      for (const { name, maxHosts = Number.POSITIVE_INFINITY } of snapshot.hostTypes)
        if (launch.includes(name))
          expect([...ours, ...launch].filter((type) => type === name).length).toBeLessThanOrEqual(maxHosts);
    });
  });

  it("touches no static host, releases none that answers and is busy, and gives each one decision with a reason", () => {
    holds(snapshots, (snapshot) => {
      const { decisions } = decide(snapshot);
      const named = decisions.flatMap(({ host }) => host ?? []);
      expect(named).toEqual([...new Set(named)]);
      for (const { action, host: name, reason } of decisions) {
        expect(reason).toMatch(/^[A-Z](?!.*(undefined|NaN|Infinity)).*\.$/);
        const host = snapshot.hosts.find((each) => each.name === name);
        expect(host?.static).not.toBe(true);
        if (action === "release" && host.state !== "unavailable") expect(host.usedCores).toBe(0);
      }
    });
  });

  it("changes nothing that it is given, and answers the same again", () => {
    holds(snapshots, (snapshot) => {
      const situation = situationOf(snapshot);
      expect(plan(situation)).toEqual(plan(situation));
      expect(situation).toEqual(situationOf(snapshot));
    });
  });

  it("neither grows nor shrinks on unknown demand", () => {
    holds(snapshots, (snapshot) => {
      expect(decide({ ...snapshot, pending: null })).toMatchObject({ launch: [], release: [] });
    });
  });

  it("settles under a steady demand, and does not launch and release in a loop", () => {
    holds(snapshots, fc.constantFrom(0, 50), (snapshot, queueSeconds) => {
      // Such a host would start a second wave of changes, whenever its time ran out.
      const hosts = snapshot.hosts.filter(({ state }) => state !== "unavailable");
      const fleet = new Simulation({ ...snapshot, hosts }, { queueSeconds });
      fleet.run(70);
      const changes = fleet
        .run(20)
        .flatMap(({ decisions }) => decisions.filter(({ action }) => action !== "hold"));
      expect(changes).toEqual([]);
    });
  });
});

/** Tries every way to put the jobs on the hosts. */
function canRun([first, ...rest], hosts) {
  if (!first) return true;
  const parts = ["cores", "gpus", "memoryMiB"];
  return hosts.some((host, index) => {
    const left = Object.fromEntries(parts.map((part) => [part, (host[part] ?? 1e9) - first[part]]));
    return parts.every((part) => left[part] >= 0) && canRun(rest, hosts.with(index, left));
  });
}

describe("packing", () => {
  it("launches hosts on which every placeable job really fits, and calls only the others unplaceable", () => {
    const wholeJobs = numbered("id", fc.record({ ...job, count: fc.constant(1) }), { maxLength: 7 });
    holds(hostTypes, wholeJobs, (limited, pending) => {
      const hostTypes = limited.map(({ maxHosts: _, ...type }) => type);
      const { launch, unplaceable } = decide({ hostTypes, pending });
      const placeable = pending.filter((each) => canRun([each], hostTypes));
      expect(unplaceable.map(({ id }) => id)).toEqual(
        pending.filter((each) => !placeable.includes(each)).map(({ id }) => id),
      );
      expect(launch.length).toBeLessThanOrEqual(placeable.length);
      expect(
        canRun(
          placeable,
          launch.map((name) => hostTypes.find((type) => type.name === name)),
        ),
      ).toBe(true);
    });
  });

  it("fills hosts as a plain first-fit scan of the jobs does", () => {
    const size = fc.record({ cores: between(10, 30), gpus: between(2, 4), memoryMiB: between(10, 40) });
    holds(fc.array(fc.record(job), { maxLength: 60, size: "max" }), size, (lots, size) => {
      const hosts = [];
      const sorted = lots.toSorted(
        (a, b) => b.gpus - a.gpus || b.cores - a.cores || b.memoryMiB - a.memoryMiB,
      );
      for (const each of sorted.flatMap((lot) => Array(lot.count).fill(lot))) {
        const host = hosts.find((room) => canRun([each], [room])) ?? hosts[hosts.push({ ...size }) - 1];
        for (const part of Object.keys(size)) host[part] -= each[part];
      }
      const filled = fillBest(new Backlog(lots), [{ size, left: 1000 }]);
      expect(filled.map(({ load }) => size.cores - load.cores)).toEqual(hosts.map(({ cores }) => cores));
    });
  });
});
