import fc from "fast-check";
import { expect, it } from "vitest";
import { serviceProfile, wasGenerated } from "../../src/deploy/service-profile.js";
import { checkApplicationName, isPackageName, packageNameFor } from "../../src/profile/names.js";
import { readProfile } from "../../src/profile/read.js";
import { fillTemplate } from "../../src/profile/template.js";
import { decodeText } from "../../src/support/text-file.js";
import { installAt } from "../../src/symphony/install.js";

const generate = (python = "/opt/café/bin/python") =>
  serviceProfile(
    installAt("/opt/soam", "7.3.2", "linux-x86_64"),
    { application: "Risk", consumer: "/Risk", packageName: "Risk_0" },
    { kind: "runner", allow: ["scaler"], python },
  );

it("generates a runner profile that blocks no host and leaves no variable to Developer Edition", async () => {
  const xml = await generate();
  const profile = readProfile(xml);
  expect(wasGenerated(profile)).toBe(true);
  expect(profile.sessionTypes).toHaveLength(4);
  expect(new Set(profile.services[0].rules.map((rule) => rule.actionOnSI))).toEqual(
    new Set(["restartService", "keepAlive", undefined]),
  );
  expect(new Set(xml.match(/(?<=\$\{)\w+/g))).toEqual(new Set(["SOAM_HOME", "SOAM_DEPLOY_DIR"]));
});

it("carries any text through the XML unchanged", async () => {
  const awkward = fc.constantFrom(
    "&amp;",
    "&#60;",
    "<",
    "]]>",
    '"',
    "'",
    "$&",
    "{{node}}",
    "\t",
    "\r\n",
    "é",
    "<!DOCTYPE",
    "--",
  );
  await fc.assert(
    fc.asyncProperty(fc.array(awkward), async (parts) => {
      const python = `/${parts.join("")}/python`;
      expect(readProfile(await generate(python)).services[0].env.SOAM_BRIDGE_PYTHON).toBe(python);
    }),
    { seed: 20261225 },
  );
});

it("refuses text that XML or Symphony would change, and a placeholder with no value", () => {
  expect(() => fillTemplate("{{a}}", { a: "\u0001" })).toThrow(/control character/);
  // biome-ignore lint/suspicious/noTemplateCurlyInString: what a user might type
  expect(() => fillTemplate("{{a}}", { a: "${HOME}/python" })).toThrow(/as a variable/);
  expect(() => fillTemplate("{{constructor}}", {})).toThrow(/no value for \{\{constructor\}\}/);
});

it.each([
  ["a byte order mark", (xml) => Buffer.from(`\uFEFF${xml}`)],
  ["CRLF and a blank first line", (xml) => Buffer.from(`\n${xml}`.replaceAll("\n", "\r\n"))],
  ["UTF-16LE", (xml) => Buffer.from(`\uFEFF${xml}`, "utf16le")],
  ["UTF-16BE with no mark", (xml) => Buffer.from(xml, "utf16le").swap16()],
  ["Latin-1", (xml) => Buffer.from(xml, "latin1")],
  [
    "a namespace prefix",
    (xml) => Buffer.from(xml.replace(/<(\/?)(?=[a-z])/gi, "<$1p:").replace("xmlns=", "xmlns:p=")),
  ],
  ["CDATA", (xml) => Buffer.from(xml.replace(">scaler<", "><![CDATA[scaler]]><"))],
])("reads a profile saved with %s", async (_, save) => {
  const xml = await generate();
  expect(readProfile(decodeText(save(xml)))).toEqual(readProfile(xml));
});

it.each([
  ["\n\n<Profile>\n<Consumer></Profile>", /malformed at line 4/],
  ['<!DOCTYPE a [<!ENTITY b "c">]><Profile/>', /DTD/],
  ["<Deployment/>", /needs a Profile element/],
  ['<Profile><Consumer consumerId="/A"/></Profile>', /needs the attribute applicationName/],
  ["", /malformed/],
])("names what is wrong with %j", (xml, message) => {
  expect(() => readProfile(xml)).toThrow(message);
});

it("follows Symphony's rules for names", () => {
  for (const name of ["", " a", "all", "a&b", "-f", "é"])
    expect(() => checkApplicationName(name)).toThrow(/cannot name/);
  expect(isPackageName(packageNameFor(checkApplicationName("End of day (v1.2-b)"), "0f"))).toBe(true);
});
