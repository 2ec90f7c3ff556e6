// Turns a message into one buffer that the shim can replay on the SDK's stream, from any thread.
import { SoamError } from "../errors.js";
import { ignore } from "../support/waits.js";
import { ValueType } from "./abi.js";
import { asBuffer, checkInteger, checkUnicode, encodingType, wrongValue } from "./arguments.js";
import { BytesMessage, MAX_MESSAGE_BYTES, type Message, PrivateBytes } from "./message.js";
import type { ByteEncoding, OutputStream } from "./streams.js";

export interface Serialized {
  type: number;
  bytes: Buffer;
}

const FIELD_HEAD_BYTES = 5;

export function checkMessage(message: Message): void {
  if (typeof message?.onSerialize !== "function" || typeof message.onDeserialize !== "function") {
    throw wrongValue("a Message, such as new BytesMessage(bytes)", message);
  }
}

export function checkMessageSize(size: number): void {
  if (size <= MAX_MESSAGE_BYTES) return;
  const message = `A message of ${size} bytes is over the limit of 1 GiB. Split the data between tasks.`;
  throw new SoamError("LIMIT_EXCEEDED", message);
}

/** An async method would go on using its stream after the stream has ended. */
export function refuseAsync(method: string, returned: unknown): void {
  if (!(returned instanceof Promise)) return;
  returned.catch(ignore);
  throw new SoamError("INVALID_ARGUMENT", `${method} returned a promise. It must be synchronous.`);
}

export function serialize(message: Message, { usedAtOnce = false } = {}): Serialized {
  checkMessage(message);
  if (message instanceof BytesMessage && message.onSerialize === BytesMessage.prototype.onSerialize) {
    const payload = asBuffer(message.payload);
    checkMessageSize(payload.length);
    // A native thread reads this later. By then a caller may have detached its own buffer, and so freed it.
    const safe = usedAtOnce || message instanceof PrivateBytes;
    return { type: encodingType(message.encoding), bytes: safe ? payload : Buffer.from(payload) };
  }
  const writer = new FieldWriter();
  try {
    refuseAsync("onSerialize", message.onSerialize(writer));
    return { type: ValueType.fields, bytes: writer.written() };
  } finally {
    writer.end();
  }
}

class FieldWriter implements OutputStream {
  #buffer: Buffer = Buffer.allocUnsafe(256);
  #size = 0;
  #ended = false;

  written(): Buffer {
    return this.#buffer.subarray(0, this.#size);
  }

  end(): void {
    this.#ended = true;
  }

  writeBoolean(value: boolean): void {
    if (typeof value !== "boolean") throw wrongValue("a boolean", value);
    this.#field(ValueType.boolean, 1).writeUInt8(Number(value));
  }

  writeInt8(value: number): void {
    this.#integer(ValueType.int8, 1, true, value);
  }

  writeUint8(value: number): void {
    this.#integer(ValueType.int8, 1, false, value);
  }

  writeInt16(value: number): void {
    this.#integer(ValueType.int16, 2, true, value);
  }

  writeUint16(value: number): void {
    this.#integer(ValueType.uint16, 2, false, value);
  }

  writeInt32(value: number): void {
    this.#integer(ValueType.int32, 4, true, value);
  }

  writeUint32(value: number): void {
    this.#integer(ValueType.uint32, 4, false, value);
  }

  writeInt64(value: bigint): void {
    if (typeof value !== "bigint" || BigInt.asIntN(64, value) !== value) {
      throw wrongValue("a bigint that fits 64 signed bits", value);
    }
    this.#field(ValueType.int64, 8).writeBigInt64LE(value);
  }

  writeUint64(value: bigint): void {
    if (typeof value !== "bigint" || BigInt.asUintN(64, value) !== value) {
      throw wrongValue("a bigint that fits 64 unsigned bits", value);
    }
    this.#field(ValueType.uint64, 8).writeBigUInt64LE(value);
  }

  writeFloat(value: number): void {
    if (typeof value !== "number") throw wrongValue("a number", value);
    if (Number.isFinite(value) && !Number.isFinite(Math.fround(value)))
      throw wrongValue("a number that fits a 32-bit float", value);
    this.#field(ValueType.float, 4).writeFloatLE(value);
  }

  writeDouble(value: number): void {
    if (typeof value !== "number") throw wrongValue("a number", value);
    this.#field(ValueType.double, 8).writeDoubleLE(value);
  }

  writeString(value: string): void {
    if (typeof value !== "string") throw wrongValue("a string", value);
    this.#field(ValueType.string, Buffer.byteLength(checkUnicode("string", value))).write(value);
  }

  writeByteArray(value: Uint8Array, encoding?: ByteEncoding): void {
    const bytes = asBuffer(value);
    this.#field(encodingType(encoding), bytes.length).set(bytes);
  }

  #integer(type: number, length: number, signed: boolean, value: number): void {
    const lowest = signed ? -(2 ** (8 * length - 1)) : 0;
    checkInteger("an integer", value, lowest, lowest + 2 ** (8 * length) - 1);
    const field = this.#field(type, length);
    if (signed) field.writeIntLE(value, 0, length);
    else field.writeUIntLE(value, 0, length);
  }

  /** Appends a field, and returns the room for its value. */
  #field(type: number, length: number): Buffer {
    if (this.#ended) throw new SoamError("CLOSED", "A stream can be written only inside onSerialize.");
    const start = this.#size + FIELD_HEAD_BYTES;
    checkMessageSize(start + length);
    if (start + length > this.#buffer.length) {
      const grown = Buffer.allocUnsafe(Math.max(start + length, 2 * this.#buffer.length));
      this.#buffer.copy(grown, 0, 0, this.#size);
      this.#buffer = grown;
    }
    this.#buffer.writeUInt8(type, this.#size);
    this.#buffer.writeUInt32LE(length, this.#size + 1);
    this.#size = start + length;
    return this.#buffer.subarray(start, this.#size);
  }
}
