import type { Printed } from "../../protocol/envelope.js";

/** In characters: for one task, and for all that are unfinished. */
export const MAX_TAIL_SIZE = 2 ** 18;
export const MAX_TOTAL_SIZE = 2 ** 24;
/** What a piece costs besides its text. */
const PIECE_SIZE = 48;

/** The end of what one task has printed. */
export class OutputTail {
  size = 0;
  readonly #pieces: Printed = [];
  /** How many characters came before those that are kept, and how many there have been in all. */
  #from = 0;
  #end = 0;

  get end(): number {
    return this.#end;
  }

  get endsLine(): boolean {
    return this.#pieces.at(-1)?.[1].endsWith("\n") ?? true;
  }

  add(printed: Printed): void {
    for (const [stream, text] of printed) {
      this.#pieces.push([stream, text]);
      this.#end += text.length;
      this.size += text.length + PIECE_SIZE;
    }
    // By more than is needed, so that it is not done for each piece.
    if (this.size > MAX_TAIL_SIZE) this.trim(0.75 * MAX_TAIL_SIZE);
  }

  trim(size: number): void {
    let whole = 0;
    for (const piece of this.#pieces) {
      const excess = Math.ceil(this.size - size);
      if (excess <= 0) break;
      const [, text] = piece;
      // Never half of a surrogate pair.
      const kept = text.slice(excess).replace(/^[\udc00-\udfff]/, "");
      this.#from += text.length - kept.length;
      this.size -= text.length - kept.length;
      if (kept) {
        // A slice would keep the whole text in memory.
        piece[1] = structuredClone(kept);
        break;
      }
      this.size -= PIECE_SIZE;
      whole++;
    }
    this.#pieces.splice(0, whole);
  }

  read(from: number): { printed: Printed; skipped: number; next: number } {
    const printed: Printed = [];
    let left = from - this.#from;
    for (const [stream, text] of this.#pieces) {
      const part = text.slice(Math.max(left, 0));
      const last = printed.at(-1);
      left -= text.length;
      if (last?.[0] === stream) last[1] += part;
      else if (part) printed.push([stream, part]);
    }
    return { printed, skipped: Math.max(this.#from - from, 0), next: this.#end };
  }
}

/** Keeps the tails of unfinished tasks within one bound. Those that print most lose most, so a quiet task keeps its few lines. */
export class OutputTails {
  size = 0;
  readonly #tails = new Set<OutputTail>();

  add(tail: OutputTail, printed: Printed): void {
    this.#tails.add(tail);
    this.size -= tail.size;
    tail.add(printed);
    this.size += tail.size;
    if (this.size <= MAX_TOTAL_SIZE) return;
    const share = MAX_TOTAL_SIZE / 2 / this.#tails.size;
    this.size = 0;
    for (const each of this.#tails) {
      each.trim(share);
      this.size += each.size;
    }
  }

  remove(tail: OutputTail): void {
    if (this.#tails.delete(tail)) this.size -= tail.size;
  }
}
