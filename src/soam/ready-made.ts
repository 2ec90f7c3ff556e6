import { Message } from "./message.js";
import { decodeMsgpack, encodeMsgpack } from "./msgpack.js";
import type { InputStream, OutputStream } from "./streams.js";

/** This message holds one string. */
export class TextMessage extends Message {
  text: string;

  constructor(text = "") {
    super();
    this.text = text;
  }

  override onSerialize(stream: OutputStream): void {
    stream.writeString(this.text);
  }

  override onDeserialize(stream: InputStream): void {
    this.text = stream.readString();
  }
}

/** This message holds one value in standard msgpack: JSON's types, `Buffer`, `Date` and 64-bit `bigint`. */
export class MsgpackMessage<T = unknown> extends Message {
  value: T;

  constructor(value?: T) {
    super();
    this.value = value as T;
  }

  override onSerialize(stream: OutputStream): void {
    stream.writeByteArray(encodeMsgpack(this.value));
  }

  override onDeserialize(stream: InputStream): void {
    this.value = decodeMsgpack(stream.readByteArray()) as T;
  }
}
