// Fills a message from a source in the shim: a task's output, a task's input, or common data.
import { isUtf8 } from "node:buffer";
import { SoamError } from "../errors.js";
import { ValueType } from "./abi.js";
import { encodingType } from "./arguments.js";
import type { Hub } from "./hub.js";
import { BytesMessage, type Message } from "./message.js";
import { checkMessage, refuseAsync } from "./serialize.js";
import type { ByteEncoding, InputStream } from "./streams.js";

const CONTEXT = "Cannot read the message";

export function populate<M extends Message>(hub: Hub, source: number, message: M): M {
  checkMessage(message);
  if (message instanceof BytesMessage && message.onDeserialize === BytesMessage.prototype.onDeserialize) {
    message.payload = take(hub, hub.native.readBytes(source, encodingType(message.encoding)));
    return message;
  }
  hub.check(hub.native.readBegin(source), "BAD_MESSAGE", CONTEXT);
  const reader = new FieldReader(hub);
  let ended: number;
  try {
    refuseAsync("onDeserialize", message.onDeserialize(reader));
  } finally {
    reader.end();
    ended = hub.native.readEnd();
  }
  hub.check(ended, "BAD_MESSAGE", CONTEXT);
  return message;
}

function take(hub: Hub, length: number): Buffer {
  const bytes = Buffer.allocUnsafe(hub.check(length, "BAD_MESSAGE", CONTEXT));
  hub.check(hub.native.take(bytes, length), "BAD_MESSAGE", CONTEXT);
  return bytes;
}

class FieldReader implements InputStream {
  #hub: Hub | undefined;

  constructor(hub: Hub) {
    this.#hub = hub;
  }

  end(): void {
    this.#hub = undefined;
  }

  readBoolean(): boolean {
    return this.#read(ValueType.boolean).readUInt8() !== 0;
  }

  readInt8(): number {
    return this.#read(ValueType.int8).readInt8();
  }

  readUint8(): number {
    return this.#read(ValueType.int8).readUInt8();
  }

  readInt16(): number {
    return this.#read(ValueType.int16).readInt16LE();
  }

  readUint16(): number {
    return this.#read(ValueType.uint16).readUInt16LE();
  }

  readInt32(): number {
    return this.#read(ValueType.int32).readInt32LE();
  }

  readUint32(): number {
    return this.#read(ValueType.uint32).readUInt32LE();
  }

  readInt64(): bigint {
    return this.#read(ValueType.int64).readBigInt64LE();
  }

  readUint64(): bigint {
    return this.#read(ValueType.uint64).readBigUInt64LE();
  }

  readFloat(): number {
    return this.#read(ValueType.float).readFloatLE();
  }

  readDouble(): number {
    return this.#read(ValueType.double).readDoubleLE();
  }

  readString(): string {
    const bytes = this.#read(ValueType.string);
    if (isUtf8(bytes)) return bytes.toString();
    throw new SoamError(
      "BAD_MESSAGE",
      `${CONTEXT}: a string is not UTF-8. Have its sender write UTF-8, or a byte array.`,
    );
  }

  readByteArray(encoding?: ByteEncoding): Buffer {
    return this.#read(encodingType(encoding));
  }

  #read(type: number): Buffer {
    if (!this.#hub) throw new SoamError("CLOSED", "A stream can be read only inside onDeserialize.");
    return take(this.#hub, this.#hub.native.readValue(type));
  }
}
