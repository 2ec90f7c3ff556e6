import type { Duplex } from "node:stream";
import { type Frame, frameParts, parseFrames } from "../../protocol/frames.js";
import { type Downward, MAX_OVERRUN_BYTES, MAX_PIECE_BYTES, type Upward } from "../../protocol/live.js";
import { MAX_MESSAGE_BYTES } from "../../soam/message.js";
import { ByteReader } from "../../support/byte-reader.js";
import { MAX_HEADER_BYTES, MAX_HELLO_BYTES, readUpward } from "./messages.js";

/** How much may wait for a peer that does not read, besides the envelopes that are lent to it. */
export const MAX_QUEUED_BYTES = 256 * 1024;

export type Receive = (message: Upward, blob: Buffer | undefined) => void;

/** Carries the messages of one connection that has proved the key, and ends it if it breaks a rule. */
export class Peer {
  readonly #stream: Duplex;
  #received: Parameters<Receive>[] = [];
  #hasSaidHello = false;
  #wasLentTo = false;
  #queuedBlobBytes = 0;

  /** `receive` gets a `hello` first, and only then. */
  constructor(stream: Duplex, receive: Receive, onProgress: () => void) {
    this.#stream = stream;
    const reader = new ByteReader(
      parseFrames((frame) => this.#take(frame), {
        maxHeaderBytes: () => (this.#hasSaidHello ? MAX_HEADER_BYTES : MAX_HELLO_BYTES),
        allowsBlobs: (header, sizes) => this.#allowsBlobs(header, sizes),
      }),
    );
    stream.on("data", (chunk: Buffer) => {
      let isBroken = false;
      try {
        reader.push(chunk);
      } catch {
        isBroken = true;
      }
      if (this.#received.length === 0 && !isBroken) onProgress();
      // This is outside the `try`, so that a fault of ours does not pass for the peer's.
      for (const [message, blob] of this.#received.splice(0)) if (!stream.destroyed) receive(message, blob);
      if (isBroken) this.drop();
    });
  }

  send(message: Downward, blob?: Uint8Array[]): void {
    const stream = this.#stream;
    if (!stream.writable) return;
    this.#wasLentTo ||= message.type === "lend";
    const size = blob?.reduce((sum, part) => sum + part.length, 0);
    stream.cork();
    for (const head of frameParts({ ...message, sizes: blob ? [size] : [] }, [])) stream.write(head);
    for (const part of blob ?? []) {
      this.#queuedBlobBytes += part.length;
      stream.write(part, () => {
        this.#queuedBlobBytes -= part.length;
      });
    }
    stream.uncork();
    // A runner asks for a piece only once it has had the last.
    const isGreedy = message.type === "piece" && this.#queuedBlobBytes > 4 * MAX_PIECE_BYTES;
    if (isGreedy || stream.writableLength - this.#queuedBlobBytes > MAX_QUEUED_BYTES) this.drop();
  }

  drop(): void {
    this.#stream.destroy();
  }

  #allowsBlobs(header: Frame["header"], [size, ...more]: number[]): boolean {
    if (header.type !== "ended" && header.type !== "overrun") return size === undefined;
    // It throws now for a malformed header, before the blob has a buffer.
    readUpward(header);
    if (size === undefined || more.length > 0) return false;
    return header.type === "overrun"
      ? size <= MAX_OVERRUN_BYTES
      : this.#wasLentTo && size <= MAX_MESSAGE_BYTES;
  }

  #take({ header, blobs }: Frame): void {
    const message = readUpward(header);
    if ((message?.type === "hello") === this.#hasSaidHello)
      throw new Error("A hello must come first, and once.");
    this.#hasSaidHello = true;
    if (message) this.#received.push([message, blobs[0]]);
  }
}
