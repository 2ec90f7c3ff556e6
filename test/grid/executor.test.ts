// Python's Executor. Most of its checks are in fixtures/executor/behaviour.py; those that need a process's end are here.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { eventually } from "../support/checks.js";
import { fileOf, folderOf } from "../support/files.js";
import { openGate } from "../support/gate.js";
import { pythonVersion, startGrid } from "../support/grid.js";
import { fixture, processesUnder, root, run, scratch, start } from "../support/processes.js";

const python = join(root, ".venv/science/bin/python");
let grid: Awaited<ReturnType<typeof startGrid>>;
let env: NodeJS.ProcessEnv;

beforeAll(async () => {
  grid = await startGrid({ gpus: 1, pythonApi: pythonVersion() });
  env = { ...grid.env, PYTHONPATH: join(root, "python") };
  await grid.deploy("Risk", python);
});
afterAll(() => grid.stop());

const behaviour = async (name) => {
  const { status, stderr } = await run(python, [fixture("executor/behaviour.py"), name], { env });
  expect(status, stderr).toBe(0);
  expect(stderr).toMatch(/Ran [1-9]\d* tests? in .*\n\nOK\n$/);
};

it.each(["Futures", "Batches", "Maps", "Values", "Shutdown"])("behaves as documented: %s", behaviour);

it("copes with a sick host, no live link, and the Python runner", async () => {
  await Promise.all([grid.deploy("Sick", python), grid.deploy("InPython", python, "--runner", "python")]);
  await behaviour("Hosts");
});

it("runs Dask's graphs, and a grid search of scikit-learn's through joblib", async () => {
  const { stdout, stderr } = await run(python, [fixture("executor/libraries.py")], { env });
  expect(stderr).toBe("");
  expect(JSON.parse(stdout)).toEqual({
    dask: [499_500, expect.stringMatching(/^local-0\d$/)],
    search: [true, [1, 1, 1]],
    raised: "ZeroDivisionError",
  });
});

/** A script with `hold`, which waits at the test's gate. */
const jobOf = (source, more = {}) =>
  join(
    folderOf({
      "job.py": `import json, os, socket, sys
from soam_bridge import Executor
def hold(port):
    with socket.create_connection(("127.0.0.1", port)) as gate:
        gate.sendall(b"{}\\n")
        gate.recv(1)
${source}`,
      ...more,
    }),
    "job.py",
  );

function launch(job, ...args) {
  const TMPDIR = scratch();
  const started = start(python, [job, ...args.map(String)], { env: { ...env, TMPDIR } });
  onTestFinished(() => started.stop("SIGKILL"));
  return { ...started, nothingIsLeft: () => eventually(() => processesUnder(TMPDIR)).toEqual([]) };
}

describe("leaves nothing running", () => {
  const PORT = "int(sys.argv[1])";
  it.each([
    [
      "Ctrl-C in a with block",
      "SIGINT",
      `with Executor("Risk") as grid: list(grid.map(hold, [${PORT}] * 9))`,
    ],
    [
      "Ctrl-C at its end",
      "SIGINT",
      `with Executor("Risk") as grid: [grid.submit(hold, ${PORT}) for _ in range(9)]`,
    ],
    [
      "Ctrl-C while threads wait",
      "SIGINT",
      `import threading
grid = Executor("Risk")
for _ in range(9): threading.Thread(target=grid.submit(hold, ${PORT}).exception).start()
sys.stdin.read()`,
    ],
    [
      "Ctrl-C while only a thread is left",
      "SIGINT",
      `import concurrent.futures, threading
grid = Executor("Risk")
def work():
    threading.main_thread().join()
    concurrent.futures.wait([grid.submit(hold, ${PORT}) for _ in range(9)])
threading.Thread(target=work).start()`,
    ],
    [
      "kill -9, though a fork lives on",
      "SIGKILL",
      `grid = Executor("Risk")
if os.fork() == 0: os._exit(len(sys.stdin.read()))
list(grid.map(hold, [${PORT}] * 9))`,
    ],
  ])("after %s", async (_, signal, source) => {
    const gate = await openGate();
    const job = launch(jobOf(source), gate.port);
    const running = await gate.several(4);
    // Node would close the script's input at its exit, which ends the fork.
    const input = job.child.stdin;
    job.child.stdin = null;
    job.child.kill(signal);
    await Promise.all(running.map(({ gone }) => gone));
    input.end();
    // Python itself only prints an interrupt that comes as it waits for its threads.
    expect((await job.finished).signal).toBe(source.includes("main_thread") ? null : signal);
    await job.nothingIsLeft();
    await eventually(() => grid.command("soamview", "session", "Risk")).not.toMatch(/\bopen\b/);
  });
});

it("finishes its calls before a script that forgot them exits", async () => {
  const job = launch(jobOf(`Executor("Risk").submit(print, "ran")`));
  expect(await job.finished).toMatchObject({ status: 0, stdout: "ran\n", stderr: "" });
  await job.nothingIsLeft();
});

it("runs the code beside the script as it was at the start, and as it is on the next run", async () => {
  const job = jobOf(
    `import pricing
with Executor("Risk") as grid:
    open(pricing.__file__, "w").write("def price(_): return 'edited'")
    print(set(grid.map(pricing.price, range(50))))`,
    { "pricing.py": "from soam_bridge import Executor\ndef price(_): return 'first'" },
  );
  expect((await launch(job).finished).stdout).toBe("{'first'}\n");
  expect((await launch(job).finished).stdout).toBe("{'edited'}\n");
  const unshipped = await grid.cli(["up", "Risk", "--no-ship", "--", python, job]);
  expect(unshipped.stderr).toMatch(/No module named 'pricing'/);
});

describe("a checkpoint", () => {
  it("gives no result of the last package after a deploy", async () => {
    const deploy = (version, ...flags) =>
      grid.deploy("Moving", python, "--include", fileOf("model.py", `VERSION = ${version}`), ...flags);
    const job = jobOf(`with Executor("Moving", checkpoint=__file__ + ".journal") as grid:
    print("open", flush=True)
    sys.stdin.read()
    print(grid.submit(lambda: __import__("model").VERSION).result())`);
    await deploy(1);
    expect((await run(python, [job], { env })).stdout).toBe("open\n1\n");
    const idle = launch(job);
    await idle.printed(/open/);
    await deploy(2, "--force");
    idle.child.stdin.end();
    expect((await idle.finished).stdout).toBe("open\n2\n");
  });

  const SOURCE = `import dataclasses, random
from random import gauss
port, ledger, journal, scale = int(sys.argv[1]), *sys.argv[2:]
@dataclasses.dataclass
class Draw:
    names: set
    value: float = 0
    check: object = hold
def draw(asked, port_file):
    port = int(open(port_file).read())
    open(ledger, "a").write("ran\\n")
    if port and "last" in asked.names: hold(port)
    return Draw(asked.names, gauss(0, 1) * float(scale))
open(journal + ".port", "w").write(str(port))
asked = [Draw({"a", "b", "c", "d"})] * 20 + [Draw({"last", os.environ.get("MORE", "")})]
with Executor("Risk", checkpoint=journal) as grid:
    for result in grid.map(draw, asked, [grid.share(journal + ".port")] * 21):
        print(type(result) is Draw and result.value, flush=True)`;

  it("gives a rerun what had ended before kill -9, and nothing that was for another call", async () => {
    const gate = await openGate();
    const job = jobOf(SOURCE, { "helper.py": "" });
    const ledger = join(scratch(), "ledger");
    const journal = join(job, "../tonight.journal");
    const again = async (scale) => {
      writeFileSync(ledger, "");
      const { stdout, stderr } = await launch(job.replace("/job.py", "/./job.py"), 0, ledger, journal, scale)
        .finished;
      return { values: stdout.split("\n", 21), stderr, runs: readFileSync(ledger, "utf8").length / 4 };
    };

    const first = launch(job, gate.port, ledger, journal, 1);
    await Promise.all([gate.next(), first.printed(/^(.+\n){20}/)]);
    const before = (await first.stop("SIGKILL")).stdout.split("\n", 20);
    expect(new Set(before.map(Number).filter(Boolean)).size).toBe(20);

    const resumed = await again(1);
    expect([resumed.values.slice(0, 20), resumed.runs]).toEqual([before, 1]);
    expect(resumed.stderr).toMatch(/^soam-bridge: 20 of 21 calls came from the checkpoint/);

    env.MORE = "another argument";
    onTestFinished(() => void delete env.MORE);
    expect((await again(1)).runs).toBe(1);
    expect((await again(2)).runs).toBe(21);
    writeFileSync(join(job, "../helper.py"), "# edited");
    expect(await again(1)).toMatchObject({ runs: 21, stderr: expect.stringMatching(/No call came from/) });
  });
});

it("shows a progress bar on a terminal, and erases it", async () => {
  const gate = await openGate();
  const job = jobOf(`with Executor("Risk") as grid:
    grid.submit(hold, ${gate.port}), grid.submit(int), grid.submit(int, "x")
print("over")`);
  const onTerminal = "import pty, sys; pty.spawn(sys.argv[1:])";
  const shown = start(python, ["-c", onTerminal, python, job], { env: { ...env, TERM: "xterm" } });
  await shown.printed(/\[#{16}\.{8}\] 2 of 3 calls, 1 failed, 0:\d\d, about/);
  (await gate.next()).release();
  expect((await shown.finished).stdout.endsWith("\r\x1b[Kover\r\n")).toBe(true);
});
