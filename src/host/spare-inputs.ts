import { LRUCache } from "lru-cache";
import { INPUT_CACHE_BYTES } from "../protocol/envelope.js";
import type { Job } from "./engine.js";

/** A second copy of the inputs that Python keeps, for a runner that replaces its Python every few tasks. */
export class SpareInputs {
  readonly #cache = new LRUCache<string, Buffer>({
    max: 10_000,
    maxSize: INPUT_CACHE_BYTES,
    sizeCalculation: (bytes) => bytes.length || 1,
  });

  keep({ sessionId, calls, blobs }: Job): void {
    for (const { id, blob } of calls.flat()) {
      const key = `${sessionId}/${id}`;
      if (id === undefined || this.#cache.get(key) || blob === undefined) continue;
      // A copy, so that the envelope can be freed.
      this.#cache.set(key, Buffer.from(blobs[blob] as Buffer));
    }
  }

  /** The same job, which now carries those of the inputs with these ids that are here. */
  supply(job: Job, ids: string[]): Job {
    const blobs = [...job.blobs];
    const places = new Map<string | undefined, number>();
    for (const id of ids) {
      const bytes = this.#cache.get(`${job.sessionId}/${id}`);
      if (bytes) places.set(id, blobs.push(bytes) - 1);
    }
    const calls = job.calls.map((refs) =>
      refs.map((ref) => (places.has(ref.id) ? { ...ref, blob: places.get(ref.id) as number } : ref)),
    );
    return { ...job, calls, blobs };
  }
}
