import type { Printed } from "../protocol/envelope.js";

export type StreamName = Printed[number][0];

// service-package/python/soam_bridge_streams.py has the same two limits, and the same note.
const MAX_LENGTH = 2 ** 20;
const MAX_PIECES = 10_000;
/** A task that is being slowed has already written some more, so it may go this many times over the limits. */
const SLACK = 2;
/** Each piece costs a message some 15 bytes besides its text. */
const MAX_PIECES_AT_ONCE = 1000;

/** At most `length` characters from the start, and never half of a surrogate pair. */
function startOf(text: string, length: number): string {
  if (text.length <= length) return text;
  const last = text.charCodeAt(length - 1);
  return text.slice(0, Math.max(0, last >= 0xd800 && last < 0xdc00 ? length - 1 : length));
}

/** Takes `length` characters from the start. */
export function dropFirst(pieces: Printed, length: number): void {
  let left = length;
  let whole = 0;
  for (const piece of pieces) {
    if (piece[1].length > left) {
      piece[1] = piece[1].slice(left);
      break;
    }
    left -= piece[1].length;
    whole++;
  }
  pieces.splice(0, whole);
}

/** What a run has printed and its dispatcher has not heard. What does not fit is dropped, and a note says how much. */
export class Backlog {
  #pieces: Printed = [];
  #from = 0;
  #length = 0;
  #dropped = 0;

  /** How many characters came before those that are kept. */
  get from(): number {
    return this.#from;
  }

  get length(): number {
    return this.#length;
  }

  get isFull(): boolean {
    return this.#length >= MAX_LENGTH || this.#pieces.length >= MAX_PIECES;
  }

  add(stream: StreamName, text: string, isSlowed = false): void {
    const slack = isSlowed ? SLACK : 1;
    const hasPlace = this.#pieces.at(-1)?.[0] === stream || this.#pieces.length < slack * MAX_PIECES;
    const kept = this.#dropped === 0 && hasPlace ? startOf(text, slack * MAX_LENGTH - this.#length) : "";
    this.#dropped += text.length - kept.length;
    if (kept) this.#append(stream, kept);
  }

  /** The oldest text, up to `length` characters of it. */
  peek(length: number): Printed {
    const printed: Printed = [];
    let room = length;
    for (const [stream, text] of this.#pieces.slice(0, MAX_PIECES_AT_ONCE)) {
      const part = startOf(text, room);
      if (part) printed.push([stream, part]);
      if (part.length < text.length) break;
      room -= part.length;
    }
    return printed;
  }

  /** Forgets the run's first `count` characters. Returns whether it still had any of them. */
  forget(count: number): boolean {
    const left = Math.min(count - this.#from, this.#length);
    if (left <= 0) return false;
    this.#from += left;
    this.#length -= left;
    dropFirst(this.#pieces, left);
    // Not as soon as there is any room, or the output would be mostly notes.
    if (this.#length <= MAX_LENGTH / 2 && this.#pieces.length <= MAX_PIECES / 2) this.#endGap();
    return true;
  }

  /** All that is kept, once the run has printed its last. */
  rest(): Printed {
    this.#endGap();
    return this.#pieces;
  }

  #endGap(): void {
    if (this.#dropped === 0) return;
    this.#append(
      "stderr",
      `\n[soam-bridge dropped ${this.#dropped} more characters of this task's output]\n`,
    );
    this.#dropped = 0;
  }

  #append(stream: StreamName, text: string): void {
    const last = this.#pieces.at(-1);
    if (last?.[0] === stream) last[1] += text;
    else this.#pieces.push([stream, text]);
    this.#length += text.length;
  }
}
