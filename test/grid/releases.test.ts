// The same behaviour on each release of Scaler, with its real servers and client.
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { fibonacciOn, HOSTS_ONLY, itRunsTasks } from "../support/behaviour.js";
import { logRecords } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { openGate } from "../support/gate.js";
import { barePython, pythonOf, startGrid } from "../support/grid.js";
import {
  has,
  metricsOf,
  RELEASES,
  shareCluster,
  startBridge,
  startCluster,
  startNativeWorker,
  startScaler,
} from "../support/scaler.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  grid = await startGrid({ hosts: 2, slots: 2 });
  await grid.deploy(
    "Risk",
    await barePython({ cloudpickle: true }),
    "--include",
    fileOf(...Object.entries(HOSTS_ONLY)[0]),
  );
});
afterAll(() => grid.stop());

const FOUND = {
  "1.9.9": { transport: "zmq", dialect: "1.9" },
  "1.27.2": { transport: "zmq", dialect: "1.12" },
  "2.2.0": { transport: "zmq", dialect: "1.12" },
  "2.6.0": { transport: "ymq", dialect: "1.12" },
  newest: { transport: "ymq", dialect: "2.7" },
};

describe.each(Object.keys(RELEASES))("with Scaler %s", (release) => {
  const shared = shareCluster(release, () => grid);

  it("finds the transport and the dialect, and says so", () => {
    expect(logRecords(shared.bridge.output.stderr)).toContainEqual(
      expect.objectContaining({
        ...FOUND[release],
        msg: expect.stringMatching(/^Joined .*\(Scaler .*, over (ZeroMQ|YMQ)\)/),
      }),
    );
  });

  itRunsTasks(release, shared, { burst: release === "newest" ? 500 : 100 });

  it("answers a quick task while a slow one runs, ends cancelled ones, and never starts a queued one", async () => {
    const { client, bridge } = shared;
    const gate = await openGate();
    const program = client(`
      futures = [client.submit(held, ${gate.port}, n) for n in range(3)]
      show(client.submit(abs, -1).result())
      futures += [client.submit(held, ${gate.port}, n) for n in (3, "queued", "last")]
      input()
      show([future.cancel() for future in [futures[4], *futures[:4]]])
      show(futures[-1].result())`);
    const running = await gate.several(4);
    program.proceed();
    await program.printed(/=> \[true/);
    await Promise.all(running.map(({ gone }) => gone));
    const last = await gate.next();
    last.release();
    expect([last.label, await program.shown()]).toEqual([
      "last",
      [1, [true, true, true, true, true], "last"],
    ]);
    expect(await metricsOf(bridge)).toMatchObject({ tasks_abandoned: 0 });
  });

  it("leaves nothing counted against it after cancels that race with results, and is idle when idle", async () => {
    const { client, scaler } = shared;
    const program = client(`
      import random, time
      random.seed(1)
      for n in range(150):
          future = client.submit(abs, n)
          time.sleep(random.random() * 0.008)
          future.cancel()
      show(client.submit(abs, -1).result())
      lines = (field(state, "workerManager").workers for state in states("${scaler.monitor}"))
      show(any(len(workers) > 0 and all(each.sent == 0 and each.agent.cpu < 50 for each in workers) for workers in lines))
      os._exit(0)`);
    expect(await program.shown()).toEqual([1, true]);
  });

  it("shows sensible figures in scaler_top, and offers any capabilities under scaling=no", async () => {
    const isCapable = has(release, "capabilities");
    const flags = isCapable ? ["--policy-content", "allocate=capability; scaling=no"] : [];
    const { client, scaler, gate } = await startCluster(
      grid,
      release,
      ["-n", "1", "--capabilities", "linux, disk=4"],
      { flags },
    );
    const asking = `
      elsewhere = client.submit_verbose(abs, (0,), {}, capabilities={"fpga": 1})
      show(client.submit_verbose(sum, (range(3_000_000),), {}, capabilities={"disk": 1, "cores": 1}).result() > 0)`;
    const program =
      client(`${isCapable ? asking : "\n      show(client.submit(sum, range(3_000_000)).result() > 0)"}
      futures = [client.submit(held, ${gate.port}, 0), client.submit(abs, 0), client.submit(abs, 0)]
      # Until its host has reported the held task, which uses no CPU, the instance has its last task's figures.
      is_reported = lambda each: each.initialized and field(each, "hasTask") and each.resource.rss > 0 and each.resource.cpu == 0
      show(watch("${scaler.monitor}", lambda worker: worker.queued == 2 and any(map(is_reported, field(worker, "processorStatuses"))) and {
          "sent": worker.sent, "itl": worker.itl, "agent": worker.agent.rss > 0 and field(worker, "rssFree") > 0,
          "processors": [each.pid for each in field(worker, "processorStatuses")]}))
      show(${isCapable ? "elsewhere" : "futures[-1]"}.done())
      os._exit(0)`);
    const processors = [(await gate.next()).instance];
    expect(await program.shown()).toEqual([true, { sent: 3, itl: "111", agent: true, processors }, false]);
  });

  it("gives up queued tasks to another bridge and to native workers, and strands none", async () => {
    // 1.9.9 moves tasks only if asked to.
    const { client, scaler, gate } = await startCluster(grid, release, ["-n", "1"], {
      flags: ["--load-balance-seconds", "1"],
    });
    const program = client(`
      where = lambda n: [n, os.environ.get("SOAM_BRIDGE_HOST", "native")[:5]]
      first = client.submit(held, ${gate.port}, "first")
      for _ in range(2):
          futures = [client.submit(where, n) for n in range(30)]
          say_submitted(client)
          show(futures[-1].result()[1])
      show([[f.result()[0] for f in futures] == list(range(30)), first.result()])`);
    const [blocking] = await Promise.all([gate.next(), program.printed(/submitted/)]);
    const second = await startBridge(grid, scaler.address, "Risk", "-n", "1");
    await program.printed(/=> "local"/);
    await second.stop();
    startNativeWorker(release, scaler.address);
    await program.printed(/=> .*=> "nativ"/s);
    blocking.release();
    expect((await program.shown()).at(-1)).toEqual([true, "first"]);
    expect(gate.arrivals()).toBe(1);
  });

  it("runs nested tasks within --nested-depth, children first", async () => {
    await grid.deploy(`Nested${release}`, pythonOf(release));
    const scaler = await startScaler(release);
    const byName = scaler.address.replace("127.0.0.1", "localhost");
    await startBridge(
      grid,
      scaler.address,
      `Nested${release}`,
      "-n",
      "3",
      "--nested-depth",
      "2",
      "--worker-scheduler-address",
      byName,
    );
    const program = scaler.client(
      "show([f.result() for f in [client.submit(fibonacci, n) for n in (3, 3, 2)]])",
      { setup: fibonacciOn(release) },
    );
    expect(await program.shown()).toEqual([[2, 2, 1]]);
  });

  it("exits when a client shuts the cluster down", async () => {
    const { client, bridge } = shared;
    client("client.shutdown()");
    expect(await bridge.finished).toMatchObject({
      status: 0,
      stderr: expect.stringMatching(/A client shut the cluster down/),
    });
  });
});
