import type { LoggedTask } from "../read-log/logged-task.js";

export const SLOWEST_KEPT = 50;
const RATIO = 1.01;

/** A histogram of run times that gives quantiles within 1%. Each call of a batch counts with the batch's mean. */
export class CallTimes {
  totalMs = 0;
  #timed = 0;
  readonly #bins = new Map<number, number>();

  add({ runMs, calls }: LoggedTask): void {
    this.totalMs += runMs ?? 0;
    if (runMs === null || calls === 0) return;
    // A time of 0 gets the bin -Infinity, which reads back as 0.
    const bin = Math.round(Math.log(runMs / calls) / Math.log(RATIO));
    this.#bins.set(bin, (this.#bins.get(bin) ?? 0) + calls);
    this.#timed += calls;
  }

  quantile(share: number): number | null {
    let below = 0;
    for (const [bin, calls] of [...this.#bins].sort(([a], [b]) => a - b)) {
      below += calls;
      if (below >= share * this.#timed) return RATIO ** bin;
    }
    return null;
  }
}

export interface SlowTask extends LoggedTask {
  /** `runMs` if the host measured it. For a failure that has none, such as a time limit, the time on the grid. */
  tookMs: number;
}

/** Keeps the tasks that took longest. */
export class Slowest {
  readonly tasks: SlowTask[] = [];

  add(task: LoggedTask): void {
    const { runMs, sent, ended, outcome } = task;
    if (runMs !== null) this.#rank(task, runMs);
    else if (outcome === "failed" && sent !== null && sent <= ended) this.#rank(task, ended - sent);
  }

  #rank(task: LoggedTask, tookMs: number): void {
    if (tookMs <= (this.tasks[SLOWEST_KEPT - 1]?.tookMs ?? -1)) return;
    const place = this.tasks.findLastIndex((other) => other.tookMs >= tookMs) + 1;
    this.tasks.splice(place, 0, { ...task, tookMs });
    if (this.tasks.length > SLOWEST_KEPT) this.tasks.pop();
  }
}
