// A request or response is a frame of 80 bytes, and for some a second frame with the payload.
import { randomUUID } from "node:crypto";
import { hasCode, messageOf, SoamError } from "../errors.js";
import { type Deferred, deferred, type WaitOptions } from "../support/waits.js";
import type { Withdrawal } from "../support/withdrawal.js";
import { type Address, checkScheme, formatAddress } from "./address.js";
import { isScheduler } from "./connect.js";
import type { Greeting } from "./link.js";
import { CERTIFICATE_ADVICE, isCertificateError, type TlsSettings } from "./transport.js";
import { YmqLink } from "./ymq.js";

const MAX_OBJECT_BYTES = 2 ** 30;
/** Besides this, a link gets time for what it is uploading. */
const SILENCE_LIMIT_MS = 60_000;
const SLOWEST_BYTES_PER_MS = 1000;
const WATCH_MS = 5000;

const HEADER = Buffer.alloc(80);
HEADER.write("00000000090000000000000003000100", 0, "hex");
HEADER.write("0000000004000000", 40, "hex");
const Offset = { length: 16, request: 24, type: 32, objectId: 48 } as const;
const [SET, GET, DELETE] = [0, 1, 2];
const GOT = 1;
const OBJECT_ID_BYTES = 32;
const NOTHING = Buffer.alloc(0);

export function checkObjectSize(bytes: number): void {
  if (bytes > MAX_OBJECT_BYTES)
    throw new SoamError("LIMIT_EXCEEDED", "An input is over the limit of 1 GiB. Split it between tasks.");
}

/** Joins each response's header to its payload. Throws on a frame that is neither. */
export function storageReader(
  onResponse: (request: number, payload: Buffer) => void,
): (frame: Buffer) => void {
  let expected: { request: number; length: number } | undefined;
  return (frame) => {
    if (expected) {
      const { request, length } = expected;
      if (frame.length !== length)
        throw new Error(`it sent ${frame.length} bytes after announcing ${length}`);
      expected = undefined;
      return onResponse(request, frame);
    }
    if (frame.length !== HEADER.length) throw new Error(`it sent a header of ${frame.length} bytes, not 80`);
    const [request, length] = [readUint64(frame, Offset.request), readUint64(frame, Offset.length)];
    if (frame.readUInt16LE(Offset.type) === GOT && length > 0) expected = { request, length };
    else onResponse(request, NOTHING);
  };
}

function readUint64(bytes: Buffer, offset: number): number {
  return bytes.readUInt32LE(offset) + 2 ** 32 * bytes.readUInt32LE(offset + 4);
}

export class Storage {
  /** Resolves with why the link ended. */
  readonly ended: Promise<SoamError>;
  readonly #link: YmqLink;
  readonly #requests = new Map<number, Deferred<Buffer>>();
  #lastRequest = 0;
  #failure: SoamError | undefined;
  /** The requests that a sound server answers at once, which a get is not. */
  readonly #owed = { requests: 0, bytes: 0 };

  static async open(address: Address, tls: TlsSettings, wait: WaitOptions): Promise<Storage> {
    checkScheme(address);
    try {
      const identity = `soam-bridge|storage|${randomUUID()}`;
      const link = await YmqLink.open({ address, tls, identity }, MAX_OBJECT_BYTES + 1, wait);
      if (!isScheduler(link)) return new Storage(link, address);
      link.destroy();
      throw new Error("that is the scheduler");
    } catch (cause) {
      if (hasCode(cause, "ABORTED")) throw cause;
      const next = isCertificateError(cause)
        ? CERTIFICATE_ADVICE
        : "Start scaler_object_storage_server, or give its address with --object-storage-address.";
      throw new SoamError(
        "CONNECT_FAILED",
        `Cannot reach Scaler's object storage at ${formatAddress(address)} (${messageOf(cause)}). ${next}`,
        { cause },
      );
    }
  }

  private constructor(link: YmqLink, address: Address) {
    this.#link = link;
    link.onFrame = storageReader((request, payload) => this.#requests.get(request)?.resolve(payload));
    const watch = this.#watchForSilence();
    this.ended = link.ended.then((reason) => {
      clearInterval(watch);
      const message = `Lost Scaler's object storage at ${formatAddress(address)}: ${reason}.`;
      this.#failure = new SoamError("CONNECT_FAILED", message);
      for (const request of this.#requests.values()) request.reject(this.#failure);
      return this.#failure;
    });
  }

  get peer(): Greeting {
    return this.#link.peer;
  }

  /** Storage never says that an object is missing: it waits for one to be set. So give this a limit. */
  async get(objectId: Buffer, wait: Withdrawal): Promise<Buffer> {
    const bytes = await this.#request(GET, objectId, MAX_OBJECT_BYTES + 1, [], wait);
    checkObjectSize(bytes.length);
    return bytes;
  }

  /** Rejects only if the link ends, as it does when storage falls silent. */
  set(objectId: Buffer, bytes: Uint8Array): Promise<void> {
    return this.#owing(bytes.length, this.#request(SET, objectId, bytes.length, [bytes]));
  }

  /** Storage answers in order, so an earlier get that is still open after this is for a missing object. */
  ping(): Promise<void> {
    // No object has this id. Every release answers a delete.
    return this.#owing(0, this.#request(DELETE, Buffer.alloc(OBJECT_ID_BYTES), 0, []));
  }

  close(): void {
    this.#link.destroy();
  }

  async #owing(bytes: number, response: Promise<Buffer>): Promise<void> {
    this.#owed.requests++;
    this.#owed.bytes += bytes;
    try {
      await response;
    } finally {
      this.#owed.requests--;
      this.#owed.bytes -= bytes;
    }
  }

  #watchForSilence(): NodeJS.Timeout {
    let [received, silentMs] = [0, 0];
    return setInterval(() => {
      silentMs = this.#owed.requests > 0 && received === this.#link.bytesReceived ? silentMs + WATCH_MS : 0;
      received = this.#link.bytesReceived;
      if (silentMs > SILENCE_LIMIT_MS + this.#owed.bytes / SLOWEST_BYTES_PER_MS)
        this.#link.destroy(new Error(`it has been silent for ${silentMs / 1000} s`));
    }, WATCH_MS).unref();
  }

  async #request(
    type: number,
    objectId: Buffer,
    length: number,
    payload: Uint8Array[],
    wait?: Withdrawal,
  ): Promise<Buffer> {
    if (this.#failure) throw this.#failure;
    if (objectId.length !== OBJECT_ID_BYTES) {
      throw new SoamError("BAD_MESSAGE", `An object id has ${objectId.length} bytes instead of 32.`);
    }
    const id = ++this.#lastRequest;
    const header = Buffer.from(HEADER);
    header.writeUIntLE(length, Offset.length, 6);
    header.writeUIntLE(id, Offset.request, 6);
    header.writeUInt16LE(type, Offset.type);
    // The id travels as four integers, so each group of eight bytes is reversed.
    for (let at = 0; at < OBJECT_ID_BYTES; at++) header[Offset.objectId + at] = objectId[at ^ 7] as number;

    const response = deferred<Buffer>();
    this.#requests.set(id, response);
    this.#link.send(header, ...payload);
    try {
      return await (wait?.follow(response.promise) ?? response.promise);
    } finally {
      this.#requests.delete(id);
    }
  }
}
