import type { TLSSocket } from "node:tls";
import { messageOf } from "../errors.js";
import type { LiveAddress } from "../protocol/envelope.js";
import { type Frame, frameParts, parseFrames } from "../protocol/frames.js";
import { LIVE_TLS, type Upward } from "../protocol/live.js";
import { parseStream } from "../support/byte-reader.js";

const KEEPALIVE_MS = 30_000;
/** A large blob goes in pieces, so that the link is seen to be alive while it does. */
const PIECE_BYTES = 2 ** 20;

export interface SocketEvents {
  /** The other end has shown that it has the key. */
  onSecure(): void;
  /** Bytes have come, or a large message has got further. */
  onProgress(): void;
  /** If it throws, the connection ends. */
  onFrame(frame: Frame): void;
  onClose(reason: string): void;
}

/** One TLS connection to a dispatcher. It never throws, and never keeps the process alive. */
export class LinkSocket {
  readonly #events: SocketEvents;
  readonly #unsent: Uint8Array[] = [];
  #socket: TLSSocket | undefined;
  #isClosed = false;

  constructor(address: LiveAddress, events: SocketEvents) {
    this.#events = events;
    this.#connect(address).catch((error: unknown) => this.close(messageOf(error)));
  }

  send(message: Upward, blobs: Uint8Array[] = []): void {
    for (const part of frameParts(message, blobs))
      for (let at = 0; at < part.length; at += PIECE_BYTES)
        this.#unsent.push(part.subarray(at, at + PIECE_BYTES));
    this.#write();
  }

  close(reason: string): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#socket?.destroy();
    this.#events.onClose(reason);
  }

  async #connect({ host, port, key }: LiveAddress): Promise<void> {
    // It is slow to load, and an instance may never need it.
    const { connect } = await import("node:tls");
    if (this.#isClosed) return;
    const socket = connect({
      ...LIVE_TLS,
      host,
      port,
      pskCallback: () => ({ identity: "soam-bridge", psk: key }),
      // A server that shows a certificate has not shown that it has the key.
      ca: [],
      rejectUnauthorized: true,
      checkServerIdentity: (_, certificate) =>
        certificate?.raw ? new Error("the server has a certificate, and not the key") : undefined,
    });
    this.#socket = socket;
    socket.setNoDelay(true).setKeepAlive(true, KEEPALIVE_MS).unref();
    socket.on("error", (error) => this.close(messageOf(error).trim()));
    socket.on("close", () => this.close("the other end closed the connection"));
    socket.once("secureConnect", () => {
      socket.on("data", this.#events.onProgress).on("drain", () => {
        if (this.#unsent.length > 0) this.#events.onProgress();
        this.#write();
      });
      parseStream(
        socket,
        parseFrames((frame) => {
          if (!this.#isClosed) this.#events.onFrame(frame);
        }),
      );
      this.#events.onSecure();
    });
  }

  #write(): void {
    const socket = this.#socket;
    while (socket?.writable && !socket.writableNeedDrain && this.#unsent.length > 0)
      socket.write(this.#unsent.shift() as Uint8Array);
  }
}
