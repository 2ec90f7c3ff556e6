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
  /** Its array, if that has a limit, and how many more of its tasks may run. Several entries may be of one array. */
  throttle?: { array: string; room: number } | undefined;
  /** What each task takes of resources that belong to the whole cluster. Any one of these sets will do. */
  licences?: Map<string, number>[];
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
  /** At least the jobs of these requests that have not ended. They were submitted to `queue`. */
  jobs(commands: BatchCommands, requests: RequestHandle[], queue: string | undefined): Promise<NamedJob[]>;
  /** What the accounting records say of requests that have left the queue. */
  history?(commands: BatchCommands, requests: RequestHandle[]): Promise<NamedJob[]>;
  cancel(commands: BatchCommands, jobId: string): Promise<unknown>;

  queue(commands: BatchCommands, queue: string | undefined): Promise<QueueView>;
  members(commands: BatchCommands, queue: string | undefined): Promise<ClusterMember[]>;
  setOpen(commands: BatchCommands, host: string, isOpen: boolean): Promise<unknown>;
}
