// Fills the options that the command line left out, from the environment and then from a TOML file.
import { dirname, resolve } from "node:path";
import type { Command, Option } from "commander";
import { messageOf } from "../errors.js";
import { didYouMean } from "../support/suggest.js";
import { readTextFile } from "../support/text-file.js";
import { parseToml } from "../support/toml.js";

const FILE_OPTIONS = /<file>/;

export const variableOf = (option: Option): string =>
  `SOAM_BRIDGE_${option.name().toUpperCase().replaceAll("-", "_")}`;

/** `positionals` are options that stand for the command's arguments, and have no flag of their own. */
export async function layerOptions(command: Command, positionals: Option[]): Promise<void> {
  const options = [...command.options, ...positionals];
  const isOpen = (option: Option): boolean =>
    (command.getOptionValueSource(option.attributeName()) ?? "default") === "default";
  const set = (option: Option, text: string, source: "env" | "config", origin: string): void => {
    try {
      command.setOptionValueWithSource(option.attributeName(), parse(option, text), source);
    } catch (error) {
      command.error(`${origin} is ${JSON.stringify(text)}. ${messageOf(error)}`);
    }
  };
  for (const option of options.filter(isOpen)) {
    const text = process.env[variableOf(option)];
    if (text) set(option, text, "env", variableOf(option));
  }

  const file = command.getOptionValue("config") as string | undefined;
  if (file === undefined) return;
  const byKey = new Map(
    options.filter((option) => option.name() !== "config").map((option) => [option.name(), option]),
  );
  const table = await readTextFile(file, "configuration", 1)
    .then((text) => parseToml(text, file))
    .catch((error: unknown) => command.error(messageOf(error)));
  for (const [written, value] of Object.entries(table)) {
    const key = written.replaceAll("_", "-");
    const option = byKey.get(key);
    if (!option)
      return command.error(
        `${file}: there is no option ${written}.${didYouMean(key, byKey.keys()) || " Keys are the long flags' names, in no table."}`,
      );
    if (typeof value === "object")
      return command.error(`${file}: ${written} must be text in quotes, a number, true or false.`);
    const text = FILE_OPTIONS.test(option.flags) ? resolve(dirname(file), String(value)) : String(value);
    if (isOpen(option)) set(option, text, "config", `${file}: ${written}`);
  }
}

function parse(option: Option, text: string): unknown {
  if (!option.isBoolean()) return option.parseArg ? option.parseArg(text, undefined) : text;
  if (/^(true|false|1|0)$/i.test(text)) return /^(true|1)$/i.test(text);
  throw new Error("Give true or false.");
}
