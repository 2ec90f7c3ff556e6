import { join } from "node:path";
import type { Command } from "commander";
import { droppedParts } from "../../deploy/dropped.js";
import { pythonApiWarnings } from "../../deploy/python-api.js";
import { writeRelease } from "../../deploy/release-folder.js";
import { SoamError } from "../../errors.js";
import { readProfile } from "../../profile/read.js";
import { withScratch } from "../../support/files.js";
import { createLog } from "../../support/log-output.js";
import { readProfileFile } from "../../support/text-file.js";
import { findInstall } from "../../symphony/install.js";
import { shimFor } from "../../symphony/shim.js";
import { type ReleaseFlags, releaseMaker, withServiceOptions } from "../options/service.js";
import { applicationName, buildOptions, jsonOption, print, printJson } from "../shared.js";
import { watchSignals } from "../signals.js";

interface Flags extends ReleaseFlags {
  into?: string;
  out: string;
  json?: boolean;
}

export function addPackage(program: Command): void {
  const command = program
    .command("package")
    .description("write the archive and the profile that deploy would use, with scripts that install them")
    .argument("<app>", "the application's name", applicationName)
    .requiredOption("--out <folder>", "where to write them");
  withServiceOptions(command)
    .option("--into <file>", "for --add-service: the application's profile, from soamview app APP -p")
    .addOption(jsonOption())
    .action(async (application: string, flags: Flags) => {
      const makeRelease = await releaseMaker(application, flags, command);
      const log = createLog();
      const signal = watchSignals().stop;
      const base = flags.into === undefined ? undefined : await readProfileFile(flags.into);
      const shim = (): Promise<string> => shimFor(findInstall(), buildOptions(signal, log));
      const { manifest, leftOut } = await withScratch("soam-bridge-package-", async (scratch) => {
        const registered = base !== undefined && flags.addService ? { xml: base, isOurs: false } : undefined;
        const release = await makeRelease({ output: flags.out, shim, signal, log }, scratch, registered);
        const dropped = droppedParts(release, release.earlier?.record?.parts ?? []);
        if (dropped) throw new SoamError("REFUSED", dropped);
        for (const warning of await pythonApiWarnings(readProfile(release.xml))) log.warn(warning);
        if (release.kept.length > 0) log.info(`Kept from ${flags.into}: ${release.kept.join(", ")}`);
        return { manifest: await writeRelease(release, flags.out, base), leftOut: release.leftOut };
      });
      const archive = manifest.archive && join(flags.out, manifest.archive);
      const profile = join(flags.out, manifest.profile);
      if (flags.json) printJson({ application, package: manifest.package, archive, profile, leftOut });
      else print([archive, profile].filter(Boolean).join("\n"));
    });
}
