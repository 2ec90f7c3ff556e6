import { type Command, Option } from "commander";
import { addressArgument, bridgeFlagsOf, SCHEDULER_ADDRESS, withBridgeOptions } from "../options/bridge.js";
import { variableOf } from "../options/layers.js";
import {
  acceptScalersSpelling,
  addOptionsWithoutEffect,
  givenWithoutEffect,
} from "../options/scaler-flags.js";
import { runBridge } from "../run-bridge.js";
import { applicationName } from "../shared.js";

/** The long and short flags of scaler_symphony_cluster, from 1.9.0 to 1.12.3. */
const ORIGINAL_FLAGS = {
  "--base-concurrency": "-n",
  "--worker-name": "-w",
  "--worker-capabilities": "-wc",
  "--worker-task-queue-size": "-wtqs",
  "--heartbeat-interval": "-hi",
  "--death-timeout-seconds": "-ds",
  "--event-loop": "-el",
  "--io-threads": "-it",
  "--logging-paths": "-lp",
  "--logging-level": "-ll",
  "--logging-config-file": "",
};

const POSITIONALS = [SCHEDULER_ADDRESS, new Option("--application <app>").argParser(applicationName)];

export function addCluster(program: Command): void {
  const command = program
    .command("cluster")
    .description("run a Scaler scheduler's tasks on the grid; also installed as scaler_symphony_cluster")
    .usage("[options] <address> <app>")
    .addArgument(addressArgument())
    .argument(
      "[app]",
      "an application made by deploy, or one with a Python service of Scaler's",
      applicationName,
    );
  withBridgeOptions(command, { capabilities: "--worker-capabilities" });
  addOptionsWithoutEffect(command);
  acceptScalersSpelling(command, ORIGINAL_FLAGS);
  command.action(async () => {
    const flags = await bridgeFlagsOf(command, { positionals: POSITIONALS });
    for (const option of POSITIONALS) {
      if (command.getOptionValue(option.attributeName()) === undefined)
        command.error(
          `Give the scheduler's address and the application, or set ${option.name().replace("-", "_")} in the --config file, or ${variableOf(option)}.`,
        );
    }
    await runBridge(flags, givenWithoutEffect(command));
  });
}
