// The TOML file of `capacity run`.
import { dirname, resolve } from "node:path";
import { z } from "zod";
import { invalid } from "../../errors.js";
import { parseAddress } from "../../scaler/address.js";
import { readTextFile } from "../../support/text-file.js";
import { type Literal, parseToml } from "../../support/toml.js";
import { providerSettings, queueKeys } from "../batch/settings.js";
import { hostFactorySettings } from "../hostfactory/settings.js";
import { checkPolicy, hostTypeSchema, MAX_CORES, MAX_MEMORY_MIB, policySchema } from "../planner/policy.js";
import { checkShape, seconds, section, snakeCase, wholeNumber } from "../planner/schema.js";
import { resolvePaths } from "./config-paths.js";

const VERSION = 1;
const DAY_SECONDS = 86_400;

const text = z.string().min(1, { error: "must have something in it" });
const period = (shortest: number) =>
  seconds(shortest).refine((value) => value <= DAY_SECONDS, { error: `must be at most ${DAY_SECONDS}` });
const address = z.string().transform((written, context) => {
  try {
    return parseAddress(written);
  } catch {
    context.addIssue({
      code: "custom",
      message: "must be an address such as tcp://HOST:PORT",
      input: written,
    });
    return z.NEVER;
  }
});

const TASK_SYSTEMS = ["scaler", "symphony"];
const QUEUE_SYSTEMS = queueKeys.system.options;

const demandSchema = section({
  ...queueKeys,
  system: z.enum(["scaler", "symphony", ...QUEUE_SYSTEMS]),
  application: text.optional(),
  taskCores: wholeNumber(1, MAX_CORES).optional(),
  taskGpus: wholeNumber(0, 1024).optional(),
  taskMemoryMiB: wholeNumber(0, MAX_MEMORY_MIB).optional(),
  scheduler: address.optional(),
  monitor: address.optional(),
  tlsCa: text.optional(),
  tlsNoVerify: z.boolean().optional(),
  hostsJoin: z.enum(["scaler", "symphony"]).optional(),
}).superRefine((demand, context) => {
  const fault = (key: string, message: string): void =>
    context.addIssue({ code: "custom", path: [key], message });
  const onlyFor = (systems: readonly string[], keys: (keyof typeof demand)[]): void => {
    for (const key of systems.includes(demand.system) ? [] : keys)
      if (demand[key] !== undefined) fault(key, `is only for ${systems.join(", ")}`);
  };
  onlyFor(QUEUE_SYSTEMS, ["queue"]);
  onlyFor(TASK_SYSTEMS, ["application", "taskCores", "taskGpus", "taskMemoryMiB"]);
  onlyFor(["scaler"], ["scheduler", "monitor", "tlsCa", "tlsNoVerify", "hostsJoin"]);
  if (demand.system === "symphony" && !demand.application) fault("application", "is needed for symphony");
  if (demand.system === "scaler" && !demand.scheduler && !demand.monitor)
    fault("scheduler", "is needed for scaler, unless monitor is given");
  if (!demand.monitor && (demand.scheduler?.port ?? 0) > 65_533)
    fault("monitor", "is needed, since the scheduler's port plus 2 is no port");
  if (demand.tlsCa && demand.tlsNoVerify) fault("tlsNoVerify", "would ignore tls_ca. Leave one out");
});

export type DemandSettings = z.output<typeof demandSchema>;

const configSchema = section({
  version: z.literal(BigInt(VERSION), { error: `must be ${VERSION}` }),
  name: z
    .string()
    .regex(/^[a-z][a-z\d-]{0,19}$/, {
      error: "must be a small letter, then up to 19 small letters, digits and -",
    })
    .default("soam"),
  state: text.optional(),
  intervalSeconds: period(0.1).default(10),
  unconfirmedSeconds: period(1).default(300),
  onStop: z.enum(["release", "keep"]).default("release"),
  stopSeconds: period(1).default(60),
  staticHosts: z
    .array(text.regex(/^[^\s,]*$/, { error: "must be one name, with no blank or comma" }))
    .default([]),
  demand: demandSchema.optional(),
  provider: providerSettings.optional(),
  hostTypes: z.array(hostTypeSchema, { error: "must be one or more [[host_types]] tables" }),
  policy: policySchema,
  hostfactory: hostFactorySettings,
});

export type Written = z.output<typeof configSchema>;

export type Config = Written & {
  file: string;
  /** What relative paths start from. */
  folder: string;
  /** Absolute. */
  state: string;
};

/** [demand] and [provider] are optional here, since a HostFactory plug-in has only one of them. */
export async function readConfig(file: string): Promise<Config> {
  const table = parseToml(await readTextFile(file, "configuration", 1), file, (literal, path) =>
    path[0] === "provider" && path[1] === "values"
      ? placeholderText(literal, `${file}: ${path.join(".")}`)
      : literal.plain,
  );
  if (typeof table.version === "bigint" && table.version > VERSION)
    throw invalid(
      `${file} is of version ${table.version}. This soam-bridge reads version ${VERSION}: upgrade it.`,
    );
  const config = checkShape(configSchema, table, file, snakeCase);
  checkPolicy(config.hostTypes, config.policy, file, snakeCase);
  const folder = dirname(resolve(file));
  const { state = `${resolve(file).replace(/\.toml$/i, "")}.state.json`, ...rest } = resolvePaths(
    config,
    folder,
    file,
  );
  return { ...rest, file, folder, state };
}

/** 3.10 stays 3.10. With 64_000 or 0o027, either the text or the number could be meant. */
function placeholderText({ value, written }: Literal, place: string): string {
  if (value instanceof Date || /^-?\d+(\.\d+)?$/.test(written)) return written;
  throw invalid(
    `${place} is ${written}, which as a number reads ${value}. Write the one that you mean, in quotes.`,
  );
}

export function tableOf<Key extends "demand" | "provider">(
  config: Config,
  key: Key,
): NonNullable<Config[Key]> {
  const table = config[key];
  if (table) return table;
  const what = key === "demand" ? "where work waits" : "where hosts come from";
  throw invalid(`${config.file} has no [${key}] table. Add one, with a system that says ${what}.`);
}
