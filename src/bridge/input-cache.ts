import { LRUCache } from "lru-cache";
import { MIN_CACHED_BYTES } from "../protocol/envelope.js";

const MAX_SMALL_BYTES = 16 * 2 ** 20;

const sizeCalculation = (bytes: Buffer): number => bytes.length || 1;

/** Keeps Scaler's objects for later tasks, and the sizes of large ones for longer. */
export class InputCache {
  /** Apart, so that large objects do not push out functions and serializers. */
  readonly #small = new LRUCache<string, Buffer>({ max: 1000, maxSize: MAX_SMALL_BYTES, sizeCalculation });
  /** `trim` bounds it, since one task's inputs must stay even if they are over the budget. */
  readonly #large = new LRUCache<string, Buffer>({ max: 10_000, maxSize: 2 ** 40, sizeCalculation });
  readonly #sizes = new LRUCache<string, number>({ max: 10_000 });

  get(id: string): Buffer | undefined {
    return this.#small.get(id) ?? this.#large.get(id);
  }

  /** The least that a large object is known to have, or else 0. */
  sizeOf(id: string): number {
    return this.#sizes.get(id) ?? 0;
  }

  noteSize(id: string, bytes: number): void {
    if (bytes >= MIN_CACHED_BYTES) this.#sizes.set(id, bytes);
  }

  keep(id: string, bytes: Buffer, maxBytes: number, inUse: ReadonlyMap<string, unknown>): void {
    if (bytes.length < MIN_CACHED_BYTES) this.#small.set(id, bytes);
    else {
      this.trim(maxBytes - bytes.length, inUse);
      this.#large.set(id, bytes);
    }
  }

  /** Drops large objects, the least recently used first, but none that is `inUse`. */
  trim(maxBytes: number, inUse: ReadonlyMap<string, unknown>): void {
    let excess = this.#large.calculatedSize + this.#small.calculatedSize - maxBytes;
    const dropped: string[] = [];
    for (const id of this.#large.rkeys()) {
      if (excess <= 0) break;
      if (inUse.has(id)) continue;
      dropped.push(id);
      excess -= this.#large.peek(id)?.length ?? 0;
    }
    for (const id of dropped) this.#large.delete(id);
  }

  forget(id: string): void {
    for (const cache of [this.#small, this.#large, this.#sizes]) cache.delete(id);
  }
}
