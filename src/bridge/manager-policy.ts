// What the bridge does as a worker manager. Pure: it is told the time.
import { SILENCE_LIMIT_MS } from "../scaler/liveness.js";
import { KEEP_MS } from "../scaler/worker-count.js";
import { RecentPeak } from "../support/recent-peak.js";

/** `draining`: it starts no more tasks, and finishes those that run. `standingBy`: it is out of the cluster. */
export type ManagerState = "serving" | "draining" | "standingBy";

/** The scheduler forgets a manager after 10 s of silence, and until then ignores another with its id. */
const FORGET_MS = 10_000;

/** Follows the scheduler's targets. Any target above 0 gets the whole grid, which costs nothing while it is idle. */
export class ManagerPolicy {
  readonly #cooldownMs: number;
  readonly #peakSlots = new RecentPeak(KEEP_MS);
  #state: ManagerState = "serving";
  #unwantedSince: number | undefined;

  /** `cooldownMs` is how long the target must stay at 0 before the bridge drains. */
  constructor(cooldownMs: number) {
    this.#cooldownMs = cooldownMs;
  }

  get state(): ManagerState {
    return this.#state;
  }

  onTarget(workers: number, now: number): "drain" | "resume" | undefined {
    if (workers > 0) return this.#resume();
    this.#unwantedSince ??= now;
    if (this.#state !== "serving" || now - this.#unwantedSince < this.#cooldownMs) return undefined;
    this.#state = "draining";
    return "drain";
  }

  onDrained(): "standBy" | undefined {
    if (this.#state !== "draining") return undefined;
    this.#state = "standingBy";
    return "standBy";
  }

  /** The scheduler may have restarted, and only a bridge that joins again can hear its targets. */
  onLinkLost(): "resume" | undefined {
    return this.#resume();
  }

  /**
   * How many workers to offer: one for each slot, or none, so that a waterfall policy turns to its next manager.
   * A short dip, as while instances start, does not lower it.
   */
  offer(slots: number, isGridUsable: boolean, now: number): number {
    const peak = this.#peakSlots.note(slots, now);
    return isGridUsable ? Math.max(peak, 1) : 0;
  }

  #resume(): "resume" | undefined {
    const wasServing = this.#state === "serving";
    this.#state = "serving";
    this.#unwantedSince = undefined;
    return wasServing ? undefined : "resume";
  }
}

/** `overdueMs` is how late the next echo is. A manager that never had one is most likely not the first with its id. */
export function judgeEchoes(echoes: number, overdueMs: number): "heard" | "ignored" | "silent" {
  if (echoes === 0) return overdueMs > FORGET_MS ? "ignored" : "heard";
  return overdueMs > SILENCE_LIMIT_MS ? "silent" : "heard";
}
