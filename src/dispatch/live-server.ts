import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import type { Duplex } from "node:stream";
import type { LiveAddress } from "../protocol/envelope.js";
import type { Downward, Upward } from "../protocol/live.js";
import { Condition } from "../support/condition.js";
import { ignore } from "../support/waits.js";
import { announcedHost, cannotListen, type ListenAt, resolveHost } from "./live/address.js";
import { ConnectionLimits } from "./live/connection-limits.js";
import { Handshakes } from "./live/handshakes.js";
import { Peer } from "./live/peer.js";

export { type ListenAt, parseLiveAddress } from "./live/address.js";

/** None of these is called from within a call to the server. A peer's number is never used again. */
export interface LiveListener {
  onOpen(peer: number, host: string, instance: string): void;
  onMessage(peer: number, message: Exclude<Upward, { type: "hello" }>, blob: Buffer | undefined): void;
  /** Comes once for each `onOpen`, whichever end closed the link. */
  onClose(peer: number): void;
}

const KEY_BYTES = 32;
/** The kernel lowers this to its own limit. Node's default of 511 is too few when a whole grid connects at once. */
const BACKLOG = 65_535;
/** An idle link has no heartbeats, so only TCP can find that its host has gone. */
const KEEP_ALIVE_MS = 60_000;

/** The dispatcher's end of the live link. It lets in only runners with the key, and keeps no process alive. */
export class LiveServer {
  readonly address: LiveAddress;
  readonly #server: Server;
  readonly #listener: LiveListener;
  readonly #limits: ConnectionLimits;
  readonly #sockets = new Set<Socket>();
  readonly #peers = new Map<number, Peer>();
  readonly #closed = new Condition();
  #lastPeer = 0;

  static async listen(
    at: ListenAt | undefined,
    listener: LiveListener,
    limits = ConnectionLimits.ofProcess(),
  ): Promise<LiveServer> {
    const address = { host: await resolveHost(at?.host), port: at?.port ?? 0 };
    const server = createServer({ noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEP_ALIVE_MS });
    try {
      // Without `exclusive`, the workers of a node:cluster would share one port, each with its own key.
      await once(server.listen({ ...address, backlog: BACKLOG, exclusive: true }), "listening");
    } catch (cause) {
      throw cannotListen(address, cause);
    }
    return new LiveServer(server, listener, limits);
  }

  private constructor(server: Server, listener: LiveListener, limits: ConnectionLimits) {
    const { address, port } = server.address() as AddressInfo;
    this.address = { host: announcedHost(address), port, key: randomBytes(KEY_BYTES) };
    this.#server = server;
    this.#listener = listener;
    this.#limits = limits;
    const handshakes = new Handshakes(this.address.key, limits, (secure, socket) =>
      this.#serve(secure, socket),
    );
    // An error here is a connection that could not be accepted, and the server goes on.
    server.unref().on("error", ignore);
    server.on("connection", (socket) => {
      this.#sockets.add(socket);
      socket.unref().on("error", ignore);
      socket.once("close", () => this.#sockets.delete(socket));
      handshakes.accept(socket);
    });
  }

  /** The parts of `blob` are one blob, and must not change until they have been sent. An unknown peer is ignored. */
  send(peer: number, message: Downward, blob?: Uint8Array[]): void {
    this.#peers.get(peer)?.send(message, blob);
  }

  /** No more of its messages come, and what is still queued for it is lost. */
  drop(peer: number): void {
    this.#peers.get(peer)?.drop();
  }

  /** Drops every connection, and resolves after the last `onClose`. */
  async close(): Promise<void> {
    this.#server.close();
    for (const peer of this.#peers.values()) peer.drop();
    for (const socket of this.#sockets) socket.destroy();
    await this.#closed.until(() => this.#peers.size === 0);
  }

  #serve(secure: Duplex, socket: Socket): void {
    const id = ++this.#lastPeer;
    const peer = new Peer(secure, (message, blob) => {
      if (message.type !== "hello") return this.#listener.onMessage(id, message, blob);
      if (socket.destroyed || !this.#limits.open(socket)) return peer.drop();
      this.#peers.set(id, peer);
      secure.once("close", () => {
        this.#peers.delete(id);
        this.#closed.notify();
        this.#listener.onClose(id);
      });
      this.#listener.onOpen(id, message.host, message.instance);
    });
  }
}
