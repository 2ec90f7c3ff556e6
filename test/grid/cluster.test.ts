// Real Scaler servers and clients on one side, real service processes on the other.
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { eventually, logRecords } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { openGate } from "../support/gate.js";
import { barePython, pythonOf, startGrid, withCommands } from "../support/grid.js";
import {
  metricsOf,
  RELEASES,
  startBridge,
  startCluster,
  startNativeWorker,
  startScaler,
} from "../support/scaler.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  grid = await startGrid({ hosts: 2, slots: 2 });
  // The hosts have cloudpickle, but not Scaler.
  const hostsOnly = fileOf("hosts_only.py", "def rate(n):\n    return 7 * n\n");
  await grid.deploy("Risk", await barePython({ cloudpickle: true }), "--include", hostsOnly);
});
afterAll(() => grid.stop());

describe.each(RELEASES)("with Scaler %s", (release) => {
  const cluster = (flags, scalerOptions) => startCluster(grid, release, flags, scalerOptions);

  it("returns results of every shape and size", async () => {
    const { client, bridge } = await cluster();
    const shown = await client(
      `
      show(client.submit(lambda a, b=1: a + b, 40, b=2).result())
      show(client.submit(lambda: None).result())
      show([client.map(abs, [-1, -2]), client.starmap(pow, [(2, 3), (3, 2)])])
      class OnHosts:
          __call__ = lambda self, n=0: None
          __reduce__ = lambda self: (eval, ("__import__('hosts_only').rate",))
      show(client.submit(OnHosts(), 2).result())
      show([f.result() for f in [client.submit(pow, n, 2) for n in range(500)]] == [n * n for n in range(500)])
      show(client.submit(lambda *numbers: sum(numbers), *range(600)).result())
      big = os.urandom(20_000_000)
      show(client.submit(lambda data: data[::-1], big).result() == big[::-1])
      shared = client.send_object(big)
      show([f.result() for f in [client.submit(lambda data, n: data[n], shared, n) for n in range(20)]] == list(big[:20]))
      show(client.get({"a": 2, "b": (pow, "a", "a"), "c": (pow, "b", "a")}, ["c"]))
      show(client.submit(lambda: os.write(1, b"noise") + os.write(2, b"noise")).result())
      show(client.submit(lambda: __import__("importlib.util").util.find_spec("scaler")).result())
      timed = client.submit(sum, range(3_000_000))
      timed.result()
      show(timed.profiling_info().duration_s > 0 and timed.profiling_info().memory_peak > 0)`,
      { options: "profiling=True" },
    ).shown();
    expect(shown).toEqual([
      42,
      null,
      [
        [1, 2],
        [8, 9],
      ],
      14,
      true,
      179_700,
      true,
      true,
      { c: 16 },
      10,
      null,
      true,
    ]);
    expect(logRecords(bridge.output.stderr)).toContainEqual(
      expect.objectContaining({
        host: expect.stringMatching(/^local-0[12]$/),
        instance: expect.any(String),
        runMs: expect.any(Number),
      }),
    );
  });

  it("uses a client's own serializer", async () => {
    const setup = `
      import cloudpickle, zlib
      from scaler.client.serializer.mixins import Serializer
      class Zipped(Serializer):
          serialize = staticmethod(lambda value: b"" if value is None else zlib.compress(cloudpickle.dumps(value)))
          deserialize = staticmethod(lambda data: cloudpickle.loads(zlib.decompress(data)) if data else None)`;
    const body = `
      show(client.submit(lambda nothing, text: [nothing, text * 2], None, "ab").result())
      show(failure(client.submit(lambda: 1 / 0))["type"])`;
    const { client } = await cluster();
    expect(await client(body, { setup, options: "serializer=Zipped()" }).shown()).toEqual([
      [null, "abab"],
      "ZeroDivisionError",
    ]);
  });

  it("raises exceptions with their original type", async () => {
    const setup = `
      import threading
      class Margin(Exception):
          def __init__(self, desk, amount):
              super().__init__(f"{desk} is short of {amount}")
              self.amount = amount
      class Prefixed(Exception):
          def __init__(self, text):
              super().__init__("limit: " + text)
      class Missing(OSError):
          def __init__(self, path):
              super().__init__(2, "gone", path)
      def throw(make):
          raise make()
      def locked():
          error = ValueError("has a lock")
          error.lock = threading.Lock()
          return error`;
    const body = `
      margin = client.submit(throw, lambda: Margin("rates", 5))
      show([isinstance(margin.exception(), Margin), margin.exception().amount])
      for task in [lambda: {}["missing"], lambda: open("/no/such/file"), lambda: sys.exit(3), threading.Lock]:
          show(failure(client.submit(lambda run: run(), task)))
      for make in [lambda: Margin("rates", 5), lambda: Prefixed("low"), lambda: Missing("/x"), locked, lambda: KeyError(threading.Lock())]:
          show(failure(client.submit(throw, make)))`;
    const [custom, ...failures] = await (await cluster()).client(body, { setup }).shown();
    expect(custom).toEqual([true, 5]);
    expect(failures).toMatchObject([
      {
        type: "KeyError",
        text: "'missing'",
        cause: expect.stringMatching(/compute host:\nTraceback.*in <lambda>/s),
      },
      { type: "FileNotFoundError", text: expect.stringMatching(/no\/such\/file/) },
      { type: "RuntimeError", text: "The task raised SystemExit: 3" },
      { type: "TypeError", text: expect.stringMatching(/cannot pickle/) },
      { type: "Margin", text: "rates is short of 5" },
      { type: "Prefixed", text: "limit: low" },
      { type: "Missing", text: "[Errno 2] gone: '/x'" },
      { type: "ValueError", text: "has a lock" },
      { type: "RuntimeError", text: expect.stringMatching(/^The task raised KeyError: <unlocked/) },
    ]);
  });

  it("exits when a client shuts the cluster down", async () => {
    const { client, bridge } = await cluster();
    client("client.shutdown()");
    expect(await bridge.finished).toMatchObject({
      status: 0,
      stderr: expect.stringMatching(/A client shut the cluster down/),
    });
  });

  it("streams what a task prints, to each of several clients, up to a limit", async () => {
    const { client } = await cluster();
    const chatter = (name) => `
      import logging
      def talk(n):
          print("${name} out", n)
          print("${name} err é", file=sys.stderr)
          os.write(1, b"\\xff raw")
          return n
      show([client.submit(talk, n).result() for n in range(3)])
      show(failure(client.submit(lambda: [print("before", end="!\\n"), 1 / 0]))["type"])
      client.submit(print, "x" * 2**21).result()`;
    const loud = { options: "stream_output=True" };
    const programs = [client(chatter("one"), loud), client(chatter("two"), loud), client(chatter("quiet"))];
    for (const program of programs) expect(await program.shown()).toEqual([[0, 1, 2], "ZeroDivisionError"]);
    const [one, two, quiet] = programs.map(({ output }) => output);
    expect(one.stdout.replace("x".repeat(2 ** 20), "")).toBe(
      'one out 0\none out 1\none out 2\n=> [0, 1, 2]\nbefore!\n=> "ZeroDivisionError"\n',
    );
    expect(two.stderr).toMatch(/^(two err é\n){3}\n\[soam-bridge dropped 1048577 more characters/);
    expect(quiet.stdout + quiet.stderr).not.toMatch(/quiet|xx/);
  });

  it("answers a quick task while a slow one runs, and never starts a cancelled one", async () => {
    const { client, gate } = await cluster();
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
    // The cancelled tasks still hold their slots.
    expect(await grid.status("Risk")).toMatchObject({ running: 4, pending: 0 });
    for (const task of running) task.release();
    const last = await gate.next();
    last.release();
    expect([last.label, await program.shown()]).toEqual([
      "last",
      [1, [true, true, true, true, true], "last"],
    ]);
  });

  it("leaves nothing counted against it after cancels that race with results, and is idle when idle", async () => {
    const { client, scaler } = await cluster();
    const program = client(`
      import random, time
      random.seed(1)
      for n in range(150):
          future = client.submit(abs, n)
          time.sleep(random.random() * 0.008)
          future.cancel()
      show(client.submit(abs, -1).result())
      show(watch("${scaler.monitor}", lambda worker: worker.sent == 0 and worker.agent.cpu < 50))
      os._exit(0)`);
    expect(await program.shown()).toEqual([1, true]);
  });

  it("offers its capabilities, under scaling=no, and shows sensible figures in scaler_top", async () => {
    const flags = ["--policy-content", "allocate=capability; scaling=no"];
    const { client, scaler, gate } = await cluster(["-n", "1", "--capabilities", "linux, gpu=4"], { flags });
    const program = client(`
      elsewhere = client.submit_verbose(abs, (0,), {}, capabilities={"fpga": 1})
      show(client.submit_verbose(sum, (range(3_000_000),), {}, capabilities={"gpu": 1}).result() > 0)
      futures = [client.submit(held, ${gate.port}, 0), client.submit(abs, 0), client.submit(abs, 0)]
      show(watch("${scaler.monitor}", lambda worker: worker.queued == 2 and {
          "sent": worker.sent, "itl": worker.itl, "agent": worker.agent.rss > 0 and worker.rssFree > 0,
          "processors": [[each.pid, each.resource.rss > 0, each.resource.cpu > 0] for each in worker.processorStatuses]}))
      show(elsewhere.done())
      os._exit(0)`);
    const processors = [[expect.any(Number), true, true]];
    expect(await program.shown()).toEqual([true, { sent: 3, itl: "111", agent: true, processors }, false]);
  });

  it("gives up queued tasks to another bridge and to native workers, and strands none", async () => {
    const { client, scaler, gate } = await cluster(["-n", "1"]);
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
});

it("is sized from symping, and fills every slot of every host", async () => {
  const [scaler, gate] = [await startScaler("newest"), await openGate()];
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
    await eventually(() => own.status("Risk")).toMatchObject({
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
      futures = [client.submit(nap, n) for n in range(500)]
      show(next(host for host in (f.result() for f in futures) if host == "local-04"))
      os._exit(0)`);
    await bridge.printed(/Going by round trips.*Made-up refusal/);
    await resize(4);
    expect(await program.shown()).toEqual(["local-04"]);
  });
});

describe("nested tasks", () => {
  const FIBONACCI = `
    def fibonacci(n):
        if n < 2:
            return n
        from scaler import Client
        with Client() as inner:
            futures = [inner.submit(fibonacci, n - 1), inner.submit(fibonacci, n - 2)]
            return sum(f.result() for f in futures)`;

  it.each(RELEASES)("run within --nested-depth, children first, on Scaler %s", async (release) => {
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
      { setup: FIBONACCI },
    );
    expect(await program.shown()).toEqual([[2, 2, 1]]);
  });

  it.each([
    ["in the bridge", "1"],
    ["on the grid", "5"],
  ])("are reported when parents hold every slot and a child waits %s", async (_, concurrency) => {
    const [own, scaler] = [await startGrid({ hosts: 1, slots: 1 }), await startScaler("newest")];
    onTestFinished(own.stop);
    await own.deploy("Risk");
    const bridge = await startBridge(own, scaler.address, "Risk", "-n", concurrency);
    scaler.client("client.submit(fibonacci, 2).result()", { setup: FIBONACCI });
    const [warning] = await bridge.printed(/Parent tasks hold every slot.*/);
    expect(warning).toContain("--nested-depth 1");
  });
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
