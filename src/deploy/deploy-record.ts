// What a deploy was given, noted in the profile itself, so that the next one knows it from any machine.
// It holds names and no values: the profile has those, and tasks can read the note.

import { invalid } from "../errors.js";
import { formatKey, parseKey, type Setting } from "../profile/settings.js";
import { HOST_ENV } from "../protocol/host-variables.js";
import { runnerVariable } from "./templates.js";

export interface DeployRecord {
  /** The files that the user supplied, each as the option that gave it, such as `--include proj`. */
  parts: string[];
  /** The keys of the settings. */
  settings: string[];
  /** The keys of settings that were given with `--from`. These win over a later release's own settings. */
  overrides: string[];
}

export const RECORD_VARIABLE = HOST_ENV.DEPLOYED;
export const EMPTY_RECORD: DeployRecord = { parts: [], settings: [], overrides: [] };

const FORMAT_VERSION = "1";
const TAGS = { parts: "part", settings: "set", overrides: "override" } as const;

/** The format's version, then words that need no quoting in XML or in install.sh, such as `part:--include+proj`. */
export function recordSetting(record: DeployRecord): Setting {
  const encode = (text: string): string =>
    encodeURIComponent(text)
      .replace(/[!'()*~]/g, (character) => `%${character.charCodeAt(0).toString(16)}`)
      .replaceAll("%20", "+");
  const words = Object.entries(TAGS).flatMap(([field, tag]) =>
    [...new Set(record[field as keyof DeployRecord])].sort().map((text) => `${tag}:${encode(text)}`),
  );
  return runnerVariable("DEPLOYED", [FORMAT_VERSION, ...words].join(" "), "the record of the deploy");
}

/** Undefined for a service that has none. */
export function readRecord(text: string | undefined): DeployRecord | undefined {
  if (text === undefined) return undefined;
  const [version, ...words] = text.split(/\s+/);
  const refusal = (problem: string): Error =>
    invalid(`The profile's ${RECORD_VARIABLE} ${problem}, or start from the defaults with --reset.`);
  if (version !== FORMAT_VERSION)
    throw refusal(`has format ${version}, and this soam-bridge reads ${FORMAT_VERSION}. Upgrade soam-bridge`);
  const tagged = (tag: string): string[] =>
    words
      .filter((word) => word.startsWith(`${tag}:`))
      .map((word) => decodeURIComponent(word.slice(tag.length + 1).replaceAll("+", " ")));
  try {
    const keys = (tag: string): string[] => tagged(tag).map((key) => formatKey(parseKey(key)));
    return { parts: tagged(TAGS.parts), settings: keys(TAGS.settings), overrides: keys(TAGS.overrides) };
  } catch {
    throw refusal("is damaged. Mend it");
  }
}
