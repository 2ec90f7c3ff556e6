import { setTimeout as sleep } from "node:timers/promises";
import { ignore } from "./waits.js";

const FIRST_MS = 250;
/** What lasted this long had recovered, so its next failure starts afresh. */
const RECOVERED_MS = 30_000;

/** Ends early, and quietly, when the signal fires. */
export function pause(milliseconds: number, signal: AbortSignal): Promise<void> {
  return sleep(milliseconds, undefined, { signal }).catch(ignore);
}

/** The first retry comes at once. Later ones wait twice as long each time, up to a limit. */
export class BackOff {
  readonly #longestMs: number;
  readonly #random: () => number;
  #failures = 0;

  constructor(longestMs: number, random = Math.random) {
    this.#longestMs = longestMs;
    this.#random = random;
  }

  /** `lastedMs` is how long what has just failed had worked. */
  next(lastedMs = 0): number {
    if (lastedMs > RECOVERED_MS) this.#failures = 0;
    if (this.#failures++ === 0) return 0;
    // Uneven, so that several bridges do not all come back together.
    return Math.min(FIRST_MS * 2 ** (this.#failures - 2), this.#longestMs) * (0.75 + this.#random() / 4);
  }
}
