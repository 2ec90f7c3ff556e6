import { describe, expect, it } from "vitest";
import { decide, hostsUsing, jobs, Simulation, types } from "../support/planning.js";

const idle = (name, more = {}) => ({ name, type: "c4", lastActiveAt: 0, ...more });

describe("idle hosts", () => {
  const policy = { idleSeconds: 30, scaleDownAfterSeconds: 30 };

  it("keeps a host that was last active at 120 until 149, and releases it at 150", () => {
    const snapshot = { policy, latestStartAt: 100, hosts: [idle("a", { lastActiveAt: 120 })] };
    expect(decide({ ...snapshot, now: 149 })).toMatchObject({ release: [], holds: ["idle-wait"] });
    expect(decide({ ...snapshot, now: 150 }).release).toEqual(["a"]);
  });

  it("keeps every host until no job has started for a while", () => {
    const snapshot = { policy, latestStartAt: 100, hosts: [idle("a")] };
    expect(decide({ ...snapshot, now: 129 }).release).toEqual([]);
    expect(decide({ ...snapshot, now: 130 }).release).toEqual(["a"]);
  });

  it("releases the largest first, a batch a round, down to the minimum", () => {
    const snapshot = {
      now: 100,
      hostTypes: types(2, 4, 8),
      hosts: [idle("small", { type: "c2" }), idle("large", { type: "c8" }), idle("medium")],
    };
    expect(decide(snapshot).release).toEqual(["large", "medium", "small"]);
    expect(decide({ ...snapshot, policy: { releaseBatchSize: 1 } })).toMatchObject({
      release: ["large"],
      holds: ["release-batch-size"],
    });
    expect(decide({ ...snapshot, policy: { minHosts: 1 } })).toMatchObject({
      release: ["large", "medium"],
      holds: ["minimum"],
    });
  });

  it("keeps the hosts that waiting work could use, and none for work that can never run", () => {
    const hosts = [idle("a"), idle("b")];
    expect(decide({ now: 100, hosts, pending: jobs(1) }).release).toEqual(["b"]);
    expect(decide({ now: 100, hosts, pending: jobs(5) }).release).toEqual(["a", "b"]);
  });

  it("does not shrink in a round that grows", () => {
    const answer = decide({ now: 100, hostTypes: types(4, 8), hosts: [idle("a")], pending: jobs(8) });
    expect(answer).toMatchObject({ launch: ["c8"], release: [] });
  });

  it("never releases a static host", () => {
    expect(decide({ now: 1e6, hosts: [idle("a", { static: true })] }).decisions).toEqual([]);
  });

  it("releases a host whose type is no longer listed", () => {
    expect(decide({ now: 100, hosts: [idle("a", { type: "old", cores: 2 })] }).release).toEqual(["a"]);
  });

  it("passes over hosts that have already been given back, and releases the live one", () => {
    const hosts = [idle("gone1", { state: "ending" }), idle("gone2", { state: "ending" }), idle("live")];
    expect(decide({ now: 100, hosts, policy: { releaseBatchSize: 1 } }).release).toEqual(["live"]);
  });

  it("starts no more hosts for one slow task, and lets the others go", () => {
    const fleet = new Simulation({ hosts: hostsUsing("c4", 1, 0, 0) });
    fleet.run(100);
    expect(fleet.launched).toEqual([]);
    expect(fleet.hosts.map(({ name }) => name)).toEqual(["h0"]);
  });
});

describe("a closed host", () => {
  const closed = (more) => [idle("a", { state: "draining", ...more })];

  it("is removed if a second look finds no work on it", () => {
    expect(decide({ hosts: closed() })).toMatchObject({ release: ["a"], reopen: [] });
  });

  it("is opened again if a job landed on it", () => {
    expect(decide({ hosts: closed({ usedCores: 1 }) })).toMatchObject({ release: [], reopen: ["a"] });
  });

  it("is opened again, rather than replaced, if work has come", () => {
    expect(decide({ hosts: closed(), pending: jobs(4) })).toMatchObject({
      launch: [],
      release: [],
      reopen: ["a"],
    });
  });
});

describe("at the maximum", () => {
  const hostTypes = types(4, 8);
  const policy = { maxHosts: 2, idleSeconds: 3600, scaleUpAfterSeconds: 30 };

  it("an idle host that is too small makes room for an overdue job, without the idle wait", () => {
    const snapshot = {
      hostTypes,
      policy,
      hosts: hostsUsing("c4", 4, 0),
      pending: [{ id: "a", cores: 8, queuedAt: 0 }],
    };
    expect(decide({ ...snapshot, now: 29 }).release).toEqual([]);
    expect(decide({ ...snapshot, now: 30 }).release).toEqual(["h1"]);
  });

  it("only as many hosts go as are needed, even at the minimum", () => {
    const hosts = hostsUsing("c4", 0, 0);
    const fleet = new Simulation({ hostTypes, policy: { ...policy, minHosts: 2 }, hosts, pending: jobs(8) });
    fleet.run(20);
    expect(fleet).toMatchObject({ launched: ["c8"], released: ["h0"] });
  });

  it("small hosts give way when a job could never span enough of them", () => {
    const pending = [{ id: "wide", cores: 16, spansHosts: true }];
    const fleet = new Simulation({ hostTypes, policy, hosts: hostsUsing("c4", 0, 0), pending });
    fleet.run(20);
    expect(fleet).toMatchObject({ launched: ["c8", "c8"], released: ["h0", "h1"] });
  });

  it("a small host that other work needs does not give way, only to be bought again", () => {
    const fleet = new Simulation({
      hostTypes: [...types(8), { name: "gpu", cores: 1, gpus: 1 }],
      policy: { maxHosts: 1 },
      pending: [
        { id: "wide", cores: 8, spansHosts: true },
        { id: "train", gpus: 1 },
      ],
    });
    fleet.run(20);
    expect(fleet).toMatchObject({ launched: ["gpu"], released: [] });
  });

  it("no host goes for a type that is barred", () => {
    const history = Array(5).fill({ type: "c8", outcome: "no-capacity", at: 0 });
    const pending = [{ id: "a", cores: 8, queuedAt: 0 }];
    expect(
      decide({ now: 60, hostTypes, policy, history, hosts: hostsUsing("c4", 0, 0), pending }).release,
    ).toEqual([]);
  });
});

describe("requests", () => {
  it("are not submitted and cancelled without end when a host runs several tasks", () => {
    const fleet = new Simulation({ pending: [{ id: "tasks", count: 5 }] }, { queueSeconds: 1e9 });
    fleet.run(200);
    expect(fleet).toMatchObject({ launched: ["c4", "c4"], released: [] });
  });

  it("do not look idle before they start, so growing and shrinking do not alternate", () => {
    const fleet = new Simulation(
      { pending: jobs(4), policy: { idleSeconds: 0 } },
      { queueSeconds: 600, startSeconds: 600 },
    );
    fleet.run(130);
    expect(fleet).toMatchObject({ launched: ["c4"], released: [], hosts: [{ state: "ready" }] });
  });

  it("are cancelled once no work has needed them for the idle time, newest first", () => {
    const fleet = new Simulation(
      { pending: jobs(4, 4, 4), policy: { idleSeconds: 30 } },
      { queueSeconds: 1e9 },
    );
    fleet.run(50);
    fleet.pending = jobs(4);
    expect(fleet.run(3).map(({ release }) => release)).toEqual([[], [], ["new2", "new1"]]);
  });

  it("start their idle time only when they have joined", () => {
    const fleet = new Simulation({ hosts: [idle("a", { state: "starting" })] }, { startSeconds: 300 });
    expect(fleet.run(40).findIndex(({ release }) => release.length > 0)).toBe(35);
  });

  it.each([
    ["starting", "start-timeout", 900],
    ["unavailable", "unavailable", 900],
    ["requested", "queue-timeout", 100],
  ])("a host that stays %s is given up, and replaced", (state, cause, limit) => {
    const snapshot = {
      hosts: [idle("a", { state, since: 0 })],
      pending: jobs(4),
      policy: { queueTimeoutSeconds: 100 },
    };
    expect(decide({ ...snapshot, now: limit - 1 }).release).toEqual([]);
    expect(decide({ ...snapshot, now: limit }).decisions).toMatchObject([
      { action: "launch" },
      { host: "a", cause },
    ]);
  });

  it("an unconfirmed one is neither sent again nor given up", () => {
    const hosts = [idle("a", { state: "unconfirmed", since: 0 })];
    expect(decide({ now: 1e6, hosts, pending: jobs(4) })).toMatchObject({ launch: [], release: [] });
  });
});

describe("walltime", () => {
  const hostTypes = [{ name: "c4", cores: 4, walltimeSeconds: 3600 }];

  it("hosts that started together are closed early, and not all at once", () => {
    const hosts = hostsUsing("c4", ...Array(20).fill(1)).map((host) => ({ ...host, startedAt: 0 }));
    const policy = { maxHosts: 20, retireBeforeSeconds: 300, retireStaggerSeconds: 600 };
    const fleet = new Simulation({ hostTypes, hosts, policy });
    const times = fleet.run(360).flatMap(({ retire }, round) => retire.map(() => 10 * round));
    expect(times).toHaveLength(20);
    expect(Math.min(...times)).toBeGreaterThanOrEqual(2700);
    expect(Math.max(...times)).toBeLessThanOrEqual(3300);
    expect(new Set(times).size).toBeGreaterThan(10);
    expect(fleet.released).toEqual([]);
  });

  it("a retiring host takes no more work, and goes when its work is done", () => {
    const snapshot = (usedCores) => ({
      now: 3400,
      hostTypes,
      pending: jobs(1),
      hosts: [idle("a", { state: "draining", startedAt: 0, usedCores })],
    });
    expect(decide(snapshot(1))).toMatchObject({ launch: ["c4"], release: [], reopen: [] });
    expect(decide(snapshot(0))).toMatchObject({ launch: ["c4"], release: ["a"], reopen: [] });
  });

  it("the minimum is kept up across walltimes", () => {
    const fleet = new Simulation({ hostTypes, policy: { minHosts: 1 } });
    fleet.run(400);
    expect(fleet).toMatchObject({ launched: ["c4", "c4"], released: ["new0"] });
  });
});

describe("when the demand is unknown", () => {
  it("nothing is launched or released, but a host is still closed before its walltime", () => {
    const answer = decide({
      now: 3500,
      pending: null,
      policy: { minHosts: 10 },
      hostTypes: [{ name: "c4", cores: 4, walltimeSeconds: 3600 }],
      hosts: [idle("a"), idle("b", { state: "draining" }), idle("old", { startedAt: 0 })],
    });
    expect(answer).toMatchObject({ launch: [], release: [], retire: ["old"], holds: ["unknown-demand"] });
  });

  it("the wait before growing goes on", () => {
    const fleet = new Simulation({ pending: jobs(1), policy: { scaleUpAfterSeconds: 30 } });
    fleet.round();
    fleet.pending = null;
    fleet.run(2);
    fleet.pending = jobs(1);
    expect(fleet.round().launch).toEqual(["c4"]);
  });
});
