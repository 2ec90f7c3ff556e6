// What several commands have in common.

import { readFileSync } from "node:fs";
import { InvalidArgumentError, Option } from "commander";
import { SIZE_SOURCES } from "../bridge/sizing.js";
import { MAX_REASON_LENGTH } from "../dispatch/quarantine-store.js";
import { messageOf } from "../errors.js";
import { checkApplicationName } from "../profile/names.js";
import { shipped } from "../support/files.js";
import { type Log, printable } from "../support/log.js";
import { expandHome } from "../support/paths.js";
import { readTextFile } from "../support/text-file.js";
import type { BuildOptions } from "../symphony/compiler.js";
import type { Credentials } from "../symphony/credentials.js";
import { ofKind } from "./options/kinds.js";

/** Turns a check into an option's parser, whose failure is a usage error with status 2. */
export function checked<T>(check: (text: string) => T): (text: string) => T {
  return (text) => {
    try {
      return check(text);
    } catch (error) {
      throw new InvalidArgumentError(messageOf(error));
    }
  };
}

export const applicationName = checked(checkApplicationName);

export const filePath = ofKind("path", checked(expandHome));

export function wholeNumber(lowest: number, highest: number): (text: string) => number {
  return ofKind("number", (text: string) => {
    if (/^\d+$/.test(text) && Number(text) >= lowest && Number(text) <= highest) return Number(text);
    throw new InvalidArgumentError(`Give a whole number from ${lowest} to ${highest}.`);
  });
}

export const seconds = wholeNumber(1, 2_000_000);

export function reasonText(text: string): string {
  if (text.length <= MAX_REASON_LENGTH) return text;
  throw new InvalidArgumentError(`Give at most ${MAX_REASON_LENGTH} characters.`);
}

export const jsonOption = (): Option => new Option("--json", "print the result as JSON");

export const sizeFromOption = (): Option =>
  new Option("--size-from <source>", "take the hosts from this source, and no other").choices(SIZE_SOURCES);

export const coresPerTaskOption = (): Option =>
  new Option(
    "--cores-per-task <cores>",
    "count this many slots of a host for each task, and give it as many threads",
  )
    .argParser(wholeNumber(1, 100_000))
    .default(1);

export const testTimeoutOption = (): Option =>
  new Option("--test-timeout <seconds>", "how long the test task may take").argParser(seconds).default(120);

export const serviceOption = (): Option =>
  new Option(
    "--service <name>",
    "which of the application's services, such as one from deploy --add-service",
  );

export const passwordFileOption = (): Option =>
  new Option(
    "--password-file <file>",
    "read the password from this file instead of $SOAM_PASSWORD",
  ).argParser(filePath);

export async function credentialsFrom(passwordFile: string | undefined): Promise<Credentials> {
  if (passwordFile === undefined) return {};
  const password = (await readTextFile(passwordFile, "password file"))
    .split("\n")
    .find((line) => line !== "");
  if (password) return { password };
  throw new Error(`The password file ${passwordFile} is empty. Put the password on its first line.`);
}

export function buildOptions(signal: AbortSignal, log: Log): BuildOptions {
  return { signal, onCompile: (what) => log.info(`Compiling ${what}, which is needed only once`) };
}

export function ownVersion(): string {
  return (JSON.parse(readFileSync(shipped("package.json"), "utf8")) as { version: string }).version;
}

export function print(text: string): void {
  process.stdout.write(text.endsWith("\n") ? text : `${text}\n`);
}

export function printError(text: string): void {
  process.stderr.write(`soam-bridge: ${printable(text)}\n`);
}

/** JSON leaves some control characters as they are, and a terminal would obey them. */
export function jsonText(value: unknown, indent?: number): string {
  const escaped = (control: string): string => `\\u00${control.charCodeAt(0).toString(16)}`;
  return JSON.stringify(value, null, indent).replace(/[\x7f-\x9f]/g, escaped);
}

export function printJson(value: unknown): void {
  print(jsonText(value, 2));
}
