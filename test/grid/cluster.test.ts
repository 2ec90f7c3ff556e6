// Real Scaler servers and clients on one side, real service processes on the other.
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { eventually, logRecords } from "../support/checks.js";
import { openGate } from "../support/gate.js";
import { startGrid, withCommands } from "../support/grid.js";
import { metricsOf, startBridge, startCluster, startNativeWorker, startScaler } from "../support/scaler.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  grid = await startGrid({ hosts: 2, slots: 2 });
  await grid.deploy("Risk");
});
afterAll(() => grid.stop());

it("is sized from symping, and fills every slot of every host", async () => {
  const scaler = await startScaler("newest");
  const gate = await openGate();
  const bridge = await startBridge(grid, scaler.address, "Risk");
  expect(logRecords(bridge.output.stderr)).toContainEqual(
    expect.objectContaining({ source: "symping", nodes: 2, slots: 4 }),
  );
  const program = scaler.client(
    `show([f.result() for f in [client.submit(held, ${gate.port}, n) for n in range(4)]])`,
  );
  const held = await gate.several(4);
  expect(held.map(({ host }) => host).sort()).toEqual(["local-01", "local-01", "local-02", "local-02"]);
  for (const task of held) task.release();
  expect(await program.shown()).toEqual([[0, 1, 2, 3]]);
});

it("holds to --base-concurrency, and then runs no symping", async () => {
  const { client, bridge, gate } = await startCluster(grid, "newest", ["--base-concurrency", "2"]);
  const program = client(`
      futures = [client.submit(held, ${gate.port}, n) for n in range(4)]
      say_submitted(client)
      show([f.result() for f in futures])`);
  const [first] = await Promise.all([gate.several(2), program.printed(/submitted/)]);
  expect(await grid.status("Risk")).toMatchObject({ running: 2, pending: 0 });
  for (const task of first) task.release();
  for (const task of await gate.several(2)) task.release();
  expect(await program.shown()).toEqual([[0, 1, 2, 3]]);
  expect(bridge.output.stderr).not.toMatch(/symping/);
});

it("gets a share of the tasks for each slot, beside one of Scaler's own workers", async () => {
  const scaler = await startScaler("newest");
  const gate = await openGate();
  startNativeWorker("newest", scaler.address);
  await startBridge(grid, scaler.address, "Risk", "--size-from", "egosh");
  await scaler.scheduler.printed(/Worker\|(?!soam-bridge).* connected/);
  const program = scaler.client(`
    futures = [client.submit(held, ${gate.port}, n) for n in range(20)]
    say_submitted(client)
    state = next(states("${scaler.monitor}"))
    show(sorted([b"soam-bridge" in bytes(each.workerId), each.sent] for each in state.workerManager.workers))
    os._exit(0)`);
  expect(await program.shown()).toEqual([[[false, 4], ...Array(4).fill([true, 4])]]);
  expect((await gate.several(5)).filter(({ host }) => host)).toHaveLength(4);
});

describe("following the grid", () => {
  async function backlogOn(flags, scripts = {}) {
    const own = await startGrid({ hosts: 1, slots: 2 });
    onTestFinished(own.stop);
    await own.deploy("Risk");
    const cluster = await startCluster({ env: withCommands(own, scripts) }, "newest", [
      "--metrics",
      "0",
      ...flags,
    ]);
    const resize = (hosts) => own.cli(["local", "resize", "--hosts", String(hosts)]);
    return { ...cluster, own, resize, limit: async () => (await metricsOf(cluster.bridge)).concurrency };
  }

  it("takes new slots and gives up lost ones while no task ends, up to --max-concurrency", async () => {
    const { client, gate, own, resize, limit } = await backlogOn(["--max-concurrency", "7"]);
    client(`[f.result() for f in [client.submit(held, ${gate.port}, n) for n in range(40)]]`);
    await gate.several(2);
    await eventually(() => own.stateOf("Risk")).toMatchObject({
      running: 2,
      pending: expect.toBeOneOf([1, 2]),
    });
    await resize(4);
    await gate.several(5);
    expect([await limit(), await own.status("Risk")]).toMatchObject([7, { running: 7, pending: 0 }]);
    await resize(1);
    await eventually(limit).toBe(3);
  });

  it("goes by round trips where soamview cannot tell", async () => {
    const soamview = `[ $1 != session ] || { echo Made-up refusal; exit 1; }; exec $(dirname "$0")/soamview-real "$@"`;
    const { client, bridge, resize } = await backlogOn([], { soamview });
    const program = client(`
      import time
      def nap(n):
          time.sleep(0.3)
          return os.environ["SOAM_BRIDGE_HOST"]
      futures = [client.submit(nap, n) for n in range(100)]
      while futures[0].result() != "local-04":
          futures = [*futures[1:], client.submit(nap, 0)]
      show(futures[0].result())
      os._exit(0)`);
    await bridge.printed(/Going by round trips.*Made-up refusal/);
    await resize(4);
    expect(await program.shown()).toEqual(["local-04"]);
  });
});

it("with no live link, says when parents hold every slot, and gives flags that finish the job", async () => {
  const own = await startGrid({ hosts: 1, slots: 2 });
  const scaler = await startScaler("newest");
  onTestFinished(own.stop);
  await own.deploy("Risk");
  const gate = await openGate();
  const stuck = await startBridge(own, scaler.address, "Risk", "-n", "5", "--no-live", "--grace-period", "0");
  const program = scaler.client(`
    def parent(n):
        held(${gate.port}, n)
        with scaler.Client() as inner:
            return inner.submit(abs, -n).result()
    show(client.map(parent, [1, 2]))`);
  for (const { release } of await gate.several(2)) release();
  const [, advice] = await stuck.printed(/Parent tasks hold every slot.* Start the bridge with (.*?), which/);
  expect(advice).toBe("--nested-depth 1 --base-concurrency 2");
  await stuck.stop("SIGTERM");
  await startBridge(own, scaler.address, "Risk", "--no-live", ...advice.split(" "));
  for (let parents = 0; parents < 2; parents++) (await gate.next()).release();
  expect(await program.shown()).toEqual([[1, 2]]);
});

it("names both versions when another Python pickled the task", async () => {
  const { client } = await startCluster(grid, "newest");
  // A code object with the fields that Python 3.7 gives one. No release of Scaler that is tested runs on that.
  const program = client(`
    import cloudpickle, platform, types
    class Foreign:
        __call__ = lambda self, n=0: None
        __reduce__ = lambda self: (types.CodeType, (0, 0, 0, 1, 67, b"d\\x00S\\x00", (None,), (), (), "f.py", "f", 1, b"", (), ()))
    show([failure(client.submit(Foreign())), platform.python_version()])`);
  const [[{ type, text }, version]] = await program.shown();
  expect([type, text]).toEqual([
    "RuntimeError",
    expect.stringContaining(`Python 3.6 or 3.7, and the host runs Python ${version}.`),
  ]);
});
