import { readdirSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { eventually, soleError } from "../support/checks.js";
import { folderOf } from "../support/files.js";
import { startGrid } from "../support/grid.js";
import { run, scratch } from "../support/processes.js";

let grid: Awaited<ReturnType<typeof startGrid>>;
const attempt = (line, input) => run("sh", ["-c", line], { env: grid.env, input });
const refusal = async (line, input) => {
  const { status, stderr } = await attempt(line, input);
  expect(status).toBe(1);
  return stderr;
};
beforeAll(async () => {
  grid = await startGrid({ consumers: "/Desks/Rates", env: { SOAM_LOCAL_LOGON: "risk:made up" } });
});
afterAll(() => grid.stop());

it("prompts for a logon, which adding a consumer needs", async () => {
  const add = "egosh consumer add /Risk -g ComputeHosts,ManagementHosts -u risk -e OS_USER";
  expect(await refusal(add)).toMatch(/not logged on/);
  expect(await refusal("soamlogon", "risk\n")).toMatch(/No user and password/);
  expect(await refusal("egosh user logon -u risk", "wrong\n")).toMatch(/password is wrong/);
  expect((await attempt("soamlogon", "risk\nmade up\n")).stdout).toBe(
    "user account:\npassword:\nLogged on successfully\n",
  );
  expect((await attempt("egosh user logon -u risk -x 'made up'")).stdout).toBe("Logged on successfully\n");
  expect((await attempt(add)).status).toBe(0);
  expect(await refusal(add)).toMatch(/already exists/);
  expect(await grid.registerService("Risk")).toMatch(/registered and enabled/);
});

it("enables an application only when its consumer has both resource groups", async () => {
  await grid.command("egosh", "consumer", "add", "/Desks/Credit", "-a", "Admin", "-e", "egoadmin");
  expect(await grid.registerService("Credit", { consumer: "/Desks/Credit" })).toMatch(/and disabled/);
  await grid.command("egosh", "consumer", "addrg", "/Desks/Credit", "-g", "ComputeHosts");
  expect(await refusal("soamcontrol app enable Credit")).toMatch(/addrg \/Desks\/Credit -g ManagementHosts/);
  await grid.command("egosh", "consumer", "addrg", "/Desks/Credit", "-g", "ManagementHosts");
  expect(await grid.command("soamcontrol", "app", "enable", "Credit")).toMatch(/is enabled/);

  expect(await refusal("egosh consumer add /No/Parent")).toMatch(/no consumer \/No\./);
  expect(await refusal("egosh consumer add /Desks/Credit/Below")).toMatch(/must stay a leaf/);
  expect(await refusal("egosh consumer add /Gpu -g GpuHosts")).toMatch(/no resource group GpuHosts/);
});

it("prints each command's usage, egosh's on stderr", async () => {
  expect(await attempt("egosh -h")).toMatchObject({
    status: 0,
    stdout: "",
    stderr: expect.stringMatching(/egosh ego info/),
  });
  expect(await grid.command("soamview", "-h")).toMatch(/soamview service APP/);
  expect(await grid.command("egosh", "ego", "info")).toMatch(/primary host name +: local-management/);
});

it("starts a service from a .jar, and spreads its instances once the resource plan says so", async () => {
  const start = `#!/bin/sh\nexec "${grid.home}/7.3.2/linux-x86_64/bin/sympingservice"\n`;
  const folder = folderOf({ "start.sh": start, "broken.jar": "no archive" });
  const inFolder = (line) => attempt(`cd "${folder}" && ${line}`);
  expect((await inFolder("soamdeploy add P -p broken.jar -c /Desks")).stderr).toMatch(/unzip said/);
  await inFolder("python3 -m zipfile -c p.jar start.sh && soamdeploy add P -p p.jar -c /Desks");
  expect(await grid.command("soamview", "service", "Risk")).toMatch(/^No service instances/);

  const plan = '"$EGO_TOP/kernel/conf/ConsumerTrees.xml"';
  const apply = (policy) =>
    inFolder(
      `sed 's#"/>#">${policy}</PolicyParameter>#' ${plan} > plan && egosh consumer applyresplan -f plan`,
    );
  expect((await apply("Guess")).stderr).toMatch(/cannot distribute by Guess/);
  expect((await apply("EqualFreeSlot")).status).toBe(0);
  await grid.register({
    name: "Spread",
    consumer: "/Desks/Rates",
    packageName: "P",
    startCmd: `sh \${SOAM_DEPLOY_DIR}/start.sh`,
    consumerAttributes: 'preStartApplication="true" numOfSlotsForPreloadedServices="2"',
  });
  await eventually(() => grid.command("soamview", "service", "Spread")).toMatch(
    /SpreadService +local-01 +idle\nSpreadService +local-02 +idle\n$/,
  );
});

it("has soamapi for the Pythons that 7.3.2 has, and each folder loads only into its own", async () => {
  const lib64 = join(grid.home, "7.3.2/linux-x86_64/lib64");
  expect(
    readdirSync(lib64)
      .filter((name) => name.startsWith("pythonapi_"))
      .join(" "),
  ).toMatch(/^pythonapi_2\.7\.2 \S+3\.10\.0 \S+3\.12\.0 \S+3\.4\.0 \S+3\.6\.7 \S+3\.8\.0 \S+3\.9\.0$/);
  const importing = (path, version, modules = "soamapi") =>
    attempt(
      `PYTHONPATH="${path}" python3 -c 'import glob, sys; sys.version_info = (${version}); import ${modules}'`,
    );
  expect((await importing(lib64, "3, 6", "soamapiversion, soamapi")).status).toBe(0);
  expect((await importing(lib64, "3, 11", "soamapiversion, soamapi")).stderr).toMatch(/bad magic.*3\.4/);
  expect((await importing(`${lib64}/pythonapi_3.8.0`, "3, 9")).stderr).toMatch(/bad magic number/);
  expect((await importing("$PYTHONPATH", "3, 13")).stderr).toMatch(/bad magic number.*--python-api/);
});

it("has the python template name the install's own folder, or refuse", async () => {
  const generate = (...words) =>
    grid.cli([
      "profile",
      "generate",
      "A",
      "--template",
      "python",
      ...words.flatMap((word) => ["--set", word]),
    ]);
  expect((await generate("python=/hosts/python3.6")).stdout).toContain("lib64/pythonapi_3.6.7:");
  expect(soleError(await generate("pythonVersion=3.13"))).toMatch(
    /no soamapi for Python 3\.13.*has one for 2\.7, 3\.4, 3\.6, 3\.8, 3\.9, 3\.10, 3\.12\./,
  );
  expect((await generate("pythonApi=pythonapi_3.13.2")).stdout).toContain("lib64/pythonapi_3.13.2:");
});

it("refuses --runner python before a deploy that cannot work", async () => {
  const args = ["deploy", "Risk", "--runner", "python", "--python", "/hosts/python3.13", "--dry-run"];
  expect(soleError(await grid.cli(args))).toMatch(
    /no soamapi for Python 3\.13.*has one for 2\.7.*3\.12\..*Node runner.*--python-api 3\.13/s,
  );
});

it("skips the conformance checks of a Python that has no soamapi, and says why", async () => {
  await grid.command("egosh", "consumer", "add", "/Scratch", "-g", "ComputeHosts,ManagementHosts");
  const flags = ["--consumer", "/Scratch", "--python", "/hosts/python3.13", "--report", join(scratch(), "r")];
  const { stdout } = await grid.cli(
    ["doctor", "--conformance", ...flags, "--only", "python-bytes", "--json"],
    {
      SOAM_USER: "risk",
      SOAM_PASSWORD: "made up",
    },
  );
  const why = { status: "skipped", detail: expect.stringMatching(/no soamapi for Python 3\.13.*3\.12/) };
  expect(JSON.parse(stdout).results.filter(({ id }) => id.startsWith("python"))).toMatchObject([why, why]);
});
