import { describe, expect, test } from "vitest";
import { handBack, runRounds } from "../../src/capacity/daemon/daemon.js";
import { deferred } from "../../src/support/waits.js";
import { NEVER, World } from "../support/capacity-world.js";

const fail = () => {
  throw new Error("503 from a made-up server");
};
const timesIn = (text, pattern) => text.match(pattern)?.length ?? 0;

/** A daemon whose hosts have joined, and for which nothing waits any more. */
async function grown(hosts, settings) {
  const world = new World();
  const daemon = world.daemon(settings);
  world.waiting = 2 * hosts;
  await daemon.turn();
  world.startJobs();
  await daemon.turn();
  Object.assign(world, { waiting: 0, changes: [] });
  return { world, ...daemon };
}

describe("growing", () => {
  test("requests count toward the maximum before any query shows them (report 4)", async () => {
    const world = Object.assign(new World(), { waiting: 100 });
    const slow = deferred();
    world.instead.submit = (submit) => slow.promise.then(submit);
    const daemon = world.daemon({ policy: { maxHosts: 6 } });
    for (let round = 0; round < 5; round++) expect(await daemon.begin()).toBe(true);
    expect(world.jobs).toEqual([]);
    slow.resolve();
    await daemon.turn(3);
    expect(world.jobs).toHaveLength(6);
    expect(timesIn(world.log, /at its maximum/g)).toBe(1);
  });

  test("an answer that was given while a job was being submitted does not lose the job", async () => {
    const world = Object.assign(new World(), { waiting: 2 });
    const daemon = world.daemon();
    await daemon.turn();
    const slow = deferred();
    world.instead.submit = (submit) => slow.promise.then(submit);
    world.waiting = 4;
    await daemon.begin();
    world.instead.inspect = async (inspect) => {
      const early = inspect();
      slow.resolve();
      await daemon.rounds.requests.sent();
      return early;
    };
    await daemon.turn(2);
    expect(daemon.state.requests.map(({ jobId }) => jobId)).toEqual(["1", "2"]);
  });

  test("a host that never joins holds up no other, and is cancelled at its timeout", async () => {
    const world = Object.assign(new World(), { waiting: 4 });
    const daemon = world.daemon({ policy: { startTimeoutSeconds: 100, backOffAfterFailures: 1 } });
    await daemon.turn();
    world.run(world.jobs[0]);
    world.startJobs();
    world.waiting = 0;
    await daemon.turn(6);
    expect(world.liveJobs).toEqual([world.jobs[0]]);
    await daemon.turn(6);
    world.waiting = 4;
    await daemon.turn();
    expect(world.liveJobs).toEqual([]);
    expect(world.log).toMatch(/c2 failed to start, and is left alone/);
  });

  test.each([
    ["is refused", (world) => (world.instead.submit = () => ({ outcome: "refused", reason: "no account" }))],
    [
      "ends at once",
      (world) => (world.instead.submit = (submit) => [submit(), world.end(world.jobs.at(-1))][0]),
    ],
  ])("a type whose job always %s is left alone after five tries", async (_, breakIt) => {
    const world = Object.assign(new World(), { waiting: 1 });
    breakIt(world);
    await world.daemon().turn(20);
    expect(timesIn(world.log, /Requesting 1 host/g)).toBe(5);
  });

  test("nothing is submitted that could not be saved", async () => {
    const world = Object.assign(new World(), { waiting: 2 });
    world.instead.save = fail;
    const daemon = world.daemon();
    expect(await daemon.turn(2)).toBe(false);
    expect(world.jobs).toEqual([]);
    world.instead = {};
    await daemon.turn();
    expect(world.jobs).toHaveLength(1);
  });

  test("only an idle host that is named as static keeps the fleet from growing, and it is never released", async () => {
    const world = Object.assign(new World(), { waiting: 4 });
    for (const name of ["Fixed.1", "fixedX1", "management"]) world.addMember(name);
    const daemon = world.daemon({ staticHosts: ["fixed.*"] });
    await daemon.turn(2);
    world.waiting = 0;
    await daemon.turn(6);
    expect(world.changes).toEqual(["submit", "cancel 1"]);
  });
});

describe("a submission with an unknown outcome", () => {
  async function inDoubt() {
    const world = Object.assign(new World(), { waiting: 100 });
    const sent = [];
    world.instead.submit = (_, { name }) => {
      sent.push(name);
      return { outcome: "unconfirmed", reason: "timed out", ticket: "task-7" };
    };
    const daemon = world.daemon({ policy: { maxHosts: 1 } });
    await daemon.turn();
    return { world, sent, ...daemon };
  }

  test("counts for as long as the provider works on it, is never sent again, and its job is adopted", async () => {
    const { world, sent } = await inDoubt();
    world.instead.inspect = (_, [{ name, ticket }]) => {
      expect(ticket).toBe("task-7");
      return new Map([[name, { state: "unconfirmed" }]]);
    };
    const restarted = world.daemon({ policy: { maxHosts: 1 } });
    expect(await restarted.turn(50)).toBe(true);
    delete world.instead.inspect;
    world.addJob(sent[0]);
    await restarted.turn();
    expect(sent).toHaveLength(1);
    expect(restarted.state.requests).toMatchObject([{ name: sent[0], jobId: "1", state: "requested" }]);
  });

  test("stops counting once it has long been absent, and a job that comes even later is cancelled", async () => {
    const { world, sent, turn } = await inDoubt();
    await turn(10);
    expect(sent).toHaveLength(1);
    await turn();
    expect(new Set(sent).size).toBe(2);
    world.addJob(sent[0]);
    await turn();
    expect(world.changes).toEqual(["cancel 1"]);
  });
});

describe("releasing", () => {
  test("closes, looks again, removes, cancels, and forgets only a job that has gone", async () => {
    const { world, turn, state } = await grown(1);
    await turn(2);
    expect(world.changes).toEqual(["close node-1"]);
    world.instead.cancel = () => world.changes.push("ignored cancel");
    await turn(2);
    expect(state.requests).toHaveLength(1);
    world.instead = {};
    await turn(2);
    expect(world.changes).toEqual([
      "close node-1",
      "remove node-1",
      "ignored cancel",
      "ignored cancel",
      "cancel 1",
    ]);
    expect(state).toMatchObject({ requests: [], ownHosts: [], history: [] });
    expect(world.log).toMatch(/Closing risk-\w+\. It has been idle for 20 s/);
  });

  test("reopens a host on which work landed", async () => {
    const { world, turn } = await grown(1);
    world.instead.close = (close) => {
      world.members.get("node-1").usedCores = 1;
      close();
    };
    await turn(10);
    expect(world.changes).toEqual(["close node-1", "open node-1"]);
  });

  test.each([
    ["is put to work by somebody else is theirs", 1, []],
    ["is only reopened is closed again when it is down", 0, ["remove node-1"]],
  ])("a node that stays defined and %s", async (_, usedCores, changes) => {
    const { world, turn } = await grown(1);
    world.instead.remove = (_, name) => world.changes.push(`remove ${name}`);
    await turn(10);
    expect(world.liveJobs).toEqual([]);
    const node = Object.assign(world.members.get("node-1"), { state: "open", usedCores });
    await world.daemon().turn();
    world.changes = [];
    node.state = "unavailable";
    await world.daemon().turn();
    expect(world.changes).toEqual(changes);
  });

  test("closes nothing that it could not record", async () => {
    const { world, turn } = await grown(1);
    world.instead.save = fail;
    await turn(10);
    expect(world.changes).toEqual([]);
  });

  test("keeps a host that cannot be closed, and says so once", async () => {
    const { world, turn } = await grown(1);
    world.instead.close = fail;
    await turn(10);
    expect(world.changes).toEqual([]);
    expect(timesIn(world.log, /warn: Cannot close node-1\. 503/g)).toBe(1);
  });

  test("jobs that ended long ago, or cannot be cancelled, keep no other from going (report 7)", async () => {
    const { world, turn } = await grown(4, { policy: { maxHosts: 4 } });
    world.end(world.jobs[0]);
    world.end(world.jobs[1]);
    world.jobs[1].name = "purged from the queue";
    world.instead.cancel = (cancel, jobId) => (jobId === "3" ? fail() : cancel());
    await turn(5);
    expect(world.changes.filter((change) => change.startsWith("cancel"))).toEqual(["cancel 4"]);
    expect([...world.members.keys()]).toEqual([]);
  });

  test("a busy host is closed before its walltime, and goes when its work has ended", async () => {
    const policy = { retireBeforeSeconds: 100, retireStaggerSeconds: 0 };
    const { world, turn } = await grown(1, { type: { walltimeSeconds: 200 }, policy });
    world.members.get("node-1").usedCores = 1;
    await turn(15);
    expect(world.changes).toEqual(["close node-1"]);
    world.members.get("node-1").usedCores = 0;
    await turn();
    expect(world.changes).toEqual(["close node-1", "remove node-1", "cancel 1"]);
  });

  test("a host that stops answering is kept for a while, and then released", async () => {
    const { world, turn } = await grown(1, { policy: { unavailableSeconds: 100 } });
    world.members.get("node-1").state = "unavailable";
    await turn(10);
    expect(world.changes).toEqual([]);
    await turn();
    expect(world.changes).toEqual(["remove node-1", "cancel 1"]);
  });

  test("a job that starts before it can be cancelled is drained, and its host is removed", async () => {
    const world = Object.assign(new World(), { waiting: 2 });
    const { turn, state } = world.daemon();
    await turn();
    Object.assign(world, { waiting: 0, instead: { cancel: fail } });
    await turn(3);
    expect(state.requests).toMatchObject([{ state: "ending" }]);
    world.startJobs();
    world.members.get("node-1").usedCores = 1;
    world.instead = {};
    await turn(5);
    expect(world.changes).toEqual(["submit", "close node-1"]);
    world.members.get("node-1").usedCores = 0;
    await turn(2);
    expect(world.changes).toEqual(["submit", "close node-1", "remove node-1", "cancel 1"]);
  });

  test("a job that one wrong answer left out is no orphan, and is drained when it is seen again", async () => {
    const { world, turn, rounds } = await grown(1);
    world.members.get("node-1").usedCores = 1;
    world.instead.inspect = (_, [{ name }]) => new Map([[name, { state: "absent" }]]);
    await turn(2);
    expect(rounds.requests.live).toEqual([]);
    world.instead = {};
    const restarted = world.daemon();
    await restarted.turn(3);
    expect(world.changes).toEqual(["close node-1"]);
    world.members.get("node-1").usedCores = 0;
    await restarted.turn(2);
    expect(world.changes).toEqual(["close node-1", "remove node-1", "cancel 1"]);
    expect(restarted.state.requests).toEqual([]);
  });

  test("a busy host that is to go is not cut off for missing a few answers", async () => {
    const { world, turn } = await grown(1, { policy: { unavailableSeconds: 100 } });
    Object.assign(world.members.get("node-1"), { state: "closed", usedCores: 1 });
    await turn();
    world.members.get("node-1").state = "unavailable";
    await turn(10);
    expect(world.changes).toEqual([]);
    await turn();
    expect(world.changes).toEqual(["remove node-1", "cancel 1"]);
  });

  test("a node that an earlier job of ours left closed is opened for the next", async () => {
    const { world, turn } = await grown(1);
    world.instead.remove = () => {};
    await turn(6);
    Object.assign(world, { waiting: 2, changes: [] });
    await turn();
    world.run(world.jobs[1], "node-1");
    world.members.get("node-1").state = "closed";
    await turn(3);
    expect(world.changes).toEqual(["submit", "open node-1"]);
  });

  test("a host that somebody else closed is not reopened, and goes when idle", async () => {
    const { world, turn } = await grown(1);
    Object.assign(world.members.get("node-1"), { state: "closed", usedCores: 1 });
    await turn(5);
    expect(world.changes).toEqual([]);
    world.members.get("node-1").usedCores = 0;
    await turn();
    expect(world.changes).toEqual(["remove node-1", "cancel 1"]);
  });

  test("a host that was there before our job landed on it is never touched, even after a restart", async () => {
    const world = Object.assign(new World(), { waiting: 2 });
    world.addMember("theirs.example.com");
    await world.daemon().turn();
    world.run(world.jobs[0], "theirs");
    world.waiting = 0;
    await world.daemon({ policy: { startTimeoutSeconds: 50 } }).turn(10);
    expect(world.changes).toEqual(["submit", "cancel 1"]);
    expect(timesIn(world.log, /was a host already/g)).toBe(1);
  });

  test("a node that comes again, with a job that was requeued, is ours again", async () => {
    const { world, turn, state } = await grown(1);
    world.waiting = 2;
    world.jobs[0].state = "queued";
    await turn(2);
    expect(state.requests).toMatchObject([{ state: "requested" }]);
    world.run(world.jobs[0], "NODE-1.example.com");
    await turn();
    expect(state.requests).toMatchObject([{ state: "ready", host: "node-1" }]);
  });
});

test.each(["read", "list", "inspect"])(
  "while %s fails nothing changes, and that is said once",
  async (query) => {
    for (const waiting of [0, 100]) {
      const { world, turn, state } = await grown(2);
      const before = structuredClone(state.requests);
      Object.assign(world, { waiting, instead: { [query]: fail } });
      expect(await turn(200)).toBe(false);
      expect({ changes: world.changes, requests: state.requests }).toEqual({ changes: [], requests: before });
      expect(timesIn(world.log, /^warn: /gm)).toBe(1);
      world.instead = {};
      await turn(4);
      expect(world.log).toMatch(/info: Can .* again/);
      expect(world.liveJobs).toHaveLength(waiting ? 3 : 0);
    }
  },
);

test("a dry run says what it would do, once, and does none of it", async () => {
  const { world } = await grown(2);
  world.end(world.jobs[1]);
  const { turn } = world.daemon({ dryRun: true });
  await turn(5);
  world.waiting = 4;
  await turn(5);
  expect(world.changes).toEqual([]);
  expect(world.log.match(/Would \w+/g)).toEqual(["Would release", "Would launch"]);
});

test("killed at any point, it leaves no orphan, makes no duplicate and harms no task", async () => {
  /** Work comes, keeps one of three hosts for a while, and ends. */
  async function live(dieAt) {
    const world = new World();
    const settings = { unconfirmedSeconds: 20 };
    let daemon = world.daemon({ ...settings, dieAt });
    const { life } = daemon;
    let most = 0;
    const unrecorded = [];
    for (let round = 0; round < 20; round++) {
      world.waiting = round < 8 ? 6 : 0;
      const first = world.members.get("node-1");
      if (first) first.usedCores = Number(round < 13);
      await daemon.turn();
      if (daemon.life.isDead) daemon = world.daemon(settings);
      for (const { name } of world.liveJobs) if (!world.disk.includes(name)) unrecorded.push(name);
      most = Math.max(most, world.liveJobs.length);
      if (round % 2 === 1) world.startJobs();
    }
    const { jobs, liveJobs, harmed, members } = world;
    const left = { liveJobs, members: members.size, requests: daemon.rounds.requests.live };
    expect({ most, jobs: jobs.length, harmed, unrecorded, ...left }, `killed at ${dieAt}`).toEqual({
      ...{ most: 3, jobs: 3, harmed: [], unrecorded: [] },
      ...{ liveJobs: [], members: 0, requests: [] },
    });
    return life;
  }
  const { points } = await live(Number.POSITIVE_INFINITY);
  expect(points).toBeGreaterThan(150);
  for (let dieAt = 0; dieAt < points; dieAt++) expect((await live(dieAt)).isDead).toBe(true);
});

describe("handing back", () => {
  const pace = (log, more) => ({ intervalSeconds: 0.001, stop: NEVER, stopNow: NEVER, log, ...more });
  const patiently = { force: false, advice: "" };

  test("takes jobs that are queued, starting or unconfirmed too, and waits for work (report 6)", async () => {
    const { world, turn, rounds, log } = await grown(1, { policy: { maxHosts: 4 } });
    world.members.get("node-1").usedCores = 1;
    world.waiting = 4;
    await turn();
    world.run(world.jobs[1]);
    world.instead.submit = (submit) => ({ ...submit(), outcome: "unconfirmed" });
    world.waiting = 6;
    await turn();
    expect(world.liveJobs).toHaveLength(4);
    world.instead.read = fail;
    await expect(handBack(rounds, pace(log), { ...patiently, timeoutSeconds: 0.2 })).rejects.toThrow(
      /Still holding 1 request: risk-\w+ \(job 1\)/,
    );
    expect(world.liveJobs).toEqual([world.jobs[0]]);
    world.members.get("node-1").usedCores = 0;
    await handBack(world.daemon().rounds, pace(log), patiently);
    expect(world).toMatchObject({ liveJobs: [], harmed: [] });
  });

  test("with no list of hosts, cancels only queued jobs, unless it is forced", async () => {
    const { world, turn, rounds, log } = await grown(1);
    world.waiting = 4;
    await turn();
    world.instead.list = fail;
    await rounds.handBack(NEVER, false);
    expect(world.liveJobs).toEqual([world.jobs[0]]);
    await handBack(rounds, pace(log), { ...patiently, force: true });
    expect(world.liveJobs).toEqual([]);
  });

  test("a single round keeps its jobs, and fails if one was refused", async () => {
    const world = Object.assign(new World(), { waiting: 2 });
    const once = ({ rounds, log }) =>
      runRounds(rounds, pace(log, { stop: new AbortController().signal }), true);
    expect(await once(world.daemon())).toBe(true);
    Object.assign(world, {
      waiting: 4,
      instead: { submit: () => ({ outcome: "refused", reason: "no account" }) },
    });
    expect(await once(world.daemon())).toBe(false);
    expect(world.liveJobs).toHaveLength(1);
  });

  test("a stop lets submissions that are under way end, and sends no more", async () => {
    const world = Object.assign(new World(), { waiting: 100 });
    const stop = new AbortController();
    const slow = deferred();
    const { rounds, log } = world.daemon({ policy: { maxHosts: 10 } });
    world.instead.submit = (submit) => slow.promise.then(submit);
    const running = runRounds(rounds, pace(log, { stop: stop.signal }), false);
    await expect.poll(() => rounds.requests.live.length).toBe(10);
    stop.abort();
    slow.resolve();
    await running;
    expect(JSON.parse(world.disk).requests.map(({ jobId }) => jobId)).toEqual(["1", "2", "3", "4"]);
  });
});
