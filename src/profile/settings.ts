// Reads settings from the command line's KEY=VALUE, and from TOML or JSON.
import { invalid } from "../errors.js";
import { parseJson } from "../support/json.js";
import { parseToml } from "../support/toml.js";

export interface Setting {
  key: string[];
  /** Null removes it. A number was written with a fraction, and so may have lost a final 0. */
  value: string | number | null;
  /** Names it in errors. */
  source: string;
  /** If true, removing what is not there is not an error. */
  mayBeAbsent?: boolean;
}

const WORD = /"((?:[^"\\]|\\.)*)"|([^.="]+)/g;
const KEY = new RegExp(`^(?:${WORD.source})(?:\\.(?:${WORD.source}))*`);
const MAX_SETTINGS = 2000;

/** Words are joined by dots. One that holds a dot goes in double quotes. */
export function formatKey(key: string[]): string {
  return key
    .map((word) => (/^[^.="\s]+$/.test(word) ? word : `"${word.replace(/["\\]/g, "\\$&")}"`))
    .join(".");
}

export function parseKey(text: string): string[] {
  if (KEY.exec(text)?.[0] !== text)
    throw invalid(`${JSON.stringify(text)} is not a key. Write one like consumer.resReq.`);
  return [...text.matchAll(WORD)].map(
    ([, quoted, plain]) => plain?.trim() ?? (quoted as string).replace(/\\(.)/g, "$1"),
  );
}

export function parseAssignment(text: string): Setting {
  const key = KEY.exec(text)?.[0] ?? "";
  if (text[key.length] !== "=" || !key)
    throw invalid("Write KEY=VALUE, such as consumer.resourceGroupName=GpuHosts.");
  return { key: parseKey(key), value: text.slice(key.length + 1), source: `--set ${key}` };
}

export function parseRemoval(key: string): Setting {
  return { key: parseKey(key), value: null, source: `--unset ${key}` };
}

/** The text is JSON if its name or its first character says so, and otherwise TOML. */
export function parseSettings(text: string, file: string): Setting[] {
  const { unset = [], ...tree } =
    /^\s*\{/.test(text) || /\.json$/i.test(file)
      ? parseJson(text, file, { numbersAsText: true })
      : parseToml(text, file);
  if (!Array.isArray(unset) || !unset.every((key) => typeof key === "string"))
    throw invalid(`${file}: unset must be a list of keys, such as ["sessionTypes.Old"].`);
  const settings = [
    ...unset.map((key) => ({ ...parseRemoval(key), source: `${file}: unset ${key}` })),
    ...Object.entries(tree).flatMap(([key, value]) => flatten(parseKey(key), value, file)),
  ];
  if (settings.length <= MAX_SETTINGS) return settings;
  throw invalid(`${file} has over ${MAX_SETTINGS} settings. Put the rest in a template.`);
}

function flatten(key: string[], value: unknown, file: string): Setting[] {
  const source = `${file}: ${formatKey(key)}`;
  // A deploy takes this one for itself. No part of a profile is a list.
  if (key.join(".") === "external" && Array.isArray(value) && value.every((name) => typeof name === "string"))
    return [{ key, value: value.join(), source }];
  if (Array.isArray(value) || value instanceof Date || key.length > 10)
    throw invalid(`${source} must be text in quotes, a number, true or false.`);
  if (typeof value === "object" && value !== null)
    return Object.entries(value).flatMap(([word, inner]) => flatten([...key, word], inner, file));
  return [{ key, value: value === null || typeof value === "number" ? value : String(value), source }];
}
