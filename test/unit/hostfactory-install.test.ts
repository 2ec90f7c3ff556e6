import { appendFileSync, chmodSync, existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { findConfDir, install } from "../../src/capacity/hostfactory/install.js";
import { PROVIDER_FORMAT } from "../../src/capacity/hostfactory/provider-state.js";
import { REQUESTOR_FORMAT } from "../../src/capacity/hostfactory/requestor-state.js";
import { stateFileOf } from "../../src/capacity/hostfactory/serve.js";
import { uninstall } from "../../src/capacity/hostfactory/uninstall.js";
import { listFiles } from "../../src/support/files.js";
import { folderOf } from "../support/files.js";
import { configOf, installPlugIn, QUIET, readJson } from "../support/hostfactory.js";

const TYPE = '[policy]\nmax_hosts = 2\n[[host_types]]\nname = "c4"\ncores = 4\nmemory_mib = 8000\n';
const PROVIDER = `${TYPE}[provider]\nsystem = "slurm"\ntemplate = "symphony-host"\nvalues = { egoTop = "/opt/ego" }\n`;
const DEMAND = `${TYPE}[demand]\nsystem = "slurm"\n`;
const REQUESTOR = `${DEMAND}[hostfactory]\nprovider = "cloud"\n`;
const INSTANCES = "providers/hostProviders.json";
const PLUGINS = "providerplugins/hostProviderPlugins.json";
const theirs = { name: "cloud", enabled: 1, plugin: "vendor", note: ["é", { kept: true }] };

/** A made-up site that has a provider already. */
const siteConf = (more = {}) =>
  folderOf({
    [INSTANCES]: JSON.stringify({ version: 1, comment: "ours", providers: [theirs] }),
    [PLUGINS]: JSON.stringify({
      providerplugins: [{ name: "vendor", enabled: 1, scriptPath: "/opt/vendor/" }],
    }),
    ...more,
  });

const installIn = async (confDir, role, toml, name = "risk") =>
  install({ role, name, confDir, config: await configOf(toml), flags: [], log: QUIET });

describe("installing", () => {
  it("keeps the site's registrations and their mode, and a second time keeps what the site changed", async () => {
    const conf = siteConf();
    chmodSync(join(conf, INSTANCES), 0o640);
    const { environment } = await installIn(conf, "provider", PROVIDER);
    const registered = readJson(conf, INSTANCES);
    expect(registered).toEqual({
      version: 1,
      comment: "ours",
      providers: [theirs, expect.objectContaining({ name: "risk", enabled: 1, plugin: "risk" })],
    });
    expect(statSync(join(conf, INSTANCES)).mode & 0o777).toBe(0o640);

    registered.providers[1].enabled = 0;
    writeFileSync(join(conf, INSTANCES), JSON.stringify(registered));
    writeFileSync(environment, "# the site's\n");
    await installIn(conf, "provider", PROVIDER);
    expect(readFileSync(join(conf, INSTANCES), "utf8")).toBe(JSON.stringify(registered));
    expect(readFileSync(environment, "utf8")).toBe("# the site's\n");
    expect(readJson(conf, PLUGINS).providerplugins.map(({ name }) => name)).toEqual(["vendor", "risk"]);
  });

  it("loses no entry when several installs run at once", async () => {
    const conf = siteConf();
    await Promise.all(["a", "b", "c"].map((name) => installIn(conf, "provider", PROVIDER, name)));
    expect(readJson(conf, INSTANCES).providers).toHaveLength(4);
  });

  it("registers a requestor with its providers, in the file that the site has", async () => {
    const conf = siteConf({ "hostRequestorPlugins.json": '{"requestorplugins": []}' });
    const { scripts } = await installIn(conf, "requestor", REQUESTOR);
    expect(readJson(conf, "hostRequestorPlugins.json").requestorplugins).toMatchObject([
      { scriptPath: scripts },
    ]);
    expect(readJson(conf, "requestors/hostRequestors.json").requestors).toMatchObject([
      { name: "risk", plugin: "risk", providers: ["cloud"], requestMode: "POLL" },
    ]);
    expect(await listFiles(scripts)).toEqual(["getDemandRequests.sh", "getReturnRequests.sh"]);
  });

  it.each([
    ["the name of the site's provider", {}, "provider", PROVIDER, "cloud", /already has a cloud/],
    ["the name of the site's plug-in", {}, "provider", PROVIDER, "vendor", /already has a vendor/],
    [
      "a damaged file",
      { [INSTANCES]: '{"providers": [,]}' },
      "provider",
      PROVIDER,
      "risk",
      /hostProviders.json/,
    ],
    [
      "a file with another list",
      { [INSTANCES]: '{"other": []}' },
      "provider",
      PROVIDER,
      "risk",
      /providers is missing/,
    ],
    [
      "a template without memory",
      {},
      "provider",
      PROVIDER.replace(/memory.*/, ""),
      "risk",
      /Give c4 a memory_mib/,
    ],
    ["a provider without its table", {}, "provider", REQUESTOR, "risk", /no \[provider\] table/],
    ["a requestor with no provider", {}, "requestor", DEMAND, "risk", /no provider is named for c4/],
    [
      "a misspelt type",
      {},
      "requestor",
      `${REQUESTOR}[hostfactory.templates.c44]`,
      "risk",
      /Did you mean c4/,
    ],
    [
      "types that look alike",
      {},
      "requestor",
      `${REQUESTOR}[[host_types]]\nname = "g"\ncores = 4\ngpus = 1`,
      "risk",
      /not in cores/,
    ],
  ])("refuses %s, and changes nothing", async (_, files, role, toml, name, message) => {
    const conf = siteConf(files);
    const contents = async () =>
      (await listFiles(conf))
        .filter((file) => !file.endsWith(".lock"))
        .map((file) => readFileSync(join(conf, file), "utf8"));
    const before = await contents();
    await expect(installIn(conf, role, toml, name)).rejects.toThrow(message);
    expect(await contents()).toEqual(before);
  });

  it("finds HostFactory's folder from EGO's, or says how to name it", () => {
    const top = folderOf({ "hostfactory/conf/x": "" });
    expect(findConfDir(undefined, { EGO_CONFDIR: join(top, "kernel/conf") })).toBe(
      join(top, "hostfactory/conf"),
    );
    expect(() => findConfDir(undefined, {})).toThrow("--conf-dir");
    expect(() => findConfDir(join(top, "none"), {})).toThrow("is not a folder");
  });
});

it("an installed script answers on stdout, and fails there with status 1", async () => {
  const { call, config, logs } = await installPlugIn(
    "provider",
    PROVIDER,
    { SOAM_PASSWORD: "made-up" },
    siteConf(),
  );
  expect(await call("getAvailableTemplates", {})).toMatchObject({
    exit: 0,
    templates: [{ templateId: "c4" }],
  });
  const failure = (pattern) => ({ exit: 1, message: expect.stringMatching(pattern) });
  const wanted = (templateId, machineCount) =>
    call("requestMachines", { template: { templateId, machineCount } });
  expect(await wanted("c44", "1")).toEqual(failure(/Did you mean c4/));
  expect(await wanted("c4", -1)).toEqual(failure(/machineCount must be a whole number/));
  expect(existsSync(join(logs, "soam-bridge-provider.log"))).toBe(true);
  expect(readFileSync(join(logs, "../providers/risk/environment.sh"), "utf8")).not.toContain("made-up");
  writeFileSync(config, "version = ");
  expect(await call("getAvailableTemplates", {})).toEqual(failure(/risk.toml:1/));
});

describe("uninstalling", () => {
  async function installed(role, more) {
    const confDir = siteConf(more);
    const place = {
      role,
      name: "risk",
      confDir,
      config: await configOf(role === "provider" ? PROVIDER : REQUESTOR),
    };
    const before = [INSTANCES, PLUGINS].map((file) => readJson(confDir, file));
    return { place, confDir, before, ...(await install({ ...place, flags: [], log: QUIET })) };
  }
  const contentOf = async (folder) =>
    (await listFiles(folder)).map((file) => [
      file,
      file.endsWith(".lock") || readFileSync(join(folder, file), "utf8"),
    ]);
  async function expectRefusal(place, message) {
    const before = await contentOf(place.confDir);
    await expect(uninstall(place)).rejects.toThrow(message);
    expect(await contentOf(place.confDir)).toEqual(before);
  }

  it("leaves the site as it was, and then finds nothing to remove", async () => {
    const { place, confDir, before } = await installed("provider");
    expect(await uninstall(place)).toMatchObject({ kept: [], borrowed: [] });
    expect([INSTANCES, PLUGINS].map((file) => readJson(confDir, file))).toEqual(before);
    expect(
      ["providers/risk", "providerplugins/risk"].filter((each) => existsSync(join(confDir, each))),
    ).toEqual([]);
    await expectRefusal(place, /has no provider risk/);
  });

  it("keeps what the site has edited or added", async () => {
    const { place, environment, scripts } = await installed("requestor");
    appendFileSync(environment, "export MORE=1\n");
    writeFileSync(join(scripts, "notes.txt"), "");
    expect(await uninstall(place)).toMatchObject({ kept: [environment] });
    expect(await listFiles(scripts)).toEqual(["notes.txt"]);
    expect(readJson(place.confDir, "requestors/hostRequestors.json").requestors).toEqual([]);
  });

  const type = { name: "c4", cores: 4, gpus: 0 };
  it.each([
    [
      "provider",
      { requests: [{ name: "risk-1", type, state: "ready", since: 1, jobId: "7" }] },
      "risk-1 (job 7)",
    ],
    ["requestor", { grants: [{ hostname: "a", state: "draining", since: 1 }] }, "a"],
    ["requestor", { ordered: [{ type: "c4", at: 1 }] }, "a c4 on order"],
  ])("refuses a %s that has %j, unless it is forced", async (role, held, host) => {
    const { place } = await installed(role);
    const state = stateFileOf(place.config, role);
    const format = role === "provider" ? PROVIDER_FORMAT : REQUESTOR_FORMAT;
    writeFileSync(state, JSON.stringify({ ...format.empty(), ...held }));
    await expectRefusal(place, `still has 1 host: ${host}.`);
    await expectRefusal({ ...place, config: await configOf(PROVIDER) }, /was not installed with/);
    expect(await uninstall({ ...place, force: true })).toMatchObject({ borrowed: [host], kept: [state] });
  });

  it("refuses the site's own plug-in, and one that the site's entries still name", async () => {
    const requestors = JSON.stringify({ requestors: [{ name: "symA", providers: ["cloud", "risk"] }] });
    const { place } = await installed("provider", { "requestors/hostRequestors.json": requestors });
    await expectRefusal({ ...place, name: "vendor", force: true }, /not soam-bridge's/);
    await expectRefusal({ ...place, force: true }, /symA .* has risk among its providers/);
  });
});
