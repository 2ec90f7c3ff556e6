// What Torque and PBS Professional have in common.
import { z } from "zod";
import type { ClusterMember, PendingJob } from "../../model.js";
import type { BatchCommands } from "../commands.js";
import type { BatchSystem, NamedJob, QueueView } from "../system.js";

export const NO_NODES = /Server has no node list|No nodes found/i;

/** Seconds since the epoch, or as ctime writes them: the commands run with TZ=UTC. */
const time = z
  .union([z.number(), z.string()])
  .transform((value) => (/^\d+$/.test(String(value)) ? Number(value) : Date.parse(`${value} UTC`) / 1000))
  .pipe(z.number())
  .optional();

export const jobKeys = {
  Job_Name: z.coerce.string(),
  job_state: z.string(),
  queue: z.string().optional(),
  qtime: time,
  Execution_Time: time,
  exec_host: z.string().optional(),
};
export { time };

export type PbsJobSize = Pick<PendingJob, "cores" | "gpus" | "memoryMiB" | "spansHosts">;

export interface PbsJob extends z.output<z.ZodObject<typeof jobKeys>> {
  id: string;
  startedAt: number | undefined;
  exitStatus: number | undefined;
  /** Worked out only for jobs that wait, so that an odd request of any other job fails no query. */
  size(): PbsJobSize;
  /** What the system itself says that it waits for, if that is not a host. */
  obstacle: string | undefined;
}

const WAITING = ["Q", "W", "T"];
const ON_A_NODE = ["R", "E", "S", "U"];
const ENDED = ["C", "F", "X"];
/** Both add 256 to the number of the signal that ended the job: SIGKILL and SIGTERM. */
const ORDERLY_STATUSES = [0, 137, 143, 265, 271];

export function namedJob(job: PbsJob): NamedJob {
  const { id: jobId, Job_Name: name, job_state: state, exitStatus, startedAt } = job;
  if (ON_A_NODE.includes(state)) {
    return { name, job: { state: "running", jobId, node: job.exec_host?.split("/")[0], startedAt } };
  }
  if (!ENDED.includes(state)) return { name, job: { state: "queued", jobId } };
  const reason = exitStatus === undefined ? "deleted before it ran" : `exit status ${exitStatus}`;
  return {
    name,
    job: { state: "ended", jobId, failed: !ORDERLY_STATUSES.includes(exitStatus ?? 0), reason },
  };
}

export async function queueView(
  commands: BatchCommands,
  queue: string | undefined,
  readJobs: (commands: BatchCommands) => Promise<PbsJob[]>,
): Promise<QueueView> {
  const names = queue?.split(",");
  // A misspelt queue would otherwise look like an empty one.
  if (names) await commands.output("qstat", ["-Q", ...names]);
  const jobs = (await readJobs(commands)).filter((job) => !names || names.includes(job.queue ?? ""));
  const waiting = jobs
    // An array is listed as 12[] besides its tasks, 12[1] and so on.
    .filter(({ id, job_state }) => !id.includes("[]") && [...WAITING, "H"].includes(job_state))
    .map((job) => ({
      id: job.id,
      name: job.Job_Name,
      ...job.size(),
      count: 1,
      queuedAt: job.qtime,
      notBefore: job.Execution_Time,
      obstacle: job.job_state === "H" ? "It is held, or waits for another job." : job.obstacle,
    }));
  return { waiting, startTimes: jobs.flatMap((job) => job.startedAt ?? []) };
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
