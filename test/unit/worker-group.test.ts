// How many workers a bridge appears as, and which of them has each task. The links and the clock are made up.
import fc from "fast-check";
import { afterEach, beforeEach, describe, expect, it, vi } from "vitest";
import { Assignments, RETURN_MS } from "../../src/scaler/assignments.js";
import { SCALER_1_12, Tag } from "../../src/scaler/dialects/scaler-1.12.js";
import { encode, uint16 } from "../../src/scaler/dialects/structs.js";
import { bridgeOf, newWorkerIdentity } from "../../src/scaler/identity.js";
import { NEWS_TIMEOUT_MS } from "../../src/scaler/task-capabilities.js";
import {
  KEEP_MS,
  MAX_WORKERS,
  READY_WORKERS,
  shareQueue,
  WorkerCount,
} from "../../src/scaler/worker-count.js";
import { WorkerGroup } from "../../src/scaler/worker-group.js";
import { deferred } from "../../src/support/waits.js";

const monitor = vi.hoisted(() => ({ open: undefined }));
vi.mock("../../src/scaler/monitor.js", () => ({ openMonitor: (endpoint) => monitor.open(endpoint) }));

describe("the queue size", () => {
  it.each([
    [1_000_000, 1, 1, 1_000_000],
    [1_000_000, 3, 4, 250_000],
    [1_000_000, undefined, 100, 10_000],
    [5, 2, 5, 1],
    [3, 16, 3, 1],
    [101, 8, 50, 2],
  ])("of %i, for at most %s slots, goes to %i workers of %i each", (total, slots, maxWorkers, queueSize) => {
    expect(shareQueue(total, slots)).toEqual({ maxWorkers, queueSize });
  });

  it("is never exceeded, and less than one share of it is lost", () => {
    const check = (total, slots) => {
      const { maxWorkers, queueSize } = shareQueue(total, slots);
      return maxWorkers <= MAX_WORKERS && Math.floor(total / queueSize) === maxWorkers;
    };
    fc.assert(fc.property(fc.integer({ min: 1, max: 1e6 }), fc.integer({ min: 1, max: 200 }), check), {
      seed: 1,
    });
  });
});

describe("the number of workers", () => {
  function counter(queueSize = 1_000_000) {
    const count = new WorkerCount(shareQueue(queueSize));
    return (now, slots, state = {}) => {
      const assigned = { tasks: 0, busyWorkers: 0, released: 0, repeatedMoves: 0, ...state };
      count.onTick(slots, assigned, now);
      return count.wanted(assigned, state.isStopping, now);
    };
  }

  it("rises with the slots at once, and falls with them later", () => {
    const at = counter();
    expect([at(0, 0), at(1, 4), at(2, 16), at(KEEP_MS, 2), at(KEEP_MS + 3, 2)]).toEqual([1, 4, 16, 16, 2]);
  });

  it("grows on a large grid only for tasks that last, and has a bound", () => {
    const at = counter();
    expect([
      at(0, 10_000, { tasks: 300 }),
      at(100, 10_000, { tasks: 300, released: 300 }),
      at(200, 10_000, { tasks: 5000, released: 570 }),
      at(300, 10_000, { tasks: 5000, released: 570 }),
      at(301 + KEEP_MS, 10_000, { released: 5570 }),
    ]).toEqual([READY_WORKERS, READY_WORKERS, 60, MAX_WORKERS, READY_WORKERS]);
  });

  it("passes the slots when every worker's queue is full, until the whole queue size is taken", () => {
    const at = counter(200);
    expect([7, 8, 200].map((tasks) => at(tasks, 4, { tasks }))).toEqual([4, 5, 100]);
  });

  it.each([
    ["a job starts", { tasks: 9, busyWorkers: 1 }],
    ["no worker has two tasks", { tasks: 1, busyWorkers: 1 }],
  ])("has no idle ones while the scheduler keeps asking for the same moves, until %s", (_, change) => {
    const at = counter();
    const stuck = { busyWorkers: 1, repeatedMoves: 7 };
    expect([
      at(0, 16, { tasks: 8, busyWorkers: 1 }),
      at(1, 16, { ...stuck, tasks: 8 }),
      at(2, 16, { ...stuck, tasks: 6 }),
      at(3, 16, { ...stuck, tasks: 7 }),
      at(4, 16, { ...stuck, ...change }),
    ]).toEqual([16, 1, 1, 1, 16]);
  });

  it("is one while the bridge stops", () => {
    expect(counter()(0, 16, { isStopping: true })).toBe(1);
  });
});

it("shares out the load, so that the parts add up and no worker queues more than it has", () => {
  const check = (counts, share) => {
    const assignments = new Assignments();
    for (const [worker, count] of counts.entries()) {
      assignments.addWorker(worker);
      for (let n = 0; n < count; n++) assignments.assign(`${worker}/${n}`, worker, 0);
    }
    const load = {
      queuedTasks: Math.floor(assignments.tasks * share),
      full: true,
      processors: [1, 2, 3, 4, 5],
      running: counts.map((_, worker) => [`${worker}/0`, { worker }]),
    };
    const parts = counts.map((_, worker) => assignments.shareOf(worker, load));
    expect(parts.reduce((sum, part) => sum + part.queuedTasks, 0)).toBe(load.queuedTasks);
    expect(parts.flatMap((part) => part.processors.filter(Number.isInteger)).sort()).toEqual(load.processors);
    expect(parts.map((part) => part.processors.filter((each) => !Number.isInteger(each)))).toEqual(
      counts.map((count, worker) => (count > 0 ? [{ worker }] : [])),
    );
    expect(parts.filter((part, worker) => part.queuedTasks > counts[worker])).toEqual([]);
  };
  const share = fc.double({ min: 0, max: 1, noNaN: true }).map(Math.abs);
  fc.assert(fc.property(fc.array(fc.nat(20), { minLength: 1 }), share, check), { seed: 1 });
});

describe("a group", () => {
  beforeEach(() => void vi.useFakeTimers());
  afterEach(() => void vi.useRealTimers());

  async function joined(slots, dialectChanges = {}, hasMonitor = true) {
    const dialect = {
      statesTerms: true,
      allowsSeveralWorkers: true,
      read: SCALER_1_12.read,
      result: ({ taskId }) => [`result ${taskId}`],
      cancelAnswer: ({ taskId }, answer) => [`${answer} ${taskId}`],
      ...dialectChanges,
    };
    const world = { links: [], warnings: [], gone: [], received: [], answer: "canceled", refuses: false };
    const news = { ended: deferred().promise, destroy: vi.fn() };
    monitor.open = async () => (hasMonitor ? news : Promise.reject(new Error("ECONNREFUSED")));
    const tasks = [];
    const open = (identity) => {
      const ended = deferred();
      const link = {
        identity,
        dialect,
        endpoint: { address: { scheme: "tcp", host: "made-up", port: 10 } },
        sent: [],
        confirms: true,
        hasLeft: false,
        ended: ended.promise,
        destroy: () => ended.resolve(new Error("cut")),
        send: (...frames) => link.sent.push(...frames),
        unreadOutputBytes: 0,
        sendOutput: (taskId, text) => link.sent.push(`${text} ${taskId}`),
        join: async (listener) => void Object.assign(link, { listener }),
        openSibling: async (other) => (world.refuses ? Promise.reject(new Error("EMFILE")) : open(other)),
        give: (id, capabilities = []) =>
          link.listener.onMessage({ type: "task", task: { id: Buffer.from(id), capabilities } }),
        ask: (id, force) => link.listener.onMessage({ type: "cancel", taskId: Buffer.from(id), force }),
        async leave() {
          link.hasLeft = true;
          link.destroy();
          return link.confirms;
        },
      };
      world.links.push(link);
      return link;
    };
    const member = {
      slots,
      onMessage(message, from) {
        if (message.type === "task")
          tasks.push(`${message.task.id}:${message.task.capabilities.map(({ name }) => name)}`);
        if (message.type === "task") world.received.push(message.receivedAt);
        else from.answerCancel(message, world.answer, () => world.gone.push(String(message.taskId)));
      },
    };
    const log = { warn: (text) => world.warnings.push(text) };
    const settings = { terms: { queueSize: 1_000_000 }, isStopping: () => false, log };
    const group = new WorkerGroup(open(newWorkerIdentity()), member, settings);
    void group.ended.then((error) => Object.assign(world, { failure: error.message }));
    await group.join();
    await group.followSlots();
    return Object.assign(world, {
      group,
      member,
      news,
      tasks,
      present: () => world.links.map((link) => !link.hasLeft),
    });
  }

  it("has identities that differ, and that name one bridge", async () => {
    const identities = (await joined(3)).links.map(({ identity }) => identity);
    expect([new Set(identities).size, new Set(identities.map(bridgeOf)).size]).toEqual([3, 1]);
    expect(bridgeOf(newWorkerIdentity())).not.toBe(bridgeOf(identities[0]));
  });

  it("is one worker where the scheduler would lose the tasks of several", async () => {
    const { allowsSeveralWorkers } = SCALER_1_12;
    expect((await joined(16, { allowsSeveralWorkers })).links).toHaveLength(1);
  });

  it("answers through the worker that has the task, with the object first", async () => {
    const { group, links, gone } = await joined(2);
    for (const id of "ab") links[1].give(id);
    group.answer({ taskId: Buffer.from("a") }, "object");
    links[1].ask("b", true);
    expect([links[0].sent, links[1].sent, gone]).toEqual([[], ["object", "result a", "canceled b"], ["b"]]);
  });

  it("sends output through the worker that has the task, until it is answered or cancelled", async () => {
    const { group, links } = await joined(2);
    const print = () => [..."ab"].map((id) => group.sendOutput(Buffer.from(id), "output"));
    for (const id of "ab") links[1].give(id);
    print();
    group.answer({ taskId: Buffer.from("a") }, "object");
    links[1].ask("b", true);
    print();
    expect(links.map(({ sent }) => sent)).toEqual([
      [],
      ["output a", "output b", "object", "result a", "canceled b"],
    ]);
  });

  it("is congested by the unread output of all its workers together", async () => {
    const { group, links } = await joined(2);
    links[0].unreadOutputBytes = 3 * 2 ** 20;
    expect(group.isCongested).toBe(false);
    links[1].unreadOutputBytes = 3 * 2 ** 20;
    expect(group.isCongested).toBe(true);
  });

  const BLANK = [{ name: "", value: 0 }];
  const running = (id, name) =>
    encode(Tag.taskState, {
      data: uint16(1),
      pointers: [Buffer.from(id), null, null, { structs: [{ pointers: [name] }] }],
    });

  it("learns blank capabilities from the monitor, whichever comes first, and holds up no other task", async () => {
    const { group, links, news, tasks, warnings } = await joined(1);
    news.onFrame(running("a", "cores"));
    for (const id of "abc") links[0].give(id, BLANK);
    links[0].give("d");
    links[0].ask("c", true);
    for (const id of "bc") news.onFrame(running(id, "gpu"));
    expect([tasks, links[0].sent, warnings]).toEqual([["a:cores", "d:", "b:gpu"], ["canceled c"], []]);
    await group.leave();
    expect(news.destroy).toHaveBeenCalled();
  });

  it.each([
    [true, NEWS_TIMEOUT_MS + 100, "did not tell"],
    [false, 0, "ECONNREFUSED"],
  ])("runs tasks whose capabilities it cannot learn, and warns once (monitor: %s)", async (has, ms, why) => {
    const { links, tasks, warnings } = await joined(1, {}, has);
    for (const id of "ab") links[0].give(id, BLANK);
    await vi.advanceTimersByTimeAsync(ms);
    expect([tasks, warnings]).toEqual([
      ["a:", "b:"],
      [expect.stringMatching(`made-up:12 .*${why}.*--monitor-address`)],
    ]);
  });

  it("hides a move between its own workers, and reports one to another worker", async () => {
    const { group, links, gone, received } = await joined(2);
    for (const id of "ab") links[0].give(id);
    await vi.advanceTimersByTimeAsync(1000);
    for (const id of "ab") links[0].ask(id, false);
    links[1].give("a");
    links[0].ask("a", false);
    await vi.advanceTimersByTimeAsync(RETURN_MS);
    group.answer({ taskId: Buffer.from("a") }, "object");
    expect([gone, received[2]]).toEqual([["b"], received[0]]);
    expect(links.map(({ sent }) => sent)).toEqual([
      ["canceled a", "canceled b"],
      ["object", "result a"],
    ]);
  });

  it("shrinks only by workers that are idle", async () => {
    const { links, member, present, group } = await joined(3);
    for (const [index, id] of [..."ab"].entries()) links[index + 1].give(id);
    member.slots = 1;
    await vi.advanceTimersByTimeAsync(KEEP_MS + 200);
    expect(present()).toEqual([false, true, true]);
    expect(links.map(({ listener }) => listener.speaksForProcess())).toEqual([false, true, false]);
    for (const id of "ab") group.answer({ taskId: Buffer.from(id) }, "object");
    await vi.advanceTimersByTimeAsync(200);
    expect(present()).toEqual([false, true, false]);
  });

  it.each([
    [{}, [false, true, false]],
    [{ objectRequest() {} }, [true, true, false]],
  ])("stops repeated moves by having its idle workers leave, with %o", async (dialect, expected) => {
    const world = await joined(3, dialect);
    world.answer = "failed";
    for (const id of "ab") world.links[1].give(id);
    world.links[1].ask("b", false);
    await vi.advanceTimersByTimeAsync(1000);
    expect(world.present()).toEqual([true, true, true]);
    world.links[1].ask("b", false);
    await vi.advanceTimersByTimeAsync(1000);
    expect([world.present(), world.gone, world.failure]).toEqual([expected, [], undefined]);
  });

  it("ends when one link is cut, and names the workers that may not have left", async () => {
    const world = await joined(3);
    world.links[1].confirms = false;
    world.links[1].destroy();
    await vi.advanceTimersByTimeAsync(200);
    expect([world.failure, await world.group.leave()]).toEqual(["cut", [world.links[1].identity]]);
    expect(world.present()).toEqual([false, false, false]);
  });

  it("ends when an idle worker may not have left, since tasks could be assigned to it", async () => {
    const world = await joined(2);
    world.links[1].confirms = false;
    world.member.slots = 1;
    await vi.advanceTimersByTimeAsync(KEEP_MS + 200);
    expect([world.failure, await world.group.leave()]).toEqual(["cut", [world.links[1].identity]]);
  });

  it("carries on while it cannot open more links, warns once, and tries again", async () => {
    const world = await joined(1);
    world.refuses = true;
    world.member.slots = 4;
    await vi.advanceTimersByTimeAsync(5000);
    expect([world.links.length, world.warnings]).toEqual([
      1,
      [expect.stringMatching(/more workers.*EMFILE/)],
    ]);
    world.refuses = false;
    await vi.advanceTimersByTimeAsync(6000);
    expect([world.links.length, world.failure]).toEqual([4, undefined]);
  });
});
