// Accepts the command lines of Scaler's own commands, which Python's argparse reads.
import { type Command, InvalidArgumentError, Option } from "commander";
import type { LogSettings } from "../../support/log-output.js";
import { filePath } from "../shared.js";
import { ofKind } from "./kinds.js";

export interface LoggingFlags {
  loggingPaths?: string[] | true;
  loggingLevel?: LogSettings["level"];
}

const LEVELS: Record<string, LogSettings["level"]> = {
  DEBUG: "debug",
  INFO: "info",
  WARNING: "warn",
  ERROR: "error",
  CRITICAL: "error",
};

function level(text: string): LogSettings["level"] {
  if (Object.hasOwn(LEVELS, text.toUpperCase())) return LEVELS[text.toUpperCase()];
  throw new InvalidArgumentError(`Give one of ${Object.keys(LEVELS).join(", ")}.`);
}

export const filePaths = ofKind("paths", (text: string, earlier: unknown): string[] => [
  ...(Array.isArray(earlier) ? earlier : []),
  filePath(text),
]);

export function withLoggingOptions(command: Command): Command {
  return command
    .optionsGroup("Logging:")
    .option(
      "--logging-paths [paths...]",
      "append the log to these instead of stderr; /dev/stdout works",
      filePaths,
    )
    .option("--logging-level <level>", `one of ${Object.keys(LEVELS).join(", ")}`, level);
}

export function logSettingsOf({ loggingLevel: level, loggingPaths }: LoggingFlags): LogSettings {
  return { level, paths: Array.isArray(loggingPaths) ? loggingPaths : [] };
}

/** An option of Scaler's command that is accepted, so that its command lines keep working, and then ignored. */
class IgnoredOption extends Option {}

export function addOptionsWithoutEffect(command: Command, ...flags: string[]): void {
  for (const each of [
    "--event-loop <type>",
    "--io-threads <threads>",
    "--logging-config-file <path>",
    ...flags,
  ])
    command.addOption(new IgnoredOption(each).helpGroup("Accepted from Scaler's command, without effect:"));
}

export function givenWithoutEffect(command: Command): string[] {
  return command.options.flatMap((option) =>
    option instanceof IgnoredOption && command.getOptionValue(option.attributeName())
      ? `--${option.name()}`
      : [],
  );
}

/**
 * argparse takes short flags of several letters, and any prefix of a long one that is not ambiguous. `originals` has
 * the short form of each of Scaler's flags that has one. `word` is a subcommand of Scaler's, which is dropped.
 */
export function acceptScalersSpelling(
  command: Command,
  originals: Record<string, string>,
  word?: string,
): void {
  const optionFor = (flag: string): Option | undefined =>
    command.options.find(({ short, long }) => flag === short || flag === long);
  for (const [long, short] of Object.entries(originals)) {
    const option = optionFor(long) as Option;
    const others = [short, option.long].filter((flag) => flag && flag !== long && flag !== option.short);
    if (others.length > 0) option.description = `${option.description} (also ${others.join(", ")})`.trim();
  }
  // Two long names side by side would leave no room for the descriptions.
  command.configureHelp({ optionTerm: ({ flags }) => flags.replace(/^(--\S+), --\S+/, "$1") });
  const spelledOut = (flag: string): string => {
    const [only, another] = Object.keys(originals).filter(
      (long) => originals[long] === flag || (flag.length > 2 && !optionFor(flag) && long.startsWith(flag)),
    );
    return only && !another ? only : flag;
  };
  const parseOptions = command.parseOptions.bind(command);
  command.parseOptions = (args) => {
    let isValue = false;
    const rewritten = args.flatMap((arg) => {
      const [, flag = "", value = ""] = (!isValue && /^(-[\w-]+)(=.*)?$/s.exec(arg)) || [];
      const isDropped = !isValue && arg === word;
      isValue = !value && Boolean(flag && optionFor(spelledOut(flag))?.required);
      return isDropped ? [] : flag ? spelledOut(flag) + value : arg;
    });
    return parseOptions(rewritten);
  };
}
