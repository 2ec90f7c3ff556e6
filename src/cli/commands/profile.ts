import { type Command, Option } from "commander";
import { makeProfile, TEMPLATE_NAMES, templateNamed } from "../../deploy/templates.js";
import { checkProfile } from "../../profile/check.js";
import { coldStartFindings, coldStartWarning } from "../../profile/cold-starts.js";
import { type Finding, formatFinding, InvalidXml, refuseErrors } from "../../profile/findings.js";
import { parseXml } from "../../profile/parse.js";
import { readProfile } from "../../profile/read.js";
import { assignmentsOf, viewProfile } from "../../profile/view.js";
import { count, printable } from "../../support/log.js";
import { createLog } from "../../support/log-output.js";
import { readProfileFile } from "../../support/text-file.js";
import { EDITIONS, type Edition, editionOf, installIfAny } from "../../symphony/install.js";
import { type SettingFlags, settingsFrom, withSettingOptions } from "../options/service.js";
import { applicationName, checked, jsonOption, print, printJson } from "../shared.js";

function findingsIn(xml: string, file: string, edition: Edition): Finding[] {
  try {
    const document = parseXml(xml, file);
    const findings = checkProfile(document);
    const isReadable = findings.every(({ severity }) => severity !== "error");
    return isReadable ? [...findings, ...coldStartFindings(xml, edition)] : findings;
  } catch (error) {
    if (error instanceof InvalidXml) return error.findings;
    throw error;
  }
}

export function addProfile(program: Command): void {
  const profile = program.command("profile").description("write, check and show application profiles");

  const generate = profile
    .command("generate")
    .description("print a profile, made from a template or from one that exists")
    .argument("<app>", "the application's name", applicationName)
    .option(
      "--template <name|file>",
      `${TEMPLATE_NAMES.join(", ")}, or your own file (default: runner)`,
      checked(templateNamed),
    );
  withSettingOptions(generate).action(
    async (application: string, flags: SettingFlags & { template?: ReturnType<typeof templateNamed> }) => {
      const log = createLog();
      const { xml, warnings } = await makeProfile(
        application,
        flags.template ?? { kind: "runner" },
        await settingsFrom(flags),
      );
      for (const warning of warnings) log.warn(warning);
      const cold = coldStartWarning(readProfile(xml), editionOf(installIfAny()));
      if (cold) log.warn(cold);
      print(xml);
    },
  );

  profile
    .command("check")
    .description("list a profile's errors and warnings; exit 1 on errors")
    .argument("<file>")
    .addOption(
      new Option("--edition <name>", "where it will run (default: that of $SOAM_HOME, or else grid)").choices(
        EDITIONS,
      ),
    )
    .addOption(jsonOption())
    .action(async (file: string, { json, edition }: { json?: boolean; edition?: Edition }) => {
      const findings = findingsIn(await readProfileFile(file), file, edition ?? editionOf(installIfAny()));
      const errors = findings.filter(({ severity }) => severity === "error").length;
      process.exitCode = errors > 0 ? 1 : 0;
      if (json)
        return printJson({
          ok: errors === 0,
          findings: findings.map(({ origin, ...rest }) => ({ ...origin, ...rest })),
        });
      const summary = `${file} has ${count(errors, "error")} and ${count(findings.length - errors, "warning")}.`;
      print([...findings.map((finding) => formatFinding(file, finding)), summary].map(printable).join("\n"));
    });

  profile
    .command("show")
    .description("print a profile as the settings that describe it")
    .argument("<file>")
    .addOption(jsonOption())
    .action(async (file: string, { json }: { json?: boolean }) => {
      const document = parseXml(await readProfileFile(file), file);
      refuseErrors(file, checkProfile(document));
      const view = viewProfile(document.root);
      if (json) printJson(view);
      else print(assignmentsOf(view).map(printable).join("\n"));
    });
}
