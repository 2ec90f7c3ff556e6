import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Pool } from "soam-bridge";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { SymphonyMembership, symphonyDemand } from "../../src/capacity/sources/symphony.js";
import { Commands } from "../../src/symphony/commands.js";
import { PasswordLockout } from "../../src/symphony/credentials.js";
import { findInstall } from "../../src/symphony/install.js";
import { NEVER, ONE_CORE, waitingIn } from "../support/capacity-world.js";
import { eventually, soleError } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { openGate } from "../support/gate.js";
import { startGrid, withCommands } from "../support/grid.js";
import { cli, command, fixture, run, scratch, start } from "../support/processes.js";
import { launch } from "../support/scaler.js";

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
  const names = async () => (await grid.state()).hosts.map(({ name }) => name);
  const lend = (name) =>
    launch(grid, process.execPath, command, "local", "join", "--name", name, "--slots", "1");

  test("a host joins, shows its work, takes more when closed, puts that back when reclaimed, and goes when removed", async () => {
    const membership = new SymphonyMembership(commandsIn(grid.env), "Calls", 1, log);
    const waiting = waitingIn(symphonyDemand(commandsIn(grid.env), "Calls", ONE_CORE));
    const gate = await openGate();
    const pool = await Pool.connect("Calls");
    onTestFinished(() => pool.close());
    const results = Promise.all([0, 1, 2].map((label) => pool.call("held", [{ port: gate.port, label }])));
    const first = await gate.next();
    await eventually(waiting).toBe(2);
    const host = lend("borrowed");
    const second = await gate.next();
    expect(second.host).toBe("borrowed");

    await membership.close("borrowed", NEVER);
    const borrowed = async () => (await membership.list(NEVER)).find(({ name }) => name === "borrowed");
    const busy = await borrowed();
    const tasks = [expect.stringMatching(/^Calls:\d+:\d+$/)];
    expect(busy).toEqual({ name: "borrowed", state: "closed", cores: 1, usedCores: 1, tasks });
    second.release();
    const interrupted = await gate.next();
    expect(interrupted.host).toBe("borrowed");
    expect((await borrowed()).tasks).not.toEqual(busy.tasks);
    await membership.reclaim("borrowed", NEVER);
    await eventually(borrowed).toMatchObject({ usedCores: 0, tasks: [] });
    expect(await waiting()).toBe(1);

    for (const answer of ["printf 'TASK STAT\\n1 running\\n'", "exit 1"]) {
      const soamview = `if [ "$1" = task ]; then ${answer}; else exec "$0-real" "$@"; fi`;
      const blind = new SymphonyMembership(commandsIn(withCommands(grid, { soamview })), "Calls", 1, log);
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

  test("a dry run and a requestor's install say that a guest may not close hosts, and close none", async () => {
    const logOn = (user) => grid.command("egosh", "user", "logon", "-u", user, "-x", "made-up");
    onTestFinished(() => logOn("Admin"));
    const config = fileOf(
      "risk.toml",
      `version = 1
      demand = { system = "symphony", application = "Calls" }
      provider = { system = "slurm", template = "symphony-host", values.egoTop = "/opt/ego" }
      hostfactory.provider = "cloud"
      host_types = [{ name = "c1", cores = 1 }]
      policy.max_hosts = 1`,
    );
    const env = { ...grid.env, SOAM_BRIDGE_LOG_LEVEL: "info", HF_CONFDIR: scratch() };
    const dryRun = () => cli(["capacity", "run", config, "--dry-run", "--once"], { env });
    expect((await dryRun()).stderr).toMatch(/can probably close hosts/);
    await logOn("Guest");
    const install = cli(["capacity", "hostfactory", "install", "requestor", config], { env });
    const stderr = expect.stringMatching(/may not close hosts.*Guest is not authorized.*egosh user logon/);
    expect(await Promise.all([dryRun(), install])).toMatchObject(Array(2).fill({ status: 0, stderr }));
    expect(await run("egosh", ["resource", "close", "local-01"], grid)).toMatchObject({ status: 1 });
    expect(await grid.command("egosh", "resource", "list")).not.toMatch(/closed/i);
  });

  test("output that cannot be read is an error", async () => {
    const commands = commandsIn(withCommands(grid, { soamview: "echo Status: enabled", egosh: "echo" }));
    await expect(symphonyDemand(commands, "Calls", ONE_CORE).read(NEVER)).rejects.toThrow(/gave no counts/);
    await expect(new SymphonyMembership(commands, "Calls", 1, log).list(NEVER)).rejects.toThrow(
      /cannot read/,
    );
    await expect(symphonyDemand(commandsIn(grid.env), "Cals", ONE_CORE).read(NEVER)).rejects.toThrow(
      /Did you mean Calls/,
    );
  });

  test("a password that was refused is not tried again, since that would lock the account", async () => {
    const tries = fileOf("tries", "");
    const soamview = `case "$*" in *" -x "*) echo >> ${tries};; esac; echo "Wrong password" >&2; exit 1`;
    const settings = { logon: { user: "risk", password: "stale" }, lockout: new PasswordLockout() };
    const commands = new Commands(findInstall(withCommands(grid, { soamview })), settings);
    const source = symphonyDemand(commands, "Calls", ONE_CORE);
    for (const _ of [1, 2, 3]) await expect(source.read(NEVER)).rejects.toThrow(/Wrong password/);
    expect(readFileSync(tries, "utf8")).toBe("\n");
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
