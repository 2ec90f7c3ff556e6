// What Torque and PBS Professional have in common.
import { userInfo } from "node:os";
import { invalid } from "../../../errors.js";
import type { ClusterMember, PendingJob, RequestHandle } from "../../model.js";
import { type BatchCommands, excerpt, operand, unreadable } from "../commands.js";
import { waitingOrUnread } from "../reading.js";
import type { BatchSystem, NamedJob, QueueView, WaitingJob } from "../system.js";
import { type Attributes, allJobs, jobsById, selectJobs } from "./qstat.js";

export const NO_NODES = /Server has no node list|No nodes found/i;

export type PbsJobSize = Pick<PendingJob, "cores" | "gpus" | "memoryMiB" | "spansHosts">;

/** Where the two differ in reading a queue. */
export interface Dialect {
  /** Has qstat print every attribute, each on one line. */
  fullListing: string[];
  /** Whether this entry stands for work that waits, or is held. */
  isWaiting(job: Attributes): boolean;
  /** Its `obstacle` is what the system itself says that the job waits for, if that is not a host. */
  requestOf(job: Attributes): PbsJobSize & Pick<WaitingJob, "count" | "throttle" | "obstacle">;
}

export const WAITING = ["Q", "W", "T", "H"];
const ON_A_NODE = ["R", "E", "S", "U"];
const ENDED = ["C", "F", "X"];
/** Of a job in the state M, which has moved to another server. */
const FINISHED_ELSEWHERE = "92";
/** The comment on a job that the server has held, and will not try to start again. */
const GIVEN_UP = /too many failed attempts/i;
/** Both add 256 to the number of the signal that ended the job: SIGKILL and SIGTERM. */
const ORDERLY_STATUSES = [0, 137, 143, 265, 271];

/** Seconds since the epoch, or as ctime writes them: the commands run with TZ=UTC. */
function timeOf(text: string | undefined): number | undefined {
  return (/^\d+$/.test(text ?? "") ? Number(text) : Date.parse(`${text} UTC`) / 1000) || undefined;
}

const startOf = (job: Attributes): number | undefined => timeOf(job.stime ?? job.start_time);

export function wholeNumber(text: string | undefined, otherwise: number): number {
  if (text !== undefined && !/^\d+$/.test(text)) throw unreadable("qstat", text);
  return Number(text ?? otherwise);
}

export function namedJob(job: Attributes): NamedJob {
  const { id: jobId, Job_Name: name, job_state: state } = job;
  if (name === undefined || state === undefined) throw unreadable("qstat", JSON.stringify(job));
  if (ON_A_NODE.includes(state)) {
    const node = job.exec_host?.split("/")[0];
    return { name, job: { state: "running", jobId, node, startedAt: startOf(job) } };
  }
  if (state === "M" && job.substate === FINISHED_ELSEWHERE)
    return { name, job: { state: "ended", jobId, failed: false, reason: "it finished on another server" } };
  if (state === "H" && GIVEN_UP.test(job.comment ?? "")) {
    const failure = { reason: `PBS says: ${excerpt(job.comment ?? "")}`, noCapacity: false };
    return { name, job: { state: "queued", jobId, failure } };
  }
  if (!ENDED.includes(state)) return { name, job: { state: "queued", jobId } };
  const status = job.Exit_status ?? job.exit_status;
  const reason = status === undefined ? "deleted before it ran" : `exit status ${status}`;
  const failed = !ORDERLY_STATUSES.includes(Number(status ?? 0));
  return { name, job: { state: "ended", jobId, failed, reason } };
}

/** Asks only for our own jobs, so that nobody else's can slow or spoil the answer. */
export async function ownJobs(
  { fullListing }: Dialect,
  commands: BatchCommands,
  requests: RequestHandle[],
  queue: string | undefined,
): Promise<NamedJob[]> {
  const known = requests.flatMap(({ jobId }) => (jobId === undefined ? [] : operand(jobId)));
  // Not the queue itself, which may have routed the job to another.
  const server = queue?.includes("@") ? ["-q", queue.slice(queue.indexOf("@"))] : [];
  const candidates =
    known.length < requests.length ? await selectJobs(commands, ["-u", userInfo().username, ...server]) : [];
  return (await jobsById(commands, fullListing, [...known, ...candidates])).map(namedJob);
}

export async function queueView(
  dialect: Dialect,
  commands: BatchCommands,
  queue: string | undefined,
): Promise<QueueView> {
  if (queue?.includes("@"))
    throw invalid(
      `The queue ${queue} names a server. Give only the queue, and put the server in PBS_DEFAULT.`,
    );
  const names = queue?.split(",");
  // A misspelt queue would otherwise look like an empty one.
  if (names) await commands.output("qstat", ["-Q", ...names]);
  const listed = await allJobs(commands, dialect.fullListing);
  const jobs = listed.filter((job) => !names || names.includes(job.queue ?? ""));
  const waiting = jobs.filter(dialect.isWaiting).map((job) =>
    waitingOrUnread(job.id, job.Job_Name ?? "", () => ({
      ...dialect.requestOf(job),
      queuedAt: timeOf(job.qtime),
      notBefore: timeOf(job.Execution_Time),
      ...(job.job_state === "H" && { obstacle: "It is held, or waits for another job." }),
    })),
  );
  return { waiting, startTimes: jobs.flatMap((job) => startOf(job) ?? []) };
}

/** `state` is a list such as `offline,job-exclusive`. */
export function memberOf(name: string, state: string, cores: number, usedCores: number): ClusterMember {
  const isAbsent = /down|unknown|stale|unresolvable|provisioning|initializing/i.test(state);
  return {
    name,
    state: isAbsent ? "unavailable" : /offline/.test(state) ? "closed" : "open",
    cores,
    usedCores: /exclusive|reserve|job-busy/.test(state) ? Math.max(cores, usedCores) : usedCores,
  };
}

export const submitting: Pick<BatchSystem, "submitCommand" | "jobId" | "errorPattern" | "cancel"> = {
  submitCommand: (name, file) => ["qsub", ["-N", name, file]],
  jobId: /^(\d+(?:\.[\w.-]+)?)$/m,
  errorPattern: /^qsub: /m,
  cancel: (commands, jobId) =>
    commands.output(
      "qdel",
      [jobId],
      /Unknown Job Id|nonexistent job id|Job has finished|invalid state for job - (COMPLETE|EXITING)/i,
    ),
};
