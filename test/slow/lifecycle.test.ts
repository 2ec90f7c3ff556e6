// What deploy does about the grid's state, and rollback, undeploy and status.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { connect } from "soam-bridge";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { listDeployedPackage } from "../../dist/deploy/list-package.js";
import { readProfile } from "../../dist/profile/read.js";
import { findInstall } from "../../dist/symphony/install.js";
import { soleError } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { openGate } from "../support/gate.js";
import { startGrid, withCommands } from "../support/grid.js";
import { cli, command, scratch, start } from "../support/processes.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  grid = await startGrid();
  process.env.SOAM_HOME = grid.home;
});
afterAll(() => grid.stop());

const real = (name, home = grid.home) => `${home}/7.3.2/linux-x86_64/bin/${name}`;
const registered = (name) => grid.command("soamview", "app", name, "-p");
const packagesOf = async (consumer, on = grid) =>
  (await on.command("soamdeploy", "view", "-c", consumer)).trim().split("\n").slice(1);
const version = (name, text) => ["deploy", name, "--allow", "exec", "--include", fileOf("version", text)];
const deploy = (name, text, ...flags) => grid.json([...version(name, text), "--json", ...flags]);

async function openSession(name) {
  const connection = await connect(name);
  onTestFinished(() => connection.close());
  return connection.createSession();
}

async function otherGrid(options) {
  const other = await startGrid(options);
  onTestFinished(other.stop);
  return other;
}

/** A command that waits at the gate before it goes on. */
const heldAt = (gate) =>
  `'${process.execPath}' -e 'net.connect(${gate.port}, "127.0.0.1").on("data", () => process.exit()).write("{}\\n")'`;

describe("deploy", () => {
  it("prints the commands and the difference with --dry-run, and changes nothing", async () => {
    const first = await grid.cli([...version("Dry run", "1"), "--dry-run"]);
    expect(first.stdout).toMatch(
      /soamdeploy add Dry_run_\w+ -p \S+ -c '\/Dry run'\n {2}soamreg \S+\.xml\n.*\+ Consumer applicationName="Dry run"/s,
    );
    expect([await grid.status("Dry run"), await packagesOf("/Dry run")]).toEqual([undefined, []]);

    await deploy("Dry run", "1");
    const before = await registered("Dry run");
    await openSession("Dry run");
    expect((await deploy("Dry run", "1", "--dry-run", "--set", "sim.startUpTimeout=7")).plan).toEqual({
      commands: [expect.stringMatching(/^soamreg \S+ -f$/)],
      difference: ['- SOAM/SIM startUpTimeout="120"', '+ SOAM/SIM startUpTimeout="7"'],
      refusal: expect.stringMatching(/1 open session/),
    });
    expect(await registered("Dry run")).toBe(before);
    expect(await deploy("Dry run", "1")).toMatchObject({ changed: false, test: null });
    expect((await grid.cli(version("Dry run", "1"))).stdout).toMatch(
      /was already deployed .* Nothing was changed\./,
    );
    expect(await grid.status("Dry run")).toMatchObject({ sessions: 1 });
  });

  it("changes nothing the second time on a grid that adds to a profile, and undoes an edit only with --reset", async () => {
    const env = withCommands(grid, {
      soamview: `out=$(${real("soamview")} "$@") || exit; echo "$out" | sed 's/<SIM /<SIM added="1" /'`,
    });
    const changed = async () =>
      JSON.parse((await cli([...version("Added", "1"), "--json"], { env })).stdout).changed;
    expect([await changed(), await changed()]).toEqual([true, false]);
    await grid.command(
      "soamreg",
      fileOf("edited.xml", (await registered("Added")).replace('"96"', '"1"')),
      "-f",
    );
    expect(await changed()).toBe(false);
    expect((await cli([...version("Added", "1"), "--reset"], { env })).stderr).toMatch(
      /was changed since it was last deployed.*Registered Added/s,
    );
  });

  it("checks the consumer before it changes anything", async () => {
    const strict = await otherGrid({ consumers: "/Desks/Risk,/Desks/Rates" });
    const refusal = async (...flags) => soleError(await strict.cli([...version("Risk", "1"), ...flags]));
    await strict.json([...version("Rates", "1"), "--consumer", "/Desks/Rates", "--json"]);
    expect(await refusal()).toMatch(
      /no consumer \/Risk.*egosh consumer add \/Risk.*There is no consumer \/Risk/s,
    );
    expect(await refusal("--consumer", "/Desks/Rsk")).toMatch(/Did you mean \/Desks\/Risk\?/);
    expect(await refusal("--consumer", "/Desks")).toMatch(/not a leaf.*\/Desks\/Risk/);
    expect(await refusal("--consumer", "/Desks/Rates", "--force")).toMatch(/already runs Rates/);
    expect([await packagesOf("/Desks", strict), await packagesOf("/Desks/Rates", strict)]).toEqual([
      [],
      [expect.stringMatching(/^Rates_/)],
    ]);
    expect(await strict.status("Risk")).toBeUndefined();
  });

  it("notices an application that stayed disabled, and takes it and its package away again", async () => {
    const awkward = await otherGrid({ env: { SOAM_LOCAL_QUIRKS: "stays-disabled" } });
    expect(soleError(await awkward.cli(version("Risk", "1")))).toMatch(
      /stayed disabled.*soamreg said: .*disabled.*unregistered again/s,
    );
    expect([await awkward.status("Risk"), await packagesOf("/Risk", awkward)]).toEqual([undefined, []]);
  });

  it("spares a session that opens while the package is sent", async () => {
    await deploy("Late", "1");
    const gate = await openGate();
    const env = withCommands(grid, {
      soamdeploy: `case $1$2 in *_lock_*) ;; add*) ${heldAt(gate)} ;; esac; exec ${real("soamdeploy")} "$@"`,
    });
    const deploying = cli(version("Late", "2"), { env });
    const [transfer] = await gate.several(1);
    await openSession("Late");
    transfer.release();
    expect(soleError(await deploying)).toMatch(/1 open session.*Nothing was registered/s);
    expect([(await grid.status("Late")).sessions, (await packagesOf("/Late")).length]).toEqual([1, 1]);
  });

  it("spares a profile that is registered while the package is sent", async () => {
    await grid.registerService("Edited");
    const gate = await openGate();
    const env = withCommands(grid, {
      soamdeploy: `case $1$2 in *_lock_*) ;; add*) ${heldAt(gate)} ;; esac; exec ${real("soamdeploy")} "$@"`,
    });
    const deploying = cli([...version("Edited", "1"), "--add-service"], { env });
    const [transfer] = await gate.several(1);
    await grid.registerService("Edited", { env: { EDITED: "since" } });
    const theirs = await registered("Edited");
    transfer.release();
    expect(soleError(await deploying)).toMatch(/Somebody else has changed Edited.*Nothing was registered/s);
    expect([await registered("Edited"), await packagesOf("/Edited")]).toEqual([theirs, []]);
  });

  it("keeps settings and guards files for a colleague with no history, also after a rollback", async () => {
    const script = ["--setup-script", fileOf("site.sh", "true")];
    await deploy("Team", "1", ...script, "--task-timeout", "50");
    const colleague = (...flags) =>
      grid.cli([...version("Team", "1"), ...flags], { SOAM_BRIDGE_STATE: scratch() });
    const refusal = /would drop what Team was deployed with: --setup-script\. .*--reset/;
    expect(soleError(await colleague("--force"))).toMatch(refusal);
    expect(await deploy("Team", "1", "--reset")).toMatchObject({ changed: true, kept: [] });
    expect(await registered("Team")).not.toContain("TASK_TIMEOUT");
    await grid.json(["rollback", "Team", "--json"]);
    expect((await colleague(...script)).stdout).toMatch(
      /^Kept .*\n {2}--task-timeout 50\nTeam was already deployed/,
    );

    // As soam-bridge 0.1.0 left it, so that only the service can say what its package has.
    const unrecorded = (await registered("Team")).replace(/<env name="SOAM_BRIDGE_DEPLOYED">.*/, "");
    await grid.command("soamreg", fileOf("earlier.xml", unrecorded), "-f");
    expect(JSON.parse((await colleague("--dry-run", "--json")).stdout)).toMatchObject({
      kept: ["--task-timeout 50"],
      plan: { refusal: expect.stringMatching(refusal) },
    });
  });

  it("lists a deployed package by eval or by shell, where it may not use exec", async () => {
    await grid.cli(["deploy", "Listed", "--allow", "eval,shell", "--include", fileOf("version", "1")]);
    const profile = readProfile(await registered("Listed"));
    const [service] = profile.services;
    const options = { testTimeoutMs: 60_000, signal: new AbortController().signal, log: { info() {} } };
    for (const kind of ["eval", "shell"]) {
      const allowing = { ...service, env: { ...service.env, SOAM_BRIDGE_ALLOW: kind } };
      expect(await listDeployedPackage(findInstall(), profile, allowing, options), kind).toContain("version");
    }
  });

  it("lets one of two changes at once win, from any machine, and tells the other", async () => {
    for (const text of ["1", "2"]) await deploy("Race", text);
    const gate = await openGate();
    const env = withCommands(grid, { soamreg: `${heldAt(gate)}; exec ${real("soamreg")} "$@"` });
    const winning = cli([...version("Race", "2"), "--set", "service.env.WINNER=1"], { env });
    const [registering] = await gate.several(1);
    const losers = await Promise.all([
      grid.cli([...version("Race", "2"), "--set", "service.env.LOSER=1", "--force"], {
        SOAM_BRIDGE_STATE: scratch(),
      }),
      grid.cli(["rollback", "Race"]),
    ]);
    registering.release();
    for (const loser of losers)
      expect(soleError(loser)).toMatch(/changing Race right now, and this change lost/);
    expect((await winning).status).toBe(0);
    expect(await registered("Race")).toMatch(/^(?!.*LOSER).*WINNER/s);

    // The claim of a process that was killed long ago.
    const archive = join(grid.home, "repository", readdirSync(join(grid.home, "repository"))[0]);
    await grid.command("soamdeploy", "add", "Race_lock_1000000000000_00000000", "-p", archive, "-c", "/Race");
    await grid.json(["rollback", "Race", "--force", "--json"]);
    expect(await packagesOf("/Race")).toHaveLength(2);
  });

  it("leaves the winner of two first deploys registered, with the package that they share", async () => {
    const gate = await openGate();
    const env = withCommands(grid, { soamreg: `${heldAt(gate)}; exec ${real("soamreg")} "$@"` });
    const losing = cli(version("First", "1"), { env });
    const [registering] = await gate.several(1);
    await deploy("First", "1", "--set", "service.env.WINNER=1");
    registering.release();
    expect(soleError(await losing)).toMatch(/this change lost/);
    expect(await registered("First")).toContain("WINNER");
    expect(await packagesOf("/First")).toHaveLength(1);
  });

  it("goes back after Ctrl-C, unless a client has come meanwhile", async () => {
    await deploy("Cut", "1");
    const before = await registered("Cut");
    const interrupt = async (meanwhile) => {
      const deploying = start(command, [...version("Cut", "2"), "--node", "/no/node"], { env: grid.env });
      await deploying.printed(/cannot start on local-0/);
      await meanwhile();
      return deploying.stop("SIGINT");
    };
    expect(await interrupt(() => {})).toMatchObject({
      status: 130,
      stderr: expect.stringMatching(/previous profile again/),
    });
    expect(await registered("Cut")).toBe(before);
    expect((await interrupt(() => openSession("Cut"))).stderr).toMatch(
      /new profile stays.*soam-bridge rollback Cut --force/,
    );
    expect(await grid.status("Cut")).toMatchObject({ sessions: 1 });
    await grid.json(["rollback", "Cut", "--force", "--json"]);
    expect(await registered("Cut")).toBe(before);
  });

  it("leaves alone a profile that somebody else registers during its test task", async () => {
    await deploy("Raced", "1");
    const theirs = (await registered("Raced")).replace('"96"', '"1"');
    const deploying = start(command, [...version("Raced", "2"), "--node", "/no/node"], { env: grid.env });
    await deploying.printed(/cannot start on local-0/);
    await grid.command("soamreg", fileOf("theirs.xml", theirs), "-f");
    expect((await deploying.finished).stderr).toMatch(/Somebody else has changed Raced/);
    expect(await registered("Raced")).toBe(theirs);
  });

  it("ends a command that hangs, and quotes what it had printed", async () => {
    const env = withCommands(grid, { soamview: "echo 'Made up: waiting for SD'; exec sleep 1000" });
    expect(soleError(await cli([...version("Hung", "1"), "--command-timeout", "2"], { env }))).toMatch(
      /soamview app Hung -l did not end in 2 s\. It had printed: Made up: waiting for SD\s.*--command-timeout/,
    );
  });

  it("puts a password on a command line only when asked to, and when there is no logon", async () => {
    const password = "made-up $ecret";
    const locked = await otherGrid({ env: { SOAM_LOCAL_LOGON: `desk:${password}` } });
    const log = join(scratch(), "log");
    const logged = (name) => [name, `echo "$*" >> ${log}; exec ${real(name, locked.home)} "$@"`];
    const env = {
      ...withCommands(locked, Object.fromEntries(["soamview", "soamreg", "soamdeploy"].map(logged))),
      SOAM_USER: "desk",
      SOAM_PASSWORD: password,
    };
    const attempt = async (args, more = {}) => {
      writeFileSync(log, "");
      const ended = await cli(args, { env: { ...env, ...more } });
      expect(ended.stdout + ended.stderr).not.toContain(password);
      return { ...ended, exposed: readFileSync(log, "utf8").includes(password) };
    };
    const optIn = "--password-on-command-line";
    expect(await attempt(version("Risk", "1"))).toMatchObject({
      exposed: false,
      stderr: expect.stringMatching(/not logged on.*soamlogon.*--password-on-command-line/s),
    });
    expect((await attempt([...version("Risk", "1"), optIn, "--dry-run"])).stdout).toMatch(
      /soamreg \S+ -u desk -x \*{8}\n/,
    );
    expect(await attempt([...version("Risk", "1"), optIn])).toMatchObject({ status: 0, exposed: true });
    expect((await attempt(["status", optIn], { SOAM_PASSWORD: "wrong" })).stderr).toMatch(
      /password is .*Check SOAM_USER/s,
    );
    expect((await attempt(["status", optIn], { SOAM_PASSWORD: "" })).stderr).toMatch(
      /needs a user and a password/,
    );
    await locked.command("soamlogon", "-u", "desk", "-x", password);
    expect(await attempt([...version("Risk", "2"), optIn])).toMatchObject({ status: 0, exposed: false });
  });

  it("goes ahead, with a warning, where it cannot keep the earlier profile", async () => {
    const { status, stderr } = await grid.cli(version("Homeless", "1"), {
      SOAM_BRIDGE_STATE: "/dev/null/state",
    });
    expect([status, stderr]).toEqual([0, expect.stringMatching(/rollback will not know.*SOAM_BRIDGE_STATE/)]);
  });
});

describe("rollback", () => {
  it("goes back one version each time, with a test task, and forgets a deploy that failed", async () => {
    const first = await deploy("Back", "1");
    const second = await deploy("Back", "2");
    await deploy("Back", "3");
    expect(
      (await grid.cli([...version("Back", "4"), "--python", "/bin/false", "--allow", "scaler"])).status,
    ).toBe(1);
    expect((await grid.json(["status", "Back", "--json"])).earlier.map((each) => each.package)).toEqual([
      second.package,
      first.package,
    ]);
    expect((await grid.json(["rollback", "Back", "--dry-run", "--json"])).plan.difference[1]).toContain(
      second.package,
    );
    for (const { package: name } of [second, first]) {
      expect(await grid.json(["rollback", "Back", "--json"])).toMatchObject({
        package: name,
        test: { host: expect.any(String) },
      });
      expect(await registered("Back")).toContain(name);
    }
    expect(soleError(await grid.cli(["rollback", "Back"]))).toMatch(/No earlier profile of Back/);
    expect(soleError(await grid.cli(["rollback", "Bak"]))).toMatch(/not registered.*Did you mean Back\?/);
  });

  it("ends no session and drops no edit without --force", async () => {
    await deploy("Careful", "1");
    await deploy("Careful", "2");
    const session = await openSession("Careful");
    expect(soleError(await grid.cli(["rollback", "Careful"]))).toMatch(/1 open session/);
    await session.close();
    await grid.command(
      "soamreg",
      fileOf("edited.xml", (await registered("Careful")).replace('"96"', '"1"')),
      "-f",
    );
    expect(soleError(await grid.cli(["rollback", "Careful"]))).toMatch(/would drop those changes/);
    expect((await grid.cli(["rollback", "Careful", "--force"])).stdout).toMatch(
      /is back on its earlier profile/,
    );
  });

  it("leaves a history of a later format as it is", async () => {
    await deploy("Future", "1");
    const [, file] = /kept in (.+\.json)/.exec((await grid.cli(["rollback", "Future"])).stderr);
    writeFileSync(file, '{"version": 2}');
    expect(soleError(await grid.cli(version("Future", "2")))).toMatch(/format 2.*Upgrade/);
    expect(readFileSync(file, "utf8")).toBe('{"version": 2}');
  });
});

describe("undeploy", () => {
  it("removes the application and its own packages, but no open session without --force", async () => {
    const { package: shared } = await deploy("Gone", "1");
    const { package: own } = await deploy("Gone", "2");
    await grid.register({ name: "Borrower", consumer: "/Gone/Below", packageName: shared, startCmd: "true" });
    await openSession("Gone");
    expect(soleError(await grid.cli(["undeploy", "Gone"]))).toMatch(/1 open session.*--force/);
    expect((await grid.json(["undeploy", "Gone", "--dry-run", "--json"])).plan.commands).toEqual([
      "soamunreg Gone -f",
      `soamdeploy remove ${own} -c /Gone -f`,
    ]);
    expect(await grid.json(["undeploy", "Gone", "--force", "--json"])).toEqual({
      application: "Gone",
      consumer: "/Gone",
      packages: [own],
    });
    expect([await grid.status("Gone"), await packagesOf("/Gone")]).toEqual([
      undefined,
      [expect.stringContaining(shared)],
    ]);
    expect(soleError(await grid.cli(["undeploy", "Gone"]))).toMatch(/not registered/);
    expect(soleError(await grid.cli(["undeploy", "Borrower"]))).toMatch(
      /not deployed by soam-bridge.*--force/,
    );
  });

  it("can be rolled back if it keeps the packages", async () => {
    const deployed = await deploy("Paused", "1");
    await grid.json(["undeploy", "Paused", "--keep-packages", "--json"]);
    expect(await grid.json(["rollback", "Paused", "--json"])).toMatchObject({ package: deployed.package });
    await grid.json(["undeploy", "Paused", "--keep-packages", "--json"]);
    await grid.register({ name: "Paused", startCmd: "theirs" });
    expect(soleError(await grid.cli(["rollback", "Paused"]))).toMatch(/would drop those changes/);
  });

  it("stops, with the command's words, if the packages cannot be listed", async () => {
    await deploy("Unlisted", "1");
    const env = withCommands(grid, { soamdeploy: "echo Made-up fault; exit 3" });
    expect(soleError(await cli(["undeploy", "Unlisted"], { env }))).toMatch(
      /Made-up fault\s+Nothing was changed/,
    );
  });
});

it("status shows an application, and lists them all", async () => {
  const deployed = await deploy("End of day", "1");
  await openSession("End of day");
  expect(await grid.json(["status", "End of day", "--json"])).toEqual({
    ...{
      application: "End of day",
      enabled: true,
      consumer: "/End of day",
      sessions: 1,
      startFailures: [],
      hostFailures: null,
      quarantine: [],
      earlier: [],
    },
    services: [{ name: "SoamBridgeRunner", package: deployed.package, allow: ["exec"], python: null }],
    tasks: { pending: 0, running: 0, done: 1 },
  });
  await grid.command("soamcontrol", "app", "disable", "End of day", "-f");
  expect((await grid.cli(["status", "End of day"])).stdout).toMatch(
    /^Application +End of day, disabled in \/End of day\n/,
  );
  expect((await grid.json(["status", "--json"])).applications).toContainEqual({
    application: "End of day",
    enabled: false,
    consumer: "/End of day",
  });
});
