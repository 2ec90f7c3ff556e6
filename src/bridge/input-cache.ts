import { LRUCache } from "lru-cache";
import { MIN_CACHED_BYTES } from "../protocol/envelope.js";

const MAX_SMALL_BYTES = 16 * 2 ** 20;

const sizeCalculation = (bytes: Buffer): number => bytes.length || 1;

/** Keeps Scaler's objects for later tasks, and the sizes of large ones for longer. */
export class InputCache {
  /** Apart, so that large objects do not push out functions and serializers. */
  readonly #small = new LRUCache<string, Buffer>({ max: 1000, maxSize: MAX_SMALL_BYTES, sizeCalculation });
  /** `trim` bounds it, since one task's inputs must stay even if they are over the budget. */
  readonly #large = new LRUCache<string, Buffer>({
    max: 10_000,
    maxSize: 2 ** 40,
    sizeCalculation,
    dispose: (_, id) => this.#usedOnce.delete(id),
  });
  /** The large ones that no second task has wanted. Only their order and their sizes count. */
  readonly #usedOnce = new LRUCache<string, Buffer>({ max: 10_000, maxSize: 2 ** 40, sizeCalculation });
  readonly #sizes = new LRUCache<string, number>({ max: 10_000 });

  get(id: string): Buffer | undefined {
    this.#usedOnce.delete(id);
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
      this.trim(maxBytes, bytes.length, inUse);
      this.#large.set(id, bytes);
      this.#usedOnce.set(id, bytes);
    }
  }

  /**
   * Makes room for `coming` bytes, but drops nothing that is `inUse`. Objects that were used once get half of
   * the room, since most will never be wanted again.
   */
  trim(maxBytes: number, coming: number, inUse: ReadonlyMap<string, unknown>): void {
    if (this.#usedOnce.size > 1)
      this.#drop(this.#usedOnce, this.#usedOnce.calculatedSize - maxBytes / 2, inUse);
    this.#drop(
      this.#large,
      this.#large.calculatedSize + this.#small.calculatedSize + coming - maxBytes,
      inUse,
    );
  }

  forget(id: string): void {
    for (const cache of [this.#small, this.#large, this.#sizes]) cache.delete(id);
  }

  /** The least recently used go first. */
  #drop(among: LRUCache<string, Buffer>, bytes: number, inUse: ReadonlyMap<string, unknown>): void {
    const dropped: string[] = [];
    let excess = bytes;
    for (const id of among.rkeys()) {
      if (excess <= 0) break;
      if (inUse.has(id)) continue;
      dropped.push(id);
      excess -= among.peek(id)?.length ?? 0;
    }
    for (const id of dropped) this.#large.delete(id);
  }
}
