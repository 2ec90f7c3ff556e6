// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are Symphony's variables
import { readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { withAddedService } from "../../src/deploy/added-service.js";
import { makeProfile } from "../../src/deploy/templates.js";
import { checkProfile } from "../../src/profile/check.js";
import { profileDifference } from "../../src/profile/compare.js";
import { parseXml } from "../../src/profile/parse.js";
import { readProfile } from "../../src/profile/read.js";
import { parseAssignment, parseRemoval, parseSettings } from "../../src/profile/settings.js";
import { viewProfile } from "../../src/profile/view.js";
import { fileOf } from "../support/files.js";
import { fixture, root } from "../support/processes.js";

const SITE = fixture("site-profile.xml");
const site = readFileSync(SITE, "utf8");
const settingsOf = (words) =>
  words.map((word) => (word.includes("=") ? parseAssignment(word) : parseRemoval(word)));
const generate = async (kind, ...words) => (await makeProfile("Risk", { kind }, settingsOf(words))).xml;
const edit = async (file, ...words) =>
  (await makeProfile("Rates", { kind: "plain", file }, settingsOf(words))).xml;
const view = (xml) => viewProfile(parseXml(xml, "test").root);
const findings = (xml) => checkProfile(parseXml(xml, "test"));

it.each(["runner", "node", "python"])(
  "makes a %s profile with five session types, that blocks no host",
  async (kind) => {
    const xml = await generate(kind);
    expect(findings(xml)).toEqual([]);
    const types = Object.entries(view(xml).sessionTypes).map(([name, type]) => [
      name,
      type.recoverable,
      type.persistTaskHistory,
      type.abortSessionIfClientDisconnect,
    ]);
    expect(types).toEqual([
      ["RecoverableAllHistoricalData", true, "all", true],
      ["RecoverableNoHistoricalData", true, "none", true],
      ["UnrecoverableAllHistoricalData", false, "all", true],
      ["UnrecoverableNoHistoricalData", false, "none", true],
      ["CollectLater", true, "all", false],
    ]);
    expect(new Set(readProfile(xml).services[0].rules.map((rule) => rule.actionOnSI))).toEqual(
      new Set(["restartService", "keepAlive", undefined]),
    );
    expect(view(xml).sim.blockHostOnTimeout).toBe(false);
    expect(new Set(xml.match(/(?<=\$\{)\w+/g))).toEqual(
      new Set(["SOAM_HOME", "SOAM_DEPLOY_DIR", "EGO_SHARED_TOP"]),
    );
  },
);

it.each([
  ["node", ["RecoverableAllHistoricalData", "CollectLater"]],
  ["runner", ["RecoverableAllHistoricalData"]],
])("adds with a %s service the session types that its clients use", async (kind, expected) => {
  const site = await generate("node", "serviceName=Site", "sessionTypes.*");
  const merged = withAddedService(site, await generate(kind), "RecoverableAllHistoricalData");
  expect(readProfile(merged).sessionTypes.map(({ name }) => name)).toEqual(expected);
});

it("names Symphony's API for the Python that is given, or asks for its version", async () => {
  const pythonPath = async (...words) =>
    readProfile(await generate("python", ...words)).services[0].env.PYTHONPATH;
  expect(await pythonPath(`python=${fileOf("python", "#!/bin/sh\necho Python 3.10.4")}`)).toContain(
    "lib64/pythonapi_3.10.0:",
  );
  expect(await pythonPath("python=/hosts/only/python3.8")).toContain("pythonapi_3.8.0:");
  await expect(pythonPath("python=/hosts/only/python")).rejects.toThrow(/--set pythonVersion=/);
});

it("gives the set-up guide's PickleRunner from the example settings", async () => {
  const settings = parseSettings(readFileSync(join(root, "examples/pickle-runner.toml"), "utf8"), "example");
  const { xml } = await makeProfile("PickleRunner", { kind: "python" }, settings);
  const { consumer, sim, services, sessionTypes } = view(xml);
  expect(consumer).not.toHaveProperty("enableStandbyService");
  expect(
    Object.values(sessionTypes).flatMap((type) => [type.suspendGracePeriod, type.taskCleanupPeriod]),
  ).toEqual(Array(8).fill(100));
  expect([consumer.consumerId, sim.blockHostOnTimeout]).toEqual(["/PickleRunner", true]);
  const { packageName, startCmd, env, control } = services.PickleRunnerService;
  expect([packageName, Object.keys(env)]).toEqual(["PickleRunnerService", ["LD_LIBRARY_PATH", "PYTHONPATH"]]);
  expect(startCmd).toMatch(/\/python3\.8 \$\{SOAM_DEPLOY_DIR\}\/pickle_runner\.py$/);
  expect(Object.values(control).map(({ exit }) => exit?.actionOnSI)).toEqual([
    ...["blockHost", "blockHost", "blockHost", "blockHost", "restartService", "restartService", undefined],
  ]);
  const invoke = parseXml(xml, "test").root.descend("Service", "Control", "Method")[4];
  expect(invoke.children.map((rule) => `${rule.name}${rule.get("controlCode") ?? ""}`)).toEqual([
    ...["Timeout", "Exit", "Return0", "Return5", "Exception0", "Exception0"],
  ]);
});

describe("settings", () => {
  const EVERY_PART = {
    consumer: {
      ...{ consumerId: "/Desks/Risk", resourceGroupName: "Gpu Cpu", resReq: "select(mem<8 && !mg)" },
      ...{
        taskHighWaterMark: 1,
        taskLowWaterMark: 0.5,
        workloadType: "made-up",
        collectTaskMetricsInterval: 30,
        preStartApplication: true,
        numOfSlotsForPreloadedServices: 8,
      },
      "@siteColour": "green",
    },
    ssm: {
      startUpTimeout: 30,
      balanceSessionAssignment: false,
      boundaries: {
        AvailableMemory: { BEV_SEVERE: 30 },
        ProcessMemory: { BEV_HALT: 1, MaxSizeReference: 64, BEV_PROACTIVE: 9 },
      },
    },
    sim: { startUpTimeout: 5 },
    history: { path: "${EGO_SHARED_TOP}/history" },
    paging: { tasksInput: { diskSpace: 2 ** 40 }, commonDataUpdates: { blockSize: 1 } },
    sessionTypes: {
      RecoverableNoHistoricalData: { priority: 7, reclaimGracePeriod: 60, discardResultsOnDelivery: true },
      "v1.2": { serviceName: "Second", taskRetryLimit: 0 },
    },
    services: {
      SoamBridgeRunner: {
        env: { "a.b": "c=d" },
        control: {
          Invoke: {
            timeout: { duration: 600 },
            fatal: { 3: { actionOnSI: "blockHost", actionOnWorkload: "fail" } },
          },
        },
      },
      Second: { startCmd: "/opt/second --fast", env: { HOME: "${SOAM_HOME}" } },
    },
  };

  it("can set every part, and keep the elements in Symphony's order", async () => {
    const { xml, warnings } = await makeProfile(
      "Risk",
      { kind: "runner" },
      parseSettings(JSON.stringify(EVERY_PART), "a.json"),
    );
    expect(view(xml)).toMatchObject(EVERY_PART);
    expect(warnings).toEqual([
      expect.stringMatching(/^a\.json: consumer\.@siteColour: siteColour is not a known attribute/),
    ]);
    expect(xml).toContain('taskHighWaterMark="1.0" taskLowWaterMark="0.5"');
    expect(xml).toMatch(
      /ProcessMemory">\s+<param .*\s+<event name="BEV_PROACTIVE".*\s+<event name="BEV_HALT"/,
    );
    const { SoamBridgeRunner, Second } = view(xml).services;
    expect([SoamBridgeRunner.default, Second.control.Register]).toEqual([
      true,
      SoamBridgeRunner.control.Register,
    ]);
  });

  it("mean the same as TOML, as JSON and on the command line", async () => {
    const toml =
      'resourceGroup = "Gpu"\nunset = ["history"]\n[sessionTypes."*"]\nrecoverable = false\n[service.env]\nN = 4\n';
    const json =
      '{"resourceGroup": "Gpu", "history": null, "sessionTypes.*.recoverable": false, "service": {"env": {"N": 4}}}';
    const expected = await generate(
      "node",
      "resourceGroup=Gpu",
      "history",
      "sessionTypes.*.recoverable=false",
      "service.env.N=4",
    );
    for (const text of [toml, json])
      expect((await makeProfile("Risk", { kind: "node" }, parseSettings(text, "file"))).xml).toBe(expected);
    expect(
      profileDifference(await generate("node"), expected).filter((line) => line.startsWith("+")),
    ).toHaveLength(5);
    expect(view(expected).history).toBeUndefined();
  });

  it("keep a JSON number as it is written, and take a control code by its value", async () => {
    const json =
      '{"service": {"env": {"V": 3.10}, "control": {"Invoke": {"failure": {"00": {"actionOnSI": "blockHost"}}}}}, "resourceGroup": null}';
    const { consumer, services } = view(
      (await makeProfile("Risk", { kind: "node" }, parseSettings(json, "file"))).xml,
    );
    expect([services.RiskService.env.V, consumer.resourceGroupName]).toEqual(["3.10", undefined]);
    expect(services.RiskService.control.Invoke.failure).toEqual({
      0: { actionOnSI: "blockHost", actionOnWorkload: "retry" },
    });
  });

  it("rebuild a profile from what profile show prints", async () => {
    const full = await generate("runner", "services.Second.startCmd=/x");
    const settings = parseSettings(JSON.stringify(view(full)), "shown");
    const { xml } = await makeProfile(
      "Risk",
      { kind: "plain", file: fileOf("empty.xml", "<Profile/>") },
      settings,
    );
    expect(profileDifference(full, xml)).toEqual([]);
  });

  it.each([
    ["resourceGrup=x", /Did you mean resourceGroup\?/],
    ["startCmd=x", /Did you mean service\.startCmd\?/],
    ["consumer.resreq=x", /Did you mean consumer\.resReq\?/],
    ["pythn=x", /Did you mean python\?/],
    ["service.control.Invok.exit.actionOnSI=x", /Did you mean service\.control\.Invoke\.exit\.actionOnSI\?/],
    ["ssm.boundaries.AvailableMemory.BEV_HLT=1", /Did you mean .*BEV_HALT\?/],
    [
      "sessionTypes.RecoverableAllHistoricalDat.priority=2",
      /Did you mean RecoverableAllHistoricalData\?.*\.name=/,
    ],
    ["sessionTypes.Nothing", /there is no Nothing/],
    ["service.env.SOAM_BRIDGE_PYTHN", /Did you mean service\.env\.SOAM_BRIDGE_PYTHON\?/],
    ["constructor=1", /There are: version, consumer/],
    ["ssm=3", /needs one more word/],
    ["service.env.a.b=1", /double quotes/],
    ['consumer."@a b"=1', /cannot name an attribute/],
    ["sessionTypes.*.priority=0", /^--set sessionTypes\.\*\.priority: priority is "0".* 1 to 10000\.$/],
    ["packageName=my-package", /hyphen.*my_package/],
    ["services.Second.description=x", /needs osTypes/],
    ["consumer.applicationName=Other", /names the application Other, not Risk/],
    ["service.env.A=\u0001", /control character/],
  ])("refuse %j", async (word, message) => {
    await expect(generate("runner", word)).rejects.toThrow(message);
  });

  it.each([
    ["pythonVersion = 3.10", /pythonVersion is text.* 3\.1\. Put it in quotes/],
    ['\n\na = "open', /^file:3:\d+: /],
    ['{\n"a": 1,\n}', /^file:3:1: .*no comma after the last/],
    ['resourceGroup = ["A", "B"]', /must be text in quotes/],
    ['{"service": {}, "sim": {},\n "service": {}}', /^file:2:2: "service" comes twice/],
    ['unset = "history"', /must be a list/],
  ])("refuse the file %j", async (text, message) => {
    await expect(async () =>
      makeProfile("Risk", { kind: "python" }, parseSettings(text, "file")),
    ).rejects.toThrow(message);
  });

  it("carry any text through the XML unchanged", async () => {
    const awkward = fc.constantFrom(
      "&amp;",
      "&#60;",
      "<",
      "]]>",
      '"',
      "'",
      "$&",
      "{{node}}",
      "@AB@",
      "CD@",
      "##X1##",
      " ",
      "\t",
      "\r\n",
      "é",
      "<!DOCTYPE",
      "--",
      "${SOAM_HOME}",
    );
    await fc.assert(
      fc.asyncProperty(fc.array(awkward), async (parts) => {
        const text = parts.join("");
        const xml = await generate(
          "runner",
          `python=/${text}/python`,
          `service.env.TEXT=${text}`,
          `service.workDir=${text}`,
        );
        expect(view(xml).services.SoamBridgeRunner).toMatchObject({
          workDir: text,
          env: { TEXT: text, SOAM_BRIDGE_PYTHON: `/${text}/python` },
        });
        expect(findings(xml)).toEqual([]);
      }),
      { seed: 20261225 },
    );
  });

  it("refuse text that would not stay one word of a start command", async () => {
    const words = ["pythonVersion=3.8", "python=/my env/python; reboot"];
    await expect(generate("python", ...words)).rejects.toThrow(/^--set python: .* would not stay one word/);
    expect(await generate("python", ...words, "service.startCmd=/opt/start")).toContain(
      'startCmd="/opt/start"',
    );
  });
});

describe("a user's own file", () => {
  it("changes only where it is told to, and keeps comments and what is unknown", async () => {
    expect(await edit(SITE)).toBe(site);
    expect(
      await edit(
        SITE,
        "consumer.siteColour=it's red",
        "service.env.DESK=Genève",
        "history.lastingPeriod=1",
        "services.Curves.packageName",
      ),
    ).toBe(
      site
        .replace("'green'", "'it&apos;s red'")
        .replace(">Zürich<", ">Genève<")
        .replace(' packageName="curves.v2"', "")
        .replace("hosts. -->", 'hosts. -->\n\t\t<DataHistory lastingPeriod="1"/>'),
    );
  });

  it("keeps its namespace prefix, and is declared as the UTF-8 that it becomes", async () => {
    const prefixed = site
      .replace(/<(\/?)(?=[a-z])/gi, "<$1p:")
      .replace("xmlns=", "xmlns:p=")
      .replace("UTF-8", "ISO-8859-1");
    const xml = await edit(fileOf("a.xml", Buffer.from(`\n${prefixed}`, "latin1")), "service.env.NEW=1");
    expect(xml).toMatch(
      /^<\?xml version="1.0" encoding="UTF-8".*>Zürich<\/p:env>\s+<p:env name="NEW">1<\/p:env>/s,
    );
  });

  it("moves the default to another service", async () => {
    const { services } = readProfile(await edit(SITE, "services.Curves.default=true"));
    expect(services.map(({ isDefault }) => isDefault)).toEqual([true, false]);
  });

  it("has its placeholders filled, in three forms, but not in comments", async () => {
    const template = site
      .replace("/Desks/Rates", "##DESK_PATH##")
      .replace('"90"', '"@SECONDS@"')
      .replace(">Zürich<", "><![CDATA[<{{city}}>]]><");
    const file = fileOf(
      "template.xml",
      template.replace("Made up", "{{untouched}}").replace("7.3.1", "{{versoin}}"),
    );
    const filled = ["DESK_PATH=/A", "SECONDS=5", "city=]]>"];
    expect(view(await edit(file, ...filled, "versoin=7"))).toMatchObject({
      ...{ version: "7", consumer: { consumerId: "/A" }, sim: { startUpTimeout: 5 } },
      services: { Pricer: { env: { DESK: "<]]>>" } } },
    });
    await expect(edit(file, ...filled)).rejects.toThrow(
      /template\.xml:3:71: \{\{versoin\}\} is not filled\. Did you mean version\?/,
    );
    await expect(edit(file, "SECOND=5")).rejects.toThrow(/Did you mean SECONDS\?/);
  });
});
