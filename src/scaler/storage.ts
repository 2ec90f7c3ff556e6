// A request or response is a frame of 80 bytes, and for some a second frame with the payload.
import { randomUUID } from "node:crypto";
import { hasCode, messageOf, SoamError } from "../errors.js";
import { type Deferred, deferred, type WaitOptions, waitFor } from "../support/waits.js";
import { type Address, checkScheme, formatAddress } from "./address.js";
import { YmqLink } from "./ymq.js";

const MAX_OBJECT_BYTES = 2 ** 30;

const HEADER = Buffer.alloc(80);
HEADER.write("00000000090000000000000003000100", 0, "hex");
HEADER.write("0000000004000000", 40, "hex");
const Offset = { length: 16, request: 24, type: 32, objectId: 48 } as const;
const [SET, GET] = [0, 1];
const GET_OK = 1;
const OBJECT_ID_BYTES = 32;
const NOTHING = Buffer.alloc(0);

export class Storage {
  /** Resolves with why the link ended. */
  readonly ended: Promise<SoamError>;
  readonly #link: YmqLink;
  readonly #requests = new Map<bigint, Deferred<Buffer>>();
  #lastRequest = 0n;
  /** The request whose payload is the next frame. */
  #receiving: bigint | undefined;
  #failure: SoamError | undefined;

  static async open(address: Address, wait: WaitOptions): Promise<Storage> {
    checkScheme(address);
    try {
      const identity = `soam-bridge|storage|${randomUUID()}`;
      const { link, peer } = await YmqLink.open(
        { address, identity, maxFrameBytes: MAX_OBJECT_BYTES + 1 },
        wait,
      );
      if (!peer.identity.includes("|scheduler|")) return new Storage(link, address);
      link.destroy();
      throw new Error("that is the scheduler");
    } catch (cause) {
      if (hasCode(cause, "ABORTED")) throw cause;
      throw new SoamError(
        "CONNECT_FAILED",
        `Cannot reach Scaler's object storage at ${formatAddress(address)} (${messageOf(cause)}). ` +
          "Start scaler_object_storage_server, or give its address with --object-storage-address.",
        { cause },
      );
    }
  }

  private constructor(link: YmqLink, address: Address) {
    this.#link = link;
    link.onFrame = (frame) => this.#onFrame(frame);
    this.ended = link.ended.then((reason) => {
      const message = `Lost Scaler's object storage at ${formatAddress(address)}: ${reason}.`;
      this.#failure = new SoamError("CONNECT_FAILED", message);
      for (const request of this.#requests.values()) request.reject(this.#failure);
      return this.#failure;
    });
  }

  /** Storage never says that an object is missing: it waits for one to be set. So give this a limit. */
  async get(objectId: Buffer, wait: WaitOptions): Promise<Buffer> {
    const bytes = await this.#request(GET, objectId, MAX_OBJECT_BYTES + 1, [], wait);
    if (bytes.length <= MAX_OBJECT_BYTES) return bytes;
    throw new SoamError("LIMIT_EXCEEDED", "An input is over the limit of 1 GiB. Split it between tasks.");
  }

  async set(objectId: Buffer, bytes: Uint8Array, wait: WaitOptions): Promise<void> {
    await this.#request(SET, objectId, bytes.length, [bytes], wait);
  }

  close(): void {
    this.#link.destroy();
  }

  async #request(
    type: number,
    objectId: Buffer,
    length: number,
    payload: Uint8Array[],
    wait: WaitOptions,
  ): Promise<Buffer> {
    if (this.#failure) throw this.#failure;
    if (objectId.length !== OBJECT_ID_BYTES) {
      throw new SoamError("BAD_MESSAGE", `An object id has ${objectId.length} bytes instead of 32.`);
    }
    const id = ++this.#lastRequest;
    const header = Buffer.from(HEADER);
    header.writeBigUInt64LE(BigInt(length), Offset.length);
    header.writeBigUInt64LE(id, Offset.request);
    header.writeUInt16LE(type, Offset.type);
    objectId.copy(header, Offset.objectId);
    // The id travels as four integers, so each group of eight bytes is reversed.
    header.subarray(Offset.objectId).swap64();

    const response = deferred<Buffer>();
    this.#requests.set(id, response);
    this.#link.send(header, ...payload);
    try {
      return await waitFor(response.promise, `object ${objectId.toString("hex")} in Scaler's storage`, wait);
    } finally {
      this.#requests.delete(id);
    }
  }

  #onFrame(frame: Buffer): void {
    if (this.#receiving !== undefined) {
      this.#requests.get(this.#receiving)?.resolve(frame);
      this.#receiving = undefined;
      return;
    }
    if (frame.length !== HEADER.length) throw new Error(`it sent a header of ${frame.length} bytes, not 80`);
    const id = frame.readBigUInt64LE(Offset.request);
    const hasPayload =
      frame.readUInt16LE(Offset.type) === GET_OK && frame.readBigUInt64LE(Offset.length) > 0n;
    if (hasPayload) this.#receiving = id;
    else this.#requests.get(id)?.resolve(NOTHING);
  }
}
