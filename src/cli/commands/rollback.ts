import type { Command } from "commander";
import { rollback } from "../../deploy/rollback.js";
import { withScratch } from "../../support/files.js";
import { type ChangeFlags, changeOptions, printDeployment, withChangeOptions } from "../changes.js";
import { reachGrid } from "../options/grid.js";
import { applicationName, printJson, testTimeoutOption } from "../shared.js";

export function addRollback(program: Command): void {
  const command = program
    .command("rollback")
    .description("register the profile that the last deploy replaced")
    .argument("<app>", "the application's name", applicationName)
    .addOption(testTimeoutOption());
  withChangeOptions(command).action(async (application: string, flags: ChangeFlags) => {
    const access = await reachGrid(flags);
    const deployed = await withScratch("soam-bridge-rollback-", (scratch) =>
      rollback(access.commands, application, changeOptions(flags, access, scratch)),
    );
    if (flags.json) printJson(deployed);
    else printDeployment(deployed, "is back on its earlier profile");
  });
}
