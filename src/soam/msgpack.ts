// Writes and reads standard msgpack. Values that msgpackr would change are converted first.
import { types } from "node:util";
import { addExtension, Packr } from "msgpackr";
import { messageOf, SoamError } from "../errors.js";
import { checkSerializable } from "./serializable.js";

const packr = new Packr({
  useRecords: false,
  encodeUndefinedAsNil: true,
  // In an object, msgpackr would rename the key __proto__.
  mapsAsObjects: false,
  // A number where that is exact, and otherwise a bigint. msgpackr's types lack this value.
  int64AsType: "auto" as "bigint",
});

/** Stands for -0, which msgpackr would write as the integer 0. */
class NegativeZero {}

const FLOAT_64 = 0xcb;

type Allocate = (size: number) => { targetView: DataView; position: number };

function packNegativeZero(_: NegativeZero, allocate: Allocate): void {
  const { targetView, position } = allocate(9);
  targetView.setUint8(position, FLOAT_64);
  targetView.setFloat64(position + 1, -0);
}

// The type is never written. It is beyond msgpack's range, so that it replaces nobody's extension.
addExtension({ Class: NegativeZero, type: 0x100, pack: packNegativeZero as unknown as () => Buffer });

export function encodeMsgpack(value: unknown): Buffer {
  checkSerializable(value, "value", "msgpack");
  try {
    return packr.pack(toWire(value));
  } catch (cause) {
    throw new SoamError("INVALID_ARGUMENT", `The value does not fit msgpack: ${messageOf(cause)}.`, {
      cause,
    });
  }
}

export function decodeMsgpack(bytes: Buffer): unknown {
  let unpacked: unknown;
  try {
    unpacked = packr.unpack(bytes);
  } catch (cause) {
    throw new SoamError("BAD_MESSAGE", `The message is not msgpack: ${messageOf(cause)}.`, { cause });
  }
  return fromWire(unpacked);
}

function toWire(value: unknown): unknown {
  if (typeof value === "number") {
    if (Object.is(value, -0)) return new NegativeZero();
    // As a number, an integer of over 32 bits would be written as a float.
    return Number.isSafeInteger(value) && (value >= 2 ** 32 || value < -(2 ** 31)) ? BigInt(value) : value;
  }
  if (typeof value === "string") return checkStart(value);
  if (typeof value !== "object" || value === null) return value;
  // These are copied, since msgpackr does not recognise those of another realm, such as a vm context.
  if (Array.isArray(value)) return Array.from(value, toWire);
  if (types.isDate(value)) return new Date(value.getTime());
  if (types.isUint8Array(value)) return Buffer.from(value.buffer, value.byteOffset, value.length);
  // In an object, msgpackr would act on the keys constructor and toJSON.
  const map = new Map<string, unknown>();
  for (const [key, child] of Object.entries(value)) map.set(checkStart(key), toWire(child));
  return map;
}

/** On compute hosts, msgpackr drops a byte-order mark from the start of a long text. */
function checkStart(text: string): string {
  if (!text.startsWith("\ufeff")) return text;
  const start = JSON.stringify(text.slice(1, 21));
  throw new Error(`the text ${start} starts with a byte-order mark. Remove that, or send a Buffer`);
}

function fromWire(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(fromWire);
  if (!(value instanceof Map)) return value;
  const object: Record<string, unknown> = {};
  for (const [key, child] of value) {
    const name = String(key);
    if (typeof key === "object" || Object.hasOwn(object, name)) {
      const message = `The message has a map whose key ${JSON.stringify(name.slice(0, 40))} is not unique text or a number. Have its sender use text keys.`;
      throw new SoamError("BAD_MESSAGE", message);
    }
    if (name !== "__proto__") object[name] = fromWire(child);
    else {
      const property = { value: fromWire(child), enumerable: true, writable: true, configurable: true };
      Object.defineProperty(object, name, property);
    }
  }
  return object;
}
