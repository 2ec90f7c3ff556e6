import { hasCode } from "../errors.js";

/** A failure of a kind that a host can cause. */
export interface Failure {
  readonly host: string;
  readonly owner: string;
  /** Completes "a task ...", such as "raised FileNotFoundError". */
  readonly cause: string;
  readonly at: number;
  /** The number of the envelope that failed. */
  readonly attempt: number;
  /** No task has started on the host since, and succeeded. */
  isInStreak: boolean;
}

/** What is known of a task's earlier runs. */
export interface History {
  /** Its latest failure on each host that may have caused one. */
  failures: Failure[];
  /** How often its interpreter has died. */
  deaths: number;
}

/** Whether a task's own content may have caused the error, so that the calls of a batch may do better apart. */
export function isOwnFault(error: unknown): boolean {
  return hasCode(error, "TASK_FAILED", "LIMIT_EXCEEDED");
}
