import { parse, TomlError } from "smol-toml";
import { messageOf, SoamError } from "../errors.js";

/** Whole numbers come as `bigint`, so that they can be told from those written with a fraction. */
export function parseToml(text: string, file: string): Record<string, unknown> {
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
