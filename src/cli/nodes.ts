import type { Command } from "commander";
import { measureGrid, type SizeSource } from "../cluster/sizing.js";
import { createLog } from "../support/log.js";
import { requireApplication } from "../symphony/applications.js";
import { Commands } from "../symphony/commands.js";
import { findInstall } from "../symphony/install.js";
import { applicationName, jsonOption, printJson, sizeFromOption } from "./shared.js";
import { watchSignals } from "./signals.js";

export function addNodes(program: Command): void {
  program
    .command("nodes")
    .description("print the grid's nodes and slots, as JSON")
    .argument("[app]", "count the hosts of this application's resource groups", applicationName)
    .addOption(sizeFromOption())
    .addOption(jsonOption())
    .action(async (application: string | undefined, { sizeFrom }: { sizeFrom?: SizeSource }) => {
      const commands = new Commands(findInstall(), watchSignals().stop);
      const resourceGroups = application
        ? (await requireApplication(commands, application)).profile.resourceGroups
        : [];
      printJson(await measureGrid(commands, { resourceGroups, sizeFrom, log: createLog() }));
    });
}
