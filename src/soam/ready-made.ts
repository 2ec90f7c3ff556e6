import { Packr } from "msgpackr";
import { messageOf, SoamError } from "../errors.js";
import { refuseUntravelable } from "../support/travel.js";
import { Message } from "./message.js";
import type { InputStream, OutputStream } from "./streams.js";

/** One string. */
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

// No extensions of msgpackr's own, so that any language's msgpack library can read it.
const packr = new Packr({
  useRecords: false,
  variableMapSize: true,
  encodeUndefinedAsNil: true,
  // A number where that is exact, and otherwise a bigint. msgpackr's types lack this value.
  int64AsType: "auto" as "bigint",
});

/** One byte array that holds a value in standard msgpack: JSON's types, `Buffer`, `Date` and 64-bit `bigint`. */
export class MsgpackMessage<T = unknown> extends Message {
  value: T;

  constructor(value?: T) {
    super();
    this.value = value as T;
  }

  override onSerialize(stream: OutputStream): void {
    refuseUntravelable(this.value, "value", "msgpack");
    stream.writeByteArray(
      withContext("INVALID_ARGUMENT", "The value does not fit msgpack", () => packr.pack(this.value)),
    );
  }

  override onDeserialize(stream: InputStream): void {
    const bytes = stream.readByteArray();
    this.value = withContext("BAD_MESSAGE", "The message is not msgpack", () => packr.unpack(bytes) as T);
  }
}

function withContext<T>(code: "INVALID_ARGUMENT" | "BAD_MESSAGE", context: string, action: () => T): T {
  try {
    return action();
  } catch (cause) {
    throw new SoamError(code, `${context}: ${messageOf(cause)}.`, { cause });
  }
}
