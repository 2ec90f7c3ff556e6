// Decides which inputs travel with a call, and which only by id. Pure, apart from its own memory.
import { LRUCache } from "lru-cache";
import { INPUT_CACHE_BYTES, type InputRef } from "./envelope.js";

export interface Input {
  bytes: Uint8Array;
  /** Names this content for the whole session. Without it, the input is never cached. */
  id?: string;
}

export interface Attempt {
  /** The place of this attempt in the session's order of sending. */
  order: number;
  inputs: InputRef[];
  blobs: Uint8Array[];
}

/** Below this size, sending an input again costs less than a miss would. */
export const MIN_CACHED_BYTES = 64 * 1024;

/** A call that keeps meeting cold instances stops trying its luck. */
export const MAX_MISSES = 8;

export class InputPolicy {
  readonly #sent = new LRUCache<string, true>({ max: 100_000 });
  /** The order of the latest resend, by the instance that missed and the id that it lacked. */
  readonly #resends = new LRUCache<string, number>({ max: 100_000 });
  #order = 0;

  first(inputs: Input[]): Attempt {
    return this.#attempt(inputs, false);
  }

  /**
   * A resend carries every input, so it cannot miss. If one that was sent after the missed attempt is
   * already on its way for this instance, the call just queues up behind that.
   */
  afterMiss(
    inputs: Input[],
    missed: Attempt,
    miss: { instance: string; ids: string[]; count: number },
  ): Attempt {
    const keys = miss.ids.map((id) => `${miss.instance}/${id}`);
    const covered = keys.every((key) => (this.#resends.get(key) ?? 0) > missed.order);
    if (covered && miss.count < MAX_MISSES) return this.#attempt(inputs, false);
    const resend = this.#attempt(inputs, true);
    for (const key of keys) this.#resends.set(key, resend.order);
    return resend;
  }

  #attempt(inputs: Input[], everything: boolean): Attempt {
    const blobs: Uint8Array[] = [];
    const carried = new Map<string, InputRef>();
    const refs = inputs.map(({ id, bytes }): InputRef => {
      if (id === undefined || bytes.length < MIN_CACHED_BYTES || bytes.length > INPUT_CACHE_BYTES) {
        return { blob: blobs.push(bytes) - 1 };
      }
      if (!carried.has(id) && (everything || !this.#sent.get(id))) {
        carried.set(id, { id, blob: blobs.push(bytes) - 1 });
        this.#sent.set(id, true);
      }
      return carried.get(id) ?? { id };
    });
    return { order: ++this.#order, inputs: refs, blobs };
  }
}
