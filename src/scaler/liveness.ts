// When a worker's link to the scheduler counts as lost. Pure: it is told the time.

/** By then a scheduler with its usual settings has dropped the worker. */
export const SILENCE_LIMIT_MS = 60_000;
/** The scheduler never says that it has dropped a worker, so after a pause this long the bridge assumes it. */
const PAUSE_LIMIT_MS = SILENCE_LIMIT_MS / 2;

export type Verdict =
  /** `wait` means that the last heartbeat has had no echo yet. */
  { type: "beat" | "wait" } | { type: "silent" | "paused"; forMs: number };

/** Decides, each time that a heartbeat is due, whether to send it or to give the link up. */
export class Liveness {
  /** Half the round trip of the last heartbeat. */
  latencyMs = 0;
  readonly #heartbeatMs: number;
  #unansweredSince: number | undefined;
  #tickedAt: number | undefined;
  #bytesReceived = 0;
  #silentMs = 0;

  constructor(heartbeatMs: number) {
    this.#heartbeatMs = heartbeatMs;
  }

  onTick(now: number, bytesReceived: number): Verdict {
    const gapMs = now - (this.#tickedAt ?? now);
    this.#tickedAt = now;
    if (gapMs - this.#heartbeatMs > PAUSE_LIMIT_MS) return { type: "paused", forMs: gapMs };
    // A scheduler that is behind with its echoes, but is still sending, is not silent.
    this.#silentMs = bytesReceived === this.#bytesReceived ? this.#silentMs + this.#heartbeatMs : 0;
    this.#bytesReceived = bytesReceived;
    if (this.#silentMs >= SILENCE_LIMIT_MS) return { type: "silent", forMs: SILENCE_LIMIT_MS };
    return { type: this.startBeat(now) ? "beat" : "wait" };
  }

  /** False if the last heartbeat has had no echo yet. Otherwise the caller must send one. */
  startBeat(now: number): boolean {
    if (this.#unansweredSince !== undefined) return false;
    this.#unansweredSince = now;
    return true;
  }

  onEcho(now: number): void {
    if (this.#unansweredSince !== undefined) this.latencyMs = (now - this.#unansweredSince) / 2;
    this.#unansweredSince = undefined;
  }
}
