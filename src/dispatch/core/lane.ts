import { InputPolicy } from "../input-policy.js";

/** `retired` takes no more tasks, and is closed once it holds none that anybody wants. */
export type LaneState = "opening" | "open" | "retired";

/** One Symphony session, as the core sees it. */
export class Lane {
  readonly id: number;
  /** Whether another lane was alive when it began to open, so that the service needs no new test. */
  readonly isSuccessor: boolean;
  readonly policy = new InputPolicy();
  /** Its tasks on the grid, by their state. */
  readonly counts = { sent: 0, unclaimed: 0, abandoned: 0 };
  state: LaneState = "opening";
  sessionId = "";
  codeVersion: string | undefined;
  openedAt = 0;
  /** When a task last entered or left it, or was given up or claimed. */
  changedAt = 0;
  /** Set after its successor could not be opened. */
  keepUntil = 0;
  /** The last request for the list of its running tasks. */
  listing = { askedAt: Number.NEGATIVE_INFINITY, isAnswered: true };

  constructor(id: number, isSuccessor: boolean) {
    this.id = id;
    this.isSuccessor = isSuccessor;
  }

  /** Its tasks that somebody wants, or may yet claim. */
  get wanted(): number {
    return this.counts.sent + this.counts.unclaimed;
  }
}
