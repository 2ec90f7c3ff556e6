// Killing, hearing and nesting tasks over the live link, from Scaler's real client and from a Pool.
import { readFileSync } from "node:fs";
import { Pool } from "soam-bridge";
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from "vitest";
import { LiveServer } from "../../dist/dispatch/live-server.js";
import { eventually } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { freePort, openGate, openProxy } from "../support/gate.js";
import { pythonOf, startGrid } from "../support/grid.js";
import { badFrames, idleFlood, isAtMostAnAlert, noKey, plainTcp, wrongKey } from "../support/live-peers.js";
import { fixture } from "../support/processes.js";
import { metricsOf, shareCluster, startBridge, startScaler } from "../support/scaler.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  grid = await startGrid({ hosts: 2, slots: 1 });
  process.env.SOAM_HOME = grid.home;
  await grid.deploy(
    "Risk",
    pythonOf("newest"),
    "--module",
    fixture("live-module.ts"),
    "--allow",
    "scaler,call,shell",
  );
});
afterAll(() => grid.stop());

const sessionsOf = async () =>
  (await grid.command("soamview", "session", "Risk", "-s", "all")).match(/^ *\d+ /gm);

describe("a Pool", () => {
  async function open(options = {}) {
    const pool = await Pool.connect("Risk", options);
    onTestFinished(() => pool.close());
    return { pool, gate: await openGate() };
  }

  /** Has hosts reach the link through a proxy. It also gives the link's own address, key and all. */
  async function openThroughProxy(options) {
    const port = await freePort();
    const proxy = await openProxy(`tcp://127.0.0.1:${port}`);
    const listen = LiveServer.listen;
    const address = {};
    const spy = vi.spyOn(LiveServer, "listen").mockImplementation(async (...args) => {
      const server = await listen.apply(LiveServer, args);
      Object.assign(address, server.address);
      server.address.port = Number(new URL(proxy.address).port);
      return server;
    });
    const opened = await open({ ...options, liveAddress: `127.0.0.1:${port}` });
    spy.mockRestore();
    return { ...opened, proxy, address };
  }

  it("kills an aborted call and its child, starts no pending item, and leaves its neighbour be", async () => {
    const { pool, gate } = await open();
    const { port } = gate;
    const neighbour = pool.call("held", [{ port, label: "neighbour" }]);
    const kept = await gate.next();
    const aborter = new AbortController();
    const items = Array.from({ length: 200 }, (_, label) => ({ port, label, withChild: true }));
    const mapped = pool.map("held", items, { signal: aborter.signal });
    const victims = await gate.several(2);
    aborter.abort();
    await expect(mapped).rejects.toMatchObject({ code: "ABORTED" });
    await Promise.all(victims.map(({ gone }) => gone));

    // This goes behind the 199, on the one slot that is free.
    expect((await pool.shell("echo free")).stdout.toString()).toBe("free\n");
    kept.release();
    expect([await neighbour, gate.arrivals()]).toEqual(["neighbour", 3]);
  });

  it("gives onOutput each line while the call runs, and each once", async () => {
    const output = [];
    const { pool, gate } = await open({ onOutput: (piece) => output.push(piece) });
    const call = pool.call("held", [{ port: gate.port, label: "é" }]);
    const { host, release } = await gate.next();
    await eventually(() => output).toEqual([{ stream: "stdout", text: "before é\n", host }]);
    release();
    await call;
    expect(output.slice(1)).toEqual([{ stream: "stderr", text: "after é\n", host }]);

    const throws = () => {
      throw new Error("mine");
    };
    for (const onOutput of [throws, async () => throws()])
      await expect(pool.shell("echo a; sleep 3600", { onOutput })).rejects.toThrow("mine");
  });

  it("gives onOutput nothing that an earlier call has left running", async () => {
    let text = "";
    const { pool } = await open();
    const gate = await openGate();
    const calls = [0, 1].map(() => pool.call("leavePrinter", [gate.port]));
    for (const { release } of await gate.several(2)) release();
    await Promise.all(calls);
    expect(await pool.call("awaitPrinter", [], { onOutput: (piece) => (text += piece.text) })).toBe(true);
    expect(text).toBe("mine\n");
  });

  it("without the link, gives output with the result, and ends an aborted call by closing its session", async () => {
    let text = "";
    const { pool, gate } = await open({ live: false, onOutput: (piece) => (text += piece.text) });
    const call = pool.call("held", [{ port: gate.port, label: 1 }]);
    (await gate.next()).release();
    expect([await call, text]).toEqual([1, "before 1\nafter 1\n"]);
    const aborter = new AbortController();
    pool.call("held", [{ port: gate.port, label: 2 }], { signal: aborter.signal }).catch(() => {});
    const { gone } = await gate.next();
    aborter.abort();
    await gone;
  });

  it.each(["cut", "blocked"])(
    "loses no answer and no line when the link is %s during a call",
    async (harm) => {
      let text = "";
      const { pool, gate, proxy } = await openThroughProxy({ onOutput: (piece) => (text += piece.text) });
      const call = pool.call("held", [{ port: gate.port, label: 1 }]);
      const { release } = await gate.next();
      await eventually(() => text).toBe("before 1\n");
      if (harm === "cut") proxy.cut();
      else void proxy.loseUntil("nothing that is sent");
      release();
      expect([await call, text, gate.arrivals()]).toEqual([1, "before 1\nafter 1\n", 1]);
    },
  );

  it("gives strangers nothing and carries on, and keeps the key from tasks, logs and the profile", async () => {
    let text = "";
    const { pool, gate, address } = await openThroughProxy({ onOutput: (piece) => (text += piece.text) });
    const flood = await idleFlood(address, 200);
    onTestFinished(() => flood.stop());
    const aborter = new AbortController();
    pool.call("held", [{ port: gate.port, label: 1 }], { signal: aborter.signal }).catch(() => {});
    const { gone } = await gate.next();
    const got = await Promise.all([plainTcp(address), noKey(address), wrongKey(address)]);
    expect(got.map(isAtMostAnAlert)).toEqual([true, true, true]);
    await badFrames(address);
    await eventually(() => text).toBe("before 1\n");
    aborter.abort();
    await gone;

    const seen = [
      await pool.call("environment"),
      await grid.command("soamview", "app", "Risk", "-p"),
      (
        await pool.shell('cat "$1"/logs/* "$1"/logs/*/*; cat /proc/$PPID/environ', { args: [grid.home] })
      ).stdout.toString("latin1"),
    ].join();
    expect(seen).toContain("SOAM_BRIDGE_HOST");
    for (const encoding of ["hex", "base64", "latin1"])
      expect(seen).not.toContain(address.key.toString(encoding));
  });

  it.each([
    [{ liveAddress: "127.0.0.1:port" }, /HOST/],
    [{ cores: 0 }, /number of cores/],
    [{ gpu: 1 }, /Write gpus/],
    [{ live: "false" }, /true or false/],
    [{ gpuGroup: "a b" }, /one resource group/],
    [{ gpus: 1.5 }, /number of GPUs/],
    [{ onOutput: "log" }, /function as onOutput/],
  ])("refuses %o", async (options, message) => {
    await expect(Pool.connect("Risk", options)).rejects.toThrow(message);
  });
});

describe("the bridge", () => {
  const shared = shareCluster("newest", () => grid);

  it("kills a cancelled task, starts none that is pending, and keeps its session and the neighbour", async () => {
    const gate = await openGate();
    const before = await sessionsOf();
    const program = shared.client(`
      def with_child():
          import subprocess
          script = "import socket; s = socket.create_connection(('127.0.0.1', ${gate.port})); s.sendall(b'{}' + bytes([10])); s.recv(1)"
          subprocess.Popen([sys.executable, "-c", script], start_new_session=True)
          held(${gate.port}, "victim")
      neighbour = client.submit(held, ${gate.port}, "neighbour")
      victim = client.submit(with_child)
      input()
      pending = [client.submit(held, ${gate.port}, "pending") for _ in range(2)]
      input()
      show([future.cancel() for future in [*pending, victim]] + [client.submit(abs, -1).result()])
      show(neighbour.result())`);
    const arrived = await gate.several(3);
    program.proceed();
    await eventually(async () => (await metricsOf(shared.bridge)).tasks_in_flight).toBe(4);
    program.proceed();
    await Promise.all(arrived.filter(({ label }) => label !== "neighbour").map(({ gone }) => gone));
    await program.printed(/=> /);
    arrived.find(({ label }) => label === "neighbour").release();
    expect([await program.shown(), gate.arrivals()]).toEqual([[[true, true, true, 1], "neighbour"], 3]);
    expect((await sessionsOf()).length - before.length).toBeLessThanOrEqual(1);
  });

  it("passes on lines as they are printed, once, also from a task that then dies or is cancelled", async () => {
    const gate = await openGate();
    const program = shared.client(
      `
      def talk(name, then):
          print(name, "one")
          held(${gate.port}, name)
          for index in range(2000):
              print(name, index)
          then()
      client.submit(talk, "kept", int).result()
      doomed = client.submit(talk, "cancelled", int)
      input()
      doomed.cancel()
      def last_words():
          print("last words")
          os.kill(os.getpid(), 9)
      show(type(client.submit(last_words).exception()).__name__)`,
      { options: "stream_output=True" },
    );
    const kept = await gate.next();
    await program.printed(/kept one\n/);
    kept.release();
    await program.printed(/cancelled one\n/);
    program.proceed();
    const lines = Array.from({ length: 2000 }, (_, index) => `kept ${index}\n`).join("");
    // It died once on each host.
    expect((await program.finished).stdout).toContain(
      `kept one\n${lines}cancelled one\nlast words\nlast words\n=> "ProcessorDiedError"\n`,
    );
  });

  it("holds back a task that prints without end", async () => {
    const residentMiB = () =>
      Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${shared.bridge.child.pid}/status`, "utf8"))[1]) /
      1024;
    const before = residentMiB();
    const program = shared.client(
      `
      class Counter:
          length = 0
          def write(self, text):
              self.length += len(text)
              if self.length > 2**21: enough.set()
          def flush(self): pass
      import threading
      enough = threading.Event()
      def babble():
          while True: print("x" * 10000)
      real, sys.stdout = sys.stdout, Counter()
      future = client.submit(babble)
      enough.wait()
      answer = client.submit(abs, -1).result()
      future.cancel()
      print("=>", answer, file=real)`,
      { options: "stream_output=True" },
    );
    expect(await program.shown()).toEqual([1]);
    expect(residentMiB() - before).toBeLessThan(64);
  });

  it("runs no parent again for passing on its child's error", async () => {
    const ledger = fileOf("ledger", "");
    const program = shared.client(`
      def parent():
          with open("${ledger}", "a") as file: file.write("x")
          with scaler.Client() as inner:
              inner.submit(open, "/no/such/file").result()
      show({failure(client.submit(parent))["type"] for _ in range(8)} == {"FileNotFoundError"})`);
    expect([await program.shown(), readFileSync(ledger, "utf8")]).toEqual([[true], "x".repeat(8)]);
  });

  it("spreads a recursion that is wider than the grid, and ends the children of a parent that is cancelled", async () => {
    const gate = await openGate();
    const program = shared.client(`
      def tree(depth):
          if depth == 0:
              return [held(${gate.port}, os.environ["SOAM_BRIDGE_HOST"])]
          with scaler.Client() as inner:
              return sum((future.result() for future in [inner.submit(tree, depth - 1) for _ in range(3)]), [])
      hosts = client.submit(tree, 2).result()
      show([len(hosts), sorted(set(hosts))])
      def parent():
          with scaler.Client() as inner:
              return [future.result() for future in [inner.submit(held, ${gate.port}, "child") for _ in range(2)]]
      future = client.submit(parent)
      input()
      future.cancel()`);
    // Otherwise one host could run every leaf while the other is starting an interpreter.
    for (const leaf of await gate.several(2)) leaf.release();
    for (let left = 7; left > 0; left--) (await gate.next()).release();
    const children = await gate.several(2);
    program.proceed();
    await Promise.all(children.map(({ gone }) => gone));
    expect(await program.shown()).toEqual([[9, ["local-01", "local-02"]]]);
  });
});

it("finishes a recursion 10 deep on one slot, with no flag", async () => {
  await grid.cli(["local", "resize", "--hosts", "1"]);
  const scaler = await startScaler("newest");
  await startBridge(grid, scaler.address, "Risk");
  const program = scaler.client(`
    def down(depth):
        here = [(os.environ["SOAM_BRIDGE_INSTANCE"], os.getpid())]
        if depth == 0:
            return here
        with scaler.Client() as inner:
            return here + inner.submit(down, depth - 1).result()
    instances, interpreters = zip(*client.submit(down, 10).result())
    show([len(set(instances)), len(set(interpreters))])`);
  expect(await program.shown()).toEqual([[1, 11]]);
});
