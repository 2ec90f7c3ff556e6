// Decides which inputs travel with a call, and which only by id. Pure, apart from its own memory.
import { LRUCache } from "lru-cache";
import { INPUT_CACHE_BYTES, type InputRef, MIN_CACHED_BYTES } from "../protocol/envelope.js";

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

/** A call that keeps meeting cold instances stops trying its luck. */
export const MAX_MISSES = 8;

const MAX_UNASKED = 1024;

export class InputPolicy {
  readonly #sent = new LRUCache<string, true>({ max: 100_000 });
  /** The latest resend and how many there have been, by the instance that missed and the id that it lacked. */
  readonly #resends = new LRUCache<string, { order: number; count: number }>({ max: 100_000 });
  /** By id: an instance that resends keep passing by, and how many more calls are to carry it unasked. */
  readonly #stillCold = new LRUCache<string, { instance: string; calls: number }>({ max: 10_000 });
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
    const covered = keys.every((key) => (this.#resends.get(key)?.order ?? 0) > missed.order);
    if (covered && miss.count < MAX_MISSES) return this.#attempt(inputs, false);
    const resend = this.#attempt(inputs, true);
    for (const id of miss.ids) {
      const key = `${miss.instance}/${id}`;
      const count = (this.#resends.get(key)?.count ?? 0) + 1;
      this.#resends.set(key, { order: resend.order, count });
      // Where idle instances take turns, a resend always goes to the one after that which missed.
      if (count > 1)
        this.#stillCold.set(id, { instance: miss.instance, calls: Math.min(2 ** count, MAX_UNASKED) });
    }
    return resend;
  }

  /** That instance now has these inputs. */
  afterRun(inputs: Input[], instance: string): void {
    if (this.#stillCold.size === 0) return;
    for (const { id = "" } of inputs)
      if (this.#stillCold.get(id)?.instance === instance) this.#stillCold.delete(id);
  }

  #isOwed(id: string): boolean {
    const cold = this.#stillCold.get(id);
    if (cold && --cold.calls === 0) this.#stillCold.delete(id);
    return cold !== undefined;
  }

  #attempt(inputs: Input[], everything: boolean): Attempt {
    const blobs: Uint8Array[] = [];
    const carried = new Map<string, InputRef>();
    const refs = inputs.map(({ id, bytes }): InputRef => {
      if (id === undefined || bytes.length < MIN_CACHED_BYTES || bytes.length > INPUT_CACHE_BYTES) {
        return { blob: blobs.push(bytes) - 1 };
      }
      if (!carried.has(id) && (everything || !this.#sent.get(id) || this.#isOwed(id))) {
        carried.set(id, { id, blob: blobs.push(bytes) - 1 });
        this.#sent.set(id, true);
      }
      return carried.get(id) ?? { id };
    });
    return { order: ++this.#order, inputs: refs, blobs };
  }
}
