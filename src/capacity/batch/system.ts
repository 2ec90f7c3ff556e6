// What differs between the batch systems that are driven by commands.
import type { BatchJob, Member, PendingJob, RequestHandle } from "../model.js";
import type { Commands } from "./commands.js";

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
  /** Matches when that command itself says why it failed. */
  complaint: RegExp;
  /** At least this user's jobs that have not ended. */
  jobs(commands: Commands): Promise<NamedJob[]>;
  /** What the accounts know of requests that have left the queue. */
  history?(commands: Commands, requests: RequestHandle[]): Promise<NamedJob[]>;
  cancel(commands: Commands, jobId: string): Promise<unknown>;

  queue(commands: Commands, queue: string | undefined): Promise<QueueView>;
  members(commands: Commands, queue: string | undefined): Promise<Member[]>;
  setOpen(commands: Commands, host: string, isOpen: boolean): Promise<unknown>;
}
