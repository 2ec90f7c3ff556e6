import { type Command, InvalidArgumentError } from "commander";
import { checkApplicationName } from "../../profile/names.js";
import {
  addressArgument,
  bridgeFlagsOf,
  SCHEDULER_ADDRESS,
  text,
  withBridgeOptions,
} from "../options/bridge.js";
import { ofKind } from "../options/kinds.js";
import {
  acceptScalersSpelling,
  addOptionsWithoutEffect,
  givenWithoutEffect,
} from "../options/scaler-flags.js";
import { runBridge } from "../run-bridge.js";
import { applicationName } from "../shared.js";

/** The long and short flags of scaler_worker_manager symphony, from 2.3.5 to 2.9. */
const ORIGINAL_FLAGS = {
  "--config": "-c",
  "--service-name": "-sn",
  "--worker-manager-id": "-wmi",
  "--worker-scheduler-address": "-wsa",
  "--object-storage-address": "-osa",
  "--max-task-concurrency": "-mtc",
  "--scale-down-cooldown-seconds": "-sdc",
  "--per-worker-capabilities": "-pwc",
  "--per-worker-task-queue-size": "-wtqs",
  "--heartbeat-interval-seconds": "-his",
  "--task-timeout-seconds": "-tts",
  "--death-timeout-seconds": "-dts",
  "--garbage-collect-interval-seconds": "-gc",
  "--trim-memory-threshold-bytes": "-tm",
  "--hard-processor-suspend": "-hps",
  "--io-threads": "-it",
  "--event-loop": "-el",
  "--preload": "",
  "--logging-paths": "-lp",
  "--logging-config-file": "-lcf",
  "--logging-level": "-ll",
};

const TYPE = "symphony";

function cooldown(value: string): number {
  if (/^\d{1,9}(\.\d*)?$/.test(value)) return Number(value);
  throw new InvalidArgumentError("Give a number of seconds, or 0 for none.");
}

/** Scaler's file describes a whole cluster, of which one table is this manager's. */
function ownEntry({ worker_manager: entries }: Record<string, unknown>): Record<string, unknown> {
  const own = [entries].flat().filter((entry) => (entry as { type?: unknown } | undefined)?.type === TYPE);
  if (own.length !== 1)
    throw new Error(
      `it has ${own.length} [[worker_manager]] tables with type = "${TYPE}". Write exactly one.`,
    );
  const { type: _, ...options } = own[0] as Record<string, unknown>;
  return options;
}

export function addManager(program: Command): void {
  const command = program
    .command("manager")
    .description("the bridge as a Scaler worker manager, in place of scaler_worker_manager symphony")
    .usage("[options] <address> --service-name <app> --worker-manager-id <id>")
    .addArgument(addressArgument())
    .option("--service-name, --application <app>", "the Symphony application", applicationName)
    .option(
      "--worker-manager-id <id>",
      "names this manager to the scheduler's policy",
      text("manager's id", 256),
    )
    .option(
      "--scale-down-cooldown-seconds <seconds>",
      "leave once no worker has been wanted for this long",
      ofKind("number", cooldown),
      30,
    );
  withBridgeOptions(command, {
    capabilities: "--per-worker-capabilities",
    "max-concurrency": "--max-task-concurrency",
    "worker-task-queue-size": "--per-worker-task-queue-size",
    "heartbeat-interval": "--heartbeat-interval-seconds",
  });
  addOptionsWithoutEffect(
    command,
    "--task-timeout-seconds <seconds>",
    "--garbage-collect-interval-seconds <seconds>",
    "--trim-memory-threshold-bytes <bytes>",
    "--hard-processor-suspend",
  );
  acceptScalersSpelling(command, ORIGINAL_FLAGS, TYPE);
  command.action(async () => {
    const unknownKeys: string[] = [];
    const flags = await bridgeFlagsOf(command, {
      positionals: [SCHEDULER_ADDRESS],
      foreign: { tableOf: ownEntry, onUnknownKey: (key) => unknownKeys.push(key) },
    });
    // To Scaler's command, --service is short for --service-name.
    if (!flags.application && flags.service)
      Object.assign(flags, { application: checkApplicationName(flags.service), service: undefined });
    const required = [
      [flags.schedulerAddress, "the scheduler's address", "scheduler_address"],
      [flags.application, "--service-name", "service_name"],
      [flags.workerManagerId, "--worker-manager-id", "worker_manager_id"],
    ];
    for (const [value, what, key] of required)
      if (!value) command.error(`Give ${what}, or set ${key} in the --config file.`);
    await runBridge(flags, [...givenWithoutEffect(command), ...unknownKeys]);
  });
}
