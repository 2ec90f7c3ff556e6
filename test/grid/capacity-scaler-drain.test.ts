// The shipped job's workers on a real scheduler. The batch system is made up, and runs the job here.
import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { openProvider, openWorkload } from "../../src/capacity/daemon/assemble.js";
import { killGroup } from "../../src/support/programs.js";
import { NEVER, World } from "../support/capacity-world.js";
import { eventually } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { openGate } from "../support/gate.js";
import { configOf, QUIET } from "../support/hostfactory.js";
import { start } from "../support/processes.js";
import { programOf, startNativeWorker, startScaler } from "../support/scaler.js";

const RELEASE = "newest";

test("a worker that is given back under a backlog finishes its task and its child, and no task runs twice", async () => {
  const scaler = await startScaler(RELEASE, {
    flags: ["--policy-content", "allocate=capability; scaling=no"],
  });
  const config = await configOf(`demand = { system = "scaler", scheduler = "${scaler.address}" }
    host_types = [{ name = "c1", cores = 1 }]
    policy.max_hosts = 1
    [provider]
    system = "slurm"
    template = "scaler-worker"
    values = { schedulerAddress = "${scaler.address}", scalerBin = "${programOf(RELEASE, "")}" }`);
  const { demand, membership } = await openWorkload(config, { log: QUIET });
  onTestFinished(() => demand.close());
  await demand.read(NEVER);
  const gate = await openGate();
  const starts = fileOf("starts", "");
  const client = scaler.client(`
    def task(n):
        with open("${starts}", "a") as file:
            print(n, file=file)
        if n > 0:
            return n
        held(${gate.port}, n)
        with scaler.Client(ADDRESS) as nested:
            return nested.submit(abs, 0).result()
    futures = [client.submit(task, n) for n in range(20)]
    wide = client.submit_verbose(abs, (0,), {}, capabilities={"gpu": 1})
    show([future.result() for future in futures])`);
  // With no bridge, only the scheduler's news tells what a task needs.
  await eventually(async () => (await demand.read(NEVER)).pending).toMatchObject([
    { cores: 1, gpus: 0, count: 20 },
    { cores: 1, gpus: 1, count: 1 },
  ]);

  const world = new World();
  const { rounds, state, turn } = world.daemon({ demand, policy: { maxHosts: 1 }, membership });
  await turn();
  const script = (await openProvider(config)).script({ name: world.jobs[0].name, type: config.hostTypes[0] });
  const job = start("bash", [fileOf("job.sh", script)], { detached: true });
  onTestFinished(() => killGroup(job.child));
  world.run(world.jobs[0]);
  world.instead.cancel = (cancel) => {
    killGroup(job.child);
    cancel();
  };
  const running = await gate.next();
  await eventually(() => turn().then(() => state.requests[0].state)).toBe("ready");

  const handBack = () => rounds.handBack(NEVER, false).then(() => world.liveJobs.length);
  expect([await handBack(), await handBack()]).toEqual([1, 1]);
  const started = readFileSync(starts, "utf8");
  running.release();
  await eventually(handBack).toBe(0);
  expect(readFileSync(starts, "utf8")).toBe(started);

  startNativeWorker(RELEASE, scaler.address, "--per-worker-capabilities", "gpu");
  const all = Array.from({ length: 20 }, (_, n) => n);
  expect(await client.shown()).toEqual([all]);
  expect(
    readFileSync(starts, "utf8")
      .trim()
      .split("\n")
      .map(Number)
      .sort((a, b) => a - b),
  ).toEqual(all);
});
