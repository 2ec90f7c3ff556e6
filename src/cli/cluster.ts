import type { Command } from "commander";
import { runBridge } from "../cluster/bridge.js";
import type { SizeSource } from "../cluster/sizing.js";
import { hasCode } from "../errors.js";
import { type Address, parseAddress } from "../scaler/address.js";
import { QUEUE_SIZE } from "../scaler/scheduler.js";
import { shimFor } from "../symphony/shim.js";
import { type GridFlags, reachGrid, withGridOptions } from "./grid-options.js";
import {
  applicationName,
  buildOptions,
  checked,
  seconds,
  sizeFromOption,
  testTimeoutOption,
  wholeNumber,
} from "./shared.js";

interface Flags extends GridFlags {
  baseConcurrency?: number;
  sizeFrom?: SizeSource;
  objectStorageAddress?: Address;
  schedulerTimeout: number;
  testTimeout: number;
  gracePeriod: number;
}

export function addCluster(program: Command): void {
  const command = program
    .command("cluster")
    .description("run a Scaler scheduler's tasks on the grid")
    .argument("<address>", "the scheduler, such as tcp://127.0.0.1:2345", checked(parseAddress))
    .argument("<app>", "an application made by deploy", applicationName)
    .option(
      "-n, --base-concurrency <tasks>",
      "run this many tasks at once, without symping",
      wholeNumber(1, QUEUE_SIZE),
    )
    .addOption(sizeFromOption().conflicts("baseConcurrency"))
    .option(
      "--object-storage-address <address>",
      "use this instead of the one that the scheduler gives",
      checked(parseAddress),
    )
    .option("--scheduler-timeout <seconds>", "how long to wait for the scheduler at the start", seconds, 10)
    .addOption(testTimeoutOption())
    .option("--grace-period <seconds>", "how long running tasks get after a signal", seconds, 30);
  withGridOptions(command).action(async (scheduler: Address, application: string, flags: Flags) => {
    try {
      const { commands, credentials, signal: stop, stopNow, log } = await reachGrid(flags);
      await shimFor(commands.install, buildOptions(stop, log));
      await runBridge(commands, {
        scheduler,
        storage: flags.objectStorageAddress,
        application,
        credentials,
        baseConcurrency: flags.baseConcurrency,
        sizeFrom: flags.sizeFrom,
        schedulerTimeoutMs: flags.schedulerTimeout * 1000,
        testTimeoutMs: flags.testTimeout * 1000,
        graceMs: flags.gracePeriod * 1000,
        stop,
        stopNow,
        log,
      });
    } catch (error) {
      // A signal is how the bridge is meant to end, also while it is still starting.
      if (!hasCode(error, "ABORTED")) throw error;
    }
  });
}
