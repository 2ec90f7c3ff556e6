// What the planner, the demand sources and the host providers have in common. Times are seconds since the epoch.

export interface HostType {
  name: string;
  cores: number;
  gpus: number;
  /** Unknown if absent, and then memory bars no job from it. */
  memoryMiB?: number | undefined;
  /** How long the batch system lets such a host run. */
  walltimeSeconds?: number | undefined;
}

/** Work that waits, and that more hosts could start. */
export interface PendingJob {
  id: string;
  /** In Kubernetes, to a thousandth. */
  cores: number;
  gpus: number;
  memoryMiB: number;
  /** How many such jobs there are, as for an array or a backlog of tasks. */
  count: number;
  /** Whether one job's cores may lie on several hosts. */
  spansHosts: boolean;
  /** Absent if the source cannot tell. */
  queuedAt?: number | undefined;
}

export interface Demand {
  pending: PendingJob[];
  /** Jobs that wait for something that no host would give them, such as a licence. */
  ignored: { id: string; reason: string }[];
  /** When a job last started, if the source can tell. */
  latestStartAt?: number | undefined;
}

export interface DemandSource {
  /**
   * Rejects if the query fails or its answer is stale, so that neither reads as an empty queue.
   * `idle` has the room on each host of ours that was last seen open and with no work.
   */
  read(signal: AbortSignal, idle?: { cores: number; gpus: number; memoryMiB: number }[]): Promise<Demand>;
  close(): Promise<void>;
}

/** A host as the system that gives it work sees it. */
export interface ClusterMember {
  name: string;
  /** `closed` gets no new work, unless its system has `reclaim`. `unavailable` has not joined yet, or has stopped answering. */
  state: "open" | "closed" | "unavailable";
  cores: number;
  /** Used or reserved. */
  usedCores: number;
  usedGpus?: number | undefined;
  usedMemoryMiB?: number | undefined;
  /** Only where the system has `reclaim`: an id for each running task. Absent if it may have any that are not seen. */
  tasks?: string[] | undefined;
}

export function isBusy(member: ClusterMember | undefined): boolean {
  return member !== undefined && (member.usedCores > 0 || (member.usedGpus ?? 0) > 0);
}

/** Whether a host can go without costing a task: it never joined, has gone, or was seen closed and idle. */
export function isDrained(member: ClusterMember | undefined): boolean {
  return !member || member.state === "unavailable" || (member.state === "closed" && !isBusy(member));
}

/** The system that borrowed hosts join: Symphony, Scaler or a batch cluster. Every call may be repeated. */
export interface ClusterMembership {
  /** For a system that keeps no record of a close, and so lists a closed host as open. */
  readonly cannotClose?: boolean;
  /** For a system whose closed hosts empty by themselves, and whose reclaimed work may never run again. */
  readonly reclaimsOnlyAtWalltime?: boolean;
  /** Rejects if the query fails. */
  list(signal: AbortSignal): Promise<ClusterMember[]>;
  /** Stops new work from reaching the host or, if there is `reclaim`, at least new claims on it. */
  close(host: string, signal: AbortSignal): Promise<void>;
  /** For a system whose closed hosts go on taking work. Closes the host, and has its tasks run again elsewhere. */
  reclaim?(host: string, signal: AbortSignal): Promise<void>;
  /** For a system that cannot close a host: has it finish what it runs, and start no more. This cannot be undone. */
  dismiss?(host: string, signal: AbortSignal): Promise<void>;
  /** Logs whether this user may close hosts, as far as that can be told without touching one. */
  checkPermission?(signal: AbortSignal): Promise<void>;
  open(host: string, signal: AbortSignal): Promise<void>;
  /** Forgets a host that is closed and idle. */
  remove(host: string, signal: AbortSignal): Promise<void>;
}

/** One batch job, which gives one host. */
export interface HostRequest {
  /** Unique, and saved before the job is submitted, so that the job can be found whatever became of the submission. */
  name: string;
  type: HostType;
}

export type JobSubmission =
  | { outcome: "accepted"; jobId: string }
  /** Certainly no job was made. */
  | { outcome: "refused"; reason: string; noCapacity: boolean }
  /** A job may exist, or may yet appear. `ticket` is whatever helps the provider to find out. */
  | { outcome: "unconfirmed"; reason: string; ticket?: string | undefined };

/** All that is known of a request that has been sent, or may have been. */
export interface RequestHandle {
  name: string;
  jobId?: string | undefined;
  ticket?: string | undefined;
}

/** Why a job will give no host, though its system would go on trying. */
export interface StartFailure {
  reason: string;
  noCapacity: boolean;
}

export type BatchJob =
  /** The system answered, and knows no such job. A submission that was under way may still make one. */
  | { state: "absent" }
  /** The provider is still working on the submission, or cannot yet see the job where it has moved to. */
  | { state: "unconfirmed" }
  | { state: "queued"; jobId: string; waitsFor?: string | undefined; failure?: StartFailure | undefined }
  | {
      state: "running";
      jobId: string;
      node: string | undefined;
      /** Only where the node's name may not be in DNS. */
      address?: string | undefined;
      startedAt: number | undefined;
      failure?: StartFailure | undefined;
    }
  | { state: "ended"; jobId: string | undefined; failed: boolean; reason: string };

export interface HostProvider {
  /** Where its jobs are, if the name of its system does not say. */
  readonly place?: string;
  /** The batch script that `submit` would send. It changes nothing, and throws if the template is wrong. */
  script(request: HostRequest): Buffer;
  /** Throws if the command that submits is not installed. It contacts nothing. */
  checkCommand?(signal: AbortSignal): void;
  /** Sends it once. Never rejects: doubt is the outcome `unconfirmed`. */
  submit(request: HostRequest, signal: AbortSignal): Promise<JobSubmission>;
  /** Has an entry for each request, by name. Rejects if the query fails. */
  inspect(requests: RequestHandle[], signal: AbortSignal): Promise<Map<string, BatchJob>>;
  /** Only `inspect` shows that a job has gone. A job that has already ended is no error. */
  cancel(jobId: string, signal: AbortSignal): Promise<void>;
  /** For a system that can mark whose a job is. Finds this daemon's live jobs, even if its state has been lost. */
  findOwn?(signal: AbortSignal): Promise<HostRequest[]>;
}
