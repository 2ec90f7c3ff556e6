// Giving back Symphony's hosts, which go on taking tasks when they are closed. The grid and the clock are made up.
import { describe, expect, test } from "vitest";
import { requestorInput } from "../../src/capacity/hostfactory/contract.js";
import { Requestor } from "../../src/capacity/hostfactory/requestor.js";
import { REQUESTOR_FORMAT } from "../../src/capacity/hostfactory/requestor-state.js";
import { backlogOf } from "../../src/capacity/sources/backlog.js";
import { NEVER, ONE_CORE, World } from "../support/capacity-world.js";
import { configOf, PROMPT_POLICY, QUIET, storeOnDisk } from "../support/hostfactory.js";
import { SlotGrid } from "../support/slot-grid.js";

// A host of two slots starts at 1010, and its walltime ends at 4610. By default it is due to be closed at 4250, to be
// reclaimed by 4430, and to go by 4550. It is looked at every 10 s, each time by a process that has only its state.
const WALLTIME = 3600;
const HOST = "node-1";

async function daemonWith(tasks) {
  const world = Object.assign(new World(), { waiting: 2 });
  const grid = Object.assign(new SlotGrid(world), tasks);
  const settings = {
    membership: grid.membership,
    type: { walltimeSeconds: WALLTIME },
    policy: { maxHosts: 1, retireStaggerSeconds: 0 },
  };
  await world.daemon(settings).turn();
  world.run(world.jobs[0]);
  grid.join(HOST);
  const site = { world, grid, settings, goneAt: undefined };
  world.instead.cancel = (cancel) => {
    site.goneAt ??= world.now;
    grid.vanish(HOST);
    cancel();
  };
  site.until = async (time) => {
    while (world.now < time && !site.goneAt) {
      world.waiting = Math.min(grid.pending, 100);
      await world.daemon(settings).turn();
    }
  };
  site.handBack = async (time) => {
    while (world.now < time && !site.goneAt) {
      world.now += 10;
      await world.daemon(settings).rounds.handBack(NEVER, false);
    }
  };
  return site;
}

async function requestorWith(tasks, launchtime = 1010) {
  const config = await configOf(`[hostfactory]\nprovider = "cloud"
[policy]\nmax_hosts = 1\nidle_seconds = 20\nretire_stagger_seconds = 0\n${PROMPT_POLICY}
[[host_types]]\nname = "c2"\ncores = 2\nwalltime_seconds = ${WALLTIME}`);
  const clock = { now: 1010 };
  const grid = Object.assign(new SlotGrid(clock), tasks);
  grid.join(HOST);
  const open = storeOnDisk(REQUESTOR_FORMAT);
  const input = requestorInput.parse({ allocated_hosts: [{ hostname: HOST, launchtime }] });
  const demand = { read: async () => backlogOf("tasks", Math.min(grid.pending, 100), ONE_CORE) };
  const settings = { config, demand, membership: grid.membership, log: QUIET, signal: NEVER };
  const site = { grid, goneAt: undefined };
  site.until = async (time) => {
    while (clock.now < time && !site.goneAt) {
      clock.now += 10;
      const requestor = new Requestor({ ...settings, store: open(), now: clock.now }, input);
      if ((await requestor.getReturnRequests()).return_hosts.length > 0) site.goneAt = clock.now;
    }
  };
  return site;
}

const timesOf = ({ grid }, verb) =>
  grid.changes.filter((change) => change.includes(verb)).map((change) => Number.parseInt(change, 10));

const outcomeOf = (site) => ({
  closed: timesOf(site, "close"),
  reclaimed: timesOf(site, "reclaim"),
  gone: site.goneAt,
  wasted: site.grid.wasted,
  lost: site.grid.lost,
});

describe.each([
  ["the daemon", daemonWith],
  ["the requestor", requestorWith],
])("%s", (_, siteWith) => {
  test.each([
    ["short tasks go at the next look", { secondsOf: () => 3 }, 4260, 4260, [1, 1]],
    [
      "long tasks finish, and those after them have barely begun",
      { secondsOf: () => 835 },
      4350,
      4350,
      [0, 0],
    ],
    ["one long task finishes among short ones", { secondsOf: (nth) => (nth ? 3 : 3335) }, 4350, 4350, [2, 1]],
    ["tasks that cannot finish in time are put back", { secondsOf: () => 3000 }, 4420, 4420, [410, 410]],
    ["tasks finish in their grace period", { secondsOf: () => 55, graceSeconds: 60 }, 4260, 4310, []],
    ["tasks whose hosts are hidden have as long as they can", { hidden: "busy" }, 4420, 4540, [2, 2]],
  ])("near a walltime, under a backlog: %s", async (_, tasks, reclaimed, gone, wasted) => {
    const site = await siteWith(tasks);
    await site.until(4610);
    expect(outcomeOf(site)).toEqual({ closed: [4250], reclaimed: [reclaimed], gone, wasted, lost: 0 });
  });

  test("does not wait out a grace period that is longer than the walltime", async () => {
    const site = await siteWith({ secondsOf: () => 3000, graceSeconds: 3600 });
    await site.until(4610);
    expect(outcomeOf(site)).toMatchObject({ reclaimed: [4420], gone: 4540 });
  });

  test("lets a task that came after the close finish, if the backlog has ended", async () => {
    const site = await siteWith({ pending: 3, secondsOf: (nth) => [3255, 3300, 120][nth] });
    await site.until(4610);
    expect(outcomeOf(site)).toEqual({ closed: [4250], reclaimed: [4390], gone: 4390, wasted: [], lost: 0 });
  });

  test("keeps a busy host that it cannot reclaim, and goes on once it can", async () => {
    const site = await siteWith({ failing: ["reclaim"] });
    await site.until(4590);
    expect(site.goneAt).toBeUndefined();
    site.grid.failing = [];
    await site.until(4610);
    expect(outcomeOf(site)).toMatchObject({ gone: 4600, lost: 0 });
  });

  test("reopens a surplus host if a backlog comes as it is closed, and interrupts nothing", async () => {
    const site = await siteWith({ pending: 0 });
    await site.until(1040);
    site.grid.set({ pending: Number.POSITIVE_INFINITY });
    await site.until(2000);
    expect(site.grid.changes).toEqual([`1040 close ${HOST}`, `1050 open ${HOST}`]);
  });

  test("takes an idle host's slots before it removes the host", async () => {
    const site = await siteWith({ pending: 0 });
    await site.until(2000);
    expect(site.grid.changes).toEqual(
      ["1040 close", "1050 reclaim", "1050 remove"].map((step) => `${step} ${HOST}`),
    );
  });

  test("gives back a surplus host that other applications' hidden tasks may be on, after drain_seconds", async () => {
    const site = await siteWith({ pending: 0, hidden: "idle" });
    await site.until(4000);
    expect(outcomeOf(site)).toMatchObject({ closed: [1040], reclaimed: [1640], gone: 1760 });
  });

  test("empties a host that somebody else has closed", async () => {
    const site = await siteWith({});
    await site.until(1100);
    await site.grid.membership.close(HOST);
    await site.until(2000);
    expect(outcomeOf(site)).toMatchObject({ reclaimed: [1120], gone: 1120, lost: 0 });
  });

  test("leaves open a surplus host that an administrator reopens, until it has been idle for long enough again", async () => {
    const site = await siteWith({ pending: 0 });
    await site.until(1040);
    await site.grid.membership.open(HOST);
    await site.until(2000);
    expect(outcomeOf(site)).toMatchObject({ closed: [1040, 1070], gone: 1080 });
  });

  test("keeps a host that an administrator closes and then reopens", async () => {
    const site = await siteWith({ secondsOf: () => 1000 });
    await site.until(1100);
    await site.grid.membership.close(HOST);
    await site.until(1200);
    await site.grid.membership.open(HOST);
    await site.until(4000);
    expect(site.grid.changes).toEqual([`1100 close ${HOST}`, `1200 open ${HOST}`]);
  });

  test("closes again a host that is reopened near its walltime, and lets its new tasks finish", async () => {
    const site = await siteWith({ secondsOf: () => 55, graceSeconds: 60 });
    await site.until(4270);
    await site.grid.membership.open(HOST);
    await site.until(4610);
    expect(outcomeOf(site)).toEqual({
      closed: [4250, 4280],
      reclaimed: [4260, 4310],
      gone: 4370,
      wasted: [],
      lost: 0,
    });
  });

  test("does not take a close that failed for a reopening", async () => {
    const site = await siteWith({ pending: 0, failing: ["close"] });
    await site.until(1050);
    site.grid.failing = [];
    await site.until(2000);
    expect(outcomeOf(site)).toMatchObject({ closed: [1060], gone: 1060 });
  });
});

test("the requestor counts a walltime from when a host with no launch time was first listed", async () => {
  const site = await requestorWith({}, null);
  await site.until(4610);
  expect(outcomeOf(site)).toMatchObject({ closed: [4260], gone: 4270, lost: 0 });
});

describe("the daemon", () => {
  test.each([
    ["short", 3, 1120],
    ["far longer than drain_seconds", 1995, 3010],
  ])(
    "hands a host back under a backlog, once its tasks have ended, if they are %s",
    async (_, seconds, gone) => {
      const site = await daemonWith({ secondsOf: () => seconds });
      await site.until(1100);
      await site.handBack(4000);
      expect(outcomeOf(site)).toMatchObject({ closed: [1110], reclaimed: [gone], gone, lost: 0 });
      expect(Math.max(...site.grid.wasted)).toBeLessThan(10);
    },
  );

  test("does not reclaim long tasks because one look could not place them", async () => {
    const site = await daemonWith({ secondsOf: () => 1995 });
    for (const [time, hidden] of [
      [1100, undefined],
      [1110, "busy"],
      [2000, undefined],
      [2010, "busy"],
      [4000, undefined],
    ]) {
      site.grid.hidden = hidden;
      await site.handBack(time);
    }
    expect(outcomeOf(site)).toMatchObject({ reclaimed: [3010], wasted: [5, 5] });
  });

  test("gives a task that lands on an idle host as it is reclaimed its grace period", async () => {
    const site = await daemonWith({ pending: 0, graceSeconds: 60 });
    const { reclaim } = site.settings.membership;
    site.settings.membership.reclaim = (name) => {
      if (site.world.now === 1030) site.grid.hosts.get(name).tasks.push({ id: "late", endsAt: 1055 });
      return reclaim(name);
    };
    await site.handBack(2000);
    expect(outcomeOf(site)).toMatchObject({ gone: 1060, wasted: [], lost: 0 });
  });

  test("gives a host back before its walltime while the demand is unknown", async () => {
    const site = await daemonWith({});
    site.world.instead.read = () => Promise.reject(new Error("made up"));
    await site.until(4610);
    expect(outcomeOf(site)).toMatchObject({ gone: 4260, lost: 0 });
  });

  test("reclaims a host before its walltime while nothing can be listed", async () => {
    const site = await daemonWith({});
    await site.until(1100);
    site.grid.failing = ["list"];
    await site.until(4700);
    expect(site.grid.changes).toEqual([`4420 reclaim ${HOST}`]);
  });

  test("goes by the walltime that the job was given, whatever the configuration has since said", async () => {
    const site = await daemonWith({});
    site.settings.type = { walltimeSeconds: 10 * WALLTIME };
    await site.until(4610);
    expect(outcomeOf(site)).toMatchObject({ gone: 4260, lost: 0 });
  });

  test("reclaims now what its next round would be too late for", async () => {
    const site = await daemonWith({ secondsOf: () => 3000 });
    site.settings.intervalSeconds = 120;
    await site.until(4610);
    expect(outcomeOf(site)).toMatchObject({ reclaimed: [4310] });
  });

  test("goes on from the state that 0.1.0 left of a closed host", async () => {
    const site = await daemonWith({});
    const { name } = site.world.jobs[0];
    await site.grid.membership.close(HOST);
    site.world.disk = `{"version":1,"requests":[{"name":"${name}","type":{"name":"c2","cores":2,"gpus":0},
      "state":"draining","since":1010,"jobId":"1","node":"${HOST}","startedAt":1010,"host":"${HOST}",
      "leaving":"Everything is being handed back."}],"history":[],"otherHosts":[],"ownHosts":["${HOST}"],
      "memory":{"neededAt":[]}}`;
    await site.until(2000);
    expect(outcomeOf(site)).toMatchObject({ reclaimed: [1030], gone: 1030, lost: 0 });
  });

  test("killed at any point as it empties a host, it still gives it back in time and loses no task", async () => {
    let hasDied = true;
    let dieAt = 0;
    for (; hasDied; dieAt++) {
      const site = await daemonWith({ secondsOf: () => 55, graceSeconds: 30 });
      await site.until(1020);
      site.world.now = 4240;
      const { turn, life } = site.world.daemon({ ...site.settings, dieAt });
      while (!life.isDead && !site.goneAt) await turn();
      hasDied = life.isDead;
      await site.until(4610);
      expect(site.goneAt, `killed at ${dieAt}`).toBeLessThan(4430);
      expect(site.grid.lost, `killed at ${dieAt}`).toBe(0);
    }
    expect(dieAt).toBeGreaterThan(40);
  });
});
