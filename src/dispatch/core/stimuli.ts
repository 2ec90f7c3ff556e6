// The core's two vocabularies: what happens to it, and what it asks its driver to do.
import type { SoamError } from "../../errors.js";
import type { RunRequest } from "../../protocol/envelope.js";
import type { DispatchEvent } from "../events.js";
import type { OpenedReply } from "../replies.js";
import type { Sample } from "./steering.js";
import type { Result, Submission, Task, Ticket, Work } from "./task.js";

export type FetchResult =
  /** `bytes` is how much of it was not in memory already. */
  | { status: "fetched"; work: Work; bytes: number }
  /** An input is too large for a fetch that was not `whole`. */
  | { status: "large" }
  | { status: "missing"; inputId: string }
  | { status: "failed"; error: SoamError };

export type Stimulus<Job> =
  // From the way in.
  | { type: "submit"; submission: Submission<Job> }
  | { type: "cancel"; id: string }
  /** Forgets a task that has not been sent, so that it can run elsewhere. It may come back, so nothing is reported. */
  | { type: "release"; id: string }
  /** A task that was released has not come back. */
  | { type: "gone"; task: Task<Job> }
  /** Its store can be reached, so tasks may start and be answered. */
  | { type: "attach" }
  /** It has taken every task back, and may submit them again. */
  | { type: "hand-back" }
  /** While it drains, only tasks that a running task may be waiting for start. */
  | { type: "drain"; isDraining: boolean }
  /** Every task that is still wanted fails with this error, as do later ones. */
  | { type: "close"; error: SoamError }
  // From the store.
  | { type: "fetched"; ticket: Ticket<Job>; result: FetchResult }
  /** `isDurable` says that it outlasts the link to the store, so its bytes need not be kept. */
  | { type: "stored"; ticket: Ticket<Job>; id: string; isDurable: boolean }
  // From the grid.
  | { type: "accepted"; ticket: Ticket<Job>; gridTaskId: string }
  | { type: "replied"; ticket: Ticket<Job>; opened: OpenedReply }
  | { type: "failed"; ticket: Ticket<Job>; error: SoamError }
  | { type: "lane-tested"; ticket: Ticket<Job>; error: SoamError; takesTasks: boolean }
  | { type: "lane-opened"; lane: number; sessionId: string; codeVersion: string | undefined }
  | { type: "lane-refused"; lane: number; error: unknown }
  | { type: "lane-lost"; lane: number; reason: unknown }
  /** `ceiling` is the most that the limit may be. */
  | { type: "sampled"; sample: Sample | undefined; ceiling: number }
  /** The grid's ids of the lane's running tasks, if it would say. */
  | { type: "listed"; lane: number; running: string[] | undefined }
  | { type: "pong" }
  | { type: "tick" };

export type Effect<Job> =
  /** Unless `whole`, give up on a large input. Keep at most `cacheBytes` of inputs for later tasks. */
  | { type: "fetch"; ticket: Ticket<Job>; whole: boolean; cacheBytes: number }
  | { type: "send"; ticket: Ticket<Job>; lane: number; request: RunRequest; blobs: Uint8Array[] }
  /** The grid refused this task. Find out whether it takes another. */
  | { type: "test-lane"; ticket: Ticket<Job>; lane: number; error: SoamError }
  | { type: "store"; ticket: Ticket<Job>; result: Result }
  | { type: "answer"; task: Task<Job>; result: Result }
  /** `beside` is a lane that is alive, whose connection and knowledge of the service the new one can share. */
  | { type: "open-lane"; lane: number; beside: number | undefined }
  | { type: "close-lane"; lane: number }
  | { type: "sample"; sessionIds: string[] }
  | { type: "list"; lane: number; sessionId: string; most: number }
  | { type: "ping"; lane: number }
  | { type: "report"; event: DispatchEvent };

/** The time of the stimulus that is being handled, and the effects that it has had so far. */
export class Step<Job> {
  now = 0;
  effects: Effect<Job>[] = [];

  emit(effect: Effect<Job>): void {
    this.effects.push(effect);
  }

  report(event: DispatchEvent): void {
    this.effects.push({ type: "report", event });
  }
}
