// soam-bridge manager, against the real scheduler's policies.
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { parseAddress } from "../../src/scaler/address.js";
import { targetFor } from "../../src/scaler/capabilities.js";
import { connectToScheduler } from "../../src/scaler/connect.js";
import { decode } from "../../src/scaler/dialects/dialect.js";
import { eventually, logRecords, soleError } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { freePort, openGate } from "../support/gate.js";
import { startGrid } from "../support/grid.js";
import { cli, command } from "../support/processes.js";
import {
  flagsInHelp,
  has,
  launch,
  metricsOf,
  programOf,
  RELEASES,
  releasesWith,
  startScaler,
} from "../support/scaler.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  grid = await startGrid({ hosts: 2, slots: 2 });
  await grid.deploy("Risk");
});
afterAll(() => grid.stop());

const QUICKLY = ["-sn", "Risk", "-wmi", "grid", "-his", "1", "--size-from", "egosh", "--metrics", "0"];

async function startManager(...args) {
  const manager = launch(grid, process.execPath, command, "manager", ...args);
  await manager.printed(/Joined /);
  return manager;
}

describe.each(releasesWith("manager"))("with Scaler %s", (release) => {
  it("has every flag of the original", async () => {
    const originals = await flagsInHelp(programOf(release, "scaler_worker_manager"), ["symphony"]);
    expect(originals.length).toBeGreaterThan(35);
    expect(await flagsInHelp(command, ["manager"])).toEqual(expect.arrayContaining(originals));
  });

  it("takes -mtc as a total, stands by when unwanted, and rejoins when work comes", async () => {
    const scaler = await startScaler(release);
    const gate = await openGate();
    const manager = await startManager(scaler.address, ...QUICKLY, "-mtc", "3", "-sdc", "1.5");
    await manager.printed(/wanted no worker for 1\.5 s.*Standing by/s);
    await eventually(() => metricsOf(manager)).toMatchObject({ healthy: 1, scheduler_connected: 0 });

    // Over ten tasks a worker, which makes the policy ask for more workers.
    const program = scaler.client(`
      futures = [client.submit(held, ${gate.port}, n) for n in range(3)] + [client.submit(abs, -n) for n in range(3, 40)]
      state = next(each for each in states("${scaler.monitor}") if sum(worker.queued for worker in each.workerManager.workers) == 37)
      show([len(state.workerManager.workers), [[bytes(each.workerManagerID).decode(), len(each.workerIDs)] for each in state.scalingManager.managedWorkers]])
      show([f.result() for f in futures] == list(range(40)))
      os._exit(0)`);
    const [running] = await Promise.all([gate.several(3), program.printed(/=> /)]);
    expect(await grid.status("Risk")).toMatchObject({ running: 3, pending: 0, sessions: 1 });
    for (const task of running) task.release();
    const workers = release === "2.6.0" ? 1 : 3;
    expect(await program.shown()).toEqual([[workers, [["grid", workers]]], true]);
    expect((await manager.stop()).status).toBe(0);
  });
});

it("offers its slots to a waterfall policy, which turns to the next manager only past ten tasks a slot", async () => {
  const flags = ["--policy-engine-type", "waterfall_v1", "--policy-content", "1,grid\n2,next"];
  const scaler = await startScaler("newest", { flags });
  const gate = await openGate();
  await startManager(scaler.address, ...QUICKLY, "-mtc", "3", "-sdc", "3600");
  const wait = { timeoutMs: 60_000 };
  const endpoint = { address: parseAddress(scaler.address), tls: {} };
  const { link, dialect } = await connectToScheduler(endpoint, "made-up manager", wait);
  onTestFinished(() => link.destroy());
  const targetOfNext = () =>
    new Promise((resolve) => {
      link.onFrame = (frame) => {
        const { targets } = decode(frame, dialect);
        if (targets) resolve(targetFor(targets, []));
      };
      link.send(dialect.managerHeartbeat({ id: "next", maxWorkers: 8, capabilities: [] }));
    });
  const program = scaler.client(`
    futures = []
    for count in [30, 1]:
        futures += [client.submit(held, ${gate.port}, n) for n in range(count)]
        say_submitted(client)
        input()`);
  await program.printed(/submitted/);
  expect(await targetOfNext()).toBe(0);
  program.proceed();
  await program.printed(/submitted.*submitted/s);
  expect(await targetOfNext()).toBe(1);
});

it("joins under scaling=no, from Scaler's own TOML file, and -1 is no limit", async () => {
  const scaler = await startScaler("newest", {
    flags: ["--policy-content", "allocate=capability; scaling=no"],
  });
  const file = fileOf(
    "cluster.toml",
    `[scheduler]\nbind_address = "${scaler.address}"\n[[worker_manager]]\ntype = "baremetal_native"\nmax_task_concurrency = 1\n
    [[worker_manager]]\ntype = "symphony"\nscheduler_address = "${scaler.address}"\nworker_manager_id = "wm"\nservice-name = "Overridden"
    max_task_concurrency = -1\nper_worker_capabilities = "disk=2"\nlogging_paths = ["/dev/stdout"]\nlogging_level = "INFO"
    scale_down_cooldown_seconds = 0.0\nio_threads = 2\nhard_processor_suspend = false\nservise_name = "x"\n`,
  );
  const manager = await startManager("symphony", "-c", file, "-sn", "Risk", "-tts", "0");
  const program = scaler.client(
    'show(client.submit_verbose(abs, (-1,), {}, capabilities={"disk": 1}).result())',
  );
  expect(await program.shown()).toEqual([1]);
  const records = logRecords((await manager.stop()).stdout);
  expect(records).toContainEqual(expect.objectContaining({ concurrency: 4, dialect: "2.7" }));
  expect(records.filter(({ level }) => level !== "info")).toMatchObject([
    {
      withoutEffect: [
        "--io-threads",
        "--task-timeout-seconds",
        expect.stringMatching(/^servise_name .*service-name\?/),
      ],
    },
  ]);
});

it("finishes a running task before it stands by, and carries on if it is wanted meanwhile", async () => {
  // This policy wants a worker only for tasks that ask for what it offers, to the value.
  const flags = ["--policy-content", "allocate=capability; scaling=capability"];
  const scaler = await startScaler("newest", { flags });
  const gate = await openGate();
  const program = scaler.client(`
    unwanted = client.submit_verbose(held, (${gate.port}, "kept"), {}, capabilities={"seat": 1})
    say_submitted(client)
    input()
    show(client.submit_verbose(abs, (-1,), {}, capabilities={"disk": 1, "cores": 1}).result())
    show(unwanted.result())`);
  await program.printed(/submitted/);
  const manager = await startManager(scaler.address, ...QUICKLY, "-pwc", "seat=2,disk=1", "-sdc", "0.5");
  const [running] = await Promise.all([gate.next(), manager.printed(/finishes its tasks and stands by/)]);
  program.proceed();
  await manager.printed(/wants a worker again.*finishes its tasks and stands by/s);
  expect(manager.output.stderr).not.toMatch(/Standing by/);
  running.release();
  expect([await program.shown(), gate.arrivals()]).toEqual([[1, "kept"], 1]);
  await manager.printed(/Standing by/);
});

it("comes back from standing by when the scheduler restarts", async () => {
  const port = await freePort();
  const first = await startScaler("2.6.0", { port });
  const manager = await startManager(first.address, ...QUICKLY, "-sdc", "0");
  await manager.printed(/Standing by/);
  first.scheduler.kill();
  await first.scheduler.finished;
  const second = await startScaler("newest", { port });
  expect(await second.client("show(client.submit(abs, -1).result())").shown()).toEqual([1]);
});

it.each(Object.keys(RELEASES).filter((release) => !has(release, "manager")))(
  "says to use cluster with Scaler %s",
  async (release) => {
    const scaler = await startScaler(release);
    expect(soleError(await grid.cli(["manager", scaler.address, ...QUICKLY]))).toContain(
      `older than Scaler 2.3.5, which soam-bridge manager needs. Use this instead: soam-bridge cluster ${scaler.address}`,
    );
    expect(scaler.scheduler.child.exitCode).toBe(null);
  },
);

const ONE = '[[worker_manager]]\ntype = "symphony"\n';

it.each([
  [["tcp://a:1", "-sn", "Risk"], undefined, /Give --worker-manager-id, or set worker_manager_id/],
  [["tcp://a:1", "-wmi", "x"], undefined, /Give --service-name/],
  [["tcp://a:1", "--service", "Risk"], undefined, /Give --worker-manager-id/],
  [["-mtc", "0"], undefined, /--max-task-concurrency.*whole number from 1/],
  [["-ll", "LOUD"], undefined, /DEBUG, INFO/],
  [[], "[scheduler]", /a\.toml: it has 0 \[\[worker_manager\]\] tables with type = "symphony"/],
  [[], ONE + ONE, /it has 2 /],
  [[], `${ONE}service_name = ["a"]`, /service_name is .* Give one value, not a list/],
  [[], ONE, /Give the scheduler's address/],
])("treats %j with the file %j as misuse", async (args, toml, message) => {
  const config = toml ? ["--config", fileOf("a.toml", toml)] : [];
  expect(soleError(await cli(["manager", ...args, ...config]), 2)).toMatch(message);
});
