import { X509Certificate } from "node:crypto";
import { isIPv6 } from "node:net";
import { type Command, InvalidArgumentError, Option } from "commander";
import type { SizeSource } from "../cluster/sizing.js";
import { messageOf } from "../errors.js";
import { RUNNER_SESSION_TYPE } from "../runner/client.js";
import { type Address, parseAddress } from "../scaler/address.js";
import type { Capabilities } from "../scaler/messages.js";
import { QUEUE_SIZE } from "../scaler/scheduler.js";
import type { TlsSettings } from "../scaler/transport.js";
import { checkText } from "../soam/arguments.js";
import { readTextFile } from "../support/text-file.js";
import { type GridFlags, withGridOptions } from "./grid-options.js";
import { layerOptions, variableOf } from "./layered-options.js";
import {
  applicationName,
  checked,
  coresPerTaskOption,
  seconds,
  sizeFromOption,
  testTimeoutOption,
  wholeNumber,
} from "./shared.js";

export interface ClusterFlags extends GridFlags {
  schedulerAddress: Address;
  application: string;
  baseConcurrency?: number;
  maxConcurrency?: number;
  coresPerTask: number;
  sizeFrom?: SizeSource;
  nestedDepth: number;
  capabilities?: Capabilities;
  sessionType: string;
  sessionName?: string;
  sessionTag?: string;
  sessionPriority?: number;
  objectStorageAddress?: Address;
  workerSchedulerAddress?: Address;
  workerObjectStorageAddress?: Address;
  tlsCa?: string;
  tlsNoVerify?: boolean;
  schedulerTimeout?: number;
  objectTimeout: number;
  stallTimeout: number;
  testTimeout: number;
  gracePeriod: number;
  metrics?: { host: string; port: number };
}

const address = checked(parseAddress);
const tasks = wholeNumber(1, QUEUE_SIZE);
const text = (what: string, longest: number): ((value: string) => string) =>
  checked((value) => checkText(what, value, longest));

const POSITIONALS = [
  new Option("--scheduler-address <address>").argParser(address),
  new Option("--application <app>").argParser(applicationName),
];

/** As Scaler writes them: linux,gpu=4. */
function capabilities(list: string): Capabilities {
  return list.split(",").map((item) => {
    const [, name, value = "-1"] = /^\s*([^=\s]+)\s*(?:=\s*(-?\d{1,15})\s*)?$/.exec(item) ?? [];
    if (!name)
      throw new InvalidArgumentError(
        "Write names with commas, each with a whole number if it has one: linux,gpu=4.",
      );
    return { name, value: Number(value) };
  });
}

function listenAddress(value: string): { host: string; port: number } {
  const [, bracketed, name, port] =
    /^(?:http:\/\/)?(?:(?:\[([^\]]+)\]|([\w.-]*)):)?(\d{1,5})\/?$/.exec(value) ?? [];
  if (!port || Number(port) > 65535 || (bracketed && !isIPv6(bracketed)))
    throw new InvalidArgumentError("Write PORT, or HOST:PORT.");
  return { host: bracketed || name || "127.0.0.1", port: Number(port) };
}

export function withClusterOptions(command: Command): Command {
  command
    .usage("[options] <address> <app>")
    .argument("[address]", "the scheduler, such as tcp://127.0.0.1:2345", address)
    .argument("[app]", "an application made by deploy", applicationName)
    .option(
      "-c, --config <file>",
      "read options from this TOML file; flags win over $SOAM_BRIDGE_OPTION_NAME, and that over the file",
    )
    .option(
      "--metrics <address>",
      "serve /metrics and /health on this port of loopback, or on HOST:PORT",
      listenAddress,
    )
    .optionsGroup("Concurrency:")
    .option(
      "-n, --base-concurrency <tasks>",
      "run this many tasks at once, without following the grid",
      tasks,
    )
    .option("--max-concurrency <tasks>", "follow the grid, but never beyond this", tasks)
    .addOption(coresPerTaskOption())
    .addOption(sizeFromOption())
    .option(
      "--nested-depth <levels>",
      "keep slots free for tasks that tasks submit, to this depth",
      wholeNumber(0, 1000),
      0,
    )
    .optionsGroup("Scaler:")
    .option("--capabilities <list>", "what the hosts offer to tasks, such as linux,gpu=4", capabilities)
    .option(
      "--object-storage-address <address>",
      "use this instead of the one that the scheduler gives",
      address,
    )
    .option(
      "--worker-scheduler-address <address>",
      "the scheduler as the compute hosts reach it, for nested tasks",
      address,
    )
    .option("--worker-object-storage-address <address>", "the same for the object storage", address)
    .option("--tls-ca <file>", "trust the certificates in this PEM file, for tls:// and wss://")
    .option("--tls-no-verify", "trust any certificate")
    .option(
      "--scheduler-timeout <seconds>",
      "give up if the scheduler is not there at the start (default: wait for ever)",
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
    .addOption(testTimeoutOption());
  return withGridOptions(command);
}

export async function clusterFlagsOf(command: Command): Promise<ClusterFlags> {
  for (const [index, option] of POSITIONALS.entries())
    if (command.processedArgs[index])
      command.setOptionValueWithSource(option.attributeName(), command.processedArgs[index], "cli");
  await layerOptions(command, POSITIONALS);
  const flags = command.opts<ClusterFlags>();
  for (const option of POSITIONALS) {
    if (command.getOptionValue(option.attributeName()) === undefined)
      command.error(
        `Give the scheduler's address and the application, or set ${option.name().replace("-", "_")} in the --config file, or ${variableOf(option)}.`,
      );
  }
  const { baseConcurrency, maxConcurrency, nestedDepth, sizeFrom, coresPerTask } = flags;
  if (baseConcurrency && (sizeFrom || coresPerTask > 1))
    command.error(
      "--base-concurrency is a fixed number of tasks, so leave out --size-from and --cores-per-task.",
    );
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
    ![flags.schedulerAddress, flags.objectStorageAddress].some(
      (each) => each?.scheme === "tls" || each?.scheme === "wss",
    )
  )
    command.error("--tls-ca is given, but the address is not encrypted. Write tls:// or wss://.");
  return flags;
}

export async function tlsSettingsOf({ tlsCa, tlsNoVerify }: ClusterFlags): Promise<TlsSettings> {
  const ca = tlsCa === undefined ? undefined : await readTextFile(tlsCa, "certificate file");
  try {
    // Node would pass over a file that holds none, and then trust nothing.
    if (ca !== undefined) new X509Certificate(ca);
  } catch (cause) {
    throw new Error(
      `${tlsCa} holds no certificate in PEM form (${messageOf(cause)}). Convert it with: openssl x509 -inform DER`,
    );
  }
  return { ca, verify: !tlsNoVerify };
}
