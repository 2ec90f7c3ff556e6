// Decides which inputs travel with a call, and which only by id. Pure, apart from its own memory.
import { LRUCache } from "lru-cache";
import { INPUT_CACHE_BYTES, type InputRef, MIN_CACHED_BYTES } from "../protocol/envelope.js";
import { upTo } from "../support/lru.js";

export interface Input {
  /** Without it, the input can only be named. */
  bytes?: Uint8Array;
  /** Names this content for the whole session. Without it, the input is never cached. */
  id?: string;
  /** It is cached however small it is. */
  isAlwaysCached?: boolean;
}

/** How one envelope carries its inputs. */
export interface InputPlan {
  /** The envelope's place in the session's order of sending. */
  order: number;
  inputs: InputRef[];
  blobs: Uint8Array[];
}

/** An instance lacked inputs that an envelope only named. */
export interface Miss {
  /** That envelope's `order`. */
  order: number;
  instance: string;
  ids: string[];
  /** How often this call has missed. */
  count: number;
}

/** After this many misses, a call carries every input whatever else is on its way. */
export const MAX_MISSES = 8;

const MAX_UNASKED = 1024;

/** Remembers what one session has sent, so that a large input travels once to each instance. */
export class InputPolicy {
  readonly #sent = new LRUCache<string, true>(upTo(100_000));
  /** The latest resend and how many there have been, by the instance that missed and the id that it lacked. */
  readonly #resends = new LRUCache<string, { order: number; count: number }>(upTo(100_000));
  /** By id: an instance that resends keep passing by, and how many more calls are to carry it unasked. */
  readonly #stillCold = new LRUCache<string, { instance: string; calls: number }>(upTo(10_000));
  #order = 0;

  hasSent(id: string): boolean {
    return this.#sent.has(id);
  }

  first(inputs: Input[]): InputPlan {
    return this.#plan(inputs, false);
  }

  /** For a call that goes to an interpreter of its own, which is unlikely to have any. */
  whole(inputs: Input[]): InputPlan {
    return this.#plan(inputs, true);
  }

  /**
   * A resend carries every input, so it cannot miss. If one that was sent after the envelope that missed is
   * already on its way for this instance, the call just queues up behind that.
   */
  afterMiss(inputs: Input[], miss: Miss): InputPlan {
    const keys = miss.ids.map((id) => `${miss.instance}/${id}`);
    const covered = keys.every((key) => (this.#resends.get(key)?.order ?? 0) > miss.order);
    if (covered && miss.count < MAX_MISSES) return this.#plan(inputs, false);
    const resend = this.#plan(inputs, true);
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
  afterRun(ids: string[], instance: string): void {
    if (this.#stillCold.size === 0) return;
    for (const id of ids) if (this.#stillCold.get(id)?.instance === instance) this.#stillCold.delete(id);
  }

  #isOwed(id: string): boolean {
    const cold = this.#stillCold.get(id);
    if (cold && --cold.calls === 0) this.#stillCold.delete(id);
    return cold !== undefined;
  }

  #plan(inputs: Input[], everything: boolean): InputPlan {
    const blobs: Uint8Array[] = [];
    const carried = new Map<string, InputRef>();
    const refs = inputs.map(({ id, bytes, isAlwaysCached }): InputRef => {
      if (!bytes) return { id: id as string };
      const isSmall = bytes.length < MIN_CACHED_BYTES && !isAlwaysCached;
      if (id === undefined || isSmall || bytes.length > INPUT_CACHE_BYTES) {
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
