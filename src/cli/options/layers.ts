// Fills the options that the command line left out, from the environment and then from a TOML file.
import { dirname } from "node:path";
import type { Command, Option } from "commander";
import { messageOf } from "../../errors.js";
import { resolveFrom } from "../../support/paths.js";
import { didYouMean } from "../../support/suggest.js";
import { readTextFile } from "../../support/text-file.js";
import { Literal, parseToml } from "../../support/toml.js";
import { kindOf } from "./kinds.js";

/** Matches text that is more likely a list of paths than one path. */
const SEVERAL_PATHS = /,|[\s:]~?\//;

export const variableOf = (option: Option): string =>
  `SOAM_BRIDGE_${option.name().toUpperCase().replaceAll("-", "_")}`;

export interface Layers {
  /** Options that stand for the command's arguments, and have no flag of their own. */
  positionals: Option[];
  /** For a file that was written for another program. Unknown keys are then reported, and not refused. */
  foreign?: {
    tableOf(file: Record<string, unknown>): Record<string, unknown>;
    onUnknownKey(description: string): void;
  };
}

const isUnset = (command: Command, option: Option): boolean =>
  (command.getOptionValueSource(option.attributeName()) ?? "default") === "default";

function set(command: Command, option: Option, value: unknown, origin: string, folder?: string): void {
  try {
    const parsed = textsOf(option, value, folder).reduce<unknown>(
      (earlier, text) => parse(option, text, earlier),
      undefined,
    );
    command.setOptionValueWithSource(option.attributeName(), parsed, folder ? "config" : "env");
  } catch (error) {
    command.error(`${origin} is ${shown(value)}. ${messageOf(error)}`);
  }
}

export function layerEnvironment(command: Command, options: Option[]): void {
  for (const option of options) {
    const text = process.env[variableOf(option)];
    if (text && isUnset(command, option)) set(command, option, text, variableOf(option));
  }
}

export async function layerOptions(command: Command, { positionals, foreign }: Layers): Promise<void> {
  for (const [index, option] of positionals.entries())
    if (command.processedArgs[index])
      command.setOptionValueWithSource(option.attributeName(), command.processedArgs[index], "cli");
  const options = [...command.options, ...positionals];
  layerEnvironment(command, options);

  const file = command.getOptionValue("config") as string | undefined;
  if (file === undefined) return;
  const byKey = new Map(
    options.flatMap((option) =>
      [option.long, option.short].flatMap((flag) =>
        flag?.startsWith("--") && flag !== "--config" ? [[flag.slice(2), option] as const] : [],
      ),
    ),
  );
  let table = await readTextFile(file, "configuration", 1)
    .then((text) => parseToml(text, file, (literal) => literal))
    .catch((error: unknown) => command.error(messageOf(error)));
  try {
    table = foreign?.tableOf(table) ?? table;
  } catch (error) {
    command.error(`${file}: ${messageOf(error)}`);
  }
  const keys = new Map<Option, string>();
  for (const [written, value] of Object.entries(table)) {
    const key = written.replaceAll("_", "-");
    const option = byKey.get(key);
    if (!option) {
      const hint = didYouMean(key, byKey.keys());
      if (!foreign)
        command.error(
          `${file}: there is no option ${written}.${hint || " Keys are the long flags' names, in no table."}`,
        );
      foreign.onUnknownKey(`${written} in ${file}${hint && ` (${hint.trim()})`}`);
      continue;
    }
    if (keys.has(option))
      command.error(`${file}: ${keys.get(option)} and ${written} are one option. Leave one out.`);
    keys.set(option, written);
    if (isUnset(command, option)) set(command, option, value, `${file}: ${written}`, dirname(file));
  }
}

function shown(value: unknown): string {
  if (value instanceof Literal) return JSON.stringify(value.written);
  if (Array.isArray(value)) return `[${value.map(shown).join(", ")}]`;
  return typeof value === "object" ? "a table" : JSON.stringify(value);
}

/** The value as it would be typed after the flag. Paths in a file start from its `folder`. */
function textsOf(option: Option, value: unknown, folder: string | undefined): string[] {
  const kind = kindOf(option);
  const isPath = kind === "path" || kind === "paths";
  if (Array.isArray(value) && kind !== "paths" && kind !== "list")
    throw new Error("Give one value, not a list.");
  if (kind === "paths" && typeof value === "string" && SEVERAL_PATHS.test(value))
    throw new Error('That would be one path. For several, use the flag, or a list in the file: ["a", "b"].');
  const texts = [value].flat().map((each) => {
    if (each instanceof Literal)
      return kind === "number" && !(each.value instanceof Date) ? String(each.value) : each.written;
    if (typeof each === "string") return each;
    if (isPath) throw new Error("Give a path in quotes, or leave it out.");
    if (kind === "list") throw new Error('Give a list of text, such as ["linux", "gpu=4"].');
    if (typeof each === "boolean") return String(each);
    throw new Error("Give text in quotes, a number, true or false.");
  });
  if (kind === "list") return [texts.join()];
  return isPath && folder ? texts.map((text) => resolveFrom(folder, text)) : texts;
}

function parse(option: Option, text: string, earlier: unknown): unknown {
  if (!option.isBoolean() && !option.negate) return option.parseArg ? option.parseArg(text, earlier) : text;
  // Commander keeps --no-live as `live`, so the value is the opposite of the flag's.
  if (/^(true|false|1|0)$/i.test(text)) return /^(true|1)$/i.test(text) !== option.negate;
  throw new Error("Give true or false.");
}
