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

export interface Layers {
  /** Options that stand for the command's arguments, and have no flag of their own. */
  positionals: Option[];
  /** For a file that was written for another program, which passes over keys that it does not know. */
  foreign?: {
    tableOf(file: Record<string, unknown>): Record<string, unknown>;
    onUnknownKey(description: string): void;
  };
}

export async function layerOptions(command: Command, { positionals, foreign }: Layers): Promise<void> {
  for (const [index, option] of positionals.entries())
    if (command.processedArgs[index])
      command.setOptionValueWithSource(option.attributeName(), command.processedArgs[index], "cli");
  const options = [...command.options, ...positionals];
  const isOpen = (option: Option): boolean =>
    (command.getOptionValueSource(option.attributeName()) ?? "default") === "default";
  const set = (option: Option, texts: string[], source: "env" | "config", origin: string): void => {
    try {
      const value = option.variadic ? texts : parse(option, texts.join());
      command.setOptionValueWithSource(option.attributeName(), value, source);
    } catch (error) {
      command.error(`${origin} is ${JSON.stringify(texts.join())}. ${messageOf(error)}`);
    }
  };
  for (const option of options.filter(isOpen)) {
    const text = process.env[variableOf(option)];
    if (text) set(option, [text], "env", variableOf(option));
  }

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
    .then((text) => parseToml(text, file))
    .catch((error: unknown) => command.error(messageOf(error)));
  try {
    table = foreign?.tableOf(table) ?? table;
  } catch (error) {
    command.error(`${file}: ${messageOf(error)}`);
  }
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
    const values = option.variadic ? [value].flat() : [value];
    if (values.some((each) => typeof each === "object"))
      command.error(`${file}: ${written} must be text in quotes, a number, true or false.`);
    const texts = values.map((each) =>
      FILE_OPTIONS.test(option.flags) ? resolve(dirname(file), String(each)) : String(each),
    );
    if (isOpen(option)) set(option, texts, "config", `${file}: ${written}`);
  }
}

function parse(option: Option, text: string): unknown {
  if (!option.isBoolean()) return option.parseArg ? option.parseArg(text, undefined) : text;
  if (/^(true|false|1|0)$/i.test(text)) return /^(true|1)$/i.test(text);
  throw new Error("Give true or false.");
}
