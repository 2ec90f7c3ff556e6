// The size of a local grid, for `local` and for `up --local`.
import { type Command, Option } from "commander";
import { wholeNumber } from "../shared.js";

export interface HostCounts {
  hosts: number;
  slots: number;
  gpus?: number;
}

export const gpusOption = (whose: string): Option =>
  new Option("--gpus <count>", `made-up GPUs on ${whose}, for the resource group GpuHosts`).argParser(
    wholeNumber(0, 64),
  );

export function withHostCounts(command: Command): Command {
  return command
    .option("--hosts <count>", "compute hosts", wholeNumber(1, 256), 2)
    .option("--slots <count>", "slots on each host", wholeNumber(1, 256), 2)
    .addOption(gpusOption("each host"));
}
