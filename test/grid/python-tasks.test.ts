// What one task may and may not do to the next, on each kind of service.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { logRecords } from "../support/checks.js";
import { folderOf } from "../support/files.js";
import { openGate } from "../support/gate.js";
import { pythonOf, pythonVersion, startGrid } from "../support/grid.js";
import { root } from "../support/processes.js";
import { startBridge, startScaler } from "../support/scaler.js";
import { setUpByHand } from "../support/site-service.js";

const python = pythonOf("newest");
const libraries = join(root, ".venv/science/lib");
const science = join(libraries, readdirSync(libraries)[0], "site-packages");
const WITH_SCIENCE = `sys.path.append(${JSON.stringify(science)})`;

const ON_HOSTS = {
  "hosts_only.py": `
cache = []
class Margin(Exception): pass
def fail(): raise Margin("rates is short")
`,
  "desk.py": 'RATE = "first"\n',
};

let grid: Awaited<ReturnType<typeof startGrid>>;
let scaler: Awaited<ReturnType<typeof startScaler>>;
const endings = [];

beforeAll(async () => {
  [grid, scaler] = await Promise.all([
    startGrid({ hosts: 1, slots: 2, pythonApi: pythonVersion() }),
    startScaler("newest", { atEnd: (end) => endings.unshift(end) }),
  ]);
});
afterAll(async () => {
  for (const end of endings) await end();
  await grid.stop();
});

const runner = (name, path, ...flags) =>
  grid.deploy(
    name,
    python,
    "--task-memory",
    "400M",
    "--set",
    `service.env.PYTHONPATH=${path.join(":")}`,
    ...flags,
  );

/** A ScalerService that sets something up for its tasks. */
const siteService = (path) => `import sys
sys.path += ${JSON.stringify(path)}
import desk
from concurrent.futures import ThreadPoolExecutor
desk.RATE += ", and set up"
desk.POOL = ThreadPoolExecutor(1)
desk.POOL.submit(abs, 0).result()
import scaler_service
`;

const SERVICES = {
  NodeRunner: runner,
  PythonRunner: (name, path) => runner(name, path, "--runner", "python"),
  SiteService: (name, path) =>
    setUpByHand(grid, name, python, {
      script: "desk_service.py",
      files: { "desk_service.py": siteService(path) },
      settings: ["service.env.SOAM_BRIDGE_TASK_MEMORY=400"],
    }),
};

describe.each(Object.keys(SERVICES))("on the %s", (name) => {
  let folder: string;
  let bridge: Awaited<ReturnType<typeof startBridge>>;
  const client = (...args) => scaler.client(...args);
  const taskLog = () => join(folder, "tasks.jsonl");
  const rejoin = async (...flags) => {
    await bridge?.stop();
    const atEnd = (end) => endings.unshift(end);
    bridge = await startBridge({ env: grid.env, atEnd }, scaler.address, name, "-n", "2", ...flags);
  };

  beforeAll(async () => {
    folder = folderOf(ON_HOSTS);
    await SERVICES[name](name, [folder, science]);
    await rejoin("--task-log", taskLog());
  });
  afterAll(() => bridge?.stop());

  it("draws from the host's generator for a name that was imported from one", async () => {
    const setup = `
      ${WITH_SCIENCE}
      import functools, random, numpy
      from random import gauss, gauss as bell
      from numpy.random import normal
      class Model:
          def draw(self, n): return gauss(0, 1)
      def local():
          from random import uniform
          return lambda n: uniform(0, 1)
      distinct = lambda function, *more: len(set(client.map(function, range(20), *more)))`;
    const program = client(
      `
      show(distinct(lambda n, draw: draw(0, 1), [gauss] * 20))
      show(distinct(lambda n, draw: draw(), [normal] * 20))
      show(len({client.submit(random.random).result() for _ in range(20)}))
      for _ in range(2):
          show([distinct(f) for f in (lambda n: gauss(0, 1), lambda n: normal(), Model().draw)])
          show(distinct(lambda n, f: f(), [lambda: gauss(0, 1) + normal()] * 20))
          show(len({f.result() for f in [client.submit(functools.partial(lambda n: gauss(0, 1), n)) for n in range(20)]}))
          random.seed(1), numpy.random.seed(1)
      def by_default(n, draw=gauss): return draw(0, 1)
      submitted = lambda: len({client.submit(by_default, n).result() for n in range(20)})
      for seed, check in enumerate([lambda: distinct(lambda n: bell(0, 1)), lambda: distinct(local()), submitted]):
          random.seed(10 + seed)
          seeded = check()
          random.random()
          show([seeded, check()])
      unit = functools.partial(gauss, 0, 1)
      show(client.submit(lambda: (random.seed(7), gauss, unit())[2]).result() == random.Random(7).gauss(0, 1))
      show(client.submit(lambda: (random.seed(7), numpy.random.seed(7), gauss(0, 1), normal())[2:]).result()
           == (random.Random(7).gauss(0, 1), numpy.random.RandomState(7).normal()))
      def after_seed(n):
          drawn = (gauss(0, 1), normal())
          random.seed(7), numpy.random.seed(7)
          return drawn
      show([len(set(each)) for each in zip(*client.map(after_seed, range(20)))])`,
      { setup },
    );
    const round = [[20, 20, 20], 20, 20];
    expect(await program.shown()).toEqual([
      20,
      20,
      20,
      ...round,
      ...round,
      ...Array(3).fill([20, 20]),
      true,
      true,
      [20, 20],
    ]);
    expect(program.output.stderr).toBe("");
  });

  it("keeps a generator reproducible that is an argument, or is seeded for one task", async () => {
    const program = client(
      `
      for make in (lambda: Random(7), lambda: RandomState(7), lambda: default_rng(7), lambda: Random("desk 7")):
          show(set(client.map(lambda rng: rng.random(), [make()] * 6)) == {make().random()})
          show(set(client.map(lambda draw: draw(), [make().random] * 6)) == {make().random()})
      unseeded = Random()
      show(set(client.map(lambda rng: rng.random(), [unseeded] * 6)) == {unseeded.random()})
      for used in (Random(9), RandomState(9)):
          used.random()
          show(client.submit(lambda draw=used.random: draw()).result() == used.random())
      def for_one_task(seed):
          gauss = Random(seed).gauss
          return lambda: gauss(0, 1)
      show([client.submit(for_one_task(n)).result() for n in range(6)] == [for_one_task(n)() for n in range(6)])`,
      {
        setup: `${WITH_SCIENCE}\nfrom random import Random\nfrom numpy.random import RandomState, default_rng`,
      },
    );
    expect(await program.shown()).toEqual(Array(12).fill(true));
    expect(program.output.stderr).toBe("");
  });

  it("says once that each interpreter repeats the stream of a function's own generator", async () => {
    const program = client(`
      import random
      rng = random.Random(1)
      for draw in (lambda n: rng.random(), lambda n: rng.gauss(0, 1)):
          client.map(draw, range(10))`);
    await program.shown();
    expect(program.output.stderr).toMatch(/^soam-bridge: .*each interpreter will repeat its stream.*\n$/);
    expect(logRecords(bridge.output.stderr).filter(({ msg }) => /repeat its stream/.test(msg))).toHaveLength(
      1,
    );
  });

  const COUNTED = `
    class Counted:
        """Unpickles as a number that no other load gives."""
        __reduce__ = lambda self: (os.urandom, (8,))
    def is_loaded_once(pairs):
        return len(set(pairs)) == len({process for process, _ in pairs})`;

  it("loads a function once in each interpreter, and an argument for each task", async () => {
    const program = client(
      `
      model, calls = Counted(), []
      def price(n):
          calls.append(n)
          return (os.getpid(), model), len(calls)
      pairs, counts = zip(*client.map(price, range(20)))
      show([is_loaded_once(pairs), max(counts) >= 10])
      show(len(set(client.map(lambda each: each, [model] * 20))))
      show(client.map(lambda each: each.pop(), [[1, 2]] * 4))`,
      { setup: COUNTED },
    );
    expect(await program.shown()).toEqual([[true, true], 20, [2, 2, 2, 2]]);
  });

  it("loads a large immutable argument once in each interpreter, and no other", async () => {
    const setup = `${COUNTED}
    import collections, zlib
    from scaler.client.serializer.default import DefaultSerializer
    class Zipped(DefaultSerializer):
        def serialize(self, value): return zlib.compress(super().serialize(value))
        def deserialize(self, data): return super().deserialize(zlib.decompress(data))
    class Text(str): pass
    Pair = collections.namedtuple("Pair", "a b")
    LARGE = os.urandom(2**20)
    def loads(client, *parts, kind=lambda *parts: parts):
        ref = client.send_object(kind(Counted(), (LARGE, *parts)))
        pairs = client.map(lambda each, n: (os.getpid(), each[0]), [ref] * 6, range(6))
        return "once" if is_loaded_once(pairs) else len(set(pairs))`;
    const program = client(
      `
      show(loads(client, "a", 1, 2.5, 1j, True, None, frozenset({(1, b"")})))
      show([loads(client, part) for part in ([], ({},), bytearray(), Text(), frozenset({Text()}))])
      show(loads(client, kind=Pair))
      with Client(ADDRESS, serializer=Zipped()) as zipped:
          show([loads(zipped), loads(zipped, [])])`,
      { setup },
    );
    expect(await program.shown()).toEqual(["once", [6, 6, 6, 6, 6], 6, ["once", 6]]);
  });

  it("counts a kept argument against the memory limit of each task that has it", async () => {
    const setup = `
      class Large:
          """Unpickles as 150 MiB of bytes."""
          __reduce__ = lambda self: (bytes, (150 * 2**20,))`;
    const program = client(
      `
      ref = client.send_object((Large(), os.urandom(2**17)))
      allocate = lambda data, mib: (len(bytes(mib * 2**20)), os.getpid())[1]
      show(len({client.submit(allocate, ref, 200).result() for _ in range(6)}) <= 2)
      show(failure(client.submit(allocate, ref, 300))["type"])`,
      { setup },
    );
    expect(await program.shown()).toEqual([true, "MemoryError"]);
  });

  it("uses a serializer that is built on Scaler's default one", async () => {
    const setup = `
      import zlib
      from scaler.client.serializer.default import DefaultSerializer
      class Zipped(DefaultSerializer):
          def serialize(self, value): return zlib.compress(super().serialize(value))
          def deserialize(self, data): return super().deserialize(zlib.decompress(data))`;
    const program = client("show(client.submit(pow, 2, 5).result())", {
      setup,
      options: "serializer=Zipped()",
    });
    expect(await program.shown()).toEqual([32]);
  });

  it("gives a new client the modules as they are now, even after an edit in the same second", async () => {
    const program = client(
      `
      def rates(source):
          with open("${folder}/rate.py", "w") as file:
              file.write(source)
          with Client(ADDRESS) as new:
              return sorted(set(new.map(lambda n: __import__("book").RATE, range(12))))
      with open("${folder}/book.py", "w") as file:
          file.write("from rate import RATE")
      show([rates(f"RATE = {n}") for n in range(3)])`,
    );
    expect(await program.shown()).toEqual([[[0], [1], [2]]]);
  });

  it("starts each task with a sound folder and streams", async () => {
    const body = `
      def sound(n):
          print(n), print(n, file=sys.stderr), sys.stdout.buffer.write(b"raw\\n"), sys.stdin.read()
          sys.stdout.mode, sys.stdout.buffer.raw, sys.stdin.buffer.read1(1)
          with open(os.devnull) as file:
              assert file.fileno() > 2
          return [os.getcwd(), os.write(1, b""), os.write(2, b""), signal.alarm(0)]
      def leave_folder():
          with tempfile.TemporaryDirectory() as folder:
              os.chdir(folder)
      def rewrap():
          sys.stdout = io.TextIOWrapper(sys.stdout.buffer)
          sys.stderr = io.TextIOWrapper(sys.stderr.detach())
      harms = [leave_folder, rewrap, lambda: setattr(sys, "stdout", os.fdopen(sys.stdout.fileno(), "w", 1)),
               lambda: [each.close() for each in (sys.stdin, sys.stdout, sys.stderr)],
               lambda: [os.close(1), os.close(2)], lambda: setattr(sys, "stdout", None), lambda: signal.alarm(1000)]
      first = client.submit(sound, 0).result()
      for harm in harms:
          client.map(lambda n, harm=harm: harm(), range(4))
          show(client.map(sound, range(4)) == [first] * 4)
      show(client.submit(lambda: (faulthandler.enable(), faulthandler.is_enabled())[1]).result())`;
    const setup = "import faulthandler, io, signal, tempfile";
    for (const options of ["", "stream_output=True"]) {
      const program = client(body, { setup, options });
      expect(await program.shown()).toEqual(Array(8).fill(true));
      expect(program.output.stdout.match(/^raw$/gm)?.length).toBe(options ? 29 : undefined);
    }
  });

  it("fails only the task that goes over the memory limit, whatever earlier ones have kept", async () => {
    const program = client(`
      def keep(mib, times):
          for _ in range(times):
              __import__("hosts_only").cache.append(bytes(mib * 2**20))
      show(failure(client.submit(keep, 1, 10**6))["type"])
      show(*set(client.map(lambda n: len(bytes(300 * 2**20)), range(6))))
      show(*set(client.map(keep, [150] * 12, [1] * 12)))
      show(failure(client.submit(keep, 401, 1))["type"])`);
    expect(await program.shown()).toEqual(["MemoryError", 300 * 2 ** 20, null, "MemoryError"]);
  });

  it("measures each task's own memory", async () => {
    const program = client(
      `
      for mib in (0, 200, 0, 0, 100):
          future = client.submit(lambda mib: len(b"x" * (mib * 2**20)), mib)
          future.result()
          show(round(future.profiling_info().memory_peak / 2**20 / 10) * 10)`,
      { options: "profiling=True" },
    );
    expect(await program.shown()).toEqual([0, 200, 0, 0, 100]);
  });

  it("raises an error whose class the client lacks, or that is false", async () => {
    const program = client(`
      class Errors(Exception):
          __len__ = lambda self: 0
      def throw(): raise Errors("none of them")
      def in_group():
          try: __import__("hosts_only").fail()
          except Exception as error: raise ExceptionGroup("both", [error, KeyError(1)])
      show(failure(client.submit(lambda: __import__("hosts_only").fail())))
      show(list(map(str, client.submit(in_group).exception().exceptions)))
      future = client.submit(throw)
      try: future.result()
      except Errors: show(failure(future))`);
    const standIn = "The task raised hosts_only.Margin: rates is short";
    expect(await program.shown()).toEqual([
      {
        type: "RuntimeError",
        text: standIn,
        cause: expect.stringMatching(/host local-0\d:.*hosts_only\.py", line 4, in fail/s),
      },
      [standIn, "1"],
      { type: "Errors", text: "none of them", cause: expect.stringMatching(/host local-0\d:.*in throw/s) },
    ]);
  });

  it("raises ProcessorDiedError for a crash, and kills all that the task had started", async () => {
    const gate = await openGate();
    const program = client(`
      import pickle, subprocess
      from scaler.utility.exceptions import ProcessorDiedError
      def crash():
          # Each child holds the gate's socket, which closes only once they have all gone.
          gate = socket.create_connection(("127.0.0.1", ${gate.port}))
          for env in (None, {}):
              subprocess.Popen(["/bin/sleep", "1000"], start_new_session=True, env=env, pass_fds=[gate.fileno()])
          if os.fork() == 0:
              os.setsid(), __import__("time").sleep(1000)
          gate.sendall(b"{}\\n"), gate.recv(1)
          os._exit(1)
      for task in (crash, lambda: os.kill(os.getpid(), 15)):
          try: client.submit(task).result()
          except ProcessorDiedError as error:
              show([isinstance(error, RuntimeError), str(pickle.loads(pickle.dumps(error)))])`);
    for (let attempt = 0; attempt < 2; attempt++) {
      const task = await gate.next();
      task.release();
      await task.gone;
    }
    expect(await program.shown()).toEqual([
      [true, expect.stringMatching(/local-01.* exited with status 1/)],
      [true, expect.stringMatching(/local-01.* was killed by SIGTERM/)],
    ]);
    expect(program.output.stdout).not.toContain("soam-bridge-death");
    // A site's service ends with its interpreter, and so says nothing.
    if (name !== "SiteService")
      await expect
        .poll(() => readFileSync(taskLog(), "utf8"), { timeout: 60_000 })
        .toMatch(/Python exited with status 1.*Python was killed by SIGTERM/s);
  });

  it("kills all that a task had started when its instance is killed", async () => {
    const gate = await openGate();
    const program = client(`
      def parent():
          if os.fork() == 0:
              os.setsid()
              held(${gate.port}, 0)
              os._exit(0)
          os.wait()
      show(client.submit(parent).result())`);
    const first = await gate.next();
    process.kill(first.instance, "SIGKILL");
    await first.gone;
    (await gate.next()).release();
    expect(await program.shown()).toEqual([null]);
  });

  if (name === "SiteService")
    it("lets tasks use what the service has set up, and starts it again when one of its modules is edited", async () => {
      const rates = () =>
        client(
          'show(sorted(set(client.map(lambda n: sys.modules["desk"].POOL.submit(str, sys.modules["desk"].RATE).result(), range(12)))))',
        ).shown();
      expect(await rates()).toEqual([["first, and set up"]]);
      writeFileSync(join(folder, "desk.py"), 'RATE = "edited"\n');
      expect(await rates()).toEqual([["edited, and set up"]]);
    });

  if (name === "NodeRunner")
    it("draws from the host's generator for scipy's distributions", async () => {
      const program = client(
        `
        numpy.random.seed(1)
        frozen = norm(0, 1)
        show([len(set(client.map(draw, range(20)))) for draw in (lambda n: norm.rvs(), lambda n: frozen.rvs())])`,
        { setup: `${WITH_SCIENCE}\nimport numpy\nfrom scipy.stats import norm` },
      );
      expect([await program.shown(), program.output.stderr]).toEqual([[[20, 20]], ""]);
    });

  it("loads arguments once too under --share-inputs, but for a generator", async () => {
    await rejoin("--share-inputs");
    const program = client(
      `
      import random
      show(is_loaded_once(client.map(lambda each, n: (os.getpid(), each), [Counted()] * 20, range(20))))
      show(len(set(client.map(lambda rng: rng.random(), [random.Random(7)] * 20))))`,
      { setup: COUNTED },
    );
    expect(await program.shown()).toEqual([true, 1]);
  });
});
