// The local grid's commands take IBM's attested options. Where no real output has been published, theirs
// is made up, within what public scripts are known to parse.
import { parseArgs } from "node:util";
import type { Application, Grid } from "../grid.js";
import type { CommandReply, CommandRequest } from "./messages.js";

export type Command = (grid: Grid, request: CommandRequest, signal: AbortSignal) => string | Promise<string>;

/** Thrown to end a command early with this result. */
export class CommandExit extends Error {
  readonly result: CommandReply;

  constructor(result: CommandReply) {
    super(result.text);
    this.result = result;
  }
}

const NO_SUCH_APPLICATION = 81;

export interface ParsedCommand {
  words: string[];
  values: Record<string, string | undefined>;
  has(flag: string): boolean;
}

/** Each letter is an option. Every command also takes -u and -x, and like Developer Edition ignores them. */
export function parseCommand(args: string[], withValue: string, flags = ""): ParsedCommand {
  const options = Object.fromEntries([
    ...[...`${withValue}ux`].map((letter) => [letter, { type: "string", short: letter }]),
    ...[...flags].map((letter) => [letter, { type: "boolean", short: letter }]),
  ]);
  const { positionals, values } = parseArgs({ args, options, allowPositionals: true });
  return { words: positionals, values: values as ParsedCommand["values"], has: (flag) => flag in values };
}

export function applicationNamed(grid: Grid, name: string): Application {
  const application = grid.applications.get(name);
  if (application) return application;
  throw new CommandExit({
    status: NO_SUCH_APPLICATION,
    text: `The application ${name} is not registered.\n`,
  });
}

export function requireConsent(request: CommandRequest, parsed: ParsedCommand, question: string): void {
  if (!parsed.has("f") && !request.confirmed)
    throw new CommandExit({ status: 1, text: "Nothing was changed.\n", question });
}
