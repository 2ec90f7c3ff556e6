import { BackOff } from "../../support/back-off.js";
import { isPasswordRefusal } from "../../symphony/credentials.js";
import type { GridHealth } from "../events.js";
import type { Attempts } from "./attempts.js";
import { Lane } from "./lane.js";
import type { CoreSettings } from "./settings.js";
import type { Step } from "./stimuli.js";

export const FIRST_LANE = 0;
/** Past this many, a lane is retired only if it can be closed at once. */
export const MAX_LANES = 8;
const LONGEST_BACK_OFF_MS = 30_000;
/** A session that is replaced sooner than this is not worth moving every task for. */
const RECONNECT_GRACE_MS = 3000;
/** How often to look whether a rejected password has been changed. That costs the grid nothing. */
const PASSWORD_POLL_MS = 2000;

/** Keeps a lane open for new tasks: it opens, retires and replaces them. */
export class Lanes<Job> {
  readonly all = new Map<number, Lane>();
  /** The one that takes new tasks, or is opening to. */
  current: Lane | undefined;
  readonly #settings: CoreSettings;
  readonly #step: Step<Job>;
  readonly #attempts: Attempts<Job>;
  readonly #backOff: BackOff;
  #nextId = FIRST_LANE + 1;
  #retryAt = 0;
  /** Set from when the current lane is lost until another opens. */
  #outage: { since: number; refusedSince?: number; isPasswordRejected?: boolean } | undefined;

  /** The driver opens the first lane unasked, so that it can throw if that fails. */
  constructor(settings: CoreSettings, step: Step<Job>, attempts: Attempts<Job>) {
    this.#attempts = attempts;
    this.#settings = settings;
    this.#step = step;
    this.#backOff = new BackOff(LONGEST_BACK_OFF_MS, settings.random);
    this.current = new Lane(FIRST_LANE, false);
    this.all.set(FIRST_LANE, this.current);
  }

  get open(): Lane | undefined {
    return this.current?.state === "open" ? this.current : undefined;
  }

  /** Those that have a session, the oldest first. */
  get alive(): Lane[] {
    return [...this.all.values()].filter(({ state }) => state !== "opening");
  }

  get health(): Exclude<GridHealth["state"], "stalled"> {
    const outage = this.#outage;
    if (!outage) return this.current?.id === FIRST_LANE && !this.open ? "starting" : "ready";
    if (outage.isPasswordRejected) return "password-rejected";
    return this.#step.now - outage.since < RECONNECT_GRACE_MS ? "reconnecting" : "unreachable";
  }

  /** Whether tasks that wait for a lane should fail, as of the last try to open one. */
  get isHopeless(): boolean {
    const { keepsSession, reconnectTimeoutMs } = this.#settings;
    const { refusedSince, isPasswordRejected } = this.#outage ?? {};
    if (refusedSince === undefined || keepsSession) return false;
    return isPasswordRejected || this.#step.now - refusedSince >= reconnectTimeoutMs;
  }

  /** Starts to open a lane, if there is none for new tasks and it is time to try. */
  ensure(hasTasksWaiting: boolean): void {
    if (this.current || this.#step.now < this.#retryAt) return;
    if (!hasTasksWaiting && !this.#settings.keepsSession) {
      // Tasks that come later get the whole of the timeout.
      if (this.#outage) this.#outage.refusedSince = undefined;
      return;
    }
    const beside = this.alive.at(-1)?.id;
    this.current = new Lane(this.#nextId++, beside !== undefined);
    this.all.set(this.current.id, this.current);
    this.#step.emit({ type: "open-lane", lane: this.current.id, beside });
  }

  /** Returns whether there had been no session to send tasks to. */
  onOpened(lane: Lane, sessionId: string, codeVersion: string | undefined): boolean {
    const isRecovery = this.#outage !== undefined;
    lane.state = "open";
    lane.sessionId = sessionId;
    lane.codeVersion = codeVersion;
    lane.openedAt = this.#step.now;
    this.#outage = undefined;
    this.#step.report({ type: "lane-opened", sessionId, isRecovery });
    return isRecovery;
  }

  onRefused(lane: Lane, error: unknown): void {
    const { now } = this.#step;
    this.all.delete(lane.id);
    this.#step.report({ type: "lane-refused", error });
    // The grid may limit sessions. A retired lane that must stay open anyway is better than none.
    this.current = this.alive.findLast(({ wanted }) => wanted > 0);
    if (this.current) {
      this.current.state = "open";
      this.current.keepUntil = now + LONGEST_BACK_OFF_MS;
      this.#outage = undefined;
      return;
    }
    const isPasswordRejected = isPasswordRefusal(error);
    const { since = now, refusedSince = now } = this.#outage ?? {};
    this.#outage = { since, refusedSince, isPasswordRejected };
    this.#retryAt = now + (isPasswordRejected ? PASSWORD_POLL_MS : this.#backOff.next());
  }

  /** New tasks go to a successor from now on, unless there are too many lanes or none could be opened lately. */
  retire(lane: Lane): void {
    if (lane.wanted > 0 && (this.all.size >= MAX_LANES || this.#step.now < lane.keepUntil)) return;
    lane.state = "retired";
    this.current = undefined;
    const { sessionId, counts } = lane;
    this.#step.report({ type: "lane-retired", sessionId, abandoned: counts.abandoned });
  }

  /** Takes a lane's tasks off it, and closes its session. `fault` is why it was lost, if it was. */
  close(lane: Lane, fault?: unknown): void {
    const { now } = this.#step;
    this.#attempts.evict(lane, fault);
    this.all.delete(lane.id);
    this.#step.emit({ type: "close-lane", lane: lane.id });
    if (lane !== this.current) return;
    this.current = undefined;
    this.#outage ??= { since: now };
    this.#retryAt = now + this.#backOff.next(now - lane.openedAt);
  }
}
