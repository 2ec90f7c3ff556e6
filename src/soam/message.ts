import { asBuffer } from "./arguments.js";
import type { ByteEncoding, InputStream, OutputStream } from "./streams.js";

/** The most that one message may hold: 1 GiB. */
export const MAX_MESSAGE_BYTES = 2 ** 30;

const NOTHING = Buffer.alloc(0);

/** A message carries data between a client and a service. Both methods must be synchronous. */
export abstract class Message {
  abstract onSerialize(stream: OutputStream): void;
  abstract onDeserialize(stream: InputStream): void;
}

/** This message holds one array of bytes. */
export class BytesMessage extends Message {
  payload: Buffer;
  readonly encoding: ByteEncoding;

  constructor(payload: Uint8Array = NOTHING, options: { encoding?: ByteEncoding } = {}) {
    super();
    this.payload = asBuffer(payload);
    this.encoding = options.encoding ?? "default-message";
  }

  override onSerialize(stream: OutputStream): void {
    stream.writeByteArray(this.payload, this.encoding);
  }

  override onDeserialize(stream: InputStream): void {
    this.payload = stream.readByteArray(this.encoding);
  }
}

/** This message holds bytes that no caller can reach, so the shim can borrow them without a copy. */
export class PrivateBytes extends BytesMessage {}
