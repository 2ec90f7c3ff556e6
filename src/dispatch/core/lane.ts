import type { SoamError } from "../../errors.js";
import type { Needs } from "../../protocol/envelope.js";
import { InputPolicy } from "../input-policy.js";

/** `retired` takes no more tasks, and is closed once it holds none that anybody wants. */
export type LaneState = "opening" | "open" | "retired";

/** A class of needs, as its lanes see it. */
export interface LaneOwner {
  readonly needs: Needs;
  readonly isOrdinary: boolean;
  /** The lane that takes its new tasks, or is opening to. */
  lane: Lane | undefined;
  /** Tries in a row that opened no lane, and when to try again. */
  opening: { refusals: number; retryAt: number };
  /** Until then it uses the ordinary lane, since the grid gives it none of its own. */
  sharesLaneUntil: number;
  /** Until then its tasks fail at once, since no host can run them. */
  failure: { error: SoamError; until: number } | undefined;
}

/** One Symphony session, as the core sees it. */
export class Lane {
  readonly id: number;
  readonly needsClass: LaneOwner;
  /** Whether another lane was alive when it began to open, so that the service needs no new test. */
  readonly isSuccessor: boolean;
  readonly policy = new InputPolicy();
  /** Its tasks on the grid, by their state. */
  readonly counts = { sent: 0, unclaimed: 0, abandoned: 0 };
  state: LaneState = "opening";
  sessionId = "";
  codeVersion: string | undefined;
  /** Whether the grid reserves a slot for each core of its tasks. */
  hasSlots = false;
  openedAt = 0;
  /** When a task last entered or left it, or was given up or claimed. */
  changedAt = 0;
  /** Set after its successor could not be opened. */
  keepUntil = 0;
  /** The last request for the list of its running tasks. */
  listing = { askedAt: Number.NEGATIVE_INFINITY, isAnswered: true };

  constructor(id: number, needsClass: LaneOwner, isSuccessor: boolean) {
    this.id = id;
    this.needsClass = needsClass;
    this.isSuccessor = isSuccessor;
  }

  /** Its tasks that somebody wants, or may yet claim. */
  get wanted(): number {
    return this.counts.sent + this.counts.unclaimed;
  }
}
