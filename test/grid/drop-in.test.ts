// scaler_symphony_cluster, typed as Scaler's guide has it.
import { readFileSync, readlinkSync, realpathSync, symlinkSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { logRecords, soleError } from "../support/checks.js";
import { freePort } from "../support/gate.js";
import { pythonOf, pythonVersion, startGrid, withCommands } from "../support/grid.js";
import { root, scratch, start } from "../support/processes.js";
import { flagsInHelp, launch, programOf, startBridge, startScaler } from "../support/scaler.js";
import { setUpByHand } from "../support/site-service.js";

const NAME = "scaler_symphony_cluster";
const ours = join(root, JSON.parse(readFileSync(join(root, "package.json"), "utf8")).bin[NAME]);

let grid: Awaited<ReturnType<typeof startGrid>>;
let byHand: Awaited<ReturnType<typeof setUpByHand>>;

beforeAll(async () => {
  grid = await startGrid({ pythonApi: pythonVersion(), hosts: 2, slots: 2 });
  byHand = await setUpByHand(grid, "PickleRunner", pythonOf("1.9.9"), { standby: false });
  await setUpByHand(grid, "WithStandby", pythonOf("1.9.9"));
});
afterAll(() => grid.stop());

const SQUARES = "show([f.result() for f in [client.submit(lambda n: n * n, n) for n in range(8)]])";

it.each(["1.9.9", "newest"])("follows the manual route to right answers, with Scaler %s", async (release) => {
  expect(byHand.packages).toMatch(/^PickleRunnerService\b/m);
  expect(await grid.command("symping")).toMatch(/local-01/);
  const installed = scratch();
  const scaler = await startScaler(release);
  symlinkSync(ours, join(installed, NAME));
  const PATH = [installed, dirname(programOf("1.9.9", NAME)), grid.env.PATH].join(delimiter);
  const bridge = launch(
    { env: { ...grid.env, PATH } },
    NAME,
    scaler.address,
    "PickleRunner",
    "--base-concurrency",
    "4",
  );
  const program = scaler.client(`${SQUARES}\nshow(failure(client.submit(lambda: int("x")))["type"])`);
  expect(await program.shown()).toEqual([[0, 1, 4, 9, 16, 25, 36, 49], "ValueError"]);
  // Scaler's command of the same name is on PATH too, and is Python.
  expect(readlinkSync(`/proc/${bridge.child.pid}/exe`)).toBe(realpathSync(process.execPath));
  expect(await bridge.stop()).toMatchObject({
    status: 0,
    stderr: expect.stringMatching(
      /instances are ended.*enableStandbyService=true.*a PickleRunner.*up to 4 tasks.*after 9 tasks/s,
    ),
  });
});

it("takes every flag of the original, short or cut short, with one notice for those that mean nothing", async () => {
  const scaler = await startScaler("1.9.9");
  const folder = scratch();
  const file = join(folder, "new", "worker.log");
  const typed = [
    "-n",
    "3",
    "-w",
    "-hi",
    "-hi",
    "1",
    "-ds=600",
    "-el",
    "uvloop",
    "-it",
    "2",
    "-wc",
    "",
    "-wtqs",
    "50",
    "--logging-conf",
    "log.conf",
    "-ll",
    "INFO",
    "-lp",
    "/dev/stdout",
    file,
  ];
  const originals = await flagsInHelp(programOf("1.9.9", NAME), [], grid.env);
  expect(originals.length).toBeGreaterThan(15);
  expect(await flagsInHelp(ours)).toEqual(expect.arrayContaining(originals));

  const bridge = launch(grid, ours, scaler.address, "WithStandby", ...typed);
  const seen = scaler.client(
    `client.submit(abs, 0).result()\nshow(watch("${scaler.monitor}", lambda worker: worker.worker_id.decode()))`,
  );
  expect(await seen.shown()).toEqual([expect.stringMatching(/^Worker\|-hi\|/)]);
  const { stdout, stderr } = await bridge.stop();
  expect([stderr, readFileSync(file, "utf8")]).toEqual(["", stdout]);
  expect(logRecords(stdout).filter(({ level }) => level !== "info")).toMatchObject([
    { withoutEffect: ["--event-loop", "--io-threads", "--logging-config-file"] },
    { msg: expect.stringMatching(/queue size are without effect with Scaler 1\.9/) },
  ]);
  expect(stdout).toMatch(/up to 3 tasks/);
});

it("ends once the scheduler has been gone for --death-timeout-seconds, and logs why", async () => {
  const scaler = await startScaler("1.9.9");
  const file = join(scratch(), "log");
  const bridge = await startBridge(
    grid,
    scaler.address,
    "WithStandby",
    "-n",
    "1",
    "-ds",
    "1",
    "-lp",
    file,
    "/dev/stderr",
  );
  scaler.scheduler.kill();
  expect((await bridge.finished).status).toBe(1);
  expect(logRecords(readFileSync(file, "utf8")).at(-1)).toMatchObject({
    level: "error",
    msg: expect.stringMatching(/No Scaler scheduler answers/),
  });
});

it("needs none of Symphony's commands, as the original did not", async () => {
  const refusal = "echo Made-up: you are not logged on; exit 1";
  const env = withCommands(grid, { soamview: refusal, symping: refusal, egosh: refusal });
  const scaler = await startScaler("1.9.9");
  const bridge = await startBridge({ env }, scaler.address, "WithStandby", "--max-concurrency", "2");
  expect(bridge.output.stderr).toMatch(
    /without WithStandby's profile.*soamlogon.*Starting at the most.*up to 2 tasks/s,
  );
  expect(await scaler.client("show(client.submit(abs, -1).result())").shown()).toEqual([1]);
});

it("leaves a way back: Scaler's own worker runs on --runner python", async () => {
  await grid.deploy("Back", pythonOf("1.9.9"), "--runner", "python");
  const scaler = await startScaler("1.9.9");
  const original = start(programOf("1.9.9", NAME), [scaler.address, "Back", "-n", "2"], {
    env: grid.env,
    detached: true,
  });
  onTestFinished(async () => {
    process.kill(-original.child.pid, "SIGKILL");
    await original.finished;
  });
  expect(await scaler.client(SQUARES).shown()).toEqual([[0, 1, 4, 9, 16, 25, 36, 49]]);
});

describe("finding the transport and the dialect", () => {
  const refusal = async (address, ...flags) =>
    soleError(await grid.cli(["cluster", address, "WithStandby", "-n", "1", ...flags]));

  it("can be told them, and says when that is wrong, with no harm to the scheduler", async () => {
    const [old, middle, newer] = await Promise.all(
      ["1.9.9", "2.2.0", "2.6.0"].map((each) => startScaler(each)),
    );
    const refusals = await Promise.all([
      refusal(old.address, "--dialect", "1.12"),
      refusal(old.address, "--dialect", "2.7"),
      refusal(old.address, "--transport", "ymq"),
      refusal(old.monitor),
      refusal(newer.address, "--transport", "zmq"),
      refusal(newer.address, "--dialect", "1.9"),
      ...[middle, newer].map(({ address }) => refusal(address, "--dialect", "2.7")),
    ]);
    expect(refusals).toEqual(
      [
        /dialect 1\.12\. Leave out --dialect/,
        /dialect 2\.7\. Leave out/,
        /speaks ZeroMQ, not YMQ/,
        /PUB socket, such as Scaler's monitor/,
        /does not speak ZeroMQ/,
        /dialect 1\.9\. Leave out/,
        ...Array(2).fill(/speaks dialect 1\.12, not dialect 2\.7/),
      ].map((each) => expect.stringMatching(each)),
    );
    const told = ["--transport", "zmq", "--dialect", "1.9", "-wc", "red hat"];
    const bridge = await startBridge(grid, old.address, "WithStandby", "-n", "1", ...told);
    expect(bridge.output.stderr).toMatch(/Capabilities .* without effect with Scaler 1\.9/);
    await startBridge(
      grid,
      newer.address,
      "WithStandby",
      "-n",
      "1",
      "--transport",
      "ymq",
      "--dialect",
      "1.12",
    );
    for (const scaler of [old, newer])
      expect(await scaler.client("show(client.submit(abs, -1).result())").shown()).toEqual([1]);
  });

  it.each([
    ["someone", /speaks ZeroMQ, but is not Scaler/],
    ["1|scheduler|made-up", /answers in no dialect that soam-bridge knows/],
  ])("says that it cannot understand the silent ROUTER %s", async (identity, message) => {
    const address = `tcp://127.0.0.1:${await freePort()}`;
    const source = `import zmq\nrouter = zmq.Context().socket(zmq.ROUTER)\nrouter.identity = b"${identity}"\nrouter.bind("${address}")\nprint("bound", flush=True)\ninput()`;
    const router = start(pythonOf("1.9.9"), ["-c", source]);
    onTestFinished(() => router.stop());
    await router.printed(/bound/);
    expect(await refusal(address, "--scheduler-timeout", "1")).toMatch(message);
  });

  it("loads zeromq only for a scheduler that speaks it", async () => {
    const isLoadedFor = async (release) => {
      const bridge = await startBridge(grid, (await startScaler(release)).address, "WithStandby", "-n", "1");
      return readFileSync(`/proc/${bridge.child.pid}/maps`, "utf8").includes("node_modules/zeromq/");
    };
    expect(await Promise.all(["1.9.9", "newest"].map(isLoadedFor))).toEqual([true, false]);
  });
});
