// Decides what became of a submission.
import type { BatchJob, JobSubmission, RequestHandle } from "../model.js";
import type { NamedJob } from "./system.js";

/** The request may have reached the server, though no answer came back. */
const IN_DOUBT =
  /timed? ?out|zero bytes|connect|communicat|commlib|socket|protocol|gdi request|unable to (contact|send)|(send|receive|shutdown) (failure|error)|unexpected (message|missing)|end of (file|message)|broken pipe|error reading|internal/i;
const NO_CAPACITY =
  /limit|not available|temporarily|would exceed|maximum number|jobs are allowed|no suitable queues/i;

/** Tells from the batch system's error message whether a job may have been made all the same. */
export function failedSubmission(reason: string): JobSubmission {
  if (IN_DOUBT.test(reason)) return { outcome: "unconfirmed", reason };
  return { outcome: "refused", reason, noCapacity: NO_CAPACITY.test(reason) };
}

export function notSent(reason: string): JobSubmission {
  return { outcome: "refused", reason, noCapacity: false };
}

/** Of several records of one job, as each cluster of a federation keeps, the one that knows most. */
const PRECEDENCE: BatchJob["state"][] = ["absent", "unconfirmed", "ended", "queued", "running"];

/** Matches jobs to requests by name. Ids are reused, and someone else's job must never be taken for ours. */
export function matchJobs(requests: RequestHandle[], jobs: NamedJob[]): Map<string, BatchJob> {
  const wanted = new Map(requests.map(({ name, jobId }) => [name, jobId]));
  const records = new Map<string, NamedJob>();
  for (const each of jobs.filter(({ name }) => wanted.has(name))) {
    const key = `${each.job.jobId} ${each.name}`;
    const earlier = records.get(key)?.job.state ?? "absent";
    if (PRECEDENCE.indexOf(each.job.state) > PRECEDENCE.indexOf(earlier)) records.set(key, each);
  }
  const found = new Map<string, BatchJob>();
  for (const { name, job } of records.values()) {
    const earlier = found.get(name);
    const isLive = job.state !== "ended";
    if (!earlier || (isLive && (earlier.state === "ended" || job.jobId === wanted.get(name))))
      found.set(name, job);
  }
  return found;
}
