// Releases for administrators, and a service in an application that is the site's own.
import { appendFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { connect, Pool } from "soam-bridge";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { withAddedService, withoutAddedService } from "../../src/deploy/added-service.js";
import { profileDifference } from "../../src/profile/compare.js";
import { soleError } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { pythonOf, startGrid } from "../support/grid.js";
import { cli, fixture, run, scratch } from "../support/processes.js";
import { startBridge, startScaler } from "../support/scaler.js";
import { freshService } from "../support/services.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  grid = await startGrid();
  process.env.SOAM_HOME = grid.home;
});
afterAll(() => grid.stop());

const registered = (name) => grid.command("soamview", "app", name, "-p");
const packagesOf = async (consumer) =>
  (await grid.command("soamdeploy", "view", "-c", consumer)).trim().split("\n").slice(1);
const script = (folder, name, ...args) => run(join(folder, name), args, { env: grid.env });
const refusedWith = (message) => ({ status: 1, stderr: expect.stringMatching(message) });

async function pack(name, ...flags) {
  const folder = join(scratch(), "a release");
  return { folder, ...(await grid.json(["package", name, "--out", folder, "--json", ...flags])) };
}

describe("the scripts of package --out", () => {
  const NAME = 'Desk $(x) "1"';
  const version = (text) =>
    pack(NAME, "--allow", "shell", "--consumer", "/Desk", "--include", fileOf("version", text));
  const running = async () =>
    (await grid.cli(["run", NAME, "--shell", "--", 'cat "$SOAM_BRIDGE_PACKAGE/version"'])).stdout;

  it("install, and back out step by step, with Symphony's commands alone", async () => {
    const [first, second] = await Promise.all([version("1"), version("2")]);
    expect(await script(first.folder, "back-out.sh")).toMatchObject(
      refusedWith(/install\.sh has not run here/),
    );
    expect((await script(first.folder, "install.sh")).status).toBe(0);
    expect(await script(first.folder, "install.sh")).toMatchObject(
      refusedWith(/installed from here already/),
    );

    const connection = await connect(NAME);
    onTestFinished(() => connection.close());
    await connection.createSession();
    expect(await script(second.folder, "install.sh")).toMatchObject(refusedWith(/has open sessions/));
    expect((await script(second.folder, "install.sh", "--force")).status).toBe(0);
    expect(await running()).toBe("2");

    expect(await script(first.folder, "back-out.sh")).toMatchObject(refusedWith(/has been changed since/));
    expect((await script(second.folder, "back-out.sh")).status).toBe(0);
    expect([await running(), await packagesOf("/Desk")]).toEqual([
      "1",
      [expect.stringContaining(first.package)],
    ]);
    expect((await script(first.folder, "back-out.sh")).status).toBe(0);
    expect([await grid.status(NAME), await packagesOf("/Desk")]).toEqual([undefined, []]);
  });

  it("replace the site's own service only with --force", async () => {
    const { name, connection } = await freshService(grid);
    await connection.close();
    const before = await registered(name);
    const { folder } = await pack(name, "--allow", "exec");
    expect(await script(folder, "install.sh")).toMatchObject(refusedWith(/a service of its own/));
    expect([await registered(name), await packagesOf(`/${name}`)]).toEqual([before, []]);
    expect((await script(folder, "install.sh", "--force")).status).toBe(0);
  });

  it("drop an earlier deploy's settings and files only with --reset", async () => {
    await grid.json([
      "deploy",
      "Set",
      "--allow",
      "exec",
      "--task-timeout",
      "5",
      "--include",
      fileOf("a b", ""),
      "--json",
    ]);
    const { folder, profile } = await pack("Set", "--allow", "exec");
    expect(await script(folder, "install.sh", "--force")).toMatchObject(
      refusedWith(/would drop .*: --include a b, service\.env\.SOAM_BRIDGE_TASK_TIMEOUT\. .*--reset/),
    );
    expect((await script(folder, "install.sh", "--reset")).status).toBe(0);
    expect(await registered("Set")).toBe(readFileSync(profile, "utf8"));
  });

  it("refuse altered files, and change nothing", async () => {
    const { folder, archive } = await version("3");
    appendFileSync(archive, "x");
    expect(await script(folder, "install.sh")).toMatchObject(refusedWith(/changed since it was packaged/));
    expect([await grid.status(NAME), await packagesOf("/Desk")]).toEqual([undefined, []]);
  });
});

it("gives production its own settings, and the very archive that was tested", async () => {
  const tested = await pack(
    "Promoted",
    "--python",
    "/test/python",
    "--consumer",
    "/Test",
    "--task-timeout",
    "5",
  );
  const flags = ["--python", pythonOf("newest"), "--consumer", "/Production", "--task-memory", "4G"];
  const promoted = await pack("Promoted", "--from", tested.folder, ...flags);
  expect(readFileSync(promoted.archive).equals(readFileSync(tested.archive))).toBe(true);
  expect(readFileSync(join(promoted.folder, "install.sh"), "utf8")).toContain("\nCONSUMER=/Production\n");
  expect(await grid.json(["deploy", "Promoted", "--from", tested.folder, ...flags, "--json"])).toMatchObject({
    package: tested.package,
    consumer: "/Production",
  });
  expect(await registered("Promoted")).toBe(readFileSync(promoted.profile, "utf8"));
});

describe("a service in the site's own application", () => {
  it("is added, selected, replaced and removed, and the site's own goes on as it was", async () => {
    const { name, connection } = await freshService(grid);
    await connection.close();
    const before = await registered(name);
    const add = (...flags) => grid.json(["deploy", name, "--add-service", ...flags, "--json"]);
    await add("--allow", "exec");
    const { test } = await add("--allow", "exec,scaler", "--python", pythonOf("newest"));
    expect(test.python).toMatch(/^3\./);
    await add("Second", "--allow", "shell", "--set", "service.env.WHO=second");
    expect(
      profileDifference(before, await registered(name)).filter(
        (line) => !/^\+ Service\[(SoamBridgeRunner|Second)\]/.test(line),
      ),
    ).toEqual([]);

    expect(
      (await grid.cli(["run", name, "--service", "SoamBridgeRunner", "--", "echo", "hello"])).stdout,
    ).toBe("hello\n");
    const pool = await Pool.connect(name, { serviceName: "Second" });
    expect(String((await pool.shell("echo $WHO")).stdout)).toBe("second\n");
    await pool.close();
    const scaler = await startScaler("newest");
    const refusal = async (service) =>
      soleError(await grid.cli(["cluster", scaler.address, name, "-n", "1", "--service", service]));
    expect(await Promise.all([refusal("Second"), refusal("Secnod")])).toEqual([
      expect.stringMatching(/allows only shell/),
      expect.stringMatching(/Did you mean Second/),
    ]);
    const bridge = await startBridge(grid, scaler.address, name, "-n", "1");
    expect(await scaler.client("show(client.submit(abs, -1).result())").shown()).toEqual([1]);
    await bridge.stop();

    for (const args of [
      ["deploy", name, "--allow", "exec"],
      ["undeploy", name],
      ["undeploy", name, "--service", `${name}Service`],
      ["deploy", name, "--allow", "exec", "--add-service", `${name}Service`],
    ])
      expect(soleError(await grid.cli(args))).toMatch(/--force|not one that soam-bridge added/);
    for (const service of ["Second", "SoamBridgeRunner"])
      await grid.json(["undeploy", name, "--service", service, "--json"]);
    expect([await registered(name), await packagesOf(`/${name}`)]).toEqual([`${before}\n`, []]);
  });

  it("goes in by script only into the profile that it was packaged for, and by deploy --from into any", async () => {
    const { name, connection } = await freshService(grid);
    await connection.close();
    const before = await registered(name);
    const { folder } = await pack(
      name,
      "--allow",
      "exec",
      "--add-service",
      "--into",
      fileOf("site.xml", before.replaceAll("\n", "\r\n")),
    );
    expect((await script(folder, "install.sh")).status).toBe(0);
    expect((await grid.cli(["run", name, "--service", "SoamBridgeRunner", "--", "true"])).status).toBe(0);
    expect((await script(folder, "back-out.sh")).status).toBe(0);
    expect(await registered(name)).toBe(before);

    await grid.command("soamcontrol", "app", "disable", name, "-f");
    expect(await script(folder, "install.sh", "--force")).toMatchObject(refusedWith(/is disabled/));
    await grid.registerService(name, { env: { EDITED: "since" } });
    expect(await script(folder, "install.sh")).toMatchObject(refusedWith(/its changes would be lost/));
    await grid.json(["deploy", name, "--from", folder, "--json"]);
    expect(await registered(name)).toMatch(/EDITED.*SoamBridgeRunner/s);
  });

  it("is told from a service that soam-bridge deployed as the application's own", async () => {
    const own = (text) => ["Both", "--allow", "exec", "--include", fileOf("version", text)];
    for (const text of ["1", "2"]) await grid.json(["deploy", ...own(text), "--json"]);
    const kept = await packagesOf("/Both");
    expect(soleError(await grid.cli(["deploy", "Both", "--add-service", "--allow", "shell"]))).toMatch(
      /SoamBridgeRunner is not one that soam-bridge added/,
    );
    await grid.json(["deploy", "Both", "--add-service", "Extra", "--allow", "shell", "--json"]);
    const elsewhere = { env: { ...grid.env, SOAM_BRIDGE_STATE: scratch() } };
    expect(soleError(await cli(["deploy", ...own("3")], elsewhere))).toMatch(/would drop Extra/);
    expect(await script((await pack(...own("3"))).folder, "install.sh")).toMatchObject(
      refusedWith(/would drop a service/),
    );
    await grid.json(["undeploy", "Both", "--service", "Extra", "--json"]);
    expect(await packagesOf("/Both")).toEqual(kept);
  });

  it.each([
    [["deploy", "Absent", "--add-service", "--allow", "exec"], /Absent is not registered/],
    [
      ["deploy", "Absent", "--add-service", "--allow", "exec", "--set", "resourceGroup=G"],
      /more than the added service/,
    ],
    [
      ["package", "Absent", "--add-service", "--allow", "exec", "--out", "/no/where"],
      /--add-service and --into go together/,
    ],
  ])("refuses %j", async (args, message) => {
    expect(soleError(await grid.cli(args))).toMatch(message);
  });

  it("keeps every byte of a profile that it does not know, and a lone service stays the default", async () => {
    const own = (await grid.cli(["profile", "generate", "Rates", "--set", "service.env.SOAM_BRIDGE_ADDED=1"]))
      .stdout;
    const site = readFileSync(fixture("site-profile.xml"), "utf8");
    const type = /\s*<Type name="Recov[^>]*>/;
    expect(
      withoutAddedService(
        withAddedService(site, own, "RecoverableAllHistoricalData"),
        "SoamBridgeRunner",
      ).replace(type, ""),
    ).toBe(site);
    const lone = site
      .replace(/<Service name="Curves".*?<\/Service>/s, "")
      .replace(' default="true"', "")
      .replace(/<SessionTypes>.*<\/SessionTypes>/s, "");
    expect(withAddedService(lone, own, "RecoverableAllHistoricalData")).toMatch(
      /<\/SOAM>\s*<SessionTypes>\s*<Type name="Recov.*name="Pricer" packageName="pricer_7" default="true">/s,
    );
  });
});
