// The calls that earlier runs made, in typed arrays, since a Map holds at most 17 million and is several times the size.
import { forEachEntry, KEY_BYTES, type Key, MAX_CALLS } from "./format.js";

const KEY_WORDS = KEY_BYTES / 4;
/** In the table, a slot holds a serial number plus one, or one of these. */
const FREE = 0;
const USED_UP = -1;

function grown<T extends Int32Array | Float64Array | Uint16Array>(from: T, to: T): T {
  to.set(from);
  return to;
}

/** Lists a journal's calls by serial number, as its records are read. */
export class CallList {
  /** One more than the highest serial number. */
  length = 0;
  results = 0;
  keys = new Int32Array(0);
  /** Where in the file the record with each call's result starts, or 0 if it has none. */
  offsets = new Float64Array(0);
  /** Where in that record its entry starts. */
  places = new Uint16Array(0);

  add(record: Buffer, offset: number): void {
    forEachEntry(record, (at, serial, hasOutput) => {
      if (serial >= MAX_CALLS) return;
      if (serial >= this.offsets.length) this.#grow(Math.ceil(serial * 1.5) + 1024);
      this.length = Math.max(this.length, serial + 1);
      for (let word = 0; word < KEY_WORDS; word++)
        this.keys[serial * KEY_WORDS + word] = record.readInt32LE(at + word * 4);
      if (!hasOutput) return;
      if (this.offsets[serial] === 0) this.results++;
      this.offsets[serial] = offset;
      this.places[serial] = at;
    });
  }

  #grow(capacity: number): void {
    this.keys = grown(this.keys, new Int32Array(capacity * KEY_WORDS));
    this.offsets = grown(this.offsets, new Float64Array(capacity));
    this.places = grown(this.places, new Uint16Array(capacity));
  }
}

/** Gives out each earlier call once. Equal calls come in the order in which they were made, finished or not. */
export class EarlierCalls {
  readonly #keys: Int32Array;
  /** A hash table, with the first call of each key that has not been given out. */
  readonly #table: Int32Array;
  /** For each call, what takes its place in the table. */
  readonly #successors: Int32Array;
  readonly #wanted = new Int32Array(KEY_WORDS);

  constructor({ keys, length }: CallList) {
    this.#keys = keys;
    this.#table = new Int32Array(2 * length + 1);
    this.#successors = new Int32Array(length);
    for (let serial = length - 1; serial >= 0; serial--) {
      const slot = this.#slotOf(keys, serial * KEY_WORDS);
      this.#successors[serial] = this.#table[slot] || USED_UP;
      this.#table[slot] = serial + 1;
    }
  }

  /** The serial number of the next call with this key, if one is left. */
  take(key: Key): number | undefined {
    if (this.#successors.length === 0) return undefined;
    for (let byte = KEY_BYTES - 1; byte >= 0; byte--)
      this.#wanted[byte >> 2] = ((this.#wanted[byte >> 2] as number) << 8) | key.charCodeAt(byte);
    const slot = this.#slotOf(this.#wanted, 0);
    const held = this.#table[slot] as number;
    if (held === FREE) return undefined;
    this.#table[slot] = this.#successors[held - 1] as number;
    return held - 1;
  }

  /** The slot that has the key at `words[start]`, or else a free one. */
  #slotOf(words: Int32Array, start: number): number {
    const table = this.#table;
    for (let slot = ((words[start] as number) >>> 0) % table.length; ; slot = (slot + 1) % table.length) {
      const held = table[slot] as number;
      if (held === FREE) return slot;
      if (held === USED_UP) continue;
      let word = 0;
      while (word < KEY_WORDS && this.#keys[(held - 1) * KEY_WORDS + word] === words[start + word]) word++;
      if (word === KEY_WORDS) return slot;
    }
  }
}
