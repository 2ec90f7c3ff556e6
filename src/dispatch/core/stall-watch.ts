import { TICK_MS } from "./settings.js";
import type { Sample } from "./steering.js";

export type Stall =
  /** The grid has answered nothing, though it was asked. */
  | "frozen"
  /** The grid answers, and runs none of our tasks. */
  | "idle"
  /** The same, because somebody has suspended the session. */
  | "suspended"
  /** Every task comes straight back from a host that cannot start it. */
  | "refusing";

/** While the grid runs nothing, it is sampled this often, so that its recovery is soon seen. */
const IDLE_SAMPLE_MS = 2000;
/** A task that is sent this soon after a refusal is the refused one, and is no fresh start. */
const BOUNCE_MS = 1000;

/** Tells a grid that is busy with long tasks from one that has stalled. Ask it only while tasks are on the grid. */
export class StallWatch {
  /** When a task last came back having run, or the first was sent to an empty grid. */
  progressAt = 0;
  /** When a task last came back having run. */
  completedAt = 0;
  /** When a host last turned a task away, and why. */
  refusal: { at: number; reason: string } | undefined;
  /** False if the last sample could not be had, or none is ever taken. */
  hasSamples: boolean;
  readonly #timeoutMs: number;
  /** When the grid last gave any sign of life. */
  #heardAt = 0;
  /** When a sample last showed a task running. */
  #runningAt = 0;
  #sampledAt = 0;
  /** Samples in a row with nothing running. One is not enough, since a reclaimed task is pending for a moment. */
  #idleSamples = 0;
  #isSuspended = false;
  #pingedAt: number | undefined;

  constructor(timeoutMs: number) {
    this.#timeoutMs = timeoutMs;
    this.hasSamples = Number.isFinite(timeoutMs);
  }

  onFirstSent(now: number): void {
    if (now - (this.refusal?.at ?? Number.NEGATIVE_INFINITY) >= BOUNCE_MS) this.onProgress(now);
  }

  onProgress(now: number): void {
    this.progressAt = now;
    this.#heardAt = now;
    this.#idleSamples = 0;
  }

  onHeard(now: number): void {
    this.#heardAt = now;
  }

  onSample(sample: Sample | undefined, now: number): void {
    this.#sampledAt = now;
    this.hasSamples = sample !== undefined;
    this.#idleSamples = sample?.running === 0 ? this.#idleSamples + 1 : 0;
    if (!sample) return;
    this.#heardAt = now;
    this.#isSuspended = sample.isSuspended ?? false;
    if (sample.running > 0) this.#runningAt = now;
  }

  onPong(now: number): void {
    this.#pingedAt = undefined;
    this.#heardAt = now;
  }

  /** `atMostMs` shortens the time between samples. */
  wantsSample(now: number, atMostMs: number): boolean {
    const everyMs = Math.min(this.#timeoutMs / 4, this.#idleSamples > 0 ? IDLE_SAMPLE_MS : atMostMs);
    return now - Math.max(this.progressAt, this.#sampledAt) >= everyMs;
  }

  /** True if a ping should go now. It does where samples cannot be had, or hang. */
  startPing(now: number): boolean {
    if (this.#pingedAt !== undefined || now - this.#heardAt < this.#timeoutMs / 2) return false;
    this.#pingedAt = now;
    return true;
  }

  /** `oldestSentAt` gives the time when the task that has been on the grid the longest was sent. */
  stall(now: number, oldestSentAt: () => number): Stall | undefined {
    const timeoutMs = this.#timeoutMs;
    // Only with a ping that has had time, since this process may itself have been paused.
    const isUnanswered = now - (this.#pingedAt ?? now) >= timeoutMs / 4;
    if (isUnanswered && now - this.#heardAt >= timeoutMs - TICK_MS) return "frozen";
    const quietMs = now - this.progressAt;
    if (quietMs < timeoutMs) return undefined;
    // A task that a sound host had taken would still be out, or would have come back.
    const isRefused = this.refusal && this.refusal.at > this.progressAt;
    if (isRefused && now - oldestSentAt() < quietMs / 2) return "refusing";
    if (this.#idleSamples < 2 || now - this.#runningAt < timeoutMs) return undefined;
    return this.#isSuspended ? "suspended" : "idle";
  }
}
