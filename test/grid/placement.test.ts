// Sessions with a slot ratio or a resource group filter, on the local grid.
import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { eventually, soleError } from "../support/checks.js";
import { openGate } from "../support/gate.js";
import { startGrid } from "../support/grid.js";
import { cli, command, start } from "../support/processes.js";
import { freshService } from "../support/services.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  grid = await startGrid({ hosts: 2, slots: 4, gpus: 2, gpuHosts: 1 });
  process.env.SOAM_HOME = grid.home;
});
afterAll(() => grid.stop());

const variablesOf = async ({ ask }) => {
  const { env } = await ask("describe");
  return [env.SOAM_BRIDGE_HOST, env.SOAM_BRIDGE_CORES, env.CUDA_VISIBLE_DEVICES];
};

it("gives each wide task a host, counts its slots, and leaves pending one that no host can hold", async () => {
  const { name, open } = await freshService(grid);
  const { port, several } = await openGate();
  const tooWide = await open({ slotsPerTask: 5 });
  tooWide.ask("echo").catch(() => {});
  const { ask, session } = await open({ slotsPerTask: 4 });
  const answers = Promise.all(["a", "b"].map((label) => ask("hold", { port, label })));
  const held = await several(2);
  expect(held.map(({ host }) => host).sort()).toEqual(["local-01", "local-02"]);
  expect(await grid.command("egosh", "rg")).toMatch(/ComputeHosts +2 +8 +0 +8\nGpuHosts +1 +4 +0 +4\n/);
  expect(await grid.stateOf(name)).toMatchObject({ running: 2, pending: 1 });
  expect(await grid.command("soamview", "session", `${name}:${session.id}`, "-l")).toMatch(/ratio: +1:4/);
  for (const { release } of held) release();
  expect(await answers).toEqual(["a", "b"]);

  await eventually(() => grid.command("egosh", "rg")).toMatch(/ComputeHosts +2 +8 +8 +0/);
  expect(held.map(({ pid }) => pid)).toContain(await (await open()).ask("act", {}));
  expect(await grid.stateOf(name)).toMatchObject({ pending: 1 });
});

it("confines a session to its groups, and tells instances their host's cores and GPUs", async () => {
  const { open } = await freshService(grid);
  const onGpus = await open({ resourceGroups: ["GpuHosts"], slotsPerTask: 2 });
  expect(await variablesOf(await open())).toEqual(["local-01", "4", ""]);
  expect(await variablesOf(onGpus)).toEqual(["local-02", "4", "0,1"]);
  expect(await grid.command("egosh", "rg", "GpuHosts")).toMatch(/Resource List: local-02\n/);
  expect((await grid.command("egosh", "resource", "list", "-ll")).match(/local-02/g)).toHaveLength(1);

  await grid.cli(["local", "resize", "--slots", "3", "--gpus", "1"]);
  expect(await variablesOf(onGpus)).toEqual(["local-02", "3", "0"]);

  await grid.command("egosh", "resource", "close", "local-02");
  const joining = ["local", "join", "--name", "lent", "--slots", "2", "--gpus", "3"];
  const lent = start(command, joining, { env: grid.env });
  onTestFinished(() => lent.stop());
  expect(await variablesOf(onGpus)).toEqual(["lent", "2", "0,1,2"]);

  for (const [options, code, message] of [
    [{ resourceGroups: ["ComputeHosts", "Gpus"] }, "SESSION_FAILED", /no resource group Gpus.*and GpuHosts/],
    [{ resourceGroups: "GpuHosts" }, "INVALID_ARGUMENT", /an array/],
    [{ resourceGroups: ["A B"] }, "INVALID_ARGUMENT", /letters, digits/],
    [{ slotsPerTask: 0 }, "INVALID_ARGUMENT", /from 1 to/],
    [{ slotsPerTask: 1.5 }, "INVALID_ARGUMENT", /from 1 to/],
  ])
    await expect(open(options)).rejects.toMatchObject({ code, message: expect.stringMatching(message) });
});

it("refuses GPU hosts that it cannot have, and keeps the live link on loopback", async () => {
  expect(soleError(await cli(["local", "exec", "--gpu-hosts", "1", "true"]))).toMatch(/needs --gpus/);
  expect(soleError(await grid.cli(["local", "resize", "--gpu-hosts", "3"]))).toMatch(/--hosts, which is 2/);
  expect(grid.env.SOAM_BRIDGE_LIVE_ADDRESS).toBe("127.0.0.1");
});
