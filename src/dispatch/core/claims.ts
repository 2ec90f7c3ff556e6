/** After the way in is back, a task that it handed back is kept for this long after the last one returned. */
export const CLAIM_MS = 5000;
/** While it stays away, tasks run on for this long, in case it is only cut off. */
export const AWAY_MS = 600_000;

/** Decides how long to wait for tasks that were handed back to be submitted again. */
export class Claims {
  /** Those that are not on the grid too, since a long backlog comes back in no particular order. */
  #expected = new Set<string>();
  #deadline = Number.POSITIVE_INFINITY;
  #isAway = false;

  onHandBack(ids: Iterable<string>, now: number): void {
    // A join that fails half way hands back too, and must not start the wait afresh.
    if (this.#isAway && this.#deadline !== Number.POSITIVE_INFINITY) return;
    this.#isAway = true;
    this.#expected = new Set(ids);
    this.#deadline = now + AWAY_MS;
  }

  onAttach(now: number): void {
    this.#isAway = false;
    this.#deadline = now + CLAIM_MS;
  }

  onSubmit(id: string, now: number): void {
    if (this.#expected.size > 0 && this.#expected.delete(id))
      this.#deadline = Math.max(this.#deadline, now + CLAIM_MS);
  }

  /** The grid has stalled, so the way in cannot come back yet. */
  postpone(now: number): void {
    if (this.#isAway) this.#deadline = now + AWAY_MS;
  }

  /** True once, when the wait is over. */
  expire(now: number): boolean {
    if (now < this.#deadline) return false;
    this.#expected.clear();
    this.#deadline = Number.POSITIVE_INFINITY;
    return true;
  }
}
