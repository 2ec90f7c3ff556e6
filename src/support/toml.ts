import { parse, TomlError } from "smol-toml";
import { messageOf, SoamError } from "../errors.js";

/** This is a number or a date, with the text that it was written as: 2026.10 and 0o027 do not survive as numbers. */
export class Literal {
  readonly value: bigint | number | Date;
  readonly written: string;

  constructor(value: bigint | number | Date, written: string) {
    this.value = value;
    this.written = written;
  }

  /** Only a whole number in plain digits stays a `bigint`, so only a `bigint` is safe to use as text. */
  get plain(): bigint | number | Date {
    const { value, written } = this;
    return typeof value === "bigint" && String(value) !== written ? Number(value) : value;
  }
}

type Reviver = (literal: Literal, path: string[]) => unknown;

const STRING = /"""(?:\\.|[^\\])*?"{3,5}|'''.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'/;
const BARE = /\d{4}-\d\d-\d\d \d\d:[\w.:+-]+|[\w.:+-]+/;
const TOKEN = new RegExp(`${STRING.source}|#[^\\n]*|${BARE.source}|[=[\\]{}]`, "gs");

/** Parses a user's TOML. `revive` converts each number and date. */
export function parseToml(
  text: string,
  file: string,
  revive: Reviver = ({ plain }) => plain,
): Record<string, unknown> {
  const table = parseOrExplain(text, file);
  return revived(table, parse(withLiteralsQuoted(text)), [], revive) as Record<string, unknown>;
}

function parseOrExplain(text: string, file: string): Record<string, unknown> {
  try {
    return parse(text, { integersAsBigInt: true });
  } catch (cause) {
    const where = cause instanceof TomlError ? `:${cause.line}:${cause.column}` : "";
    const next = /[\u00A0\u2018\u2019\u201C\u201D]/.test(text)
      ? "Replace any curly quotes and no-break spaces."
      : "Write key = value, with text in quotes.";
    const message = `${file}${where}: ${messageOf(cause).split("\n")[0]}. ${next}`;
    throw new SoamError("INVALID_ARGUMENT", message, { cause });
  }
}

/** Puts quotes round numbers and dates. The parser keeps no source text, so it is read from this form. */
function withLiteralsQuoted(text: string): string {
  const brackets: ("array" | "keys")[] = [];
  let followsEquals = false;
  return text.replace(TOKEN, (token) => {
    const isValue = followsEquals || brackets.at(-1) === "array";
    followsEquals = token === "=";
    if (token === "[" || token === "{") brackets.push(token === "[" && isValue ? "array" : "keys");
    if (token === "]" || token === "}") brackets.pop();
    return isValue && /^([\d+-]|inf|nan)/.test(token) ? `"${token}"` : token;
  });
}

function revived(value: unknown, written: unknown, path: string[], revive: Reviver): unknown {
  if (typeof value === "bigint" || typeof value === "number" || value instanceof Date)
    return revive(new Literal(value, written as string), path);
  if (typeof value !== "object" || value === null) return value;
  const inner = (each: unknown, key: string | number): unknown =>
    revived(each, (written as Record<string, unknown>)[key], [...path, String(key)], revive);
  return Array.isArray(value)
    ? value.map(inner)
    : Object.fromEntries(Object.entries(value).map(([key, each]) => [key, inner(each, key)]));
}
