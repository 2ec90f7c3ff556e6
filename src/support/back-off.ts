import { setTimeout as sleep } from "node:timers/promises";
import { ignore } from "./waits.js";

const FIRST_MS = 250;
/** After working for this long, the delays start from the shortest again. */
const RECOVERED_MS = 30_000;

/** Ends early, and quietly, when the signal fires. */
export function pause(milliseconds: number, signal: AbortSignal): Promise<void> {
  return sleep(milliseconds, undefined, { signal }).catch(ignore);
}

/** Gives the delay before each retry. The first comes at once. Later ones wait twice as long each time, up to a limit. */
export class BackOff {
  readonly #longestMs: number;
  readonly #random: () => number;
  #failures = 0;

  constructor(longestMs: number, random = Math.random) {
    this.#longestMs = longestMs;
    this.#random = random;
  }

  /** Returns the next delay in milliseconds. `lastedMs` is how long the last attempt worked before it failed. */
  next(lastedMs = 0): number {
    if (lastedMs > RECOVERED_MS) this.#failures = 0;
    if (this.#failures++ === 0) return 0;
    // With jitter, so that several bridges do not all come back together.
    return Math.min(FIRST_MS * 2 ** (this.#failures - 2), this.#longestMs) * (0.75 + this.#random() / 4);
  }
}
