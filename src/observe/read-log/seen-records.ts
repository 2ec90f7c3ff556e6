// Recognises repeated records, which a user gets by joining copies of a log that overlap.
import type { LoggedTask } from "./logged-task.js";

const FIRST_SLOTS = 2 ** 12;
/** This many hashes fill three quarters of a table of 256 MiB. */
export const MOST_RECORDS = 25_000_000;

/** Remembers records by a 64-bit hash. In a log of a million, the chance of any collision is 1 in 37 million. */
export class SeenRecords {
  copies = 0;
  /** Records that came after the limit, so that copies of them cannot be told. */
  forgotten = 0;
  readonly #limit: number;
  /** An open-addressed table, of two words a slot. A Set would take several times the memory. */
  #words = new Int32Array(2 * FIRST_SLOTS);
  #size = 0;

  constructor(limit = MOST_RECORDS) {
    this.#limit = limit;
  }

  /** Returns false for a copy. Another run of the same task is not a copy. */
  add(task: LoggedTask): boolean {
    const { high, low } = hashOf(task);
    const at = this.#find(high, low);
    if (this.#words[at]) {
      this.copies++;
      return false;
    }
    if (this.#size === this.#limit) this.forgotten++;
    else {
      this.#put(at, high, low);
      if (++this.#size > 0.75 * (this.#words.length / 2)) this.#grow();
    }
    return true;
  }

  /** Where the hash is, or else the empty slot for it. */
  #find(high: number, low: number): number {
    const words = this.#words;
    const mask = words.length - 1;
    let at = (low << 1) & mask;
    while (words[at] && (words[at] !== high || words[at + 1] !== low)) at = (at + 2) & mask;
    return at;
  }

  #put(at: number, high: number, low: number): void {
    this.#words[at] = high;
    this.#words[at + 1] = low;
  }

  #grow(): void {
    const old = this.#words;
    this.#words = new Int32Array(2 * old.length);
    for (let at = 0; at < old.length; at += 2) {
      const high = old[at] as number;
      const low = old[at + 1] as number;
      if (high) this.#put(this.#find(high, low), high, low);
    }
  }
}

/** Hashes the values, since a copy of the line may be spaced differently. node:crypto would take far longer. */
function hashOf(task: LoggedTask): { high: number; low: number } {
  const { client, application, gridTask, host, outcome, sent, ended, runMs, attempts } = task;
  const key = `${task.task}\n${client}\n${application}\n${gridTask}\n${host}\n${outcome}\n${sent}\n${ended}\n${runMs}\n${attempts}`;
  let high = 1;
  let low = 2;
  for (let index = 0; index < key.length; index++) {
    const code = key.charCodeAt(index);
    high = Math.imul(high ^ code, 0x85ebca6b);
    high ^= high >>> 15;
    low = Math.imul(low ^ code, 0xc2b2ae35) + high;
    low ^= low >>> 13;
  }
  // Zero marks an empty slot.
  return { high: high || 1, low };
}
