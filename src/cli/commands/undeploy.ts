import type { Command } from "commander";
import { undeploy, undeployService } from "../../deploy/undeploy.js";
import { withScratch } from "../../support/files.js";
import { count } from "../../support/log.js";
import { type ChangeFlags, changeOptions, printPlan, withChangeOptions } from "../changes.js";
import { reachGrid } from "../options/grid.js";
import { applicationName, print, printJson, testTimeoutOption } from "../shared.js";

export function addUndeploy(program: Command): void {
  const command = program
    .command("undeploy")
    .description("unregister an application, and remove the packages that deploy made for it")
    .argument("<app>", "the application's name", applicationName)
    .option("--keep-packages", "leave them, so that rollback can bring the application back");
  withChangeOptions(
    command
      .option("--service <name>", "remove only this, which deploy --add-service added")
      .addOption(testTimeoutOption()),
  ).action(async (application: string, flags: ChangeFlags & { keepPackages?: boolean; service?: string }) => {
    const { service, keepPackages = false } = flags;
    const { commands, ...access } = await reachGrid(flags);
    const removal = await (service === undefined
      ? undeploy(commands, application, { ...changeOptions(flags, access, ""), keepPackages })
      : withScratch("soam-bridge-undeploy-", (scratch) =>
          undeployService(commands, application, service, {
            ...changeOptions(flags, access, scratch),
            keepPackages,
          }),
        ));
    if (flags.json) printJson(removal);
    else if (removal.plan) printPlan(removal.plan);
    else
      print(
        `${service === undefined ? `${application} is unregistered` : `${service} is out of ${application}`}, and ${count(removal.packages.length, "package")} removed from ${removal.consumer}.`,
      );
  });
}
