import { readFile, stat } from "node:fs/promises";
import { invalid, messageOf } from "../errors.js";
import { shipped } from "../support/files.js";
import type { Entry } from "./contents.js";

export const SETUP_SCRIPT = "setup.sh";
/** What reads the script on a host. */
export const SETUP_READERS = ["set-up", "set-up-in-bash", "set-up-in-sh"];

const MAX_BYTES = 2 ** 20;

export async function setupFiles(file: string): Promise<[string, Entry][]> {
  let bytes: Buffer;
  try {
    if ((await stat(file)).size > MAX_BYTES) throw new Error("it is over the limit of 1 MiB");
    bytes = await readFile(file);
  } catch (cause) {
    throw invalid(`Cannot read the set-up script ${file}: ${messageOf(cause)}. Check the path.`);
  }
  if (bytes.includes(0))
    throw invalid(
      `The set-up script ${file} is UTF-16 or binary, which no shell can read. Save it as UTF-8.`,
    );
  // Latin-1 maps each byte to itself. A shell would take a byte order mark or a carriage return for part of a command.
  const text = bytes.toString("latin1").replace(/^\xEF\xBB\xBF/, "");
  const script = Buffer.from(text.replace(text.includes("\n") ? /\r+\n/g : /\r/g, "\n"), "latin1");
  return [
    [SETUP_SCRIPT, { source: script }],
    ...SETUP_READERS.map((name): [string, Entry] => [name, { source: shipped(`service-package/${name}`) }]),
  ];
}
