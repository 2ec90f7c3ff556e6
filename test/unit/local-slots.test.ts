// How the local grid shares its slots. Service processes are made up, and a task ends when the test says.
import { setImmediate as nextTurn } from "node:timers/promises";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { Allocation } from "../../src/local/allocation.js";
import { GridSession } from "../../src/local/session.js";
import { Slots } from "../../src/local/slots.js";
import { BUILT_IN_SESSION_TYPE } from "../../src/profile/model.js";

vi.mock("../../src/local/service-process.js", () => ({
  ServiceProcess: class {
    alive = true;
    constructor({ start, calls }) {
      this.start = start;
      this.calls = calls;
      this.exited = new Promise((resolve) => {
        this.onExit = resolve;
      });
    }
    async call([method, session]) {
      if (method === "DestroyService") this.kill();
      if (method !== "Invoke") return { event: "return" };
      return new Promise((resolve) => {
        this.end = (event = "return") => this.calls.delete(call) && resolve({ event });
        const call = { session, ...this.start, end: this.end };
        this.calls.add(call);
      });
    }
    interrupt() {}
    kill() {
      this.alive = false;
      this.end?.("exit");
      this.onExit();
    }
  },
}));

function gridOf(size, { spreads = false, ...profile } = {}) {
  vi.useFakeTimers({ toFake: ["Date", "setTimeout", "clearTimeout"] });
  onTestFinished(() => vi.useRealTimers());
  const calls = new Set();
  const started = [];
  const launcher = {
    newLogFile: () => "",
    prepare: async (start) => started.push(start) && { launch: { start, calls }, context: [] },
  };
  const slots = new Slots(size, launcher, () => spreads);
  const allocations = new Map();
  const sessions = new Map();
  const allocationOf = (application) => {
    const whole = { application, lowWaterMark: 1, standby: true, preStartedInstances: 0, ...profile };
    if (!allocations.has(application)) {
      allocations.set(application, new Allocation(whole, { isDefault: true, rules: [] }, []));
      slots.add(allocations.get(application));
    }
    return allocations.get(application);
  };
  const settle = async () => {
    for (let turn = 0; turn < 6; turn++) await nextTurn();
    vi.advanceTimersByTime(1);
  };
  const running = (id) => [...calls].filter(({ session }) => id === undefined || session === id);
  return {
    slots,
    started,
    sessions,
    settle,
    running,
    hostsOf: (id) =>
      running(id)
        .map(({ host }) => host)
        .sort(),
    used: () => slots.cluster.hosts.map(({ used }) => used),
    async submit(id, count, { application = "A", slotsPerTask = 1, resourceGroups = [] } = {}) {
      if (!sessions.has(id)) {
        const demand = slots.demandFor(allocationOf(application), { slotsPerTask, resourceGroups });
        const onChange = () => {
          demand.wakeForPending();
          slots.rebalance();
        };
        const type = BUILT_IN_SESSION_TYPE;
        sessions.set(id, new GridSession({ id, type, priority: 1, slotsPerTask, resourceGroups, onChange }));
        demand.queue.sessions.add(sessions.get(id));
      }
      for (let task = 0; task < count; task++) sessions.get(id).submit(Buffer.alloc(0));
      await settle();
    },
    async end(tasks) {
      for (const { end } of tasks) {
        end();
        await settle();
      }
    },
  };
}

const PROFILES = [
  ["standby", {}],
  ["no standby", { standby: false }],
  ["slots that are kept", { lowWaterMark: 0, standby: false }],
  ["pre-started instances, spread out", { preStartedInstances: 2, spreads: true }],
];

describe.each(PROFILES)("with %s", (_, profile) => {
  it.each(["A", "B"])(
    "a wide task of %s and a stream of narrow ones of A take turns",
    async (application) => {
      const grid = gridOf({ hosts: 1, slots: 4 }, profile);
      await grid.submit("narrow", 100);
      await grid.submit("wide", 100, { application, slotsPerTask: 4 });
      for (let round = 0; round < 3; round++) {
        expect(grid.running().map(({ session }) => session)).toEqual(Array(4).fill("narrow"));
        await grid.end(grid.running());
        expect([grid.running().map(({ session }) => session), grid.used()]).toEqual([["wide"], [4]]);
        await grid.end(grid.running());
      }
    },
  );

  it.each(["A", "B"])("two wide tasks of %s take both hosts from A's idle instances", async (application) => {
    const grid = gridOf({ hosts: 2, slots: 4 }, profile);
    await grid.submit("narrow", 8);
    await grid.end(grid.running());
    await grid.submit("wide", 2, { application, slotsPerTask: 4 });
    expect(grid.hostsOf("wide")).toEqual(["local-01", "local-02"]);
    await grid.end(grid.running());
    expect(grid.used()).toEqual(grid.slots.cluster.hosts.map(({ instances }) => instances.size));
  });

  it("narrow tasks use what a wide one leaves, whatever waits that can never run", async () => {
    const grid = gridOf({ hosts: 1, slots: 6 }, profile);
    await grid.submit("never", 3, { slotsPerTask: 7 });
    await grid.submit("narrow", 100);
    expect(grid.running()).toHaveLength(6);
    await grid.submit("wide", 100, { slotsPerTask: 4 });
    for (let round = 0; round < 3; round++) {
      await grid.end(grid.running());
      expect([grid.running("wide").length, grid.running("narrow").length]).toEqual([1, 2]);
    }
  });

  it.each([1, 2, 3, 4, 5])("no host is overfilled and every task ends, in made-up run %i", async (seed) => {
    let state = seed;
    const pick = (items) => {
      state = (state * 48_271) % 2_147_483_647;
      return items[state % items.length];
    };
    const size = { hosts: 3, slots: 4, gpus: 1, gpuHosts: 1 };
    const grid = gridOf(size, profile);
    const { cluster } = grid.slots;
    const submit = () => {
      const needs = {
        application: pick(["A", "B"]),
        slotsPerTask: pick([1, 1, 2, 3, 4]),
        resourceGroups: pick([[], [], ["GpuHosts"]]),
      };
      return grid.submit(JSON.stringify(needs), pick([1, 1, 5]), needs);
    };
    const endOne = () => grid.end([pick(grid.running())].filter(Boolean));
    const disturb = () =>
      pick([
        () => cluster.close(pick(cluster.hosts), pick([true, false])),
        () => cluster.open(pick(cluster.hosts)),
        () => cluster.resize({ ...size, hosts: pick([2, 3]), slots: pick([3, 4, 6]) }),
        () => pick(grid.running())?.end("exit"),
      ])();
    for (let step = 0; step < 200; step++) {
      await pick([submit, submit, endOne, endOne, endOne, endOne, endOne, disturb])();
      await grid.settle();
      await grid.settle();
      for (const host of cluster.hosts) {
        const needs = grid
          .running()
          .filter((task) => task.host === host.name)
          .map(({ session }) => JSON.parse(session));
        expect(needs.reduce((sum, each) => sum + each.slotsPerTask, 0)).toBeLessThanOrEqual(host.used);
        expect(host.used).toBeLessThanOrEqual(host.slots);
      }
      for (const { session, size } of grid.running()) if (session.includes("Gpu")) expect(size.gpus).toBe(1);
    }
    cluster.resize(size);
    for (const host of cluster.hosts) cluster.open(host);
    await grid.settle();
    await grid.settle();
    while (grid.running().length > 0) await endOne();
    expect([...grid.sessions].filter(([, { pending }]) => pending > 0).map(([id]) => id)).toEqual([]);
  });
});

it("shares two hosts evenly between a wide stream and a narrow one, and then starts nothing more", async () => {
  const grid = gridOf({ hosts: 2, slots: 4 });
  await grid.submit("narrow", 100);
  await grid.submit("wide", 100, { application: "B", slotsPerTask: 4 });
  for (let round = 0; round < 3; round++) await grid.end(grid.running());
  expect([grid.running("wide").length, grid.running("narrow").length, grid.started.length]).toEqual([
    1, 4, 9,
  ]);
});

it("does not leave a wide task behind one long task while another host gets through its own", async () => {
  const grid = gridOf({ hosts: 2, slots: 2 });
  await grid.submit("narrow", 100);
  await grid.submit("wide", 1, { slotsPerTask: 2 });
  const [long] = grid.running();
  for (let round = 0; round < 3 && grid.running("wide").length === 0; round++)
    await grid.end(grid.running().filter((task) => task !== long));
  expect([long.host, grid.hostsOf("wide")]).toEqual(["local-01", ["local-02"]]);
  expect(grid.used()).toEqual([2, 2]);
});

it("sets only one host aside while each has a long task", async () => {
  const grid = gridOf({ hosts: 2, slots: 4 }, { spreads: true });
  await grid.submit("long", 2);
  await grid.submit("wide", 1, { slotsPerTask: 4 });
  await grid.submit("narrow", 100);
  for (let round = 0; round < 3; round++) await grid.end(grid.running("narrow"));
  expect(grid.used().sort()).toEqual([1, 4]);
});

it("gives a narrow task its turn between two wide streams", async () => {
  const grid = gridOf({ hosts: 1, slots: 4 });
  await grid.submit("one", 100, { slotsPerTask: 4 });
  await grid.submit("two", 100, { application: "B", slotsPerTask: 4 });
  await grid.submit("narrow", 1, { application: "C" });
  for (let round = 0; round < 4; round++) await grid.end(grid.running());
  expect(grid.sessions.get("narrow").counts.done).toBe(1);
});

it("frees a reserved host when the wide task's session is suspended", async () => {
  const grid = gridOf({ hosts: 1, slots: 2 });
  await grid.submit("narrow", 100);
  await grid.submit("wide", 1, { slotsPerTask: 2 });
  await grid.end(grid.running().slice(1));
  expect(grid.running()).toHaveLength(1);
  grid.sessions.get("wide").setSuspended(true);
  await grid.settle();
  expect(grid.running("narrow")).toHaveLength(2);
});

it("lets a task finish through a resize, and then replaces its instance with one that knows the size", async () => {
  const grid = gridOf({ hosts: 1, slots: 1 });
  await grid.submit("narrow", 100);
  const [before] = grid.running();
  grid.slots.cluster.resize({ hosts: 1, slots: 2 });
  await grid.settle();
  vi.advanceTimersByTime(3_600_000);
  await grid.settle();
  expect(grid.running()).toContain(before);
  await grid.end([before]);
  expect(grid.running().map(({ size }) => size.slots)).toEqual([2, 2]);
});
