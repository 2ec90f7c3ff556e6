import { LRUCache } from "lru-cache";
import type { Input } from "../runner/input-policy.js";
import type { Task } from "../scaler/messages.js";
import { serializerIdOf } from "../scaler/objects.js";
import type { Storage } from "../scaler/storage.js";
import { waitFor } from "../support/waits.js";

const CACHE_BYTES = 256 * 2 ** 20;
const FETCH_TIMEOUT_MS = 300_000;

/** Fetches tasks' inputs from storage. An object id keeps its content, so one fetch serves many tasks. */
export class TaskInputs {
  readonly #storage: Storage;
  readonly #fetches = new Map<string, Promise<Buffer>>();
  readonly #cache = new LRUCache<string, Buffer>({
    max: 1000,
    maxSize: CACHE_BYTES,
    sizeCalculation: (bytes) => bytes.length || 1,
  });

  constructor(storage: Storage) {
    this.#storage = storage;
  }

  /** The serializer, the function, then the arguments. */
  of(task: Task, signal: AbortSignal): Promise<Input[]> {
    const ids = [serializerIdOf(task.source), task.functionId, ...task.argumentIds];
    return waitFor(Promise.all(ids.map((id) => this.#get(id))), "a task's inputs", { signal });
  }

  forget(objectIds: Buffer[]): void {
    for (const id of objectIds) this.#cache.delete(id.toString("hex"));
  }

  async #get(objectId: Buffer): Promise<Input> {
    const id = objectId.toString("hex");
    return { id, bytes: this.#cache.get(id) ?? (await (this.#fetches.get(id) ?? this.#fetch(id, objectId))) };
  }

  #fetch(id: string, objectId: Buffer): Promise<Buffer> {
    const fetch = this.#storage
      .get(objectId, { timeoutMs: FETCH_TIMEOUT_MS })
      .then((bytes) => {
        this.#cache.set(id, bytes);
        return bytes;
      })
      .finally(() => this.#fetches.delete(id));
    this.#fetches.set(id, fetch);
    return fetch;
  }
}
