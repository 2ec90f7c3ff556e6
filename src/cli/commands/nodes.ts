import type { Command } from "commander";
import { parseHostFile } from "../../bridge/host-file.js";
import { type GridSize, measureGrid, type SizeSource, sizeOf } from "../../bridge/sizing.js";
import { createLog } from "../../support/log-output.js";
import { readTextFile } from "../../support/text-file.js";
import { requireApplication } from "../../symphony/applications.js";
import { type GridFlags, reachGrid, withGridOptions } from "../options/grid.js";
import {
  applicationName,
  coresPerTaskOption,
  filePath,
  jsonOption,
  printJson,
  sizeFromOption,
} from "../shared.js";

interface Flags extends GridFlags {
  sizeFrom?: SizeSource;
  fromFile?: string;
  coresPerTask: number;
}

async function sizeFromFile(file: string, { sizeFrom, coresPerTask }: Flags): Promise<GridSize> {
  const { source, hosts, leftOut } = parseHostFile(await readTextFile(file, "host list"), file, sizeFrom);
  if (leftOut.length > 0)
    createLog().info(`Left out as management hosts, by their names: ${leftOut.join(", ")}`);
  return sizeOf(source, hosts, coresPerTask);
}

async function sizeFromGrid(application: string | undefined, flags: Flags): Promise<GridSize> {
  const { commands, log } = await reachGrid(flags);
  const resourceGroups = application
    ? (await requireApplication(commands, application)).profile.resourceGroups
    : [];
  return measureGrid(commands, {
    resourceGroups,
    sizeFrom: flags.sizeFrom,
    coresPerTask: flags.coresPerTask,
    log,
  });
}

export function addNodes(program: Command): void {
  const command = program
    .command("nodes")
    .description("print the grid's nodes and slots, as JSON")
    .argument("[app]", "count the hosts of this application's resource groups", applicationName)
    .addOption(sizeFromOption())
    .option(
      "--from-file <file>",
      "read saved output of symping or egosh resource list, or a vem_resource.conf",
      filePath,
    )
    .addOption(coresPerTaskOption());
  withGridOptions(command)
    .addOption(jsonOption())
    .action(async (application: string | undefined, flags: Flags) => {
      printJson(
        await (flags.fromFile === undefined
          ? sizeFromGrid(application, flags)
          : sizeFromFile(flags.fromFile, flags)),
      );
    });
}
