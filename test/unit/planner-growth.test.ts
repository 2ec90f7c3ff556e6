import { describe, expect, it } from "vitest";
import { recordEvent } from "../../src/capacity/planner/history.js";
import { plan } from "../../src/capacity/planner/plan.js";
import { decide, hostsUsing, jobs, Simulation, situationOf, summarise, types } from "../support/planning.js";

const spanning = (...sizes) => jobs(...sizes).map((job) => ({ ...job, spansHosts: true }));

describe("counting hosts", () => {
  it("adds a third host for a 2-core job when two 2-core hosts each run one job", () => {
    expect(decide({ hostTypes: types(2), hosts: hostsUsing("c2", 1, 1), pending: jobs(2) }).launch).toEqual([
      "c2",
    ]);
  });

  describe("with three busy hosts of four, and five cores waiting", () => {
    const snapshot = { hosts: hostsUsing("c4", 2, 4, 0, 2), pending: jobs(1, 1, 1, 1, 1) };

    it("aims at five hosts", () => {
      expect(decide(snapshot).launch).toEqual(["c4"]);
    });

    it("stays at a maximum of four, as a matter of routine", () => {
      expect(decide({ ...snapshot, policy: { maxHosts: 4 } })).toMatchObject({
        launch: [],
        release: [],
        unplaceable: [],
        holds: ["maximum"],
      });
    });

    it("leaves a fleet of six at six", () => {
      const hosts = hostsUsing("c4", 2, 4, 0, 2, 0, 0);
      expect(decide({ ...snapshot, hosts })).toMatchObject({ launch: [], release: [] });
    });
  });

  it("counts a host that uses only a GPU as busy", () => {
    expect(decide({ hosts: [{ name: "a", type: "c4", usedGpus: 1 }], pending: jobs(1) }).launch).toEqual([
      "c4",
    ]);
  });

  it.each(["unconfirmed", "requested", "starting"])(
    "lets a host that is %s cover work and count to the maximum",
    (state) => {
      const hosts = [{ name: "a", type: "c4", state }];
      expect(decide({ hosts, pending: jobs(4) })).toMatchObject({ launch: [], holds: ["covered"] });
      expect(decide({ hosts, pending: jobs(4, 4, 4), policy: { maxHosts: 2 } }).launch).toEqual(["c4"]);
    },
  );

  it("does not overshoot the maximum while fresh submissions are still to start", () => {
    const fleet = new Simulation(
      { pending: [{ id: "tasks", count: 1000 }], policy: { maxHosts: 5, batchSize: 2 } },
      { queueSeconds: 3600 },
    );
    expect(fleet.run(6).map(({ launch }) => launch.length)).toEqual([2, 2, 1, 0, 0, 0]);
  });

  it("keeps to a type's own maximum", () => {
    const hostTypes = [{ name: "c8", cores: 8, maxHosts: 2 }, ...types(4)];
    expect(decide({ hostTypes, hosts: hostsUsing("c8", 8), pending: jobs(4, 4, 4, 4) }).launch).toEqual([
      "c8",
      "c4",
      "c4",
    ]);
  });

  it("brings the fleet up to its minimum at once, a batch at a time", () => {
    const fleet = new Simulation({ policy: { minHosts: 3, batchSize: 2, scaleUpAfterSeconds: 600 } });
    expect(fleet.run(3).map(({ launch }) => launch.length)).toEqual([2, 1, 0]);
  });
});

describe("packing", () => {
  it("buys nothing for a single-host job of 6 cores on 4-core hosts, and says why", () => {
    expect(decide({ pending: jobs(6) })).toMatchObject({
      launch: [],
      unplaceable: [
        { id: "j0", reason: "It needs 6 cores on one host, and no host type has more than 4 cores." },
      ],
    });
  });

  it("buys two hosts for that job if it may span them", () => {
    expect(decide({ pending: spanning(6) })).toMatchObject({ launch: ["c4", "c4"], unplaceable: [] });
  });

  it("needs four 4-core hosts for four jobs of 3 cores", () => {
    expect(decide({ pending: jobs(3, 3, 3, 3) }).launch).toHaveLength(4);
  });

  it("needs one host for four 1-core jobs, whether listed or counted", () => {
    expect(decide({ pending: jobs(1, 1, 1, 1) }).launch).toHaveLength(1);
    expect(decide({ pending: [{ id: "array", count: 4 }] }).launch).toHaveLength(1);
  });

  it("packs by memory where a type states it", () => {
    const pending = [{ id: "a", count: 4, memoryMiB: 600 }];
    expect(decide({ pending, hostTypes: [{ name: "m", cores: 4, memoryMiB: 1200 }] }).launch).toHaveLength(2);
    expect(decide({ pending }).launch).toHaveLength(1);
  });

  const mixed = [
    { name: "gpu", cores: 16, gpus: 2, memoryMiB: 1000 },
    { name: "cpu", cores: 4, memoryMiB: 8000 },
  ];

  it("packs by GPUs, and fills a GPU host's other cores", () => {
    const pending = [
      { id: "plain", count: 20 },
      { id: "train", gpus: 1, count: 3 },
    ];
    expect(decide({ hostTypes: mixed, pending }).launch).toEqual(["gpu", "gpu"]);
  });

  it("buys a GPU host for plain work only if no other type can run it", () => {
    expect(decide({ hostTypes: mixed, pending: jobs(4, 4) }).launch).toEqual(["cpu", "cpu"]);
    expect(decide({ hostTypes: mixed, pending: jobs(5) }).launch).toEqual(["gpu"]);
  });

  it("shares out the GPUs and memory of a job that spans hosts", () => {
    const launch = (job) =>
      decide({ hostTypes: [mixed[0]], pending: [{ id: "a", spansHosts: true, ...job }] }).launch;
    expect(launch({ cores: 8, gpus: 5 })).toHaveLength(3);
    expect(launch({ cores: 8, memoryMiB: 4000 })).toHaveLength(4);
  });

  it.each([
    [{ gpus: 3 }, "no host type has more than 2 GPUs"],
    [{ memoryMiB: 8001 }, "no host type has more than 8000 MiB"],
    [{ gpus: 1, memoryMiB: 2000 }, "no host type has all of that"],
  ])("names what is lacking for %j", (needs, words) => {
    const { launch, unplaceable } = decide({ hostTypes: mixed, pending: [{ id: "a", ...needs }] });
    expect(launch).toEqual([]);
    expect(unplaceable[0].reason).toContain(words);
  });

  it("buys no host for jobs that wait for a licence, and keeps none for them", () => {
    const situation = situationOf({ now: 100, hosts: [{ name: "a", type: "c4", lastActiveAt: 0 }] });
    situation.demand.ignored.push({ id: "7", reason: "waits for a licence" });
    expect(summarise(plan(situation))).toMatchObject({ launch: [], release: ["a"] });
  });
});

describe("choosing among types of 2, 4 and 8 cores", () => {
  const hostTypes = types(2, 4, 8);

  it("takes 8 and 4 for three whole jobs of 3", () => {
    expect(decide({ hostTypes, pending: jobs(3, 3, 3) }).launch).toEqual(["c8", "c4"]);
  });

  it("takes 8 and 2 only if those jobs may be split", () => {
    expect(decide({ hostTypes, pending: spanning(3, 3, 3) }).launch).toEqual(["c8", "c2"]);
  });

  it("takes 8 and 8 if the types are listed largest first, since a tie goes to the earlier", () => {
    expect(decide({ hostTypes: types(8, 4, 2), pending: jobs(3, 3, 3) }).launch).toEqual(["c8", "c8"]);
  });

  it("takes one 8 for two jobs of 4, and two once a core is reserved", () => {
    expect(decide({ hostTypes, pending: jobs(4, 4) }).launch).toEqual(["c8"]);
    expect(decide({ hostTypes, pending: jobs(4, 4), policy: { reservedCores: 1 } }).launch).toEqual([
      "c8",
      "c8",
    ]);
  });
});

describe("static hosts", () => {
  const site = (masterCores, pending) =>
    decide({
      hostTypes: types(16),
      hosts: [8, 8, masterCores].map((cores, index) => ({ name: `s${index}`, cores, static: true })),
      policy: { reservedCores: 2, maxHosts: 3 },
      pending,
    });

  it("raise the ceiling to 60 cores, outside the maximum", () => {
    expect(site(8, spanning(60))).toMatchObject({ launch: ["c16", "c16", "c16"], unplaceable: [] });
    expect(site(8, spanning(61))).toMatchObject({
      launch: [],
      unplaceable: [{ reason: expect.stringContaining("room for 60 ") }],
    });
  });

  it("do not make room for a single-host job of 15", () => {
    expect(site(8, jobs(14)).launch).toEqual(["c16"]);
    expect(site(8, jobs(15)).unplaceable[0].reason).toContain("more than 14 cores after the 2 reserved");
  });

  it("keep all their cores if they have no more than the reserve", () => {
    expect(site(2, spanning(56)).unplaceable).toEqual([]);
    expect(site(2, spanning(57)).unplaceable).toHaveLength(1);
  });

  it("are waited for by a job that fits nothing else", () => {
    const hosts = [{ name: "big", cores: 64, usedCores: 1, static: true }];
    expect(decide({ hosts, pending: jobs(32) })).toMatchObject({
      launch: [],
      unplaceable: [],
      holds: ["no-type"],
    });
  });
});

describe("the wait before growing", () => {
  const policy = { scaleUpAfterSeconds: 30 };
  const queued = (queuedAt, cores = 4) => ({ id: `at${queuedAt}`, cores, queuedAt });

  it("gives a job queued at 0 nothing at 29, and a host at 30", () => {
    expect(decide({ now: 29, policy, pending: [queued(0)] })).toMatchObject({
      launch: [],
      holds: ["scale-up-wait"],
    });
    expect(decide({ now: 30, policy, pending: [queued(0)] }).launch).toEqual(["c4"]);
  });

  it("counts every waiting job once one is overdue, unless that one can never run", () => {
    expect(decide({ now: 30, policy, pending: [queued(0), queued(30)] }).launch).toHaveLength(2);
    expect(decide({ now: 30, policy, pending: [queued(0, 5), queued(30)] }).launch).toEqual([]);
  });

  it("times a backlog that has no times, and starts again after a break", () => {
    const fleet = new Simulation({ policy, pending: jobs(1) });
    fleet.run(2);
    fleet.pending = [];
    fleet.round();
    fleet.pending = jobs(1);
    expect(fleet.run(4).map(({ launch }) => launch.length)).toEqual([0, 0, 0, 1]);
  });

  it("launches 2 when 5 are needed, the batch is 3, and 2 of at most 4 are there", () => {
    const snapshot = { hosts: hostsUsing("c4", 4, 4), pending: jobs(4, 4, 4, 4, 4) };
    expect(decide({ ...snapshot, policy: { batchSize: 3, maxHosts: 4 } }).launch).toHaveLength(2);
    expect(decide({ ...snapshot, policy: { batchSize: 3 } })).toMatchObject({
      launch: ["c4", "c4", "c4"],
      holds: ["batch-size"],
    });
  });
});

describe("backing off", () => {
  const events = (outcome, ...times) => times.map((at) => ({ type: "c4", outcome, at }));
  const fourOfEach = [...events("no-capacity", 1, 2, 3, 4), ...events("failed-start", 5, 6, 7, 8)];
  const five = [...fourOfEach, ...events("failed-start", 100)];
  const launchAt = (now, history) =>
    decide({ now, history, hostTypes: types(4, 8), pending: jobs(4) }).launch;

  it("bars nothing for four failures of each kind", () => {
    expect(launchAt(10, fourOfEach)).toEqual(["c4"]);
  });

  it("bars a type through 1900 for a fifth at 100, and takes another type meanwhile", () => {
    expect(launchAt(1900, five)).toEqual(["c8"]);
    expect(launchAt(1901, five)).toEqual(["c4"]);
    expect(launchAt(100, [...fourOfEach, ...events("no-capacity", 100)])).toEqual(["c8"]);
  });

  it("bars it again for one further failure", () => {
    expect(launchAt(2000, [...five, ...events("failed-start", 2000)])).toEqual(["c8"]);
  });

  it("forgets failures after a success, or after three hours", () => {
    expect(launchAt(102, [...five, ...events("started", 101)])).toEqual(["c4"]);
    expect(launchAt(11_000, [...five, ...events("failed-start", 11_000)])).toEqual(["c4"]);
  });

  it("does not call a job unplaceable while its only type is barred", () => {
    expect(decide({ now: 100, history: five, pending: jobs(4) })).toMatchObject({
      unplaceable: [],
      decisions: [{ cause: "back-off", reason: expect.stringContaining("c4 failed to start 5 times") }],
    });
  });

  it("keeps the history short, however often a type fails", () => {
    const { policy } = situationOf({});
    const many = events("failed-start", ...Array(100).keys());
    expect(many.reduce((history, event) => recordEvent(history, event, policy), [])).toEqual(many.slice(-5));
  });

  it("stops asking for a type whose hosts never join", () => {
    const fleet = new Simulation(
      { pending: jobs(4), policy: { startTimeoutSeconds: 60 } },
      { startSeconds: 1e9 },
    );
    expect(fleet.run(150).at(-1).holds).toEqual(["back-off"]);
    expect(fleet.launched.length).toBeLessThanOrEqual(6);
    expect(fleet.hosts).toEqual([]);
  });
});
