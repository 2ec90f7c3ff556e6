import type { Command } from "commander";
import { deploy } from "../../deploy/deploy.js";
import { withScratch } from "../../support/files.js";
import { shimFor } from "../../symphony/shim.js";
import { type ChangeFlags, changeOptions, printDeployment, withChangeOptions } from "../changes.js";
import { reachGrid } from "../options/grid.js";
import { type ReleaseFlags, releaseMaker, withServiceOptions } from "../options/service.js";
import { applicationName, buildOptions, printJson, testTimeoutOption } from "../shared.js";

export function addDeploy(program: Command): void {
  const command = program
    .command("deploy")
    .description("package the runner or your own service, and register it as an application")
    .argument("<app>", "the application's name", applicationName);
  withChangeOptions(withServiceOptions(command).addOption(testTimeoutOption())).action(
    async (application: string, flags: ReleaseFlags & ChangeFlags) => {
      const makeRelease = await releaseMaker(application, flags, command);
      const access = await reachGrid(flags);
      const { commands, signal, log } = access;
      const shim = (): Promise<string> => shimFor(commands.install, buildOptions(signal, log));
      const deployed = await withScratch("soam-bridge-deploy-", (scratch) =>
        deploy(
          commands,
          application,
          (registered) => makeRelease({ shim, signal, log }, scratch, registered),
          changeOptions(flags, access, scratch),
        ),
      );
      if (flags.json) printJson(deployed);
      else printDeployment(deployed, "is deployed");
    },
  );
}
