import type { LoggedTask } from "../read-log/logged-task.js";

export const SLOWEST_KEPT = 50;
const RATIO = 1.01;

export interface SlowTask extends LoggedTask {
  /** `runMs` if the host measured it. For a failure that has none, such as a time limit, the time on the grid. */
  tookMs: number;
}

/** Keeps the slowest tasks, and a histogram of run times that gives quantiles within 1%. */
export class RunTimes {
  readonly slowest: SlowTask[] = [];
  totalMs = 0;
  #timed = 0;
  readonly #bins = new Map<number, number>();

  add(task: LoggedTask): void {
    const { runMs, sent, ended, outcome } = task;
    if (runMs === null) {
      if (outcome === "failed" && sent !== null && sent <= ended) this.#rank(task, ended - sent);
      return;
    }
    // A time of 0 gets the bin -Infinity, which reads back as 0.
    const bin = Math.round(Math.log(runMs) / Math.log(RATIO));
    this.#bins.set(bin, (this.#bins.get(bin) ?? 0) + 1);
    this.#timed++;
    this.totalMs += runMs;
    this.#rank(task, runMs);
  }

  #rank(task: LoggedTask, tookMs: number): void {
    if (tookMs <= (this.slowest[SLOWEST_KEPT - 1]?.tookMs ?? -1)) return;
    const place = this.slowest.findLastIndex((other) => other.tookMs >= tookMs) + 1;
    this.slowest.splice(place, 0, { ...task, tookMs });
    if (this.slowest.length > SLOWEST_KEPT) this.slowest.pop();
  }

  quantile(share: number): number | null {
    let below = 0;
    for (const [bin, tasks] of [...this.#bins].sort(([a], [b]) => a - b)) {
      below += tasks;
      if (below >= share * this.#timed) return RATIO ** bin;
    }
    return null;
  }
}
