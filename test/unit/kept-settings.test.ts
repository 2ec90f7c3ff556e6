// What one deploy keeps of the last, worked out from the profile alone.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { releaseMaker } from "../../src/cli/options/service.js";
import { withAddedService } from "../../src/deploy/added-service.js";
import { droppedParts, replacedKeys } from "../../src/deploy/dropped.js";
import { keepWarm } from "../../src/deploy/keep-warm.js";
import { writeRelease } from "../../src/deploy/release-folder.js";
import { profileDifference } from "../../src/profile/compare.js";
import { readProfile } from "../../src/profile/read.js";
import { parseAssignment, parseRemoval } from "../../src/profile/settings.js";
import { editionOf, findInstall } from "../../src/symphony/install.js";
import { fileOf, folderOf } from "../support/files.js";
import { fixture, scratch } from "../support/processes.js";

const tools = {
  shim: async () => fileOf("shim", ""),
  signal: new AbortController().signal,
  log: { info() {}, warn() {} },
};
const PYTHON = { python: "/opt/python", runner: "python" };

async function release({ set = [], unset = [], ...flags }, after?) {
  const given = { ...flags, set: set.map(parseAssignment), unset: unset.map(parseRemoval) };
  const make = await releaseMaker("Risk", given, undefined);
  return make(tools, scratch(), after && { xml: after.xml, isOurs: after.isOurs ?? true });
}

async function packaged(flags) {
  const folder = scratch();
  await writeRelease(await release(flags), folder, undefined);
  return folder;
}

const envOf = ({ xml }) => readProfile(xml).services[0].env;
const withoutRecord = ({ xml }) => ({ xml: xml.replace(/\s*<env name="SOAM_BRIDGE_DEPLOYED">.*/, "") });

describe("a deploy", () => {
  const flags = {
    ...PYTHON,
    preload: ["numpy"],
    set: [
      "service.env.TOKEN=<made up>",
      "resourceGroup=Gpu",
      "sessionTypes.Night.priority=4",
      "sessionTypes.*.taskRetryLimit=7",
    ],
    unset: ["sessionTypes.UnrecoverableNoHistoricalData"],
    settings: [fileOf("s.toml", "[sim]\nstartUpTimeout = 7")],
  };

  it("keeps every setting, and lists it without a variable's value", async () => {
    const first = await release(flags);
    const second = await release({ python: "/opt/python" }, first);
    expect(second.xml).toBe(first.xml);
    expect(second.kept).toEqual(
      expect.arrayContaining([
        ...["--runner python", "--preload numpy", "--set service.env.TOKEN=…", "--set sim.startUpTimeout=7"],
        ...["--unset sessionTypes.UnrecoverableNoHistoricalData", "--set consumer.resourceGroupName=Gpu"],
      ]),
    );
    expect(envOf(first).SOAM_BRIDGE_DEPLOYED).not.toContain("made");
    expect(await release(flags, second)).toMatchObject({ xml: first.xml });
    expect(await release({ ...PYTHON, reset: true }, first)).toMatchObject({
      xml: (await release(PYTHON)).xml,
      kept: [],
    });
  });

  it("needs only the setting to change one of a runner, unless its files are what it runs", async () => {
    const set = ["service.env.DESK=rates"];
    for (const runner of [
      PYTHON,
      { python: "/opt/python", allow: ["scaler", "exec"], node: "/opt/node" },
      { allow: ["shell"] },
    ]) {
      const first = await release(runner);
      expect((await release({ set }, first)).xml).toBe((await release({ ...runner, set }, first)).xml);
    }
    const withModule = await release({
      python: "/opt/python",
      module: fileOf("m.js", "export const a = 1;"),
    });
    await expect(release({ set }, withModule)).rejects.toThrow(/deployed with --module.*Give it again/);
  });

  it("finds the settings in a profile that soam-bridge 0.1.0 registered, and takes none of its defaults for one", async () => {
    const earlier = { xml: readFileSync(fixture("profile-0.1.0.xml"), "utf8") };
    const next = await release({ python: "/opt/python" }, earlier);
    expect(next.kept).toEqual([
      "--allow scaler,shell",
      "--node /opt/node",
      "--set sim.startUpTimeout=7",
      "--task-timeout 50",
    ]);
    expect(replacedKeys(next.earlier, next)).toEqual([]);
    expect(next.xml).toContain('name="CollectLater"');
    const without = await release({ python: "/opt/python", unset: ["sessionTypes.CollectLater"] }, next);
    expect((await release({ python: "/opt/python" }, without)).xml).not.toContain('name="CollectLater"');
  });

  it("gives an application of 0.1.0 today's defaults, and keeps the periods that its user chose", async () => {
    const xml = readFileSync(fixture("profile-0.1.0.xml"), "utf8")
      .replace('taskCleanupPeriod="100"', 'taskCleanupPeriod="250"')
      .replace(/<Type name="UnrecoverableAll[^>]*>/, "");
    // As when a folder that 0.1.0 packaged is deployed with a setting.
    const recorded = xml.replace("</osType>", '<env name="SOAM_BRIDGE_DEPLOYED">1</env></osType>');
    for (const earlier of [xml, recorded]) {
      const next = await release({ python: "/opt/python" }, { xml: earlier });
      const { standby, sessionTypes } = readProfile(next.xml);
      expect(standby).toBe(true);
      expect(
        sessionTypes.map((each) => [
          each.name,
          each.suspendGracePeriodSeconds,
          each.taskCleanupPeriodSeconds,
        ]),
      ).toEqual([
        ["RecoverableAllHistoricalData", 10, 250],
        ["RecoverableNoHistoricalData", 10, 5],
        ["UnrecoverableNoHistoricalData", 10, 5],
        ["CollectLater", 10, 5],
      ]);
      expect((await release({ python: "/opt/python" }, next)).xml).toBe(next.xml);
    }
  });

  it("keeps the values of 0.1.0 where a user has since chosen them, or an administrator", async () => {
    const first = await release({
      ...PYTHON,
      set: ["sessionTypes.*.taskCleanupPeriod=100"],
      unset: ["sessionTypes.CollectLater"],
    });
    const xml = first.xml
      .replace(' enableStandbyService="true"', "")
      .replace('suspendGracePeriod="10"', 'suspendGracePeriod="100"');
    expect(profileDifference(xml, (await release(PYTHON, { xml })).xml)).toEqual([]);
  });

  it("keeps slots on Developer Edition alone, and not in a release or against the user's choice", async () => {
    const markOf = (xml) => readProfile(xml).lowWaterMark;
    const home = folderOf({
      "conf/profile.soam": "",
      "conf/vem_resource.conf": "",
      "7.3.2/linux-x86_64/lib64/libsoambase.so": "",
    });
    vi.stubEnv("SOAM_HOME", home);
    onTestFinished(() => void vi.unstubAllEnvs());
    const first = await release(PYTHON);
    const xml = keepWarm(first, editionOf(findInstall()));
    expect([first.xml, keepWarm(first, "grid"), xml].map(markOf)).toEqual([1, 1, 0]);
    const second = await release(PYTHON, { xml });
    expect([second.xml, second.kept, replacedKeys(second.earlier, second)]).toEqual([first.xml, [], []]);
    expect(markOf(keepWarm(await release({ from: await packaged(PYTHON) }), "developer"))).toBe(0);
    for (const flags of [
      { ...PYTHON, set: ["consumer.taskLowWaterMark=1"] },
      { profile: fileOf("p.xml", first.xml) },
    ])
      expect(markOf(keepWarm(await release(flags), "developer"))).toBe(1);

    writeFileSync(join(home, "profile.platform"), "");
    expect(editionOf(findInstall())).toBe("grid");
    expect((await release(PYTHON, { xml })).kept).toEqual(["--set consumer.taskLowWaterMark=0"]);
  });

  it("lets a new value win, also a placeholder's, and an unset be repeated", async () => {
    const first = await release({ ...flags, set: [...flags.set, "onStartFailure=blockHost"] });
    const change = {
      ...PYTHON,
      set: ["sim.startUpTimeout=8", "onStartFailure=restartService"],
      unset: ["service.env.TOKEN"],
    };
    for (const earlier of [first, withoutRecord(first)]) {
      const second = await release(change, earlier);
      expect(second.xml).toMatch(/startUpTimeout="8"/);
      expect(second.xml).not.toMatch(/"blockHost"|name="TOKEN"/);
      expect((await release(change, second)).xml).toBe(second.xml);
    }
  });

  it("keeps an administrator's edits, even of elements that it does not know", async () => {
    const first = await release({ ...PYTHON, taskMemory: 64 });
    const xml = first.xml
      .replace(">64<", ">128<")
      .replace('"96"', '"1"')
      .replace("<SOAM ", '<Docker image="a"/><SOAM ');
    expect(profileDifference(xml, (await release(PYTHON, { xml })).xml)).toEqual([]);
  });

  it("keeps settings over the user's own profile, but follows that file's edits", async () => {
    const site = readFileSync(fixture("site-profile.xml"), "utf8");
    const first = await release({ profile: fileOf("p.xml", site), set: ["service.env.DESK=rates"] });
    const edited = fileOf("p.xml", site.replace("pricer_7", "pricer_8"));
    expect((await release({ profile: edited }, first)).xml).toBe(first.xml.replace("pricer_7", "pricer_8"));
    const copy = first.xml.replace(">rates<", ">credit<");
    expect((await release({ profile: fileOf("p.xml", copy) }, first)).xml).toBe(copy);
  });

  it("keeps nothing of a site's own service, and for an added one only its own settings", async () => {
    const site = { xml: withoutRecord(await release(flags)).xml, isOurs: false };
    expect((await release(PYTHON, site)).kept).toEqual([]);
    const added = await release({ ...PYTHON, addService: "Extra", taskMemory: 64 }, site);
    const both = { ...site, xml: withAddedService(site.xml, added.xml, "") };
    expect(await release({ ...PYTHON, addService: "Extra" }, both)).toMatchObject({
      xml: added.xml,
      kept: ["--task-memory 64M"],
    });
  });

  it("refuses a kept limit that would have no effect, and a record of a later format", async () => {
    const first = await release({ python: "/opt/python", taskTimeout: 5 });
    await expect(release(PYTHON, first)).rejects.toThrow(
      /needs the Node runner.*--unset service.env.SOAM_BRIDGE_TASK_TIMEOUT/s,
    );
    const later = { xml: first.xml.replace('DEPLOYED">1', 'DEPLOYED">2') };
    await expect(release(PYTHON, later)).rejects.toThrow(/format 2.*Upgrade.*--reset/);
  });

  it("names the files that it would drop", async () => {
    const include = [fileOf("rates & co.csv", ""), fileOf("kept.py", "")];
    const first = await release({ ...PYTHON, include, setupScript: fileOf("site.sh", "") });
    const second = await release({ ...PYTHON, include: include.slice(1) }, first);
    expect(droppedParts(second, second.earlier.record.parts)).toMatch(
      /: --include rates & co\.csv, --setup-script\. .*--reset/,
    );
  });
});

it("deploy --from keeps production's values over a later release's, and takes that release's other settings", async () => {
  const one = await packaged({
    ...PYTHON,
    taskMemory: 64,
    preload: ["one"],
    set: ["service.env.ONLY_FIRST=1"],
  });
  const two = await packaged({ ...PYTHON, taskMemory: 96, preload: ["two"] });
  const production = await release({ from: one, python: "/production/python", taskMemory: 4096 });
  const next = await release({ from: two }, production);
  expect(envOf(next)).toMatchObject({
    SOAM_BRIDGE_PYTHON: "/production/python",
    SOAM_BRIDGE_TASK_MEMORY: "4096",
    SOAM_BRIDGE_PRELOAD: "two",
    ONLY_FIRST: "1",
  });
  expect((await release({ from: two }, next)).xml).toBe(next.xml);
});
