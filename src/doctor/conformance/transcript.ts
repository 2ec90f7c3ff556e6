// What Symphony's commands printed, kept so that one run on a real grid shows their layouts. Pure.
import type { Finished } from "../../support/programs.js";

export interface CommandOutput {
  command: string;
  status: number | null;
  stdout: string;
  stderr: string;
  /** Lines were left off the end. */
  cut: boolean;
}

const MAX_COMMANDS = 40;
const MAX_CHARACTERS = 16_000;

/** Words of Symphony's own, and those that redaction puts in. */
const KNOWN_WORD =
  /^(enabled|disabled|ok|closed|unavail|ComputeHosts|ManagementHosts|InternalResourceGroup|HOST\d*|CONSUMER|USER|FOLDER|ADDRESS|PASSWORD|\d+[KMGT]?)$/;

export function printedBy(command: string, { status, stdout, stderr }: Finished): CommandOutput {
  // Whole lines only, since redaction would not know half of a name.
  const bounded = (text: string): string =>
    text.length > MAX_CHARACTERS ? text.slice(0, text.lastIndexOf("\n", MAX_CHARACTERS - 1) + 1) : text;
  const cut = Math.max(stdout.length, stderr.length) > MAX_CHARACTERS;
  return { command, status, stdout: bounded(stdout), stderr: bounded(stderr), cut };
}

/** Keeps one run of each command line: the one that printed most. */
export class Transcript {
  readonly #byCommand = new Map<string, CommandOutput>();

  get entries(): CommandOutput[] {
    return [...this.#byCommand.values()];
  }

  readonly add = (printed: CommandOutput): void => {
    const size = ({ stdout, stderr }: CommandOutput): number => stdout.length + stderr.length;
    const key = printed.command.replace(/:\d+/, ":SESSION");
    const earlier = this.#byCommand.get(key);
    if (earlier ? size(printed) > size(earlier) : this.#byCommand.size < MAX_COMMANDS)
      this.#byCommand.set(key, printed);
  };
}

/** A command that is not about the scratch application may list the site's own, which no redactor knows by name. */
export function redactPrinted(
  printed: CommandOutput,
  application: string,
  redact: (text: string) => string,
): CommandOutput {
  const { command, stdout, stderr } = printed;
  const isOurs = command.includes(application) || /^symping\b| -h$/.test(command);
  const clean = (text: string): string => (isOurs ? redact(text) : maskListing(redact(text), application));
  return { ...printed, command: redact(command), stdout: clean(stdout), stderr: clean(stderr) };
}

/** Leaves the layout, the heading, labels and figures. Other words become x's and 9's of the same shape. */
function maskListing(text: string, application: string): string {
  const mask = (word: string): string =>
    KNOWN_WORD.test(word) || word.startsWith(application)
      ? word
      : word.replace(/\p{L}/gu, (letter) => (/\p{Lu}/u.test(letter) ? "X" : "x")).replace(/\d/g, "9");
  const lines = text.split("\n");
  const first = lines.findIndex((line) => line.trim());
  return lines
    .map((line, index) => {
      if (index === first && /\bNAME\b|^\W*(APPLICATION|PACKAGE)\b/.test(line)) return line;
      const label = /^\s*[A-Za-z_]+( [A-Za-z_]+)* *:(?=\s|$)/.exec(line)?.[0] ?? "";
      return label + line.slice(label.length).replace(/[\p{L}\p{N}_]+/gu, mask);
    })
    .join("\n");
}
