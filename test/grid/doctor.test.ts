import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it, onTestFinished, vi } from "vitest";
import { RunnerClient } from "../../src/dispatch/runner-client.js";
import { connect } from "../../src/index.js";
import { soleError } from "../support/checks.js";
import { fileOf, folderOf } from "../support/files.js";
import { freePort } from "../support/gate.js";
import { barePython, pythonOf, startGrid, withCommands } from "../support/grid.js";
import { cli, fixture } from "../support/processes.js";

let grid: Awaited<ReturnType<typeof startGrid>>;
const python = pythonOf("newest");

beforeAll(async () => {
  grid = await startGrid({ hosts: 3, slots: 1 });
  await grid.deploy("Risk");
});
afterAll(() => grid.stop());

/** By check, or by host. */
async function doctor(args, env = grid.env) {
  const { status, stdout } = await cli(["doctor", ...args, "--json"], {
    env,
  });
  const { ok, checks } = JSON.parse(stdout);
  expect([status, ok]).toEqual(checks.some((each) => each.status === "failed") ? [1, false] : [0, true]);
  return Object.fromEntries(
    checks.map((each) => [each.host ?? each.check, `${each.status}: ${each.detail}`]),
  );
}

const says = (expected) =>
  Object.fromEntries(
    Object.entries(expected).map(([check, pattern]) => [check, expect.stringMatching(pattern)]),
  );

/** A made-up program that differs from host to host. */
const byHost = (name, cases, usual) =>
  fileOf(name, `#!/bin/sh\ncase $SOAM_BRIDGE_HOST in ${cases} esac\nexec '${usual}' "$@"\n`);

it("passes a sound application, with the versions on each host", async () => {
  const found = await doctor(["Risk"]);
  const checks =
    "install commands compiler shim logon application profile package connection local-01 local-02 local-03 python libraries live-link hosts";
  expect(Object.keys(found)).toEqual(checks.split(" "));
  expect(Object.values(found).filter((line) => !line.startsWith("ok: "))).toEqual([]);
  expect(found["local-03"]).toMatch(/Node \d+\.\d+.*Python 3\..*cloudpickle \d/);
  expect(found["live-link"]).toMatch(/^ok: 3 hosts can reach this machine at 127\.0\.0\.1:\d+\.$/);
  expect((await grid.cli(["doctor"])).stdout).toMatch(/^ok +install .*\nNo check failed\.\n$/s);
});

it("gets from a runner why it cannot open the live link", async () => {
  vi.stubEnv("SOAM_HOME", grid.home);
  const connection = await connect("Risk");
  onTestFinished(() => connection.close().finally(() => vi.unstubAllEnvs()));
  const runner = new RunnerClient(await connection.createSession());
  const live = { host: "127.0.0.1", port: await freePort(), key: randomBytes(32) };
  expect(await runner.survey({ live, linkWaitMs: 60_000 }, {})).toMatchObject({
    status: "ready",
    // Though the package has no module.
    codeVersion: expect.stringMatching(/^Risk.*[0-9a-f]{8}$/),
    linkProblem: expect.stringMatching(`port ${live.port}: .*ECONNREFUSED`),
  });
});

it("compares the hosts' Pythons and libraries", async () => {
  const older = folderOf({
    "sitecustomize.py": 'import platform\nplatform.python_version = lambda: "3.1.4"',
  });
  const extra = folderOf({ "Desk_Lib-1.0.dist-info/METADATA": "", "cloudpickle-0.1.dist-info/METADATA": "" });
  const cases = `local-02) export PYTHONPATH=${older} ;; local-03) export PYTHONPATH=${extra} ;;`;
  await grid.deploy("Uneven", byHost("python", cases, python));
  expect(await doctor(["Uneven"], { ...grid.env, SOAM_BRIDGE_NO_LIVE: "1" })).toMatchObject(
    says({
      "live-link": /^skipped: --no-live/,
      python: /^failed: The hosts have Python 3\.\d+ on local-01, local-03; 3\.1 on local-02\./,
      libraries:
        /^warning: .* 2 packages.*\ncloudpickle: [\d.]+ on local-01, local-02; 0\.1 on local-03\ndesk-lib: missing on local-01, local-02; 1\.0 on local-03$/,
    }),
  );
});

it("gives the fix for each fault of this machine, and skips what depends on it", async () => {
  expect(await doctor(["Risk"], {})).toMatchObject(
    says({ install: /^failed: SOAM_HOME is not set.*profile\.platform/, hosts: /^skipped/ }),
  );
  expect(await doctor([], { ...grid.env, BINARY_TYPE: "fail" })).toMatchObject(
    says({
      install: /^failed: .*BINARY_TYPE is "fail".*kernel.*\nexport BINARY_TYPE=linux-x86_64 PATH=/,
      logon: /^ok/,
    }),
  );
  expect(await doctor(["Risk"], { ...grid.env, CXX: "no-compiler" })).toMatchObject(
    says({ compiler: /^failed: .*Install g\+\+/, shim: /^skipped/, application: /^ok/, hosts: /^skipped/ }),
  );
  expect(
    await doctor([], { ...grid.env, SOAM_BRIDGE_SHIM: fileOf("shim.so", "not a library") }),
  ).toMatchObject(says({ shim: /^failed: Cannot load/ }));
  expect(
    await doctor(["Risk"], withCommands(grid, { soamreg: null, soamview: "echo Made-up refusal; exit 3" })),
  ).toMatchObject(
    says({
      commands: /^failed: .*soamreg/,
      logon: /^failed: .*Made-up refusal\nLog on with soamlogon/,
      application: /^skipped/,
    }),
  );
  expect(await doctor(["Risk"], { ...grid.env, SOAM_LOCAL_LOGON: "desk:other" })).toMatchObject(
    says({ connection: /^failed: .*SOAM_PASSWORD/ }),
  );
});

it("gives the fix for each fault of an application", async () => {
  expect(await doctor(["Rsk"])).toMatchObject(
    says({ application: /^failed: .*Did you mean Risk\?.*soam-bridge deploy/ }),
  );
  await grid.command(
    "soamdeploy",
    "add",
    "theirs",
    "-p",
    (await grid.json(["package", "X", "--allow", "exec", "--out", `${grid.home}/out`, "--json"])).archive,
    "-c",
    "/",
  );
  await grid.register({ name: "Theirs", packageName: "theirs", startCmd: "true" });
  expect(await doctor(["Theirs"])).toMatchObject(
    says({
      profile: /^warning: .*namespace/,
      package: /^ok/,
      hosts: /^skipped: The service is not the runner/,
    }),
  );
  await grid.command("soamdeploy", "remove", "theirs", "-c", "/", "-f");
  expect(await doctor(["Theirs"])).toMatchObject(says({ package: /^failed: .*no theirs.*Deploy again/ }));
  await grid.command("soamcontrol", "app", "disable", "Theirs", "-f");
  expect(await doctor(["Theirs"])).toMatchObject(
    says({ application: /^failed: .*soamcontrol app enable Theirs/ }),
  );
});

it("names the host whose Node is too old, and the one that lacks cloudpickle", async () => {
  const own = await startGrid({ hosts: 3, slots: 1 });
  onTestFinished(own.stop);
  const node = byHost("node", "local-03) echo v16.20.2; exit;;", process.execPath);
  await own.deploy(
    "Mixed",
    byHost("python", `local-02) exec '${await barePython({ cloudpickle: false })}' "$@";;`, python),
    "--node",
    node,
  );
  expect(await doctor(["Mixed"], own.env)).toMatchObject(
    says({
      "local-01": /^ok/,
      "local-02": /^failed: .*pip install cloudpickle/,
      "local-03": /^failed: Node v16\.20\.2 .* is too old.*--runner python/,
    }),
  );
  expect((await own.cli(["status", "Mixed"])).stdout).toMatch(/Cannot start +on local-03: Node v16/);
});

it("doubts the Node of a user's own service, and forgets a host's failure once it is deployed again", async () => {
  const deploy = (...flags) =>
    grid.json(["deploy", "Own", "--service", fixture("service.js"), "--json", ...flags]);
  const { package: name } = await deploy("--node", "/no/node");
  writeFileSync(join(grid.home, "work", `${name}.local-02.log`), "Made up: no Node.");
  expect(await doctor(["Own"])).toMatchObject(
    says({ hosts: /^warning: .*\/no\/node/, "local-02": /^failed: Made up/ }),
  );
  await deploy("--reset");
  expect(await doctor(["Own"])).not.toHaveProperty("local-02");
});

it("points to --runner python when no host answers and their logs are out of reach", async () => {
  const { stdout } = await grid.cli([
    "profile",
    "generate",
    "Silent",
    "--unset",
    "service.packageName",
    "--set",
    "service.startCmd=/bin/false",
  ]);
  await grid.command("soamreg", fileOf("silent.xml", stdout));
  expect(await doctor(["Silent", "--test-timeout", "1"])).toMatchObject(
    says({ hosts: /^failed: No host answered.*Node or glibc is too old.*--runner python/ }),
  );
});

it.each([
  [["Risk", "--live-address", "7400"], /a colon before it/],
  [["--conformance"], /needs --consumer/],
  [["Risk", "--conformance", "--consumer", "/A"], /leave out APP/],
  [["--consumer", "/A"], /needs --conformance/],
  [["--conformance", "--consumer", "/A", "--only", "sympin"], /Did you mean symping\?/],
])("counts %j as misuse", async (args, message) => {
  expect(soleError(await grid.cli(["doctor", ...args]), 2)).toMatch(message);
});

it("refuses to test conformance in a consumer that is in use, or with nowhere to report", async () => {
  const refusal = async (consumer, report) =>
    soleError(await grid.cli(["doctor", "--conformance", "--consumer", consumer, "--report", report]));
  expect(await refusal("/Risk", fileOf("report.json", ""))).toMatch(/already runs Risk/);
  expect(await refusal("/Free", "/no/such/folder/report.json")).toMatch(/Cannot write the report.*--report/);
});
