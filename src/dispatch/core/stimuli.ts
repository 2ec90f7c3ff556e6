// The core's two vocabularies: what happens to it, and what it asks its driver to do.

import type { SoamError } from "../../errors.js";
import type { Needs, Printed, RunRequest } from "../../protocol/envelope.js";
import type { Downward, Running, Upward } from "../../protocol/live.js";
import type { Host } from "../../symphony/inventory.js";
import type { TaskLists } from "../../symphony/tasks.js";
import type { DispatchEvent, Quarantine } from "../events.js";
import type { OpenedReply, Overrun } from "../replies.js";
import type { Sample } from "./steering.js";
import type { Result, Submission, Task, Ticket, Work } from "./task.js";

export interface FetchLimits {
  /** An input over this size is large. Unless the fetch is `whole`, take no more of one, and give up. */
  maxBytes: number;
  whole: boolean;
  /** The most to keep of inputs that later tasks may share. */
  cacheBytes: number;
  /** Whether the input has been sent before, so that it need not be fetched unless an instance lacks it. */
  isOnHosts(id: string): boolean;
}

export type FetchResult =
  /** `bytes` is how much of it was not in memory already. */
  | { status: "fetched"; work: Work; bytes: number }
  /** An input is too large for a fetch that was not `whole`. */
  | { status: "large" }
  | { status: "missing"; inputId: string }
  | { status: "failed"; error: SoamError };

/** What Symphony's commands say of an application. Each part is undefined where they cannot. */
export interface Survey {
  /** The `taskRetryLimit` of the session's type. */
  retryLimit?: number | undefined;
  hosts?: Host[] | undefined;
  /** Those of the group that tasks with GPUs are confined to, if there is one. */
  gpuHosts?: Host[] | undefined;
}

/** What a lane asks of the grid besides an ordinary session. */
export interface LaneShape {
  slotsPerTask: number | undefined;
  resourceGroup: string | undefined;
}

export interface LaneOpened {
  type: "lane-opened";
  lane: number;
  sessionId: string;
  codeVersion: string | undefined;
  /** Whether it got the `slotsPerTask` that it asked for. */
  hasSlots?: boolean | undefined;
  /** The profile's `taskRetryLimit`, if that was read in order to connect. */
  retryLimit?: number | undefined;
}

export type Stimulus<Job> =
  // From the way in.
  | { type: "submit"; submission: Submission<Job> }
  | { type: "cancel"; id: string }
  /** Ends the task as a cancel does, and answers it with this error. */
  | { type: "kill"; id: string; error: SoamError }
  | { type: "skip"; id: string; calls: number[] }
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
  /** The sizes of the hosts that can be borrowed. Tasks that only those could run wait for one. */
  | { type: "obtainable"; hosts: Needs[] }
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
  | { type: "held" }
  | LaneOpened
  | { type: "lane-refused"; lane: number; error: unknown }
  | { type: "lane-lost"; lane: number; reason: unknown }
  /** `ceiling` is the most that the limit may be. */
  | { type: "sampled"; sample: Sample | undefined; ceiling: number }
  /** Undefined if the grid would not say. */
  | { type: "listed"; lane: number; lists: TaskLists | undefined; isForParents?: true | undefined }
  | { type: "surveyed"; survey: Survey }
  | { type: "pong" }
  // From the live link.
  | { type: "peer-opened"; peer: number; host: string; instance: string }
  /** Part of a large message has come, so the link is alive. */
  | { type: "peer-heard"; peer: number }
  | { type: "peer-closed"; peer: number }
  | { type: "running"; peer: number; message: Running }
  /** `isBehind` says that the way in can take no more output for now. */
  | { type: "output"; peer: number; message: Extract<Upward, { type: "output" }>; isBehind: boolean }
  | { type: "tail"; peer: number; message: Extract<Upward, { type: "tail" }> }
  | { type: "want"; peer: number; message: Extract<Upward, { type: "want" }> }
  | { type: "ended" | "overrun"; peer: number; attempt: number; opened: OpenedReply }
  /** Somebody else has put the host in quarantine, or with no entry has let it out. */
  | { type: "quarantine-listed"; host: string; entry: Quarantine | undefined }
  /** A deploy would like the sessions closed. It is repeated for as long as that is so. */
  | { type: "deploy-waiting" }
  | { type: "deploy-over" }
  | { type: "tick" };

export type Effect<Job> =
  | { type: "fetch"; ticket: Ticket<Job>; limits: FetchLimits }
  /** With a `peer`, it is lent to that instance over the live link. */
  | {
      type: "send";
      ticket: Ticket<Job>;
      lane: number;
      request: RunRequest;
      blobs: Uint8Array[];
      peer: number | undefined;
    }
  | { type: "hold"; lane: number; holdMs: number; hosts: string[] }
  | { type: "tell"; peer: number; message: Downward; blob?: Uint8Array | undefined }
  | { type: "drop-peer"; peer: number }
  /** What the task has printed since the last time. Its result has the rest. */
  | { type: "output"; task: Task<Job>; printed: Printed; host: string }
  | { type: "overrun"; task: Task<Job>; overrun: Overrun }
  /** The grid refused this task. Find out whether it takes another. */
  | { type: "test-lane"; ticket: Ticket<Job>; lane: number; error: SoamError }
  | { type: "store"; ticket: Ticket<Job>; result: Result }
  | { type: "answer"; task: Task<Job>; result: Result }
  /** `beside` is a lane that is alive, whose connection and knowledge of the service the new one can share. */
  | { type: "open-lane"; lane: number; beside: number | undefined; shape?: LaneShape }
  | { type: "close-lane"; lane: number }
  | { type: "sample"; sessionIds: string[] }
  | { type: "list"; lane: number; sessionId: string; most: number; isForParents?: true }
  | { type: "survey" }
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
