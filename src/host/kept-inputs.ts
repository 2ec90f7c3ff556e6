// Which inputs Python keeps from one task to the next, so that they need not go through its pipe again. No I/O.

import { MIN_CACHED_BYTES } from "../protocol/envelope.js";

const MAX_KEPT_BYTES = 128 * 2 ** 20;
const NOTHING = Buffer.alloc(0);

/** Inputs are known by identity: only one from the instance's cache comes twice. */
export class KeptInputs {
  readonly #seen = new WeakSet<Buffer>();
  /** By their place among the last task's inputs. */
  #kept = new Map<number, Buffer>();

  /** Python drops all but those in `reuse`, whose blobs are empty, and adds those in `keep`. */
  plan(inputs: Buffer[]): { reuse: number[]; keep: number[]; blobs: Buffer[] } {
    const [reuse, keep]: [number[], number[]] = [[], []];
    const kept = new Map<number, Buffer>();
    let room = MAX_KEPT_BYTES;
    const blobs = inputs.map((input, place) => {
      if (input.length < MIN_CACHED_BYTES || input.length > room) return input;
      if (!this.#seen.has(input)) {
        this.#seen.add(input);
        return input;
      }
      const isThere = this.#kept.get(place) === input;
      kept.set(place, input);
      room -= input.length;
      (isThere ? reuse : keep).push(place);
      return isThere ? NOTHING : input;
    });
    this.#kept = kept;
    return { reuse, keep, blobs };
  }
}
