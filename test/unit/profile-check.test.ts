// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are Symphony's variables
import { readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { checkProfile } from "../../src/profile/check.js";
import { coldStartWarning } from "../../src/profile/cold-starts.js";
import { formatFinding, InvalidXml } from "../../src/profile/findings.js";
import { checkApplicationName, isPackageName, isPackageOf, packageNameFor } from "../../src/profile/names.js";
import { parseXml } from "../../src/profile/parse.js";
import { readProfile } from "../../src/profile/read.js";
import { viewProfile } from "../../src/profile/view.js";
import { writeXml } from "../../src/profile/xml.js";
import { decodeText } from "../../src/support/text-file.js";
import { soleError } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { cli, fixture } from "../support/processes.js";

const SITE = fixture("site-profile.xml");
const site = readFileSync(SITE, "utf8");
const view = (xml) => viewProfile(parseXml(xml, "f").root);

function report(xml) {
  try {
    return checkProfile(parseXml(xml, "f")).map((finding) => formatFinding("f", finding));
  } catch (error) {
    if (!(error instanceof InvalidXml)) throw error;
    return error.findings.map((finding) => formatFinding("f", finding));
  }
}

/** What a change to the fixture adds to its own two warnings. */
const causedBy = (from, to) =>
  report(site.replace(from, to)).filter((line) => !/siteColour|SiteAudit/.test(line));

it("only warns of what it does not know", () => {
  expect(report(site)).toEqual([
    expect.stringMatching(/^f:5:58: warning: siteColour is not a known attribute of Consumer/),
    expect.stringMatching(/^f:8:3: warning: SiteAudit is not a known element of SOAM/),
  ]);
});

it.each([
  [
    "element order",
    /(\t<SOAM>.*<\/SOAM>\n)(.*<\/SessionTypes>\n)/s,
    "$2$1",
    /^f:9:2: error: SOAM must come before SessionTypes/,
  ],
  [
    "no default among several services",
    ' default="true"',
    "",
    /^f:16:2: error: None of the 2 services is the default/,
  ],
  [
    "two defaults",
    '"Curves"',
    '"Curves" default="1"',
    /^f:16:25: error: Curves is the default service already/,
  ],
  [
    "a session type naming no service",
    'serviceName="Pricer"',
    'serviceName="Pricr"',
    /^f:11:39: error: .*no service here\. Did you mean Pricer\?/,
  ],
  [
    "a variable that Developer Edition leaves empty",
    "/curves",
    "/${VERSION_NUM}",
    /^f:14:31: warning: Developer Edition .*VERSION_NUM/,
  ],
  ["a misspelt variable", ">Zürich<", ">${SOAM_HOM}<", /^f:20:22: warning: .*Did you mean SOAM_HOME\?/],
  ["a package name with a hyphen", "pricer_7", "pricer-7", /^f:16:40: error: .*has a hyphen.*Use pricer_7/],
  ["a package folder with no package", ' packageName="curves.v2"', "", /^f:14:31: warning: .*no packageName/],
  ["a repeated name", '"Curves"', '"Pricer"', /^f:16:2: error: Service Pricer comes twice/],
  ["a value out of range", '"5"', '"10001"', /^f:11:26: error: .*from 1 to 10000/],
  ["a flag that is no boolean", 'priority="5"', 'recoverable="yes"', /error: .*true or false/],
  ["a misspelt attribute", "priority", "priorty", /^f:11:26: warning: .*Did you mean priority\?/],
  [
    "a missing attribute",
    ' consumerId="/Desks/Rates"',
    "",
    /^f:4:2: error: Consumer needs the attribute consumerId/,
  ],
  [
    "a period in milliseconds",
    'priority="5"',
    'suspendGracePeriod="60000"',
    /warning: .*in seconds.*give 60\./,
  ],
  ["a high-water mark other than 1", "resReq=", 'taskHighWaterMark="2" resReq=', /warning: .*fixed/],
  ["a low-water mark above 1", "resReq=", 'taskLowWaterMark="1.5" resReq=', /warning: .*above 1/],
  ["no time for the session manager to start", "<SIM", '<SSM startUpTimeout="0"/><SIM', /error: .*1 or more/],
  ["a reserved name", '"Rates"', '"all"', /^f:4:12: error: .*reserved/],
  ["a MapReduce section", "<SessionTypes>", "<MapReduce/><SessionTypes>", /warning: .*MapReduce/],
  ["no namespace", / xmlns="[^"]*"/, "", /^f:3:1: warning: .*namespace/],
  ["an unfilled placeholder", '"90"', '"@SECONDS@"', /^f:7:8: error: @SECONDS@ is not filled/],
  [
    "hosts that a bad start would block",
    "</osTypes>",
    '</osTypes><Control><Method name="Register"><Exit actionOnSI="blockHost"/></Method></Control>',
    /warning: With blockHost/,
  ],
  [
    "a blank line before the declaration",
    /^/,
    "\n",
    /^f:1:1: warning: Blanks or blank lines come before the XML declaration/,
  ],
  [
    "a comment before the declaration",
    /^/,
    "<!-- -->\n",
    /^f:2:1: error: The XML declaration must come first/,
  ],
  ["a bare ampersand", "&amp;&amp;", "&&", /^f:5:41: error: Write "&" as &amp;/],
  ["a bare less-than sign", "&gt;", "<", /^f:5:31: error: .*&lt;/],
  ["curly quotes", '"90"', "“90”", /^f:7:\d+: error: .*curly quotes/],
  ["a tag that is not closed", "</SOAM>", "", /^f:24:1: error: .*'SOAM' \(opened in line 6/],
  ["a file that was cut short", /<env.*/s, "", /^f:19:\d+: error: .*cut short/],
  ["two roots", /$/, "<Profile/>", /^f:25:\d+: error: /],
  [
    "a DTD",
    "<Profile",
    '<!DOCTYPE a [<!ENTITY b "c">]>\n<Profile',
    /^f:3:1: error: DTDs and entities are refused/,
  ],
  ["an entity", ">Zürich<", ">&secret;<", /^f:20:22: error: Entities such as &secret; are refused/],
  ["a reference to no character", ">Zürich<", ">&#0;<", /^f:20:22: error: XML cannot hold/],
  ["a prefix that is not declared", "<Consumer", "<q:Consumer", /^f:4:2: error: The prefix/],
  ["a file over the limit", /$/, " ".repeat(2 ** 20), /error: .*limit of 1 MiB/],
  ["another kind of XML", /.*/s, "<Deployment/>", /^f:1:1: error: The root element is Deployment/],
  ["an empty file", /.*/s, "", /^f:1:1: error: The file is empty/],
])("finds %s", (_, from, to, message) => {
  expect(causedBy(from, to)).toEqual([expect.stringMatching(message)]);
});

it.each([
  ["", /enableStandbyService=true/, /taskLowWaterMark=0/],
  ['enableStandbyService="true"', /^$/, /ignores standby.*taskLowWaterMark=0/],
  ['taskLowWaterMark="0.0"', /^$/, /^$/],
  ['taskLowWaterMark="0.5"', /enableStandbyService=true/, /taskLowWaterMark=0/],
  ['preStartApplication="true" numOfSlotsForPreloadedServices="4"', /beyond the 4/, /beyond the 4/],
])("says for each edition whether instances go cold with %j", (attributes, onGrid, onDeveloper) => {
  const profile = readProfile(site.replace("resReq=", `${attributes} resReq=`));
  expect(coldStartWarning(profile, "grid") ?? "").toMatch(onGrid);
  expect(coldStartWarning(profile, "developer") ?? "").toMatch(onDeveloper);
});

it("takes no notice of what is in a comment", () => {
  expect(causedBy("Made up", "<!DOCTYPE & {{x}} ${NOTHING} <Service>")).toEqual([]);
});

it.each([
  ["a byte order mark", (xml) => Buffer.from(`\uFEFF${xml}`)],
  ["CRLF and a blank first line", (xml) => Buffer.from(`\n${xml}`.replaceAll("\n", "\r\n"))],
  ["UTF-16LE", (xml) => Buffer.from(`\uFEFF${xml.replace("UTF-8", "UTF-16")}`, "utf16le")],
  ["UTF-16BE", (xml) => Buffer.from(`\uFEFF${xml}`, "utf16le").swap16()],
  [
    "the encoding that it declares",
    (xml) => Buffer.from(xml.replace("UTF-8", "macintosh").replaceAll("ü", "\x9f"), "latin1"),
  ],
  [
    "a namespace prefix",
    (xml) => Buffer.from(xml.replace(/<(\/?)(?=[a-z])/gi, "<$1p:").replace("xmlns=", "xmlns:p=")),
  ],
  [
    "CDATA, on a line of its own",
    (xml) => Buffer.from(xml.replace(">Zürich<", ">\n  <![CDATA[Zürich]]>\n<")),
  ],
])("reads a profile saved with %s", (_, save) => {
  const saved = decodeText(save(site));
  expect(view(saved)).toEqual(view(site));
  expect(report(saved).filter((line) => !line.includes("declaration"))).toHaveLength(2);
});

it("reads Windows' own letters, and names an encoding that it does not know", () => {
  const saved = (encoding) =>
    Buffer.from(`<?xml version="1.0" encoding="${encoding}"?><a>\x80</a>`, "latin1");
  expect(decodeText(saved("windows-1252"))).toContain("€");
  expect(() => decodeText(saved("ANSI"))).toThrow(/unknown encoding ANSI/);
});

it("gives findings for any damage, never a crash, and writes back what it could read", () => {
  const damage = fc.tuple(
    fc.nat(site.length),
    fc.nat(12),
    fc.constantFrom(
      "",
      "<",
      ">",
      '"',
      "'",
      "&",
      "/",
      "<!--",
      "-->",
      "<?",
      "]]>",
      "<![CDATA[",
      "=",
      " ",
      "</",
      "\0",
      ":",
    ),
  );
  fc.assert(
    fc.property(fc.array(damage, { minLength: 1, maxLength: 3 }), (cuts) => {
      const xml = cuts.reduce(
        (text, [at, length, insert]) => text.slice(0, at) + insert + text.slice(at + length),
        site,
      );
      const lines = report(xml);
      for (const line of lines) expect(line).toMatch(/^f:\d+:\d+: /);
      if (lines.some((line) => line.includes(": error: "))) return;
      const withoutLayout = (text) => text.replace(/encoding.*?\?>|\s/gs, "");
      expect(withoutLayout(writeXml(parseXml(xml, "f")))).toBe(withoutLayout(xml));
    }),
    { seed: 20261225, numRuns: 2000 },
  );
});

it("follows Symphony's rules for names", () => {
  for (const name of ["", " a", "all", "a&b", "-f", "é"])
    expect(() => checkApplicationName(name)).toThrow(/cannot name/);
  const name = packageNameFor(checkApplicationName("End of day (v1.2-b)"), "0f".repeat(32));
  expect([isPackageName(name), isPackageOf("End of day (v1.2-b)", name), isPackageOf("End", name)]).toEqual([
    true,
    true,
    false,
  ]);
});

describe("the profile commands, with no Symphony", () => {
  const broken = () => fileOf("broken.xml", site.replace("pricer_7", "pricer-7"));

  it("check exits with 1 on errors alone", async () => {
    expect(await cli(["profile", "check", SITE])).toMatchObject({
      status: 0,
      stdout: expect.stringMatching(
        /4:2: warning: Rates's instances are ended.*enableStandbyService="true".*0 errors and 3 warnings/s,
      ),
    });
    const { status, stdout } = await cli(["profile", "check", broken(), "--json"]);
    const { ok, findings } = JSON.parse(stdout);
    expect([status, ok, findings.at(-1)]).toEqual([
      1,
      false,
      { line: 16, column: 40, severity: "error", message: expect.stringMatching(/hyphen/) },
    ]);
  });

  it("show prints settings, and refuses a profile with errors", async () => {
    expect(JSON.parse((await cli(["profile", "show", SITE, "--json"])).stdout)).toMatchObject({
      consumer: { applicationName: "Rates", resReq: "select(mem > 4000 && !mg)", "@siteColour": "green" },
      sessionTypes: { Overnight: { priority: 5 } },
      services: {
        Pricer: { default: true, startCmd: "${SOAM_DEPLOY_DIR}/pricer --quiet", osTypes: { NTX64: {} } },
      },
    });
    expect((await cli(["profile", "show", SITE])).stdout).toContain("\nservices.Pricer.env.DESK=Zürich\n");
    expect(soleError(await cli(["profile", "show", broken()]))).toMatch(/broken\.xml:16:40: /);
  });

  it("generate lets the command line win over a file that Windows saved", async () => {
    const settings = fileOf(
      "site.toml",
      Buffer.from('\uFEFFresourceGroup = "Zürich"\r\nsim.startUpTimeout = 1\r\n', "utf16le"),
    );
    const { stdout } = await cli([
      "profile",
      "generate",
      "Risk",
      "--set",
      "sim.startUpTimeout=2",
      "--settings",
      settings,
    ]);
    expect(view(stdout)).toMatchObject({
      consumer: { resourceGroupName: "Zürich" },
      sim: { startUpTimeout: 2 },
    });
  });

  it.each([
    [["generate", "Risk", "--template", "pyton"], 2, /Did you mean python\?/],
    [["generate", "Risk", "--set", "nothing"], 2, /KEY=VALUE/],
    [["generate", "Risk", "--template", "./missing.xml"], 1, /Cannot read the profile/],
    [["check", "/dev/zero"], 1, /limit of 1 MiB/],
  ])("refuses %j", async (args, status, message) => {
    expect(soleError(await cli(["profile", ...args]), status)).toMatch(message);
  });
});
