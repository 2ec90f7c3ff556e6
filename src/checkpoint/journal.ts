import { type BigIntStats, closeSync, fdatasync, fstatSync, ftruncateSync } from "node:fs";
import { resolve } from "node:path";
import { promisify } from "node:util";
import { LRUCache } from "lru-cache";
import { messageOf, SoamError } from "../errors.js";
import { expandHome } from "../support/paths.js";
import { checkWait, type WaitOptions } from "../support/waits.js";
import { CallList, EarlierCalls } from "./earlier-calls.js";
import { type Key, keyOf, MAX_CALLS, outputAt, RecordWriter } from "./format.js";
import { openLocked, readRecord, scanRecords, writeAt } from "./journal-file.js";

const MAX_BUFFERED_BYTES = 2 ** 20;
const MAX_CACHED_BYTES = 8 * 2 ** 20;
const SYNC_MS = 1000;

export function journalPath(path: string): string {
  return resolve(expandHome(path));
}

/** One call's place in a journal. */
export interface Place {
  readonly key: Key;
  readonly serial: number;
}

export interface Claim extends Place {
  /** An earlier run's result. If there is one, the call need not run. */
  readonly output: Buffer | undefined;
}

/**
 * The results of earlier runs, and the file to which this run adds its own. A run lasts from `open` to `close`.
 *
 * A run's nth call with some identity gets the result of the nth such call of earlier runs, so equal calls stay
 * separate draws and keep their order. Each new call is written down, so a run need not remember its own.
 *
 * If `record` or `flush` throws, the results since the last flush are not kept, but the journal can still be used.
 * The caller should warn and carry on, since to end the run would lose more.
 */
export class Journal {
  /** Absolute. */
  readonly path: string;
  /** How many results it had when it was opened. */
  readonly stored: number;
  /** How many of those this run has claimed. */
  reused = 0;
  readonly #descriptor: number;
  readonly #file: BigIntStats;
  readonly #list: CallList;
  readonly #earlier: EarlierCalls;
  readonly #writer = new RecordWriter();
  readonly #records = new LRUCache<number, Buffer>({
    maxSize: MAX_CACHED_BYTES,
    sizeCalculation: ({ length }) => length,
  });
  #nextSerial: number;
  #end: number;
  #syncTimer: NodeJS.Timeout | undefined;
  #syncing = Promise.resolve();
  #syncFailure: SoamError | undefined;
  #closing: Promise<void> | undefined;

  /** `wait.timeoutMs` is how long to wait for another run to let go of it. The default is 5 seconds. */
  static async open(path: string, wait: WaitOptions = {}): Promise<Journal> {
    checkWait("the checkpoint", wait);
    const file = journalPath(path);
    let descriptor: number | undefined;
    try {
      descriptor = await openLocked(file, wait);
      const list = new CallList();
      const end = await scanRecords(descriptor, (record, offset) => list.add(record, offset), wait);
      if (end < fstatSync(descriptor).size) ftruncateSync(descriptor, end);
      return new Journal(file, descriptor, list, end);
    } catch (cause) {
      if (descriptor !== undefined) closeSync(descriptor);
      if (cause instanceof SoamError) throw cause;
      const message = `Cannot open the checkpoint ${file}: ${messageOf(cause)}. Name a file that you can write, in a folder that exists.`;
      throw new SoamError("CHECKPOINT_FAILED", message, { cause });
    }
  }

  private constructor(path: string, descriptor: number, list: CallList, end: number) {
    this.path = path;
    this.stored = list.results;
    this.#descriptor = descriptor;
    this.#file = fstatSync(descriptor, { bigint: true });
    this.#list = list;
    this.#earlier = new EarlierCalls(list);
    this.#nextSerial = list.length;
    this.#end = end;
  }

  /** Call it once for each call, in order. `identity` must cover all that the result depends on. */
  claim(identity: Uint8Array | Uint8Array[]): Claim {
    const place = this.reserve(identity);
    return { output: this.read(place), key: place.key, serial: place.serial };
  }

  /** In place of `claim`, for a caller that will `read` the earlier result only once it has room for it. */
  reserve(identity: Uint8Array | Uint8Array[]): Place {
    this.#checkOpen();
    const key = keyOf(Array.isArray(identity) ? identity : [identity]);
    const earlier = this.#earlier.take(key);
    if (earlier !== undefined) return { key, serial: earlier };
    const serial = this.#nextSerial++;
    if (serial < MAX_CALLS) this.#writer.add(key, serial);
    return { key, serial };
  }

  read({ key, serial }: Place): Buffer | undefined {
    const output = serial < this.#list.length ? this.#outputOf(serial, key) : undefined;
    if (output) this.reused++;
    return output;
  }

  /** Keeps the result of a call that succeeded. It is copied. */
  record({ key, serial }: Place, output: Uint8Array): void {
    this.#checkOpen();
    if (serial >= MAX_CALLS) {
      const message = `The checkpoint ${this.path} is full, at ${MAX_CALLS.toLocaleString("en")} calls. Spread them over several files.`;
      throw new SoamError("LIMIT_EXCEEDED", message);
    }
    this.#writer.add(key, serial, output);
    if (this.#writer.bytes >= MAX_BUFFERED_BYTES) this.flush();
  }

  /** What has been recorded now outlasts this process, and in about a second will outlast a crash of the machine. */
  flush(): void {
    if (this.#writer.bytes > 0) {
      const bytes = this.#writer.take(this.#end);
      try {
        writeAt(this.#descriptor, this.#end, bytes);
      } catch (cause) {
        throw this.#writeFailure(cause);
      }
      this.#end += bytes.length;
      this.#syncTimer ??= setTimeout(() => this.#sync(), SYNC_MS).unref();
    }
    const failure = this.#syncFailure;
    this.#syncFailure = undefined;
    if (failure) throw failure;
  }

  /** Whether this is the file that it has open. Its `path` may have come to name another. */
  isFile({ dev, ino }: BigIntStats): boolean {
    return dev === this.#file.dev && ino === this.#file.ino;
  }

  /** Lets go of the file, even if it rejects because the last results could not be written. */
  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  async #close(): Promise<void> {
    try {
      this.flush();
    } finally {
      if (this.#syncTimer) this.#sync();
      await this.#syncing;
      closeSync(this.#descriptor);
    }
    if (this.#syncFailure) throw this.#syncFailure;
  }

  /** One at a time, so that a slow disk holds only one of Node's threads. */
  #sync(): void {
    clearTimeout(this.#syncTimer);
    this.#syncing = this.#syncing
      .then(() => {
        this.#syncTimer = undefined;
        return promisify(fdatasync)(this.#descriptor);
      })
      .catch((cause) => {
        this.#syncFailure = this.#writeFailure(cause);
      });
  }

  #outputOf(serial: number, key: Key): Buffer | undefined {
    const offset = this.#list.offsets[serial];
    if (!offset) return undefined;
    let record = this.#records.get(offset);
    if (!record) {
      try {
        record = readRecord(this.#descriptor, offset, this.#end);
      } catch {
        // A result that cannot be read is computed again, like one that is damaged.
      }
      if (record) this.#records.set(offset, record);
    }
    return record && outputAt(record, this.#list.places[serial] as number, key);
  }

  #checkOpen(): void {
    if (this.#closing) throw new SoamError("CLOSED", `The checkpoint ${this.path} is closed.`);
  }

  #writeFailure(cause: unknown): SoamError {
    const message = `Cannot write to the checkpoint ${this.path}: ${messageOf(cause)}. Results that it misses would be computed again by a rerun. Check that its disk has room.`;
    return new SoamError("CHECKPOINT_FAILED", message, { cause });
  }
}
