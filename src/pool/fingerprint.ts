// V8 clones equal values to different bytes, by how its optimiser happened to store an array or a number.
// So a checkpoint knows a value by a digest of what the function would find in it.
import { createHash } from "node:crypto";
import { types } from "node:util";
import { decodeValue, isClone } from "../protocol/values.js";

const MAX_TEXT_LENGTH = 65_536;

/** Bytes that are equal for two encoded values only if no function could tell the values apart. */
export function fingerprint(encoded: Buffer): Buffer {
  if (!isClone(encoded)) return encoded;
  const hash = createHash("sha256");
  const seen = new Map<object, number>();
  let text = "";
  // A list rather than recursion, since values can be deep.
  const parts = [decodeValue(encoded)];
  while (parts.length > 0) {
    const part = parts.pop();
    let bytes: Uint8Array | undefined;
    if (typeof part !== "object" || part === null) text += `${textOf(part)},`;
    else if (seen.has(part)) text += `@${seen.get(part)},`;
    else {
      seen.set(part, seen.size);
      bytes = bytesOf(part);
      const children = bytes ? [Buffer.isBuffer(part)] : childrenOf(part);
      text += `${Object.prototype.toString.call(part)}${bytes?.length ?? children.length},`;
      for (const child of children) parts.push(child);
    }
    if (bytes || text.length >= MAX_TEXT_LENGTH || parts.length === 0) {
      hash.update(text);
      if (bytes) hash.update(bytes);
      text = "";
    }
  }
  // With a clone's first byte, which no JSON has.
  return Buffer.concat([encoded.subarray(0, 1), hash.digest()]);
}

function textOf(primitive: unknown): string {
  if (typeof primitive === "string") return JSON.stringify(primitive);
  if (typeof primitive === "bigint") return `${primitive}n`;
  return Object.is(primitive, -0) ? "-0" : String(primitive);
}

function bytesOf(value: object): Uint8Array | undefined {
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  return types.isArrayBuffer(value) ? new Uint8Array(value) : undefined;
}

function childrenOf(value: object): unknown[] {
  if (Array.isArray(value)) {
    const values = Object.values(value);
    // Listing its keys makes a string of each index, so that is only for one that may have holes or properties.
    return values.length === value.length && !value.includes(undefined)
      ? ["plain", ...values]
      : ["with keys", value.length, ...Object.keys(value), ...values];
  }
  if (types.isMap(value)) return [...value.keys(), ...value.values()];
  if (types.isSet(value)) return [...value];
  if (types.isDate(value)) return [value.getTime()];
  if (types.isRegExp(value)) return [value.source, value.flags];
  if (value instanceof Error) {
    const Class = value.constructor;
    const keys = Object.getOwnPropertyNames(value);
    const properties = keys.flatMap((key) => [key, Reflect.get(value, key)]);
    return [Class.name, Object.getPrototypeOf(Class).name, Object.keys(value), ...properties];
  }
  return [...Object.keys(value), ...Object.values(value)];
}
