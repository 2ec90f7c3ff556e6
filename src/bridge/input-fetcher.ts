import { LRUCache } from "lru-cache";
import type { FetchOptions } from "../dispatch/dispatcher.js";
import type { Input } from "../dispatch/input-policy.js";
import { SoamError } from "../errors.js";
import type { ObjectStore } from "../scaler/object-store.js";
import { MAX_MESSAGE_BYTES } from "../soam/message.js";
import { deferred, ignore } from "../support/waits.js";

/** Storage tells an object's size only by sending it. So a first request takes no more than this. */
export const SMALL_BYTES = 128 * 1024;
const MAX_SMALL_CACHE_BYTES = 16 * 2 ** 20;

export type Fetched =
  /** `bytes` is how much was not in memory already. */
  | { status: "fetched"; inputs: Input[]; bytes: number }
  | { status: "large" }
  | { status: "missing"; inputId: string };

/** An object's content, or why it is not at hand. */
type Found = Buffer | "large" | "missing";

const sizeCalculation = (bytes: Buffer): number => bytes.length || 1;

/** Fetches tasks' inputs from Scaler's storage. An object id keeps its content, so one fetch serves many tasks. */
export class InputFetcher {
  readonly #store: ObjectStore;
  readonly #small = new LRUCache<string, Buffer>({
    max: 1000,
    maxSize: MAX_SMALL_CACHE_BYTES,
    sizeCalculation,
  });
  /** It is trimmed by hand, since one task's inputs must stay even if they are over the budget. */
  readonly #large = new LRUCache<string, Buffer>({ max: 10_000, maxSize: 2 ** 40, sizeCalculation });
  /** The least that each large object is known to have. */
  readonly #sizes = new LRUCache<string, number>({ max: 10_000 });
  readonly #requests = new Map<string, Promise<Found>>();
  #lastWhole: Promise<void> | undefined;
  /** Where the store sends only whole objects, all are taken for large ones until a task has had none. */
  #expectsLarge = true;

  constructor(store: ObjectStore) {
    this.#store = store;
  }

  /** Undefined if the task was no longer wanted. It throws if the inputs are over the limit, or the link has failed. */
  async fetch(objectIds: Buffer[], options: FetchOptions): Promise<Fetched | undefined> {
    // The task that it was for may have been moved, and come back.
    if (options.whole) await this.#lastWhole;
    const ids = objectIds.map((objectId) => objectId.toString("hex"));
    const found = new Map<string, Found>();
    const absent: string[] = [];
    for (const id of ids) {
      if (found.has(id)) continue;
      const cached = this.#small.get(id) ?? this.#large.get(id);
      found.set(id, cached ?? "large");
      if (!cached) absent.push(id);
    }
    if (absent.length > 0 && (this.#store.canLimit || !(options.whole || this.#expectsLarge)))
      await Promise.all(absent.map(async (id) => found.set(id, await this.#fetchSmall(id, options, found))));

    for (const [inputId, each] of found) if (each === "missing") return { status: "missing", inputId };
    this.#checkSum(found);
    for (const inputId of absent) {
      if (found.get(inputId) !== "large") continue;
      if (!options.whole) return { status: "large" };
      if (!options.isWanted()) return undefined;
      const bytes = await this.#fetchWhole(inputId, options, found);
      if (!bytes) return { status: "missing", inputId };
      found.set(inputId, bytes);
    }
    const sizes = absent.map((id) => (found.get(id) as Buffer).length);
    if (sizes.length > 0) this.#expectsLarge = sizes.some((size) => size > SMALL_BYTES);
    return {
      status: "fetched",
      inputs: ids.map((id) => ({ id, bytes: found.get(id) as Buffer })),
      bytes: sizes.reduce((sum, size) => sum + size, 0),
    };
  }

  forget(objectIds: Buffer[]): void {
    for (const objectId of objectIds) {
      const id = objectId.toString("hex");
      for (const cache of [this.#small, this.#large, this.#sizes]) cache.delete(id);
    }
  }

  #fetchSmall(id: string, options: FetchOptions, inUse: Map<string, Found>): Found | Promise<Found> {
    if (this.#sizes.has(id)) return "large";
    const ask = async (): Promise<Found> => {
      const bytes = await this.#store.get(Buffer.from(id, "hex"), SMALL_BYTES + 1);
      if (!bytes) return "missing";
      if (bytes.length <= SMALL_BYTES || !this.#store.canLimit) return this.#keep(id, bytes, options, inUse);
      this.#sizes.set(id, bytes.length);
      return "large";
    };
    const request = this.#requests.get(id) ?? ask().finally(() => this.#requests.delete(id));
    this.#requests.set(id, request);
    return request;
  }

  /** Its size comes ahead of its content, so a task that is over the limit is refused without waiting for that. */
  #fetchWhole(id: string, options: FetchOptions, inUse: Map<string, Found>): Promise<Buffer | undefined> {
    const refused = deferred<never>();
    const onSize = (size: number): void => {
      if (size > SMALL_BYTES) this.#sizes.set(id, size);
      try {
        this.#checkSum(inUse);
        this.#trim(options.cacheBytes - size, inUse);
      } catch (error) {
        for (const each of inUse.keys()) this.#large.delete(each);
        refused.reject(error);
      }
    };
    const coming = this.#store.get(Buffer.from(id, "hex"), MAX_MESSAGE_BYTES + 1, onSize);
    const kept = Promise.race([refused.promise, coming]).then(
      (bytes) => bytes && this.#keep(id, bytes, options, inUse),
    );
    this.#lastWhole = Promise.allSettled([coming, kept]).then(ignore);
    return kept;
  }

  #checkSum(found: Map<string, Found>): void {
    let sum = 0;
    for (const [id, each] of found)
      sum += typeof each === "string" ? (this.#sizes.get(id) ?? 0) : each.length;
    if (sum <= MAX_MESSAGE_BYTES) return;
    const message = `The task's inputs have at least ${sum} bytes, which is over the limit of 1 GiB. Split the data between tasks.`;
    throw new SoamError("LIMIT_EXCEEDED", message);
  }

  #keep(id: string, bytes: Buffer, { cacheBytes }: FetchOptions, inUse: Map<string, Found>): Buffer {
    if (bytes.length <= SMALL_BYTES) this.#small.set(id, bytes);
    else {
      this.#trim(cacheBytes - bytes.length, inUse);
      this.#large.set(id, bytes);
    }
    return bytes;
  }

  #trim(maxBytes: number, inUse: Map<string, Found>): void {
    for (const id of [...this.#large.rkeys()]) {
      if (this.#large.calculatedSize + this.#small.calculatedSize <= maxBytes) return;
      if (!inUse.has(id)) this.#large.delete(id);
    }
  }
}
