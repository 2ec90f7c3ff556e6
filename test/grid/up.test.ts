import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from "vitest";
import { logRecords } from "../support/checks.js";
import { folderOf } from "../support/files.js";
import { freePort } from "../support/gate.js";
import { barePython, pythonOf, startGrid } from "../support/grid.js";
import { cli, command, processesUnder, run, scratch, start, succeed } from "../support/processes.js";

const PYTHON = pythonOf("newest");
const NOBODY = 65534;
const isRoot = process.getuid() === 0;

/** `left` lists its processes, and its files in the temporary and state folders. */
function up(args, { env = {}, ...options } = {}) {
  const TMPDIR = scratch();
  const own = { TMPDIR, XDG_STATE_HOME: TMPDIR, SOAM_BRIDGE_STATE: TMPDIR };
  const running = start(process.execPath, [command, "up", ...args], {
    env: { ...env, ...own },
    cwd: scratch(),
    ...options,
  });
  onTestFinished(() => running.stop("SIGKILL"));
  return { ...running, left: () => [...processesUnder(TMPDIR), ...readdirSync(TMPDIR)] };
}

/** Connects as another account, and gives the first bytes that the server sends on each port. */
async function greetingsFor(ports) {
  const source = `
import json, os, socket, encodings.idna
os.setuid(${NOBODY})
print(json.dumps([socket.create_connection(("127.0.0.1", port)).recv(3).decode("latin1") for port in ${JSON.stringify(ports)}]))
`;
  const { stdout, stderr } = await run(PYTHON, ["-c", source]);
  return JSON.parse(stdout || JSON.stringify(stderr));
}

describe("with --local", () => {
  it("goes from nothing to a result, with the command's input, output and status, and leaves nothing", async () => {
    const job = join(scratch(), "job.py");
    writeFileSync(join(job, "../model.py"), "def square(n):\n    return n * n\n");
    writeFileSync(
      job,
      `import os, sys
from scaler import Client
from model import square

# No client of this run may see it.
with open(sys.modules["model"].__file__, "w") as file:
    file.write("def square(n): return 'edited'")

def parent(n):
    with Client() as client:
        return client.submit(square, n).result(), os.environ["SOAM_BRIDGE_HOST"], os.environ["OMP_NUM_THREADS"]

with Client(os.environ["SCALER_ADDRESS"]) as client:
    print(*client.submit_verbose(parent, (int(input()),), {}, capabilities={"cores": 2}).result())
sys.exit(3)
`,
    );
    const running = up(["Risk", "--local", "--hosts", "1", "--", PYTHON, job]);
    running.child.stdin.end("7\n");
    const { status, stdout, stderr } = await running.finished;
    expect({ status, stdout }, stderr).toEqual({ status: 3, stdout: "49 local-01 2\n" });
    expect(stderr.replace(/.*Compiling.*\n/g, "")).toMatch(
      /^soam-bridge: Scaler \S+ is at tcp:.* 2 tasks .*\nsoam-bridge: The dashboard is at http:\/\/127\.0\.0\.1:\d+\/\?token=\w+\n$/,
    );
    expect(running.left()).toEqual([]);
  });

  it("runs an Executor with no Scaler, ships what is named, and passes on its task log", async () => {
    const cwd = scratch();
    writeFileSync(join(cwd, "rate.txt"), "0.05");
    const source = `
import os
from soam_bridge import Executor
with Executor() as grid:
    print(grid.submit(lambda: open("rate.txt").read()).result())
os.chdir("/")
with Executor(ship=False) as grid:
    grid.submit(abs, 0)
`;
    const python = await barePython({ cloudpickle: true });
    const running = up(
      ["Risk", "--local", "--ship", "rate.txt", "--task-log", "tasks.jsonl", "--", python, "-Bc", source],
      { cwd },
    );
    const { status, stdout, stderr } = await running.finished;
    expect({ status, stdout }, stderr).toEqual({ status: 0, stdout: "0.05\n" });
    const logged = logRecords(readFileSync(join(cwd, "tasks.jsonl"), "utf8"));
    expect(logged.map((record) => record.function)).toEqual(["<lambda>", "abs"]);
    expect(running.left()).toEqual([]);
  });

  it("ships the modules of a script that a shell starts, and keeps what its tasks write", async () => {
    const cwd = folderOf({
      "model.py": "def name(): return 'of another job'",
      "jobs/model.py": "def name(): return open('out.csv', 'w').write('kept') and 'its own'",
      "jobs/job.py": `import os, model, scaler
client = scaler.Client(os.environ["SCALER_ADDRESS"])
print(client.submit(model.name).result(), flush=True)
os._exit(0)`,
    });
    const script = `cd jobs && ${PYTHON} job.py`;
    const running = up(["Risk", "--local", "--python", PYTHON, "--", "sh", "-c", script], { cwd });
    const { stdout, stderr } = await running.finished;
    expect(stdout, stderr).toBe("its own\n");
    const [, kept] = /Tasks wrote "out.csv" .* is now in (\S+)\. /.exec(stderr);
    expect(readFileSync(join(kept, "out.csv"), "utf8")).toBe("kept");
    expect(running.left()).toEqual([basename(kept)]);
  });

  it("leaves nothing after kill -9", async () => {
    const source = `
import os, subprocess
from scaler import Client
client = Client(os.environ["SCALER_ADDRESS"])
client.submit(abs, -1).result()
subprocess.run(["sh", "-c", "echo running; sleep 1000; :"])
`;
    const running = up(["Risk", "--local", "--", PYTHON, "-c", source]);
    await running.printed(/running/);
    expect(running.left().join("\n")).toMatch(/scheduler.*scaler_client_.*soam-local-/s);
    await running.stop("SIGKILL");
    await vi.waitFor(() => expect(running.left()).toEqual([]), { timeout: 60_000 });
  });
});

describe("on a grid that is there", () => {
  let grid: Awaited<ReturnType<typeof startGrid>>;
  const upOnGrid = (args, options = {}) => up(["Risk", "-n", "2", ...args], { env: grid.env, ...options });

  beforeAll(async () => {
    grid = await startGrid({ hosts: 1 });
    await grid.deploy("Risk");
  });
  afterAll(() => grid.stop());

  it("stays up with no command, serves only this account, ships each client its code, and ends on Ctrl-C", async () => {
    const port = await freePort();
    const cwd = scratch();
    const running = upOnGrid(["--python", PYTHON, "--port", String(port)], { detached: true, cwd });
    await running.printed(/SCALER_ADDRESS=.*\n/);
    expect(running.output.stdout).toBe(`SCALER_ADDRESS=tcp://127.0.0.1:${port}\n`);
    expect(running.left().find((each) => each.includes("--monitor-address"))).toContain("--protected");
    if (isRoot) {
      expect(await greetingsFor([port, port + 1, port + 2])).toEqual(["", "", ""]);
      await running.printed(/Another account \(uid 65534\) .* turned away/);
    }
    const twice = `
from scaler import Client
for version in "old", "newer":
    with open("model.py", "w") as file:
        file.write(f"VERSION = {version!r}")
    with Client("tcp://127.0.0.1:${port}") as client:
        print(client.submit(lambda: __import__("model").VERSION).result())
`;
    expect(await succeed(PYTHON, ["-c", twice], { cwd })).toBe("old\nnewer\n");
    const second = await upOnGrid(["--python", PYTHON, "--port", String(port)]).finished;
    expect(second).toMatchObject({ status: 1, stderr: expect.stringContaining(`Port ${port}, `) });

    process.kill(-running.child.pid, "SIGINT");
    expect((await running.finished).status).toBe(0);
    expect(running.left()).toEqual([]);
    expect((await grid.stateOf("Risk")).sessions).toBe(0);
  });

  it("admits other accounts when told to, and ends the command if a server dies", async () => {
    const port = await freePort();
    const flags = ["--python", PYTHON, "--port", String(port), "--allow-other-accounts"];
    const script = 'echo "live=$SOAM_BRIDGE_LIVE_ADDRESS"; sleep 1000; :';
    const running = upOnGrid([...flags, "--live-address", `127.0.0.1:${port + 3}`, "--", "sh", "-c", script]);
    expect((await running.printed(/live=(.*)\n/))[1]).toBe("127.0.0.1");
    if (isRoot) expect(await greetingsFor([port, port + 1])).toEqual(["YMQ", "YMQ"]);
    const storage = running.left().find((each) => each.includes(" object_storage_server "));
    process.kill(Number.parseInt(storage, 10), "SIGKILL");
    const { status, stderr } = await running.finished;
    expect(status).toBe(1);
    expect(stderr).toMatch(/Scaler's object storage server was killed by SIGKILL/);
    expect(running.left()).toEqual([]);
  });

  it("runs Scaler 1.9, which has no storage server, with --no-ship, and outlasts a signal that the command survives", async () => {
    const source = `
import os, signal
from scaler import Client
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("waiting", flush=True)
signal.sigwait([signal.SIGTERM])
with Client(os.environ["SCALER_ADDRESS"]) as client:
    print(client.submit(lambda n: os.environ.get("SOAM_BRIDGE_CODE", abs(n)), -5).result())
`;
    const running = upOnGrid(["--no-ship", "--", pythonOf("1.9.9"), "-c", source]);
    await running.printed(/waiting/);
    const { status, stdout, stderr } = await running.stop("SIGTERM");
    expect({ status, stdout }, stderr).toEqual({ status: 0, stdout: "waiting\n5\n" });
  });

  it("does not run the command, and leaves nothing, if the bridge cannot start", async () => {
    const running = up(["Rsik", "--", PYTHON, "-c", "print('ran')"], { env: grid.env });
    expect(await running.finished).toMatchObject({
      status: 1,
      stdout: "",
      stderr: expect.stringMatching(/Rsik/),
    });
    expect(running.left()).toEqual([]);
  });

  it("says in one line that there is no Scaler, and gives the command what an Executor needs", async () => {
    const python = await barePython({});
    const flags = ["--live-address", "127.0.0.1:7400", "--gpu-group", "Gpus", "--no-live", "--ship", command];
    const env = { ...grid.env, SCALER_ADDRESS: "of another run" };
    const show = "import json, os; print(json.dumps(dict(os.environ)))";
    const { status, stdout, stderr } = await upOnGrid(
      [...flags, "--no-dashboard", "--", python, "-c", show],
      { env },
    ).finished;
    expect(status).toBe(0);
    expect(stderr).toMatch(/^soam-bridge: Scaler is not installed in .*Executor.*\n$/);
    const given = JSON.parse(stdout);
    expect(given).not.toHaveProperty("SCALER_ADDRESS");
    expect(given).toMatchObject({
      PYTHONPATH: `${join(command, "../../python")}:${grid.env.PYTHONPATH}`,
      SOAM_BRIDGE_APPLICATION: "Risk",
      SOAM_BRIDGE_COMMAND: JSON.stringify([process.execPath, command]),
      SOAM_BRIDGE_LIVE_ADDRESS: "127.0.0.1:7400",
      SOAM_BRIDGE_SHIPPED: JSON.stringify([command]),
      SOAM_BRIDGE_GPU_GROUP: "Gpus",
      SOAM_BRIDGE_NO_LIVE: "true",
    });
    const local = await up(["Risk", "--local", "--", python]).finished;
    expect(local).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(/-m pip install cloudpickle\n$/),
    });
  });
});

it.each([
  [["--local", "--", pythonOf("2.6.0")], 1, /Scaler 2\.6\.0 can send a task the wrong/],
  [["--local", "python3", "job.py"], 2, /Put -- before the command/],
  [["--local", "--ship", "no-such-folder", "--", PYTHON, "-c", "pass"], 1, /Cannot ship .*no-such-folder/],
  [["--no-ship", "--ship", "."], 2, /--no-ship sends nothing/],
  [["--hosts", "3"], 2, /--hosts .* needs --local/],
  [["--local", "--tls-no-verify"], 2, /leave out --tls-no-verify/],
])("refuses %j", async (args, status, message) => {
  expect(await cli(["up", "Risk", ...args])).toMatchObject({
    status,
    stderr: expect.stringMatching(message),
  });
});
