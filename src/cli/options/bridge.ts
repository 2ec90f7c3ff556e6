// The options that `cluster` and `manager` share.
import { Argument, type Command, InvalidArgumentError, Option } from "commander";
import type { SizeSource } from "../../bridge/sizing.js";
import { DEFAULT_BUDGET_BYTES } from "../../dispatch/core/settings.js";
import { RUNNER_SESSION_TYPE } from "../../dispatch/runner-client.js";
import { type Address, isEncrypted, parseAddress } from "../../scaler/address.js";
import type { Dialect } from "../../scaler/dialects/dialect.js";
import { DIALECTS } from "../../scaler/dialects/index.js";
import { TRANSPORTS, type TransportName } from "../../scaler/link.js";
import type { Capabilities } from "../../scaler/messages.js";
import { QUEUE_SIZE } from "../../scaler/scheduler.js";
import { readTlsSettings, type TlsSettings } from "../../scaler/transport.js";
import { BYTE_ENCODINGS, checkText } from "../../soam/arguments.js";
import type { ByteEncoding } from "../../soam/streams.js";
import {
  checked,
  coresPerTaskOption,
  filePath,
  seconds,
  serviceOption,
  sizeFromOption,
  testTimeoutOption,
  wholeNumber,
} from "../shared.js";
import { type GridFlags, withGridOptions } from "./grid.js";
import { mebibytes, preloads } from "./host.js";
import { ofKind } from "./kinds.js";
import { type Layers, layerOptions } from "./layers.js";
import { type ListenAddress, listenAddress } from "./listen.js";
import { type LiveFlags, liveAddressOption, noLiveOption } from "./live.js";
import { filePaths, type LoggingFlags, withLoggingOptions } from "./scaler-flags.js";

export interface BridgeFlags extends GridFlags, LiveFlags, LoggingFlags {
  schedulerAddress: Address;
  application: string;
  baseConcurrency?: number;
  maxConcurrency?: number;
  coresPerTask: number;
  sizeFrom?: SizeSource;
  nestedDepth: number;
  shareInputs?: boolean;
  gpuGroup?: string;
  preload?: string[];
  ship?: string[];
  /** In MiB. */
  memoryBudget: number;
  capabilities?: Capabilities;
  sessionType: string;
  sessionName?: string;
  sessionTag?: string;
  sessionPriority?: number;
  objectStorageAddress?: Address;
  monitorAddress?: Address;
  workerSchedulerAddress?: Address;
  workerObjectStorageAddress?: Address;
  tlsCa?: string;
  tlsNoVerify?: boolean;
  schedulerTimeout?: number;
  objectTimeout: number;
  stallTimeout: number;
  testTimeout: number;
  gracePeriod: number;
  metrics?: ListenAddress;
  /** Only `up` can make it true or false. */
  dashboard?: ListenAddress | boolean;
  service?: string;
  taskLog?: string;
  transport?: TransportName;
  dialect?: Dialect;
  byteEncoding?: ByteEncoding;
  workerName?: string;
  workerTaskQueueSize: number;
  heartbeatInterval: number;
  deathTimeoutSeconds?: number;
  /** Only `manager` has these two. */
  workerManagerId?: string;
  scaleDownCooldownSeconds?: number;
}

const address = checked(parseAddress);
const tasks = wholeNumber(1, QUEUE_SIZE);
export const text = (what: string, longest: number): ((value: string) => string) =>
  checked((value) => checkText(what, value, longest));

const DIALECT_NAMES = DIALECTS.map(({ name }) => name)
  .sort((a, b) => a.localeCompare(b, "en", { numeric: true }))
  .join(", ");

export const SCHEDULER_ADDRESS = new Option("--scheduler-address <address>").argParser(address);

export const addressArgument = (): Argument =>
  new Argument("[address]", "the scheduler, such as tcp://127.0.0.1:2345").argParser(address);

function dialect(name: string): Dialect {
  const found = DIALECTS.find((each) => each.name === name);
  if (found) return found;
  throw new InvalidArgumentError(`Give one of ${DIALECT_NAMES}: the last that is no later than your Scaler.`);
}

/** As Scaler writes them: linux,gpu=4. */
function capabilities(list: string): Capabilities {
  return list
    .split(",")
    .filter((item) => item.trim())
    .map((item) => {
      const [, name, value = "-1"] =
        /^\s*([^=\s](?:[^=]*[^=\s])?)\s*(?:=\s*(-?\d{1,15})\s*)?$/.exec(item) ?? [];
      if (!name)
        throw new InvalidArgumentError(
          "Write names with commas, each with a whole number if it has one: linux,gpu=4.",
        );
      return { name, value: Number(value) };
    });
}

/** `aliases` has Scaler's own name for an option, by ours. */
export function withBridgeOptions(command: Command, aliases: Record<string, string>): void {
  const named = (name: string, value: string): string =>
    `${aliases[name] ? `${aliases[name]}, ` : ""}--${name} <${value}>`;
  command
    .option(
      "-c, --config <file>",
      "read options from this TOML file; flags win over $SOAM_BRIDGE_OPTION_NAME, and that over the file",
      filePath,
    )
    .option(
      "--metrics <address>",
      "serve /metrics and /health on this port of loopback, or on HOST:PORT",
      listenAddress,
    )
    .option(
      "--dashboard <address>",
      "serve a live page on this port of loopback, or on HOST:PORT",
      listenAddress,
    )
    .option(
      "--task-log <file>",
      "append a line of JSON for each task; soam-bridge report shows them",
      filePath,
    )
    .option("--ship <path>", "send this file or folder with each client's tasks; repeat for more", filePaths)
    .optionsGroup("Concurrency:")
    .option(
      "-n, --base-concurrency <tasks>",
      "run this many tasks at once, without following the grid",
      tasks,
    )
    .option(
      named("max-concurrency", "tasks"),
      "follow the grid, but never beyond this many tasks; -1 for no limit",
      ofKind("number", (value: string) => (value === "-1" ? QUEUE_SIZE : tasks(value))),
    )
    .addOption(coresPerTaskOption())
    .option(
      "--gpu-group <group>",
      "run tasks that need GPUs only on this resource group",
      text("resource group", 256),
    )
    .addOption(sizeFromOption())
    .option("--share-inputs", "load each argument once in each interpreter; tasks must then not change it")
    .addOption(
      new Option("--memory-budget <size>", "the budget for tasks' inputs and results in the bridge's memory")
        .argParser(mebibytes)
        .default(DEFAULT_BUDGET_BYTES / 2 ** 20, `${DEFAULT_BUDGET_BYTES / 2 ** 20}M`),
    )
    .option(
      "--nested-depth <levels>",
      "with no live link, keep slots free for tasks that tasks submit, to this depth",
      wholeNumber(0, 1000),
      0,
    )
    .optionsGroup("Scaler:")
    .option(
      named("capabilities", "list"),
      "what the hosts offer to tasks, such as linux,gpu=4",
      ofKind("list", capabilities),
    )
    .option(
      "--preload <list>",
      "have each Python import these, or call module:function(args), before its first task",
      // A file that was written for Scaler may have the key with no value.
      ofKind("list", (list: string, earlier?: string[]) => (list ? preloads(list, earlier) : [])),
    )
    .option(
      "--object-storage-address <address>",
      "use this instead of the one that the scheduler gives",
      address,
    )
    .option(
      "--monitor-address <address>",
      "the scheduler's, which tells what each task needs (default: its port plus 2)",
      address,
    )
    .option(
      "--worker-scheduler-address <address>",
      "the scheduler as the compute hosts reach it, for nested tasks",
      address,
    )
    .option("--worker-object-storage-address <address>", "the same for the object storage", address)
    .option(
      "-w, --worker-name <name>",
      "shown by scaler_top (default: soam-bridge@HOST)",
      text("worker name", 64),
    )
    .option(
      named("worker-task-queue-size", "tasks"),
      "the most tasks that the scheduler may assign",
      wholeNumber(1, 2 ** 31),
      QUEUE_SIZE,
    )
    .option(named("heartbeat-interval", "seconds"), "the time between heartbeats", seconds, 2)
    .addOption(
      new Option("--transport <name>", "use this instead of finding it out").choices(Object.keys(TRANSPORTS)),
    )
    .option("--dialect <release>", `the same for the messages: ${DIALECT_NAMES}`, dialect)
    .option("--tls-ca <file>", "trust the certificates in this PEM file, for tls:// and wss://", filePath)
    .option("--tls-no-verify", "trust any certificate")
    .option(
      "--scheduler-timeout <seconds>",
      "give up if the scheduler is not there at the start (default: wait for ever)",
      seconds,
    )
    .option(
      "--death-timeout-seconds <seconds>",
      "give up after this long without the scheduler, at any time (default: never)",
      seconds,
    )
    .option(
      "--object-timeout <seconds>",
      "fail a task whose input is not in storage after this long",
      seconds,
      60,
    )
    .option(
      "--grace-period <seconds>",
      "how long running tasks get after a signal",
      wholeNumber(0, 2_000_000),
      30,
    )
    .optionsGroup("Symphony:")
    .addOption(serviceOption())
    .addOption(liveAddressOption())
    .addOption(noLiveOption())
    .option("--session-type <name>", "one of the profile's", text("session type", 256), RUNNER_SESSION_TYPE)
    .option(
      "--session-name <name>",
      "shown by Symphony's tools (default: soam-bridge)",
      text("session name", 256),
    )
    .option("--session-tag <tag>", "lets Symphony's tools select the session", text("session tag", 128))
    .option("--session-priority <priority>", "from 1 to 10000 (default: the type's)", wholeNumber(1, 10_000))
    .option(
      "--stall-timeout <seconds>",
      "hand tasks back when the grid has run none for this long",
      seconds,
      60,
    )
    .addOption(
      new Option("--byte-encoding <name>", "how bytes reach the service (default: try each)").choices(
        BYTE_ENCODINGS,
      ),
    )
    .addOption(testTimeoutOption());
  withLoggingOptions(withGridOptions(command));
}

export async function bridgeFlagsOf(command: Command, layers: Layers): Promise<BridgeFlags> {
  await layerOptions(command, layers);
  const flags = command.opts<BridgeFlags>();
  const { baseConcurrency, maxConcurrency, nestedDepth, sizeFrom } = flags;
  if (baseConcurrency && sizeFrom)
    command.error("--base-concurrency is a fixed number of tasks, so leave out --size-from.");
  if (
    Math.min(baseConcurrency ?? Number.POSITIVE_INFINITY, maxConcurrency ?? Number.POSITIVE_INFINITY) <=
    nestedDepth
  )
    command.error(
      `--nested-depth ${nestedDepth} keeps ${nestedDepth} slots for children, so the concurrency must be above that.`,
    );
  if (flags.tlsCa && flags.tlsNoVerify)
    command.error("--tls-no-verify would ignore --tls-ca. Leave one out.");
  if (
    flags.tlsCa &&
    ![flags.schedulerAddress, flags.objectStorageAddress].some((each) => each && isEncrypted(each))
  )
    command.error("--tls-ca is given, but the address is not encrypted. Write tls:// or wss://.");
  return flags;
}

export function tlsSettingsOf({ tlsCa, tlsNoVerify }: BridgeFlags): Promise<TlsSettings> {
  return readTlsSettings(tlsCa, !tlsNoVerify);
}
