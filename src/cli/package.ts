import { join } from "node:path";
import type { Command } from "commander";
import { prepareRelease } from "../deploy/release.js";
import { writeRelease } from "../deploy/release-folder.js";
import type { ServiceChoices } from "../deploy/service-spec.js";
import { withScratch } from "../support/files.js";
import { createLog } from "../support/log.js";
import { findInstall } from "../symphony/install.js";
import { shimFor } from "../symphony/shim.js";
import { choicesFrom, type SettingFlags, settingsFrom, withServiceOptions } from "./service-options.js";
import { applicationName, buildOptions, jsonOption, print, printJson } from "./shared.js";
import { watchSignals } from "./signals.js";

interface Flags extends ServiceChoices, SettingFlags {
  out: string;
  json?: boolean;
}

export function addPackage(program: Command): void {
  const command = program
    .command("package")
    .description("write the archive and the profile that deploy would use")
    .argument("<app>", "the application's name", applicationName)
    .requiredOption("--out <folder>", "where to write them");
  withServiceOptions(command)
    .addOption(jsonOption())
    .action(async (application: string, flags: Flags) => {
      const choices = choicesFrom(flags, command);
      const [settings, log, signal] = [await settingsFrom(flags), createLog(), watchSignals().stop];
      const shim = (): Promise<string> => shimFor(findInstall(), buildOptions(signal, log));
      const manifest = await withScratch("soam-bridge-package-", async (scratch) =>
        writeRelease(
          await prepareRelease(
            { ...choices, output: flags.out, application, settings, shim, signal, log },
            scratch,
          ),
          flags.out,
        ),
      );
      const [archive, profile] = [
        manifest.archive && join(flags.out, manifest.archive),
        join(flags.out, manifest.profile),
      ];
      if (flags.json) printJson({ application, package: manifest.package, archive, profile });
      else print([archive, profile].filter(Boolean).join("\n"));
    });
}
