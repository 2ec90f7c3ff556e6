import { type Sample, Steering } from "./steering.js";
import type { Attempt } from "./task.js";

/** Each sample costs the grid a command, so they are close together only while the limit is rising. */
const STEADY_MS = 2000;
const RISING_MS = 500;

/** Holds the limit on tasks with a slot, and says when to sample the grid in order to steer it. */
export class Concurrency {
  limit: number;
  /** Undefined if the limit is fixed. */
  #steering: Steering | undefined;
  #sampleAt = 0;

  constructor(limit: number, steers: boolean) {
    this.limit = limit;
    if (steers) this.#steering = new Steering(limit, 0);
  }

  /** What was learnt of an earlier session's round trips may not hold. */
  restart(now: number): void {
    this.#steering &&= new Steering(this.limit, now);
  }

  onCompletion({ sentAt, inFlight }: Attempt, runMs: number, now: number): void {
    this.#steering?.onCompletion({ roundTripMs: now - sentAt, runMs, inFlight });
  }

  /** Call on each tick. */
  wantsSample(hasBacklog: boolean, now: number): boolean {
    if (!hasBacklog) this.#steering?.onSlack(now);
    return this.#steering !== undefined && hasBacklog && now >= this.#sampleAt;
  }

  /** Returns whether the limit has changed. */
  steer(sample: Sample | undefined, ceiling: number, now: number): boolean {
    if (!this.#steering) return false;
    const before = this.limit;
    this.#steering.steer(sample, now);
    this.limit = Math.min(this.#steering.limit, ceiling);
    this.#sampleAt = now + (this.#steering.isRising ? RISING_MS : STEADY_MS);
    return this.limit !== before;
  }
}
