// Real Scaler servers and clients on one side, real service processes on the other.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { logRecords } from "../support/checks.js";
import { freePort, openGate, openProxy } from "../support/gate.js";
import { barePython, pythonOf, startGrid } from "../support/grid.js";
import { scratch } from "../support/processes.js";
import { launchBridge, RELEASES, startBridge, startScaler } from "../support/scaler.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  grid = await startGrid({ hosts: 2, slots: 2 });
  // The hosts have cloudpickle, but not Scaler.
  await grid.deploy("Risk", await barePython({ cloudpickle: true }));
});
afterAll(() => grid.stop());

describe.each(RELEASES)("with Scaler %s", (release) => {
  async function cluster(...flags) {
    const scaler = await startScaler(release);
    const bridge = await startBridge(
      grid,
      scaler.address,
      "Risk",
      ...(flags.length > 0 ? flags : ["-n", "4"]),
    );
    return { scaler, bridge, client: scaler.client };
  }

  it("is sized from symping, and fills every slot of every host", async () => {
    const [scaler, gate] = [await startScaler(release), await openGate()];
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
    const [{ client, bridge }, gate] = [await cluster("--base-concurrency", "2"), await openGate()];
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

  it("returns results of every shape and size", async () => {
    const { client, bridge } = await cluster();
    const shown = await client(
      `
      show(client.submit(lambda a, b=1: a + b, 40, b=2).result())
      show(client.submit(lambda: None).result())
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
    expect(shown).toEqual([42, null, true, 179_700, true, true, { c: 16 }, 10, null, true]);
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

  it("fails a task that kills its interpreter, and no other", async () => {
    const shown = await (await cluster())
      .client(`
      killer = client.submit(lambda: (os.write(2, b"last words"), os.kill(os.getpid(), 9)))
      others = [client.submit(abs, -n) for n in range(20)]
      show(failure(killer))
      show([f.result() for f in others] == list(range(20)))`)
      .shown();
    expect(shown).toMatchObject([
      { type: "RuntimeError", text: expect.stringMatching(/On local-0.*SIGKILL.*last words/s) },
      true,
    ]);
  });

  it("runs a task again when its instance dies, and its Python dies too", async () => {
    const [{ client }, gate] = [await cluster(), await openGate()];
    const program = client(`show(client.submit(held, ${gate.port}, "twice").result())`);
    const first = await gate.next();
    process.kill(first.runner, "SIGKILL");
    await first.gone;
    (await gate.next()).release();
    expect(await program.shown()).toEqual(["twice"]);
  });

  it("confirms cancels, and never starts a cancelled task", async () => {
    const [{ client }, gate] = [await cluster("-n", "1"), await openGate()];
    const program = client(`
      running, queued, last = [client.submit(held, ${gate.port}, name) for name in ("running", "queued", "last")]
      input()
      show([queued.cancel(), running.cancel()])
      show(last.result())`);
    const running = await gate.next();
    program.proceed();
    await program.printed(/=> \[true, true\]/);
    // The cancelled task still holds the only slot.
    expect(await grid.status("Risk")).toMatchObject({ running: 1, pending: 0 });
    running.release();
    const last = await gate.next();
    expect(last.label).toBe("last");
    last.release();
    expect(await program.shown()).toEqual([[true, true], "last"]);
  });

  it("stays a member by its heartbeats", async () => {
    const [scaler, gate] = [await startScaler(release), await openGate()];
    await startBridge(grid, scaler.address, "Risk", "-n", "1");
    const program = scaler.client(
      `
      futures = [client.submit(held, ${gate.port}, 0), client.submit(abs, 0), client.submit(abs, 0)]
      # The queue's length reaches the scheduler only in a heartbeat later than the first.
      seen = threading.Event()
      def on_status(message):
          for worker in message.workerManager.workers if isinstance(message, StateScheduler) else []:
              if worker.queued == 2 and not seen.is_set():
                  show([worker.agent.rss > 0, worker.rssFree > 0, getattr(worker, "hostname", socket.gethostname()) == socket.gethostname()])
                  seen.set()
      monitor = get_network_backend_from_env().create_sync_subscriber(
          identity=b"test", address=AddressConfig.from_string("${scaler.monitor}"), callback=on_status, timeout=None)
      threading.Thread(target=monitor.run, daemon=True).start()
      seen.wait()
      os._exit(0)`,
      {
        setup: `
          import threading
          from scaler.config.types.address import AddressConfig
          from scaler.io.network_backends import get_network_backend_from_env
          from scaler.protocol.capnp import StateScheduler`,
      },
    );
    expect(await program.shown()).toEqual([[true, true, true]]);
  });

  it("on SIGTERM finishes running tasks, hands back the rest, and leaves", async () => {
    const [{ scaler, client, bridge }, gate] = [
      await cluster("-n", "1", "--grace-period", "3600"),
      await openGate(),
    ];
    const program = client(`
      futures = [client.submit(held, ${gate.port}, n) for n in range(2)]
      say_submitted(client)
      show([f.result() for f in futures])`);
    const [running] = await Promise.all([gate.next(), program.printed(/submitted/)]);
    bridge.child.kill("SIGTERM");
    await bridge.printed(/Stopping: 1 started task/);
    running.release();
    expect(await bridge.finished).toMatchObject({
      status: 0,
      stderr: expect.stringMatching(/"succeeded":1,/),
    });
    await scaler.scheduler.printed(/disconnect/);
    expect(await grid.status("Risk")).toMatchObject({ sessions: 0 });

    await startBridge(grid, scaler.address, "Risk", "-n", "1");
    (await gate.next()).release();
    expect(await program.shown()).toEqual([[0, 1]]);
    expect(gate.arrivals()).toBe(2);
    expect(scaler.scheduler.output.stdout).not.toMatch(/unknown message/);
  });

  it("hands back a running task when the grace period ends", async () => {
    const [{ scaler, client, bridge }, gate] = [
      await cluster("-n", "1", "--grace-period", "1"),
      await openGate(),
    ];
    const program = client(`show(client.submit(held, ${gate.port}, "moved").result())`);
    const abandoned = await gate.next();
    expect((await bridge.stop()).status).toBe(0);
    await abandoned.gone;
    await startBridge(grid, scaler.address, "Risk", "-n", "1");
    (await gate.next()).release();
    expect(await program.shown()).toEqual(["moved"]);
  });

  it("hands back its tasks, rather than fail them, when the session is aborted", async () => {
    const [{ scaler, client, bridge }, gate] = [await cluster(), await openGate()];
    const program = client(`show(client.submit(held, ${gate.port}, "kept").result())`);
    await gate.next();
    await grid.command("soamcontrol", "app", "disable", "Risk", "-f");
    expect(await bridge.finished).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(/^soam-bridge: .*Risk was disabled/m),
    });
    await grid.command("soamcontrol", "app", "enable", "Risk");
    await startBridge(grid, scaler.address, "Risk", "-n", "1");
    (await gate.next()).release();
    expect(await program.shown()).toEqual(["kept"]);
  });

  it("exits when a client shuts the cluster down", async () => {
    const { client, bridge } = await cluster();
    client("client.shutdown()");
    expect(await bridge.finished).toMatchObject({
      status: 0,
      stderr: expect.stringMatching(/A client shut the cluster down/),
    });
  });

  it("says so when it loses the scheduler", async () => {
    const { scaler, bridge } = await cluster();
    scaler.scheduler.kill();
    expect(await bridge.finished).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(/Lost the scheduler/),
    });
    expect(await grid.status("Risk")).toMatchObject({ sessions: 0 });
  });

  it("hands back its tasks when its link to storage is cut", async () => {
    const [scaler, gate] = [await startScaler(release), await openGate()];
    const proxy = await openProxy(Number(new URL(scaler.storage.address).port));
    const bridge = await startBridge(
      grid,
      scaler.address,
      "Risk",
      "-n",
      "1",
      "--object-storage-address",
      proxy.address,
    );
    const program = scaler.client(`show(client.submit(held, ${gate.port}, "kept").result())`);
    await gate.next();
    proxy.cut();
    expect(await bridge.finished).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(/Lost Scaler's object storage/),
    });
    await startBridge(grid, scaler.address, "Risk", "-n", "1");
    (await gate.next()).release();
    expect(await program.shown()).toEqual(["kept"]);
  });
});

it("waits for a scheduler that starts later, and takes the tasks that were there first", async () => {
  const port = await freePort();
  const bridge = launchBridge(grid, `tcp://localhost:${port}`, "Risk", "--scheduler-timeout", "600");
  await bridge.printed(/Waiting up to 600 s/);
  bridge.child.kill("SIGSTOP");
  onTestFinished(() => bridge.child.kill("SIGCONT"));
  const program = (await startScaler("newest", { port })).client(`
    future = client.submit(abs, -7)
    say_submitted(client)
    show(future.result())`);
  await program.printed(/submitted/);
  bridge.child.kill("SIGCONT");
  expect(await program.shown()).toEqual([7]);
});

it("stops at once on a second signal", async () => {
  const [scaler, gate] = [await startScaler("newest"), await openGate()];
  const bridge = await startBridge(grid, scaler.address, "Risk", "-n", "1", "--grace-period", "3600");
  scaler.client(`client.submit(held, ${gate.port}, 0).result()`);
  const running = await gate.next();
  bridge.child.kill("SIGTERM");
  await bridge.printed(/Stopping/);
  bridge.child.kill("SIGINT");
  expect((await bridge.finished).status).toBe(0);
  await running.gone;
});

it("fails no task for a host whose Python cannot start", async () => {
  const python = join(scratch(), "python");
  const script = `[ "$SOAM_BRIDGE_HOST" != local-02 ] || { echo "no mount" >&2; exit 127; }\nexec "${pythonOf("newest")}" "$@"`;
  writeFileSync(python, `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  const [own, scaler, gate] = [
    await startGrid({ hosts: 2, slots: 2 }),
    await startScaler("newest"),
    await openGate(),
  ];
  onTestFinished(own.stop);
  await own.deploy("Patchy", python);
  const bridge = await startBridge(own, scaler.address, "Patchy", "-n", "4");
  const program = scaler.client(
    `show([f.result() for f in [client.submit(held, ${gate.port}, n) for n in range(10)]])`,
  );
  await bridge.printed(/must go elsewhere\. On local-02.*no mount/);
  for (let released = 0; released < 10; released++) (await gate.next()).release();
  expect(await program.shown()).toEqual([[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]]);
});
