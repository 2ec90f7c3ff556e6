// When the bridge tries to join the scheduler again, and what it must undo first. Pure: it is told the time.
import { MAX_WORKERS } from "../scaler/worker-count.js";
import { BackOff } from "../support/back-off.js";

export interface RejoinSettings {
  /** For the first connection, and for any. Without them, the bridge waits for ever. */
  schedulerTimeoutMs?: number | undefined;
  deathTimeoutMs?: number | undefined;
}

export type AfterFailure = { type: "giveUp" } | { type: "retry"; pauseMs: number; wasMember: boolean };

const LONGEST_PAUSE_MS = 2000;
const MAX_OLD_IDENTITIES = 2 * MAX_WORKERS;
const FOR_EVER = Number.POSITIVE_INFINITY;

/** Decides whether and when to try the scheduler again, and remembers the identities that are left to retire. */
export class RejoinPolicy {
  joins = 0;
  readonly #deathTimeoutMs: number;
  readonly #backOff = new BackOff(LONGEST_PAUSE_MS);
  /** Undefined after the bridge has left by choice, until an attempt fails. */
  #deadline: number | undefined;
  #joinedAt: number | undefined;
  #old: { scheduler: string; identities: string[] } = { scheduler: "", identities: [] };

  constructor({ schedulerTimeoutMs = FOR_EVER, deathTimeoutMs = FOR_EVER }: RejoinSettings, now: number) {
    this.#deathTimeoutMs = deathTimeoutMs;
    this.#deadline = now + Math.min(schedulerTimeoutMs, deathTimeoutMs);
  }

  get hasOldIdentities(): boolean {
    return this.#old.identities.length > 0;
  }

  onJoined(now: number): void {
    this.joins++;
    this.#joinedAt = now;
    this.#deadline = undefined;
  }

  /** The bridge left because it is unwanted or the grid is unusable. Returns how long to pause. */
  onLeft(now: number): number {
    return this.#nextPause(now);
  }

  /** `isAbsent` means that the scheduler is not there yet. Any other failure ends a bridge that has never joined. */
  onFailure(isAbsent: boolean, now: number): AfterFailure {
    this.#deadline ??= now + this.#deathTimeoutMs;
    if (now >= this.#deadline || (this.joins === 0 && !isAbsent)) return { type: "giveUp" };
    const wasMember = this.#joinedAt !== undefined;
    return { type: "retry", wasMember, pauseMs: this.#nextPause(now) };
  }

  /** The scheduler may not have heard these workers leave, and would keep their tasks until its worker timeout. */
  onUnconfirmedLeave(scheduler: string, identities: string[]): void {
    const all = [...this.identitiesToRetire(scheduler), ...identities];
    this.#old.identities = all.slice(-MAX_OLD_IDENTITIES);
  }

  /** A scheduler has a new identity each time that it starts, and then knows none of the old workers. */
  identitiesToRetire(scheduler: string): readonly string[] {
    if (this.#old.scheduler !== scheduler) this.#old = { scheduler, identities: [] };
    return this.#old.identities;
  }

  onRetired(identity: string): void {
    this.#old.identities = this.#old.identities.filter((each) => each !== identity);
  }

  #nextPause(now: number): number {
    const lastedMs = now - (this.#joinedAt ?? now);
    this.#joinedAt = undefined;
    return this.#backOff.next(lastedMs);
  }
}
