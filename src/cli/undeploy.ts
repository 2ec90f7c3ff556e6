import type { Command } from "commander";
import { undeploy } from "../deploy/undeploy.js";
import { count } from "../support/log.js";
import { type ChangeFlags, printPlan, withChangeOptions } from "./changes.js";
import { reachGrid } from "./grid-options.js";
import { applicationName, print, printJson } from "./shared.js";

export function addUndeploy(program: Command): void {
  const command = program
    .command("undeploy")
    .description("unregister an application, and remove the packages that deploy made for it")
    .argument("<app>", "the application's name", applicationName)
    .option("--keep-packages", "leave them, so that rollback can bring the application back");
  withChangeOptions(command).action(
    async (application: string, flags: ChangeFlags & { keepPackages?: boolean }) => {
      const { force = false, dryRun = false, keepPackages = false } = flags;
      const { commands, log } = await reachGrid(flags);
      const removal = await undeploy(commands, application, { force, dryRun, keepPackages, log });
      if (flags.json) printJson(removal);
      else if (removal.plan) printPlan(removal.plan);
      else
        print(
          `${application} is unregistered, and ${count(removal.packages.length, "package")} removed from ${removal.consumer}.`,
        );
    },
  );
}
