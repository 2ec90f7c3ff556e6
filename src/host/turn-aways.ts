// soam_bridge_placement.py has the same three.
const FIRST_PAUSE_MS = 10;
const LONGEST_PAUSE_MS = 500;
const QUIET_MS = 1000;

/** Slows an instance that turns one task after another away. It would always be idle, and so be offered every task. */
export class TurnAways {
  #nextPauseMs = 0;
  #lastReplyAt = 0;

  /** How long to pause before turning away a task that has come at `now`. */
  pauseMs(now: number): number {
    const pauseMs = now - this.#lastReplyAt < QUIET_MS ? this.#nextPauseMs : 0;
    this.#nextPauseMs = Math.min(2 * pauseMs || FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
    this.#lastReplyAt = now + pauseMs;
    return pauseMs;
  }

  reset(): void {
    this.#nextPauseMs = 0;
  }
}
