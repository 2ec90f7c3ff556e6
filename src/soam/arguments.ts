// Checks on what callers pass. JavaScript callers have no compiler to do it, and native code cannot.
import { inspect, types } from "node:util";
import { SoamError } from "../errors.js";
import { ValueType } from "./abi.js";
import { hasLoneSurrogate } from "./serializable.js";
import type { ByteEncoding } from "./streams.js";

export const BYTE_ENCODINGS: ByteEncoding[] = [
  "default-message",
  "byte-array",
  "data-block",
  "length-prefixed",
];

export function wrongValue(expected: string, value: unknown): SoamError {
  const shown = inspect(value, { depth: 0, maxStringLength: 40, maxArrayLength: 4 });
  return new SoamError("INVALID_ARGUMENT", `Expected ${expected}, but got ${shown}.`);
}

export function checkInteger(what: string, value: number, lowest: number, highest: number): number {
  if (Number.isInteger(value) && value >= lowest && value <= highest) return value;
  throw wrongValue(`${what} from ${lowest} to ${highest}`, value);
}

/** A view of the same memory. */
export function asBuffer(bytes: Uint8Array): Buffer {
  if (!types.isUint8Array(bytes)) throw wrongValue("a Buffer or Uint8Array", bytes);
  return Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

export function encodingType(encoding: ByteEncoding = "default-message"): number {
  if (!BYTE_ENCODINGS.includes(encoding))
    throw wrongValue(`a byte encoding (${BYTE_ENCODINGS.join(", ")})`, encoding);
  return ValueType[encoding];
}

/** UTF-8 cannot hold half of a surrogate pair, and Node would write U+FFFD in its place. */
export function checkUnicode(what: string, text: string): string {
  if (!hasLoneSurrogate(text)) return text;
  const message = `The ${what} has a lone surrogate, which UTF-8 cannot hold. Do not cut text inside a character.`;
  throw new SoamError("INVALID_ARGUMENT", message);
}

/** The error leaves the value out, since it may be a password. */
export function checkText(what: string, text: string, maxLength: number): string {
  if (typeof text === "string" && text.length <= maxLength && !text.includes("\0"))
    return checkUnicode(what, text);
  const limits =
    typeof text === "string"
      ? ` of at most ${maxLength} characters, without NUL`
      : `, not of type ${typeof text}`;
  const message = `The ${what} must be a string${limits}.`;
  throw new SoamError("INVALID_ARGUMENT", message);
}
