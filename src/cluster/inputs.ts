import { LRUCache } from "lru-cache";
import { TimeoutError } from "../errors.js";
import type { Input } from "../runner/input-policy.js";
import type { Task } from "../scaler/messages.js";
import type { ObjectStore } from "../scaler/object-store.js";
import { deferred, ignore, waitFor } from "../support/waits.js";

const CACHE_BYTES = 256 * 2 ** 20;
/** After this long, storage is asked whether it is merely busy. */
const DOUBT_MS = 1000;

interface Fetch {
  input: Promise<Input>;
  /** Resolves if storage turns out not to have the object yet. */
  missing: Promise<void>;
}

/** Fetches tasks' inputs from storage. An object id keeps its content, so one fetch serves many tasks. */
export class TaskInputs {
  readonly #storage: ObjectStore;
  readonly #objectTimeoutMs: number;
  readonly #fetches = new Map<string, Fetch>();
  readonly #cache = new LRUCache<string, Buffer>({
    max: 1000,
    maxSize: CACHE_BYTES,
    sizeCalculation: (bytes) => bytes.length || 1,
  });

  constructor(storage: ObjectStore, objectTimeoutMs: number) {
    this.#storage = storage;
    this.#objectTimeoutMs = objectTimeoutMs;
  }

  /** The serializer, the function, then the arguments. */
  of(task: Task, signal: AbortSignal): { inputs: Promise<Input[]>; missing: Promise<void> } {
    const missing: Promise<void>[] = [];
    const inputs = [this.#storage.serializerIdOf(task.source), task.functionId, ...task.argumentIds].map(
      (objectId) => {
        const id = objectId.toString("hex");
        const bytes = this.#cache.get(id);
        if (bytes) return { id, bytes };
        const fetch = this.#fetches.get(id) ?? this.#fetch(id, objectId);
        missing.push(fetch.missing);
        return fetch.input;
      },
    );
    return {
      inputs: waitFor(Promise.all(inputs), "a task's inputs", { signal }),
      missing: Promise.race(missing),
    };
  }

  forget(objectIds: Buffer[]): void {
    for (const id of objectIds) this.#cache.delete(id.toString("hex"));
  }

  #fetch(id: string, objectId: Buffer): Fetch {
    const [missing, givenUp] = [deferred(), new AbortController()];
    let open = true;
    // The timeout runs only for an object that is missing, however long a large one takes to come.
    const doubt = async (): Promise<void> => {
      await this.#storage.ping();
      if (!open) return;
      missing.resolve();
      timer = setTimeout(() => givenUp.abort(), this.#objectTimeoutMs);
    };
    let timer = setTimeout(() => doubt().catch(ignore), DOUBT_MS);
    const input = this.#storage
      .get(objectId, givenUp.signal)
      .finally(() => {
        open = false;
        clearTimeout(timer);
        this.#fetches.delete(id);
      })
      .then(
        (bytes) => {
          this.#cache.set(id, bytes);
          return { id, bytes };
        },
        (error: unknown) => {
          const message = `The input ${id} did not arrive in Scaler's storage within ${this.#objectTimeoutMs / 1000} s. Submit the task again.`;
          throw givenUp.signal.aborted ? new TimeoutError(message) : error;
        },
      );
    const fetch = { input, missing: missing.promise };
    this.#fetches.set(id, fetch);
    return fetch;
  }
}
