// What a dispatcher tells its observers. Metrics, the task log, the bridge's log, `tasks` and the dashboard all read it.
import type { SoamError } from "../errors.js";
import type { Needs, Printed, Usage } from "../protocol/envelope.js";
import type { Sample } from "./core/steering.js";
import type { Attempt, Label, Task, TaskState } from "./core/task.js";
import type { Ran } from "./replies.js";

export type StallCause =
  /** It answers, but runs none of the tasks that it was sent. */
  | "idle"
  /** It does not answer. */
  | "frozen";

/** Whether the grid can run tasks. */
export type GridHealth =
  | { state: "starting" }
  | { state: "ready" }
  /** The session has just been lost. Its successor usually opens at once. */
  | { state: "reconnecting" }
  | { state: "unreachable" }
  | { state: "password-rejected" }
  | { state: "stalled"; cause: StallCause; hasSession: boolean };

/** `start`: an instance or its Python could not start. `died`: it ended during a task. `task`: any other failure there. */
export type HostFailureKind = "start" | "died" | "task";

/** A host that gets no tasks, or that is getting them again on trial. */
export interface Quarantine {
  host: string;
  by: "person" | "dispatcher";
  /** The evidence, or a person's words. */
  reason: string;
  /** When its trial begins, or a person's quarantine ends, by the dispatcher's clock. It may be infinite. */
  until: number;
  /** How many times in a row it has been quarantined. */
  count: number;
  isOnTrial: boolean;
}

/** A task's run is over, or it was cancelled before it had one. */
export interface TaskEnded {
  type: "task-ended";
  task: Task;
  at: number;
  status: "succeeded" | "failed" | "canceled";
  /** The latest, if it was ever sent. */
  attempt: Attempt | undefined;
  usage?: Usage | undefined;
  /** For a failure: its exception's type, or a few words. Never a message or a value. */
  cause?: string | undefined;
  /** Why it could not be run. */
  error?: SoamError | undefined;
  /** The calls that ran. Those of a batch that are not here come again in another task. */
  ran?: Ran | undefined;
}

/** Something has failed on a host. The task may yet run again elsewhere. */
export interface HostFailed {
  type: "host-failed";
  host: string;
  kind: HostFailureKind;
  reason?: string;
  /** An instance that could not start has had none. */
  task?: Task;
  /** One for each call that failed. */
  causes?: (string | undefined)[];
}

export type DispatchEvent =
  /** `spentMs` is how long it was in the state that it has left. */
  | { type: "transition"; task: Task; from: TaskState; to: TaskState; spentMs: number }
  /** The label of one or more tasks had no text until now. */
  | { type: "function-named"; label: Label }
  /** The next of what that attempt has printed, whether or not its client asked for it. None comes after `task-ended`. */
  | { type: "task-output"; task: Task; attempt: Attempt; printed: Printed }
  /** An instance has reported it over the live link, and has been told to go on. */
  | { type: "task-started"; task: Task }
  | TaskEnded
  | { type: "task-answered"; task: Task; ok: boolean }
  /** Its owner was told that it is cancelled. It may still be on the grid. */
  | { type: "task-canceled"; task: Task }
  /** It was queued again after a fault that was not its own. */
  | { type: "task-resent"; task: Task }
  | HostFailed
  /** Some owners' tasks have been keeping away from it for a while, and there is no verdict yet. */
  | { type: "host-suspected"; host: string; reason: string }
  | { type: "suspicion-ended"; host: string }
  /** A task has found no host besides these, so tasks stop keeping away from those outside the quarantine. */
  | { type: "search-ended"; hosts: string[] }
  /** `isOwn` says that this dispatcher decided so, and did not hear it from another or from a person. */
  | { type: "host-quarantined"; entry: Quarantine; isOwn: boolean }
  | { type: "host-released"; host: string; isOwn: boolean }
  /** An instance could not open the live link. */
  | { type: "link-failed"; host: string; reason: string }
  | { type: "health"; health: GridHealth }
  /** `slots` is how many tasks the grid runs at once. `sample` has the grid's counts, if they caused the change. */
  | { type: "limit"; limit: number; slots: number; sample?: Sample | undefined }
  /** `isRecovery` says that there had been no session to send tasks to. */
  | { type: "lane-opened"; sessionId: string; isRecovery: boolean }
  | { type: "lane-refused"; error: unknown }
  /** The grid gives these tasks no session of their own, so they go with ordinary ones. */
  | { type: "lane-shared"; needs: Needs; error: unknown }
  /** No host can run these tasks, so they wait for one to be borrowed. */
  | { type: "host-awaited"; needs: Needs }
  | { type: "lane-retired"; sessionId: string; abandoned: number }
  | { type: "lane-lost"; sessionId: string; reason: unknown }
  /** It is idle, and has closed its sessions until a deploy is over. */
  | { type: "deploy-awaited" }
  /** Parents hold every slot while a child of this depth waits. The grid grants `slots`. */
  | { type: "parents-block"; depth: number; slots: number; limit: number }
  /** It is draining, and has answered or handed back all that it had started. */
  | { type: "drained" };

export type Observer = (event: DispatchEvent) => void;

/** `now` is by the dispatcher's clock. */
export function describeQuarantine({ host, by, reason, until, isOnTrial }: Quarantine, now: number): string {
  if (isOnTrial) return `${host} is out of quarantine on trial, and gets tasks again.`;
  const span = Number.isFinite(until) ? ` for ${Math.ceil((until - now) / 60_000)} min` : "";
  return `${host} is in quarantine${span}${by === "person" ? ", at a person's request" : ""}. ${reason}`.trim();
}

export function describeSuspect({ host, reason }: { host: string; reason: string }): string {
  return `${host} may be sick, so its tasks are being tried elsewhere. ${reason}`;
}
