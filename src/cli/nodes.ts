import type { Command } from "commander";
import { measureGrid, type SizeSource } from "../cluster/sizing.js";
import { requireApplication } from "../symphony/applications.js";
import { type GridFlags, reachGrid, withGridOptions } from "./grid-options.js";
import { applicationName, jsonOption, printJson, sizeFromOption } from "./shared.js";

export function addNodes(program: Command): void {
  const command = program
    .command("nodes")
    .description("print the grid's nodes and slots, as JSON")
    .argument("[app]", "count the hosts of this application's resource groups", applicationName)
    .addOption(sizeFromOption());
  withGridOptions(command)
    .addOption(jsonOption())
    .action(async (application: string | undefined, flags: GridFlags & { sizeFrom?: SizeSource }) => {
      const { commands, log } = await reachGrid(flags);
      const resourceGroups = application
        ? (await requireApplication(commands, application)).profile.resourceGroups
        : [];
      printJson(await measureGrid(commands, { resourceGroups, sizeFrom: flags.sizeFrom, log }));
    });
}
