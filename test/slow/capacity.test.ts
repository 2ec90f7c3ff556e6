// The daemon as a user runs it, with a real Slurm, a real Scaler and the local grid.
import { readdirSync, readFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { findProgram, killGroup } from "../../src/support/programs.js";
import { needs } from "../support/batch-systems.js";
import { eventually, logRecords, soleError } from "../support/checks.js";
import { fileOf, folderOf } from "../support/files.js";
import { openGate } from "../support/gate.js";
import { startGrid } from "../support/grid.js";
import { cli, command, start } from "../support/processes.js";
import { launch, metricsOf, programOf, startBridge, startScaler } from "../support/scaler.js";
import { freshService } from "../support/services.js";
import { startSlurm } from "../support/slurm.js";

describe("capacity run", () => {
  const hasSlurm = needs("slurm");
  let grid: Awaited<ReturnType<typeof startGrid>>;
  let slurm: Awaited<ReturnType<typeof startSlurm>>;
  let env: NodeJS.ProcessEnv;
  beforeAll(async () => {
    if (!hasSlurm) return;
    [grid, slurm] = await Promise.all([startGrid({ hosts: 1, slots: 1 }), startSlurm({ cpus: 4 })]);
    env = { ...grid.env, ...slurm.env, SOAM_BRIDGE_LOG_LEVEL: "info" };
    await grid.deploy("Risk");
  });
  afterAll(() => Promise.all([slurm?.stop(), grid?.stop()]));

  const configOf = (
    name,
    { top = "", demand = 'system = "symphony"', application = "Risk", type = "", policy },
  ) =>
    fileOf(
      "capacity.toml",
      `version = 1
      name = "${name}"
      interval_seconds = 0.3
      ${top}
      [demand]
      ${demand}
      application = "${application}"
      [provider]
      system = "slurm"
      template = "symphony-host"
      values.egoTop = "${grid.home}"
      [[host_types]]
      name = "c2"
      cores = 2
      ${type}
      [policy]
      ${policy}`,
    );
  const startDaemon = (config, more) =>
    launch({ env: { ...env, ...more } }, process.execPath, command, "capacity", "run", config);
  const stateOf = (config) => JSON.parse(readFileSync(join(dirname(config), "capacity.state.json"), "utf8"));
  const hosts = async () => (await grid.state()).hosts.map(({ name }) => name);
  /** Slurm's own record of a daemon's jobs, ended ones included. */
  const jobsOf = async (name) =>
    (await slurm.run("squeue", "-h", "-t", "all", "-o", "%j %T"))
      .split("\n")
      .filter((row) => row.startsWith(`${name}-`))
      .map((row) => ({ name: row.split(" ")[0], state: row.split(" ")[1] }));
  const statesOf = async (name) => (await jobsOf(name)).map(({ state }) => state).sort();

  test("a Scaler backlog borrows hosts, the bridge widens, the backlog drains, and the hosts go back", async () => {
    const scaler = await startScaler("newest");
    const gate = await openGate();
    const bridge = await startBridge(grid, scaler.address, "Risk", "--metrics", "0");
    expect((await metricsOf(bridge)).concurrency).toBe(1);
    const config = configOf("whole", {
      demand: `system = "scaler"\nscheduler = "${scaler.address}"`,
      policy: "max_hosts = 2\nscale_up_after_seconds = 0\nidle_seconds = 1",
    });
    const daemon = startDaemon(config);
    const program = scaler.client(`
      square = lambda n: held(${gate.port}, n) ** 2
      show([future.result() for future in [client.submit(square, n) for n in range(20)]])`);

    // No task has ended, so five at the gate are five at once.
    const running = await gate.several(5);
    const jobs = await jobsOf("whole");
    expect(jobs.map(({ state }) => state)).toEqual(["RUNNING", "RUNNING"]);
    expect(running.map(({ host }) => host).sort()).toEqual([
      "local-01",
      ...jobs.flatMap(({ name }) => [name, name]).sort(),
    ]);
    expect((await metricsOf(bridge)).concurrency).toBeGreaterThanOrEqual(5);

    const slow = running.find(({ host }) => host === jobs[0].name);
    for (const task of running) if (task !== slow) task.release();
    for (let left = 15; left > 0; left--) (await gate.next()).release();
    await daemon.printed(new RegExp(`Released ${jobs[1].name}`));
    expect(await hosts()).toEqual(["local-01", jobs[0].name]);
    slow.release();
    expect(await program.shown()).toEqual([Array.from({ length: 20 }, (_, n) => n ** 2)]);

    await daemon.printed(new RegExp(`Released ${jobs[0].name}`));
    expect(await statesOf("whole")).toEqual(["CANCELLED", "CANCELLED"]);
    expect(await hosts()).toEqual(["local-01"]);
    expect(gate.arrivals()).toBe(20);
    const { status, stderr } = await daemon.stop();
    expect(status).toBe(0);
    expect(logRecords(stderr).filter(({ level }) => level !== "info")).toEqual([]);
    expect(stateOf(config).requests).toEqual([]);
  });

  test("under a backlog that never ends, a host goes back before its walltime and each task is answered once", async () => {
    process.env.SOAM_HOME = grid.home;
    const { name: application, open } = await freshService(grid);
    const gate = await openGate();
    // With no retries, a task that went down with its host would fail.
    const { ask } = await open({ type: "NoRetries" });
    const labels = [0, 1, 2, 3, 4, 5, 6];
    const answers = Promise.all(labels.map((label) => ask("hold", { port: gate.port, label })));
    const onOwnHost = await gate.next();
    const settings = { application, type: "walltime_seconds = 3600" };
    const keeping = configOf("backlog", {
      ...settings,
      top: 'on_stop = "keep"',
      policy: "max_hosts = 1\nscale_up_after_seconds = 0",
    });
    const first = startDaemon(keeping);
    const [atClose] = await Promise.all([gate.several(2), first.printed(/has joined/)]);
    await first.stop();

    // For this daemon the walltime is near already, and there is to be no other host.
    const daemon = startDaemon(
      configOf("backlog", {
        ...settings,
        top: `state = "${dirname(keeping)}/capacity.state.json"`,
        policy: "max_hosts = 0\nretire_before_seconds = 3599.9\nretire_stagger_seconds = 0",
      }),
    );
    await daemon.printed(/Closing .* Its walltime ends.*Waiting for the work/s);
    atClose[0].release();
    const interrupted = await gate.next();
    atClose[1].release();
    await daemon.printed(/Reclaiming .* it is being given more.*Released/s);
    await interrupted.gone;
    expect([await statesOf("backlog"), await hosts()]).toEqual([["CANCELLED"], ["local-01"]]);
    expect(await grid.status(application)).toMatchObject({ done: 2, running: 1, pending: 4 });

    // One more task may have reached the gate before its instance was ended, so each arrival is let through.
    onOwnHost.release();
    const nextUnlessAnswered = () => Promise.race([gate.next(), answers.then(() => undefined)]);
    for (let task = await nextUnlessAnswered(); task; task = await nextUnlessAnswered()) task.release();
    expect(await answers).toEqual(labels);
    expect(await grid.status(application)).toMatchObject({ done: labels.length, running: 0, pending: 0 });
    expect(await daemon.stop()).toMatchObject({ status: 0 });
  });

  test("a backlog with no grid borrows Scaler's own workers, and gives them back", async () => {
    // Jobs reach only the ports of Slurm's own network.
    const inside = (...argv) => {
      const program = start(slurm.enter[0], [...slurm.enter.slice(1), ...argv], {
        env: slurm.env,
        detached: true,
      });
      onTestFinished(async () => {
        killGroup(program.child);
        await program.finished;
      });
      return program;
    };
    const scheduler = "tcp://127.0.0.1:2345";
    const storage = "tcp://127.0.0.1:2346";
    inside(programOf("newest", "scaler_object_storage_server"), storage);
    inside(programOf("newest", "scaler_scheduler"), scheduler, "-osa", storage);
    const config = fileOf(
      "capacity.toml",
      `version = 1
      name = "native"
      interval_seconds = 0.1
      demand = { system = "scaler", scheduler = "${scheduler}" }
      host_types = [{ name = "c2", cores = 2 }]
      policy = { max_hosts = 1, scale_up_after_seconds = 0, idle_seconds = 1 }
      [provider]
      system = "slurm"
      template = "scaler-worker"
      values = { schedulerAddress = "${scheduler}", scalerBin = "${programOf("newest", "")}" }`,
    );
    const daemon = inside(process.execPath, command, "capacity", "run", config);
    const source = `
import scaler
with scaler.Client("${scheduler}") as client:
    print("=>", [future.result() for future in [client.submit(abs, -n) for n in range(4)]], flush=True)
    input()`;
    const client = inside(programOf("newest", "python"), "-c", source);
    expect((await client.printed(/=> (.*)\n/))[1]).toBe("[0, 1, 2, 3]");
    await daemon.printed(/has joined.*Closing.*It is closed, and has no work.*Released/s);
    expect(await statesOf("native")).toEqual(["CANCELLED"]);
  });

  test("a dry run says what it would request, and leaves no job, file or folder", async () => {
    const config = configOf("dry", {
      top: 'state = "var/state.json"',
      policy: "min_hosts = 2\nmax_hosts = 2",
    });
    const { status, stderr } = await cli(["capacity", "run", config, "--dry-run", "--once"], { env });
    expect(stderr).toMatch(/Would launch 2 hosts of type c2\. The fleet is below its minimum/);
    expect([status, await jobsOf("dry"), readdirSync(dirname(config))]).toEqual([0, [], ["capacity.toml"]]);
  });

  /** Puts a script in front of one of Slurm's commands. Its parent is the daemon, and $real is the command. */
  function intercepting(name, script) {
    const folder = folderOf({ [name]: `#!/bin/sh\nreal=${findProgram(name, env.PATH)}\n${script}\n` });
    return { PATH: [folder, env.PATH].join(delimiter) };
  }

  test.each([
    ["unsent", "before sbatch has run", "kill -9 $PPID"],
    ["unheard", "before it hears from sbatch", '"$real" "$@" >/dev/null; kill -9 $PPID'],
  ])(
    "killed (%s) %s, and again as it cancels, it leaves no orphan and no duplicate",
    async (name, _, script) => {
      // Only where no job was made does the test wait for this.
      const top = `unconfirmed_seconds = ${name === "unsent" ? 1 : 3600}`;
      const config = configOf(name, { top, policy: "min_hosts = 1\nmax_hosts = 1" });
      expect(await startDaemon(config, intercepting("sbatch", script)).finished).toMatchObject({
        signal: "SIGKILL",
      });
      const [first] = stateOf(config).requests;
      expect(first).toMatchObject({ state: "unconfirmed" });

      const second = startDaemon(config, intercepting("scancel", "kill -9 $PPID"));
      const [, joined] = await second.printed(/"msg":"(\S+) has joined/);
      expect(joined === first.name).toBe(name === "unheard");
      expect(await second.stop()).toMatchObject({ signal: "SIGKILL" });
      expect(await jobsOf(name)).toEqual([{ name: joined, state: "RUNNING" }]);

      expect(await cli(["capacity", "release", config], { env })).toMatchObject({ status: 0 });
      expect(await jobsOf(name)).toEqual([{ name: joined, state: "CANCELLED" }]);
      expect(await hosts()).toEqual(["local-01"]);
    },
  );

  test("a second daemon is refused, a restart adopts, and a stop also cancels jobs that never joined (report 6)", async () => {
    const policy = "min_hosts = 3\nmax_hosts = 3";
    const keeping = configOf("stop", { top: 'on_stop = "keep"', policy });
    const first = startDaemon(keeping);
    await first.printed(/has joined.*has joined/s);
    const refusal = soleError(await cli(["capacity", "run", keeping], { env }));
    expect(refusal).toContain(`in use by process ${first.child.pid}`);
    expect(await first.stop()).toMatchObject({ status: 0 });
    expect(await statesOf("stop")).toEqual(["PENDING", "RUNNING", "RUNNING"]);

    const second = startDaemon(
      configOf("stop", { top: `state = "${dirname(keeping)}/capacity.state.json"`, policy }),
    );
    await second.printed(/has 3 requests/);
    expect(await second.stop()).toMatchObject({ status: 0 });
    await eventually(() => statesOf("stop")).toEqual(Array(3).fill("CANCELLED"));
    expect(await hosts()).toEqual(["local-01"]);
  });
});
