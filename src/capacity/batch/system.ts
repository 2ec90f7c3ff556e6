// What differs between the batch systems that are driven by commands.
import type { BatchJob, ClusterMember, PendingJob, RequestHandle } from "../model.js";
import type { BatchCommands } from "./commands.js";

/** A job in the system's records. */
export interface NamedJob {
  name: string;
  job: BatchJob & { jobId: string };
}

export interface WaitingJob extends PendingJob {
  name: string;
  /** Why no host would start it. */
  obstacle?: string | undefined;
  /** It asked not to start before this time. */
  notBefore?: number | undefined;
  /** How many more tasks of its array may run at once. */
  mayStart?: number | undefined;
  /** What each task takes of resources that belong to the whole cluster. */
  licences?: Map<string, number>;
}

export interface QueueView {
  /** The most urgent first. */
  waiting: WaitingJob[];
  startTimes: number[];
  freeLicences?: Map<string, number>;
}

export interface BatchSystem {
  submitCommand(name: string, file: string): [program: string, args: string[]];
  /** Finds the job's id in what that command prints. */
  jobId: RegExp;
  /** Matches that command's own report of why it failed. */
  errorPattern: RegExp;
  /** At least this user's jobs that have not ended. */
  jobs(commands: BatchCommands): Promise<NamedJob[]>;
  /** What the accounting records say of requests that have left the queue. */
  history?(commands: BatchCommands, requests: RequestHandle[]): Promise<NamedJob[]>;
  cancel(commands: BatchCommands, jobId: string): Promise<unknown>;

  queue(commands: BatchCommands, queue: string | undefined): Promise<QueueView>;
  members(commands: BatchCommands, queue: string | undefined): Promise<ClusterMember[]>;
  setOpen(commands: BatchCommands, host: string, isOpen: boolean): Promise<unknown>;
}
