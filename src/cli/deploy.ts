import { type Command, Option } from "commander";
import { deploy } from "../deploy/deploy.js";
import { prepareRelease, type Release } from "../deploy/release.js";
import { readRelease } from "../deploy/release-folder.js";
import type { ServiceChoices } from "../deploy/service-spec.js";
import { withScratch } from "../support/files.js";
import { shimFor } from "../symphony/shim.js";
import { type ChangeFlags, changeOptions, printDeployment, withChangeOptions } from "./changes.js";
import { reachGrid } from "./grid-options.js";
import {
  choicesFrom,
  SERVICE_FLAGS,
  type SettingFlags,
  settingsFrom,
  withServiceOptions,
} from "./service-options.js";
import { applicationName, buildOptions, printJson, testTimeoutOption } from "./shared.js";

interface Flags extends ServiceChoices, SettingFlags, ChangeFlags {
  from?: string;
}

export function addDeploy(program: Command): void {
  const command = program
    .command("deploy")
    .description("package the runner or your own service, and register it as an application")
    .argument("<app>", "the application's name", applicationName);
  withServiceOptions(command).addOption(
    new Option("--from <folder>", "deploy exactly what package wrote there").conflicts(SERVICE_FLAGS),
  );
  withChangeOptions(command.addOption(testTimeoutOption())).action(
    async (application: string, flags: Flags) => {
      const source = flags.from ?? choicesFrom(flags, command);
      const settings = await settingsFrom(flags);
      const access = await reachGrid(flags);
      const { commands, signal, log } = access;
      const shim = (): Promise<string> => shimFor(commands.install, buildOptions(signal, log));
      const deployed = await withScratch("soam-bridge-deploy-", (scratch) => {
        const prepare = (consumer: string | undefined): Promise<Release> =>
          typeof source === "string"
            ? readRelease(source, application, settings, scratch, consumer)
            : prepareRelease({ ...source, application, settings, shim, signal, log }, scratch, consumer);
        return deploy(commands, application, prepare, changeOptions(flags, access, scratch));
      });
      if (flags.json) printJson(deployed);
      else printDeployment(deployed, "is deployed");
    },
  );
}
