import { LRUCache } from "lru-cache";
import type { Input } from "../dispatch/input-policy.js";
import { TimeoutError } from "../errors.js";
import type { Task } from "../scaler/messages.js";
import type { ObjectStore } from "../scaler/object-store.js";
import { ignore } from "../support/waits.js";
import { Withdrawal } from "../support/withdrawal.js";

const CACHE_BYTES = 256 * 2 ** 20;
/** After this long, storage is asked whether it is merely busy. */
const DOUBT_MS = 1000;

interface Fetch {
  input: Promise<Input>;
  /** Told if storage turns out not to have the object yet. Undefined from then on. */
  onMissing: (() => void)[] | undefined;
}

export interface Fetching {
  inputs: Promise<Input[]>;
  /** Resolves with nothing instead, as soon as storage turns out to lack one. */
  unlessMissing(): Promise<Input[] | undefined>;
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
  of(task: Task, signal: Withdrawal): Fetching {
    const fetches: Fetch[] = [];
    const parts = [this.#storage.serializerIdOf(task.source), task.functionId, ...task.argumentIds].map(
      (objectId) => {
        const id = objectId.toString("hex");
        const bytes = this.#cache.get(id);
        if (bytes) return { id, bytes };
        const fetch = this.#fetches.get(id) ?? this.#fetch(id, objectId);
        fetches.push(fetch);
        return fetch.input;
      },
    );
    const inputs = signal.follow(Promise.all(parts));
    const unlessMissing: Fetching["unlessMissing"] = () =>
      new Promise((resolve, reject) => {
        inputs.then(resolve, reject);
        const giveUp = (): void => resolve(undefined);
        for (const { onMissing } of fetches) {
          if (onMissing) onMissing.push(giveUp);
          else giveUp();
        }
      });
    return { inputs, unlessMissing };
  }

  forget(objectIds: Buffer[]): void {
    for (const id of objectIds) this.#cache.delete(id.toString("hex"));
  }

  #fetch(id: string, objectId: Buffer): Fetch {
    const givenUp = new Withdrawal();
    // The timeout runs only for an object that is missing, however long a large one takes to come.
    const doubt = async (): Promise<void> => {
      await this.#storage.ping();
      if (this.#fetches.get(id) !== fetch) return;
      for (const tell of fetch.onMissing ?? []) tell();
      fetch.onMissing = undefined;
      timer = setTimeout(() => givenUp.abort(), this.#objectTimeoutMs);
    };
    let timer = setTimeout(() => doubt().catch(ignore), DOUBT_MS);
    const get = async (): Promise<Input> => {
      try {
        const bytes = await this.#storage.get(objectId, givenUp);
        this.#cache.set(id, bytes);
        return { id, bytes };
      } catch (error) {
        const message = `The input ${id} did not arrive in Scaler's storage within ${this.#objectTimeoutMs / 1000} s. Submit the task again.`;
        throw givenUp.aborted ? new TimeoutError(message) : error;
      } finally {
        clearTimeout(timer);
        this.#fetches.delete(id);
      }
    };
    const fetch: Fetch = { input: get(), onMissing: [] };
    this.#fetches.set(id, fetch);
    return fetch;
  }
}
