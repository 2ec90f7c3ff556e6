// What Scaler's tasks need, from a real scheduler through a bridge to the planner. The test plays the provider.
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { openWorkload } from "../../src/capacity/daemon/assemble.js";
import { plan } from "../../src/capacity/planner/plan.js";
import { Commands } from "../../src/symphony/commands.js";
import { findInstall } from "../../src/symphony/install.js";
import { NEVER } from "../support/capacity-world.js";
import { eventually } from "../support/checks.js";
import { startGrid } from "../support/grid.js";
import { configOf, QUIET } from "../support/hostfactory.js";
import { command } from "../support/processes.js";
import { launch, startBridge, startScaler } from "../support/scaler.js";

const CPU = '{ name = "cpu", cores = 2 }';
const GPU = '{ name = "gpu", cores = 4, gpus = 2 }';

let grid: Awaited<ReturnType<typeof startGrid>>;
beforeAll(async () => {
  grid = await startGrid({ hosts: 1, slots: 1 });
  await grid.deploy("Risk");
});
afterAll(() => grid.stop());

/** Each call is one round of a daemon that has no hosts. */
async function roundsOf({ address }, types) {
  const config =
    await configOf(`demand = { system = "scaler", scheduler = "${address}", application = "Risk" }
    host_types = [${types}]
    policy = { max_hosts = 500, batch_size = 500, scale_up_after_seconds = 0 }`);
  const commands = () => new Commands(findInstall(grid.env));
  const { demand: source } = await openWorkload(config, { commands, log: QUIET });
  onTestFinished(() => source.close());
  const bought = new Set();
  const next = async () => {
    const demand = await source.read(NEVER);
    const { decisions } = plan({ ...config, now: 0, hosts: [], demand });
    const launches = decisions.filter(({ action }) => action === "launch");
    for (const { type } of launches) bought.add(type);
    return [
      ...launches.map(({ count, type }) => `${count} ${type}`),
      ...demand.ignored.map(({ reason }) => reason),
    ];
  };
  return { next, bought };
}

async function withHost(name, use) {
  const flags = ["--name", name, "--slots", "4", "--gpus", "2"];
  const host = launch(grid, process.execPath, command, "local", "join", ...flags);
  await use();
  await host.stop();
  await eventually(async () => (await grid.state()).hosts).toHaveLength(1);
}

/** It waits for only the first few, since with no --gpu-group each must look for its host. */
const submitting = (count, needs) => `
  futures = [client.submit_verbose(os.getenv, ("SOAM_BRIDGE_HOST",), {}, capabilities=${needs}) for _ in range(${count})]
  show(list({future.result() for future in futures[:6]}))`;

test("under allocate=capability, tasks that need a GPU buy nothing until a type has one, and then run on that", async () => {
  const scaler = await startScaler("newest", {
    flags: ["--policy-content", "allocate=capability; scaling=no"],
  });
  await startBridge(grid, scaler.address, "Risk", "-n", "2");
  const client = scaler.client(submitting(400, '{"gpu": 1}'));
  const without = await roundsOf(scaler, [CPU]);
  await eventually(without.next).toEqual([
    expect.stringMatching(/keeps 400 tasks.*once a host type has GPUs/),
  ]);
  const withGpus = await roundsOf(scaler, [CPU, GPU]);
  await eventually(withGpus.next).toEqual(["200 gpu"]);
  expect([...without.bought, ...withGpus.bought]).toEqual(["gpu"]);
  await withHost("first", async () => expect(await client.shown()).toEqual([["first"]]));
});

test("under the default policy, tasks that only a host type could run wait for it, and others fail", async () => {
  const scaler = await startScaler("newest");
  const rounds = await roundsOf(scaler, [CPU, GPU]);
  await rounds.next();
  await startBridge(grid, scaler.address, "Risk", "-n", "2");
  const client = scaler.client(`
  print(client.submit_verbose(abs, (0,), {}, capabilities={"cores": 5}).exception(), flush=True)
  input()${submitting(6, '{"cores": 4}')}`);
  await client.printed(/No host can run a task that needs 5 cores/);
  client.proceed();
  await eventually(rounds.next).toEqual(["6 gpu"]);
  expect([...rounds.bought]).toEqual(["gpu"]);
  await withHost("second", async () => expect(await client.shown()).toEqual([["second"]]));
});
