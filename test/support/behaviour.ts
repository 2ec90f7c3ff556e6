// What a Python program must see, whichever release of Scaler it has and whichever service runs its tasks.
import { expect, it } from "vitest";
import { logRecords } from "./checks.js";
import { has } from "./scaler.js";

/** For the hosts, which must have cloudpickle but not Scaler. */
export const HOSTS_ONLY = { "hosts_only.py": "def rate(n):\n    return 7 * n\n" };

export const fibonacciOn = (release) => `
  def fibonacci(n):
      if n < 2:
          return n
      from scaler import Client
      with Client(${has(release, "nested address") ? "" : "ADDRESS"}) as inner:
          futures = [inner.submit(fibonacci, n - 1), inner.submit(fibonacci, n - 2)]
          return sum(f.result() for f in futures)`;

/** `burst` is how many tasks it submits at once. */
export function itRunsTasks(release, cluster, { burst = 100, hasLiveLink = true } = {}) {
  it("returns results of every shape and size", async () => {
    const { client, bridge } = cluster;
    const starred = has(release, "starmap");
    const shown = await client(
      `
      show(client.submit(lambda a, b=1: a + b, 40, b=2).result())
      show(client.submit(lambda: None).result())
      show([client.map(abs, ${starred ? "[-1, -2]" : "[(-1,), (-2,)]"}), client.${starred ? "starmap" : "map"}(pow, [(2, 3), (3, 2)])])
      class OnHosts:
          __call__ = lambda self, n=0: None
          __reduce__ = lambda self: (eval, ("__import__('hosts_only').rate",))
      show(client.submit(OnHosts(), 2).result())
      show([f.result() for f in [client.submit(pow, n, 2) for n in range(${burst})]] == [n * n for n in range(${burst})])
      show(client.submit(lambda *numbers: sum(numbers), *range(600)).result())
      big = os.urandom(20_000_000)
      show(client.submit(lambda data: data[::-1], big).result() == big[::-1])
      shared = client.send_object(big)
      show([f.result() for f in [client.submit(lambda data, n: data[n], shared, n) for n in range(20)]] == list(big[:20]))
      show(client.get({"a": 2, "b": (pow, "a", "a"), "c": (pow, "b", "a")}, ["c"]))
      show(client.submit(lambda: os.write(1, b"noise") + os.write(2, b"noise")).result())
      show(client.submit(lambda: __import__("importlib.util").util.find_spec("scaler")).result())
      timed = client.submit(lambda: len(b"x" * 40_000_000))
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
    const { client } = cluster;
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
    const [custom, ...failures] = await cluster.client(body, { setup }).shown();
    expect(custom).toEqual([true, 5]);
    expect(failures).toMatchObject([
      {
        type: "KeyError",
        text: "'missing'",
        cause: expect.stringMatching(/compute host local-0\d:\nTraceback.*in <lambda>/s),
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

  if (has(release, "stream_output"))
    it("streams what a task prints, to each of several clients, and cuts it only with no live link", async () => {
      const { client } = cluster;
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
      const longLine = hasLiveLink ? `${"x".repeat(2 ** 21)}\n` : "x".repeat(2 ** 20);
      expect(one.stdout.replace(longLine, "")).toBe(
        'one out 0\none out 1\none out 2\n=> [0, 1, 2]\nbefore!\n=> "ZeroDivisionError"\n',
      );
      expect(two.stderr).toMatch(
        hasLiveLink
          ? /^(two err é\n){3}$/
          : /^(two err é\n){3}\n\[soam-bridge dropped 1048577 more characters/,
      );
      expect(quiet.stdout + quiet.stderr).not.toMatch(/quiet|xx/);
    });
}
