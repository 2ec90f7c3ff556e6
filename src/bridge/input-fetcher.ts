import type { FetchOptions } from "../dispatch/dispatcher.js";
import type { Input } from "../dispatch/input-policy.js";
import { SoamError } from "../errors.js";
import type { ObjectStore } from "../scaler/object-store.js";
import { MAX_MESSAGE_BYTES } from "../soam/message.js";
import { deferred, ignore } from "../support/waits.js";
import { InputCache } from "./input-cache.js";

export type Fetched =
  /** `bytes` is how much was not in memory already. */
  | { status: "fetched"; inputs: Input[]; bytes: number }
  | { status: "large" }
  | { status: "missing"; inputId: string };

/** An object's content, or why it is not at hand. `on-hosts`: the lane has sent it, so its id will do. */
type Found = Buffer | "large" | "missing" | "on-hosts";

/** One task's inputs by their ids, as far as they have come. */
type TaskInputs = Map<string, Found>;

/** Fetches tasks' inputs from Scaler's storage, which tells an object's size only by sending it. */
export class InputFetcher {
  readonly #store: ObjectStore;
  readonly #cache = new InputCache();
  /** An object id keeps its content, so one request serves every task that wants it meanwhile. */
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
    const found: TaskInputs = new Map();
    const absent: string[] = [];
    for (const id of ids) {
      if (found.has(id)) continue;
      const atHand =
        this.#cache.get(id) ?? (this.#cache.sizeOf(id) > 0 && options.isOnHosts(id) && "on-hosts");
      found.set(id, atHand || "large");
      if (!atHand) absent.push(id);
    }
    if (absent.length > 0 && (this.#store.canLimit || !(options.whole || this.#expectsLarge)))
      await Promise.all(absent.map(async (id) => found.set(id, await this.#fetchFirst(id, options, found))));

    for (const [inputId, each] of found) if (each === "missing") return { status: "missing", inputId };
    this.#checkSum(found);
    // The first round may only measure some, and the second then fetches those.
    for (const mayMeasure of [true, false])
      for (const inputId of absent) {
        if (found.get(inputId) !== "large") continue;
        if (!options.whole) return { status: "large" };
        if (!options.isWanted()) return undefined;
        const each = await this.#fetchWhole(inputId, options, found, mayMeasure);
        if (each === "missing") return { status: "missing", inputId };
        found.set(inputId, each);
      }
    const sizes = absent.map((id) => (found.get(id) as Buffer).length);
    if (sizes.length > 0) this.#expectsLarge = sizes.some((size) => size > options.maxBytes);
    return {
      status: "fetched",
      inputs: ids.map((id) => {
        const each = found.get(id);
        return typeof each === "object" ? { id, bytes: each } : { id };
      }),
      bytes: sizes.reduce((sum, size) => sum + size, 0),
    };
  }

  forget(objectIds: Buffer[]): void {
    for (const objectId of objectIds) this.#cache.forget(objectId.toString("hex"));
  }

  /** Takes no more of an object than `maxBytes`, if the store can do that. */
  #fetchFirst(
    id: string,
    { maxBytes, cacheBytes }: FetchOptions,
    inputs: TaskInputs,
  ): Found | Promise<Found> {
    if (this.#cache.sizeOf(id) > maxBytes) return "large";
    const ask = async (): Promise<Found> => {
      const bytes = await this.#store.get(Buffer.from(id, "hex"), maxBytes + 1);
      if (!bytes) return "missing";
      this.#cache.noteSize(id, bytes.length);
      if (bytes.length > maxBytes && this.#store.canLimit) return "large";
      this.#cache.keep(id, bytes, cacheBytes, inputs);
      return bytes;
    };
    const request = this.#requests.get(id) ?? ask().finally(() => this.#requests.delete(id));
    this.#requests.set(id, request);
    return request;
  }

  /** Its size comes ahead of its content, so a task that is over the limit is refused without waiting for that. */
  #fetchWhole(
    id: string,
    { cacheBytes }: FetchOptions,
    inputs: TaskInputs,
    mayMeasure: boolean,
  ): Promise<Found> {
    const refused = deferred<never>();
    const onSize = (size: number): void => {
      this.#cache.noteSize(id, size);
      try {
        this.#checkSum(inputs);
        this.#cache.trim(cacheBytes, size, inputs);
      } catch (error) {
        this.#cache.trim(cacheBytes, 0, new Map());
        refused.reject(error);
      }
    };
    const coming = this.#store.get(Buffer.from(id, "hex"), MAX_MESSAGE_BYTES + 1, onSize);
    const taken = Promise.race([refused.promise, coming]).then((bytes): Found => {
      if (!bytes) return "missing";
      if (mayMeasure && isLikelyRefused(inputs, bytes.length, cacheBytes)) return "large";
      this.#cache.keep(id, bytes, cacheBytes, inputs);
      return bytes;
    });
    this.#lastWhole = Promise.allSettled([coming, taken]).then(ignore);
    return taken;
  }

  #checkSum(inputs: TaskInputs): void {
    let sum = 0;
    for (const [id, each] of inputs) sum += typeof each === "object" ? each.length : this.#cache.sizeOf(id);
    if (sum <= MAX_MESSAGE_BYTES) return;
    const message = `The task's inputs have at least ${sum} bytes, which is over the limit of 1 GiB. Split the data between tasks.`;
    throw new SoamError("LIMIT_EXCEEDED", message);
  }
}

/**
 * Whether to keep only the size of an input that has just come. That is so once a task has filled the cache, if
 * more inputs of this size would take it over the limit.
 */
function isLikelyRefused(inputs: TaskInputs, size: number, cacheBytes: number): boolean {
  const all = [...inputs.values()];
  const held = all.reduce((sum, each) => sum + (typeof each === "object" ? each.length : 0), 0);
  const toCome = all.filter((each) => each === "large").length;
  return held > cacheBytes / 2 && held + toCome * size > MAX_MESSAGE_BYTES;
}
