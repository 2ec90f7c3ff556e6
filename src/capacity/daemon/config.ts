// Reads the TOML file of `capacity run`.
import { dirname, resolve } from "node:path";
import { invalid } from "../../errors.js";
import { readTextFile } from "../../support/text-file.js";
import { type Literal, parseToml } from "../../support/toml.js";
import { checkPolicy } from "../planner/policy.js";
import { checkShape, snakeCase } from "../planner/schema.js";
import { resolvePaths } from "./config-paths.js";
import { CONFIG_VERSION, type ConfigFile, configSchema } from "./config-schema.js";

export type Config = ConfigFile & {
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
  if (typeof table.version === "bigint" && table.version > CONFIG_VERSION)
    throw invalid(
      `${file} is of version ${table.version}. This soam-bridge reads version ${CONFIG_VERSION}: upgrade it.`,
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

/** Keeps a number as it was written, so 3.10 stays 3.10. Refuses one such as 64_000 or 0o027 as ambiguous. */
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
