import { constants } from "node:crypto";
import type { Socket } from "node:net";
import type { Server, TLSSocket } from "node:tls";
import { LIVE_TLS } from "../../protocol/live.js";
import type { ConnectionLimits } from "./connection-limits.js";

const RECORD_HEAD_BYTES = 5;
const MESSAGE_HEAD_BYTES = 4;
const HANDSHAKE_RECORD = 22;
/** A runner's has under 2 KiB, even with a post-quantum key share. */
const MAX_CLIENT_HELLO_BYTES = 4096;

/** Whether a connection's first bytes are one TLS record that holds a whole handshake message, as a runner's are. */
function judgeStart(bytes: Buffer): "whole" | "partial" | "wrong" {
  if (bytes[0] !== HANDSHAKE_RECORD) return "wrong";
  if (bytes.length < RECORD_HEAD_BYTES + MESSAGE_HEAD_BYTES) return "partial";
  const length = bytes.readUInt16BE(3);
  const messageLength = MESSAGE_HEAD_BYTES + bytes.readUIntBE(RECORD_HEAD_BYTES + 1, 3);
  if (length > MAX_CLIENT_HELLO_BYTES || length !== messageLength) return "wrong";
  return bytes.length < RECORD_HEAD_BYTES + length ? "partial" : "whole";
}

/** Node gives no other way from a TLS socket to the connection under it. */
const endsOf = (socket: Socket): string =>
  `${socket.localAddress} ${socket.remoteAddress} ${socket.remotePort}`;

/**
 * Has connections prove the key. TLS sees one only once its whole ClientHello is here. That message shows whether its
 * sender has the key, so no TLS state is ever kept waiting for a peer that is idle or slow.
 */
export class Handshakes {
  readonly #key: Uint8Array;
  readonly #limits: ConnectionLimits;
  readonly #onProved: (secure: TLSSocket, socket: Socket) => void;
  readonly #byEnds = new Map<string, Socket>();
  #tls: Promise<Server> | undefined;

  constructor(
    key: Uint8Array,
    limits: ConnectionLimits,
    onProved: (secure: TLSSocket, socket: Socket) => void,
  ) {
    this.#key = key;
    this.#limits = limits;
    this.#onProved = onProved;
  }

  accept(socket: Socket): void {
    this.#limits.add(socket);
    let start: Buffer | undefined;
    const read = (chunk: Buffer): void => {
      start = start ? Buffer.concat([start, chunk]) : chunk;
      const judged = judgeStart(start);
      if (judged === "wrong") socket.destroy();
      if (judged !== "whole") return;
      socket.off("data", read).pause().unshift(start);
      this.#prove(socket).catch(() => socket.destroy());
    };
    socket.on("data", read);
  }

  async #prove(socket: Socket): Promise<void> {
    this.#tls ??= this.#loadTls();
    const tls = await this.#tls;
    if (socket.destroyed) return;
    const ends = endsOf(socket);
    this.#byEnds.set(ends, socket);
    socket.once("close", () => this.#byEnds.get(ends) === socket && this.#byEnds.delete(ends));
    this.#limits.startProving(socket);
    tls.emit("connection", socket);
  }

  /** A program whose tasks are all short never pays for this. */
  async #loadTls(): Promise<Server> {
    const { createServer } = await import("node:tls");
    // With no certificate, no ticket and no session cache, only the key can complete a handshake.
    const options = { ...LIVE_TLS, secureOptions: constants.SSL_OP_NO_TICKET, pskCallback: () => this.#key };
    return createServer(options, (secure) => {
      const socket = this.#byEnds.get(endsOf(secure));
      secure.on("error", () => secure.destroy());
      if (socket) this.#onProved(secure, socket);
      else secure.destroy();
    }).on("tlsClientError", (_, secure) => secure.destroy());
  }
}
