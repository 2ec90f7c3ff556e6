// Scaler's own transport. Each side sends "YMQ" and a version byte, a frame with its identity, then message
// frames. A frame is a u64 little-endian length and that many bytes.
import type { Duplex } from "node:stream";
import { hasCode, messageOf, SoamError } from "../errors.js";
import { type ByteParser, parseStream } from "../support/byte-reader.js";
import { deferred, ignore, type WaitOptions, waitFor } from "../support/waits.js";
import { writeBatched } from "../support/write-batched.js";
import { type Address, formatAddress } from "./address.js";
import { DIALECTS, type Dialect } from "./dialects.js";
import { openTransport, type TlsSettings, type Transport } from "./transport.js";

export interface YmqSettings {
  address: Address;
  tls: TlsSettings;
  identity: string;
  maxFrameBytes: number;
}

export const CERTIFICATE_ADVICE =
  "Name its authority with --tls-ca FILE, and connect by a name that it holds, or pass --tls-no-verify.";

const MAGIC = Buffer.from("YMQ");
const ZEROMQ_FIRST_BYTE = 0xff;
const MAX_IDENTITY_BYTES = 4096;
const CLOSE_TIMEOUT_MS = 2000;

export interface Greeting {
  version: number;
  dialect: Dialect;
  identity: string;
}

export function* parseYmq(
  maxFrameBytes: number,
  onGreeting: (greeting: Greeting) => void,
  onFrame: (frame: Buffer) => void,
): ByteParser {
  const magic = yield MAGIC.length;
  if (magic[0] === ZEROMQ_FIRST_BYTE) {
    const advice = "Use Scaler 2.3 or later, with SCALER_NETWORK_BACKEND unset";
    throw new SoamError("BAD_MESSAGE", `it speaks ZeroMQ. ${advice}`);
  }
  if (!magic.equals(MAGIC)) {
    throw new SoamError("BAD_MESSAGE", "it does not speak Scaler's protocol. Check the port");
  }
  const version = (yield 1).readUInt8();
  const dialect = DIALECTS.get(version);
  if (!dialect) {
    const advice = "Upgrade soam-bridge, or use an earlier Scaler";
    throw new SoamError("BAD_MESSAGE", `it speaks version ${version} of Scaler's protocol. ${advice}`);
  }
  const identity = (yield frameLength(yield 8, MAX_IDENTITY_BYTES)).toString();
  onGreeting({ version, dialect, identity });
  for (;;) onFrame(yield frameLength(yield 8, maxFrameBytes));
}

function frameLength(prefix: Buffer, limit: number): number {
  const length = prefix.readBigUInt64LE();
  if (length <= limit) return Number(length);
  throw new SoamError("LIMIT_EXCEEDED", `it sent a frame of ${length} bytes, over the limit of ${limit}`);
}

export class YmqLink {
  /** Resolves with why the link ended. */
  readonly ended: Promise<string>;
  /** An error thrown here ends the link. */
  onFrame: (frame: Buffer) => void = ignore;
  readonly #stream: Duplex;
  readonly #socket: Transport["socket"];
  readonly #greeted = deferred<Greeting>();
  #failure: unknown;

  /** Resolves with the link and its peer's greeting. */
  static async open(settings: YmqSettings, wait: WaitOptions): Promise<{ link: YmqLink; peer: Greeting }> {
    const { address, tls, maxFrameBytes } = settings;
    // A WebSocket message may hold a frame's length as well as the frame.
    const link = new YmqLink(await openTransport(address, tls, maxFrameBytes + 2 ** 20), settings);
    try {
      return {
        link,
        peer: await waitFor(link.#greeted.promise, `a greeting from ${formatAddress(address)}`, wait),
      };
    } catch (error) {
      const isUnanswered = hasCode(error, "TIMEOUT") && link.#socket.connecting;
      link.destroy();
      throw isUnanswered ? Object.assign(new Error("connect ETIMEDOUT"), { code: "ETIMEDOUT" }) : error;
    }
  }

  private constructor({ stream, socket }: Transport, { identity, maxFrameBytes }: YmqSettings) {
    this.#stream = stream;
    this.#socket = socket;
    for (const each of new Set([stream, socket])) {
      each.on("error", (error) => {
        this.#failure ??= error;
      });
    }
    this.ended = new Promise((resolve) => {
      stream.on("close", () => {
        const failure =
          this.#failure ??
          Object.assign(new Error("the other side closed the connection"), { code: "ECONNRESET" });
        this.#greeted.reject(failure);
        resolve(messageOf(failure));
      });
    });
    // A server speaks first, and accepts only its own version.
    const answer = (peer: Greeting): void => {
      writeBatched(this.#stream, MAGIC, Uint8Array.of(peer.version));
      this.send(Buffer.from(identity));
      this.#greeted.resolve(peer);
    };
    parseStream(
      this.#stream,
      parseYmq(maxFrameBytes, answer, (frame) => this.onFrame(frame)),
    );
  }

  /** The frames leave in order, with nothing between them. */
  send(...frames: Uint8Array[]): void {
    for (const frame of frames) {
      const prefix = Buffer.allocUnsafe(8);
      prefix.writeBigUInt64LE(BigInt(frame.length));
      writeBatched(this.#stream, prefix, frame);
    }
  }

  get bytesReceived(): number {
    return this.#socket.bytesRead;
  }

  /** Returns whether the peer closed in turn, which shows that it has read everything. */
  async close(): Promise<boolean> {
    const wasOpen = this.#stream.writable && !this.#stream.readableEnded;
    this.#stream.end();
    const closed = await waitFor(this.ended, "the link to close", { timeoutMs: CLOSE_TIMEOUT_MS }).catch(
      ignore,
    );
    const isClean = wasOpen && closed !== undefined && this.#failure === undefined;
    this.destroy();
    return isClean;
  }

  destroy(reason?: Error): void {
    this.#stream.destroy(reason);
    this.#socket.destroy();
  }
}
