import { existsSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { create } from "tar";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { eventually, soleError } from "../support/checks.js";
import { pythonOf, startGrid, writeProfile } from "../support/grid.js";
import {
  cli,
  command,
  fixture,
  processesUnder,
  root,
  run,
  scratch,
  start,
  succeed,
} from "../support/processes.js";

describe("local exec", () => {
  it("exits with the command's status, and leaves nothing", async () => {
    const TMPDIR = scratch();
    const { status, stdout } = await cli(["local", "exec", "--", "sh", "-c", "symping -m 4; exit 5"], {
      env: { TMPDIR },
    });
    expect(status).toBe(5);
    expect(stdout).toMatch(/local-01/);
    expect([processesUnder(TMPDIR), readdirSync(TMPDIR)]).toEqual([[], []]);
  });

  it("passes the command its arguments as they are", async () => {
    const { stdout } = await cli(["local", "exec", "printf", "%s|", "--hosts", "a b", "$HOME"]);
    expect(stdout).toBe("--hosts|a b|$HOME|");
  });

  it.each([
    ["SIGINT", 130],
    ["SIGTERM", 143],
  ])("passes %s on, and cleans up", async (signal, status) => {
    const TMPDIR = scratch();
    const exec = start(command, ["local", "exec", "--", "sh", "-c", "symping; echo ready; exec cat"], {
      env: { TMPDIR },
    });
    await exec.printed(/ready/);
    expect((await exec.stop(signal)).status).toBe(status);
    expect([processesUnder(TMPDIR), readdirSync(TMPDIR)]).toEqual([[], []]);
  });

  it("names a command that does not exist, and a size that makes no sense", async () => {
    expect(soleError(await cli(["local", "exec", "--", "no-such-program"]))).toMatch(
      /Cannot run no-such-program/,
    );
    expect(soleError(await cli(["local", "exec", "--hosts", "0", "--", "true"]), 2)).toMatch(/from 1 to 256/);
    expect(soleError(await cli(["local", "exec", "--python-api", "../3", "true"]), 2)).toMatch(
      /such as 3\.11/,
    );
  });
});

describe("local start", () => {
  it("keeps a grid between commands, and its applications between starts", async () => {
    // Deeper than a socket's address allows, and awkward for a shell.
    const TMPDIR = scratch();
    const dir = join(TMPDIR, "it's a folder", "x".repeat(120));
    const local = (...args) => cli(["local", ...args, "--dir", dir], { env: { TMPDIR } });
    const inShell = (script) =>
      succeed("sh", [
        "-c",
        `eval "$("$0" local env --dir "$1")" && ${script}`,
        command,
        dir,
        pythonOf("newest"),
      ]);
    onTestFinished(() => local("stop"));

    expect((await local("start", "--hosts", "3", "--slots", "1")).status).toBe(0);
    expect(statSync(dir).mode & 0o777).toBe(0o700);
    expect(soleError(await local("start"))).toMatch(/already running.*local stop/);
    expect(await inShell('"$0" deploy Kept --python "$2"')).toMatch(/test task passed/);
    expect(await inShell('"$0" local status')).toMatch(/local-03 +1.*Kept +enabled/s);

    expect((await local("stop")).stdout).toMatch(/has stopped/);
    await eventually(() => processesUnder(TMPDIR)).toEqual([]);
    expect(soleError(await local("status"))).toMatch(/No local grid is running.*local start/);
    expect(soleError(await local("env"))).toMatch(/No local grid is running/);
    expect(await run(join(dir, "7.3.2/linux-x86_64/bin/soamview"), ["app"])).toMatchObject({ status: 85 });

    await local("start");
    expect(await inShell('"$0" deploy Kept --python "$2"')).toMatch(/was already deployed/);
    process.kill(JSON.parse((await local("status", "--json")).stdout).pid, "SIGKILL");
    await eventually(() => processesUnder(TMPDIR)).toEqual([]);
    expect((await local("start")).status).toBe(0);
    await local("stop");
    await eventually(() => processesUnder(TMPDIR)).toEqual([]);
  });

  it("opens a registry that has no consumers or plan, and keeps those that are added", async () => {
    const dir = scratch();
    const local = (verb) => succeed(command, ["local", verb, "--dir", dir]);
    const ibm = (name, ...args) => succeed(join(dir, "7.3.2/linux-x86_64/bin", name), args);
    const xml = readFileSync(writeProfile({ name: "Earlier", startCmd: "true" }), "utf8");
    writeFileSync(join(dir, ".soam-bridge-local"), "");
    mkdirSync(join(dir, "conf"));
    const registry = { version: 1, packages: [], applications: [{ xml, enabled: true }] };
    writeFileSync(join(dir, "conf/registry.json"), JSON.stringify(registry));
    onTestFinished(() => local("stop"));
    await local("start");
    await ibm("egosh", "consumer", "add", "/Added");
    await local("stop");
    await local("start");
    expect(await ibm("soamview", "app")).toMatch(/Earlier +enabled/);
    expect(await ibm("egosh", "consumer", "list")).toMatch(/\/Added/);
  });

  it("leaves alone a folder that holds other files, and a registry of a later format", async () => {
    const dir = scratch();
    writeFileSync(join(dir, "notes.txt"), "");
    expect(soleError(await cli(["local", "start", "--dir", dir]))).toMatch(/holds other files/);
    expect(readdirSync(dir)).toEqual(["notes.txt"]);

    writeFileSync(join(dir, ".soam-bridge-local"), "");
    mkdirSync(join(dir, "conf"));
    writeFileSync(join(dir, "conf/registry.json"), '{"version":2}');
    expect(soleError(await cli(["local", "start", "--dir", dir]))).toMatch(/format 2.*Upgrade/);
    expect(readFileSync(join(dir, "conf/registry.json"), "utf8")).toBe('{"version":2}');
  });
});

describe("the local grid", () => {
  let grid: Awaited<ReturnType<typeof startGrid>>;
  const attempt = (name, args, input) => run(name, args, { env: grid.env, input });
  beforeAll(async () => {
    grid = await startGrid({ hosts: 3, slots: 2 });
  });
  afterAll(() => grid.stop());

  it("fills one host before the next, so a short symping meets few", async () => {
    expect((await grid.command("symping", "-m", "2")).match(/local-\d+/g)).toEqual(["local-01"]);
  });

  it("lists the management host too, and cuts names in the short form", async () => {
    expect(await grid.command("egosh", "resource", "list", "-ll")).toMatch(/^"local-management","ok"/m);
    expect(await grid.command("egosh", "resource", "list")).toMatch(/^local-m\* +ok/m);
  });

  it("starts a service out of its package, on each host's own copy", async () => {
    const folder = scratch();
    const script = '#!/bin/sh\necho "$1 $GREETING" > "$(/usr/bin/dirname "$0")/started"\nexit 4\n';
    writeFileSync(join(folder, "start"), script, { mode: 0o755 });
    await create({ cwd: folder, file: join(folder, "p.tar.gz"), gzip: true }, ["start"]);
    const profile = {
      name: "Packed",
      consumer: "/Desk/Rates",
      packageName: "P1",
      // biome-ignore lint/suspicious/noTemplateCurlyInString: a variable of Symphony's
      startCmd: '${SOAM_DEPLOY_DIR}/start "a b"',
      env: { GREETING: "hello" },
    };
    expect((await attempt("soamreg", [writeProfile(profile)])).stderr).toMatch(/P1 is not deployed/);
    await grid.command("soamdeploy", "add", "P1", "-p", join(folder, "p.tar.gz"), "-c", "/Desk");
    await grid.register(profile);

    const source = `import { BytesMessage, connect } from "soam-bridge";
      await (await (await connect("Packed")).createSession()).submit(new BytesMessage(), new BytesMessage());`;
    const client = start(process.execPath, ["--input-type=module", "-e", source], {
      env: grid.env,
      cwd: root,
    });
    onTestFinished(() => client.stop());
    // With no Control section, as with IBM's samples, a service that cannot start blocks each host in turn.
    await eventually(async () => (await grid.stateOf("Packed")).blockedHosts).toEqual([
      "local-01",
      "local-02",
      "local-03",
    ]);
    await grid.exec.printed(/Packed: The service on local-01 exited with status 4 during Register/);
    const [id] = readdirSync(join(grid.home, "deploy"));
    expect(readFileSync(join(grid.home, "deploy", id, "local-03/started"), "utf8")).toBe("a b hello\n");
  });

  it("refuses a hyphen in a package name, and a file that is no archive", async () => {
    const add = (name) => attempt("soamdeploy", ["add", name, "-p", fixture("service.js"), "-c", "/A"]);
    expect(await add("a-b")).toMatchObject({ status: 1, stderr: expect.stringMatching(/only letters/) });
    expect(await add("ab")).toMatchObject({ status: 1, stderr: expect.stringMatching(/reads \.tar/) });
    expect(await grid.command("soamdeploy", "view", "-c", "/A")).toBe("PACKAGE  CONSUMER\n");
  });

  it("enables one application for each consumer, and asks before it ends work", async () => {
    await grid.registerService("First", { consumer: "/Shared" });
    await grid.registerService("Second", { consumer: "/Shared" });
    expect(await grid.command("soamview", "app", "Second")).toMatch(/Second +disabled/);
    expect((await attempt("soamcontrol", ["app", "enable", "Second"])).status).toBe(1);
    expect((await attempt("soamunreg", ["First"], "")).status).toBe(1);
    expect((await attempt("soamunreg", ["First"], "Y\n")).status).toBe(0);
    expect((await attempt("soamview", ["app", "First"])).status).toBe(81);
    expect(await grid.command("soamcontrol", "app", "enable", "Second")).toMatch(/enabled/);
  });

  it("is as awkward to a C++ client as IBM's API is documented to be", async () => {
    await grid.registerService("Echo", { env: { ECHO: "default-message" } });
    const sdk = join(grid.home, "7.3.2");
    const program = join(scratch(), "client");
    const build = [
      fixture("awkward_client.cpp"),
      join(sdk, "src/SoamSrc.cpp"),
      `-I${sdk}/include`,
      `-L${sdk}/linux-x86_64/lib64`,
    ];
    const compile = (standard) =>
      run(process.env.CXX ?? "g++", [standard, "-w", "-pthread", ...build, "-lsoambase", "-o", program]);
    expect((await compile("-std=gnu++17")).stderr).toMatch(/exception specification/);
    expect(existsSync(program)).toBe(false);
    expect(await compile("-std=gnu++11")).toMatchObject({ status: 0 });
    expect((await grid.command(program)).split("\n")).toEqual([
      "Call SoamFactory::initialize before connect.",
      "from C++",
      "Session::close cannot be called inside a session callback.",
      "The API cannot be initialized again after uninitialize.",
      "",
    ]);
  });
});
