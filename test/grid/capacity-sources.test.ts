import { join } from "node:path";
import { Pool } from "soam-bridge";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { ScalerMembership, scalerDemand } from "../../src/capacity/sources/scaler.js";
import { SymphonyMembership, symphonyDemand } from "../../src/capacity/sources/symphony.js";
import { parseAddress } from "../../src/scaler/address.js";
import { Monitor } from "../../src/scaler/monitor.js";
import { killGroup } from "../../src/support/programs.js";
import { Commands } from "../../src/symphony/commands.js";
import { findInstall } from "../../src/symphony/install.js";
import { NEVER } from "../support/capacity-world.js";
import { eventually, soleError } from "../support/checks.js";
import { openGate } from "../support/gate.js";
import { startGrid, withCommands } from "../support/grid.js";
import { command, fixture, run, start } from "../support/processes.js";
import { launch, RELEASES, startNativeWorker, startScaler } from "../support/scaler.js";

const SIZE = { cores: 1, gpus: 0, memoryMiB: 0 };
const waitingIn = (source) => async () => (await source.read(NEVER)).pending[0]?.count ?? 0;

describe("Scaler", () => {
  function monitorOf(address, staleMs = 60_000) {
    const monitor = new Monitor({ address: parseAddress(address), tls: { verify: true }, staleMs });
    onTestFinished(() => monitor.close());
    return monitor;
  }

  test.each(Object.keys(RELEASES))(
    "%s: tasks wait unless they execute, and no scheduler is no answer",
    async (release) => {
      const [scaler, gate] = [await startScaler(release), await openGate()];
      const monitor = monitorOf(scaler.monitor);
      const waiting = waitingIn(scalerDemand(monitor, SIZE));
      scaler.client(`futures = [client.submit(held, ${gate.port}, n) for n in range(5)]; input()`);
      await eventually(waiting).toBe(5);
      const worker = startNativeWorker(release, scaler.address, "--worker-type", "risk-1");
      await gate.next();
      await eventually(() => monitor.read(NEVER)).toMatchObject({
        ...{ inactive: 0, running: 5 },
        workers: [{ sent: 5, queued: 4, busyProcessors: 1 }],
      });
      const [count, members] = await Promise.all([waiting(), new ScalerMembership(monitor, 1).list(NEVER)]);
      expect(count).toBe(4);
      if (release !== "1.9.9") {
        expect(members).toEqual([{ name: "risk-1", state: "open", cores: 1, usedCores: 1 }]);
        // As when its job is cancelled: even the task that it had started goes back.
        killGroup(worker.child, "SIGTERM");
        await eventually(() => monitor.read(NEVER)).toEqual({ inactive: 5, running: 0, workers: [] });
      }
      scaler.scheduler.kill();
      await scaler.scheduler.finished;
      await expect(waiting()).rejects.toThrow(/gave no fresh counts/);
    },
  );

  test("a scheduler that hangs gives an error, and is read again once it recovers", async () => {
    const scaler = await startScaler("2.2.0");
    const waiting = waitingIn(scalerDemand(monitorOf(scaler.monitor, 1500), SIZE));
    await eventually(waiting).toBe(0);
    scaler.scheduler.child.kill("SIGSTOP");
    await eventually(() => waiting().catch(String)).toMatch(/no fresh counts \(Waited 1.5 s/);
    scaler.scheduler.child.kill("SIGCONT");
    await eventually(waiting).toBe(0);
    await expect(monitorOf(scaler.address).read(NEVER)).rejects.toThrow(/Give its monitor's port/);
  });
});

describe("Symphony", () => {
  let grid: Awaited<ReturnType<typeof startGrid>>;
  beforeAll(async () => {
    grid = await startGrid({ hosts: 1, slots: 1 });
    process.env.SOAM_HOME = grid.home;
    await grid.json(["deploy", "Calls", "--module", fixture("module.ts"), "--json"]);
  });
  afterAll(() => grid.stop());

  const log = { warn: vi.fn(), debug() {} };
  const commandsIn = (env) => new Commands(findInstall(env));
  const names = async () => (await grid.json(["local", "status", "--json"])).hosts.map(({ name }) => name);
  const lend = (name) =>
    launch(grid, process.execPath, command, "local", "join", "--name", name, "--slots", "1");

  test("a host joins, shows its work, finishes that when closed, and goes when removed", async () => {
    const membership = new SymphonyMembership(commandsIn(grid.env), 1, log);
    const waiting = waitingIn(symphonyDemand(commandsIn(grid.env), "Calls", SIZE));
    const [gate, pool] = [await openGate(), await Pool.connect("Calls")];
    onTestFinished(() => pool.close());
    const results = Promise.all([0, 1, 2].map((label) => pool.call("held", [{ port: gate.port, label }])));
    const first = await gate.next();
    await eventually(waiting).toBe(2);
    const host = lend("borrowed");
    const second = await gate.next();
    expect(second.host).toBe("borrowed");

    await membership.close("borrowed", NEVER);
    const borrowed = async () => (await membership.list(NEVER)).find(({ name }) => name === "borrowed");
    expect(await borrowed()).toEqual({ name: "borrowed", state: "closed", cores: 1, usedCores: 1 });
    second.release();
    await eventually(borrowed).toMatchObject({ usedCores: 0 });
    expect(await waiting()).toBe(1);

    for (const answer of ["printf 'TASK STAT\\n1 running\\n'", "exit 1"]) {
      const soamview = `if [ "$1" = task ]; then ${answer}; else exec "$0-real" "$@"; fi`;
      const blind = new SymphonyMembership(commandsIn(withCommands(grid, { soamview })), 1, log);
      expect((await blind.list(NEVER)).map(({ usedCores }) => usedCores)).toEqual([1, 1, 1]);
    }
    expect(log.warn.mock.calls).toEqual(Array(2).fill([expect.stringMatching(/every host counts as busy/)]));

    await membership.open("borrowed", NEVER);
    const third = await gate.next();
    expect(third.host).toBe("borrowed");
    for (const task of [first, third]) task.release();
    expect(await results).toEqual([0, 1, 2]);
    await membership.remove("borrowed", NEVER);
    expect(await host.finished).toMatchObject({ status: 0 });
    await membership.remove("borrowed", NEVER);
    expect(await names()).toEqual(["local-01"]);
  });

  test("output that cannot be read is an error", async () => {
    const commands = commandsIn(withCommands(grid, { soamview: "echo Status: enabled", egosh: "echo" }));
    await expect(symphonyDemand(commands, "Calls", SIZE).read(NEVER)).rejects.toThrow(/gave no counts/);
    await expect(new SymphonyMembership(commands, 1, log).list(NEVER)).rejects.toThrow(/cannot read/);
    await expect(symphonyDemand(commandsIn(grid.env), "Cals", SIZE).read(NEVER)).rejects.toThrow(
      /Did you mean Calls/,
    );
  });

  test("a host outlasts a resize, but not the process that brought it", async () => {
    const host = lend("joined");
    await host.printed(/has joined/);
    const env = { SOAM_BRIDGE_REQUEST: "started", SOAM_BRIDGE_CORES: "2" };
    const script = '. "$0" && egosh ego start -f && read -r _';
    const job = start("/bin/sh", ["-c", script, join(grid.home, "profile.platform")], { env });
    onTestFinished(() => job.stop("SIGKILL"));
    await job.printed(/has started/);
    expect((await grid.cli(["local", "resize", "--hosts", "2"])).stdout).toMatch(/2 hosts of 1 slot/);
    expect(await names()).toEqual(["local-01", "local-02", "joined", "started"]);
    expect(soleError(await grid.cli(["local", "join", "--name", "joined"]))).toMatch(/already has/);
    expect(soleError(await grid.cli(["local", "join", "--name", "a b"]))).toMatch(/cannot be named/);
    expect((await run("egosh", ["resource", "remove", "joined"], grid)).stderr).toMatch(/Close it first/);
    await Promise.all([host.stop("SIGKILL"), job.stop("SIGKILL")]);
    await eventually(names).toEqual(["local-01", "local-02"]);
  });
});
