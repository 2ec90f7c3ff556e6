// Which of a queue's waiting jobs more hosts would start.
import type { Demand } from "../model.js";
import type { QueueView, WaitingJob } from "./system.js";

/** A job that may start this soon counts already, as does one that Slurm has requeued with its usual delay. */
const SOON_SECONDS = 300;

export function demandOf(view: QueueView, isOwnJob: (name: string) => boolean, now: number): Demand {
  const demand: Demand = { pending: [], ignored: [] };
  const free = new Map(view.freeLicences);
  for (const job of view.waiting) {
    const { id, cores, gpus, memoryMiB, spansHosts, queuedAt } = job;
    const obstacle = isOwnJob(job.name) ? "It is one of our own requests for a host." : obstacleOf(job, now);
    const { count, reason } = obstacle ? { count: 0, reason: obstacle } : startableTasks(job, free);
    if (count > 0) demand.pending.push({ id, cores, gpus, memoryMiB, count, spansHosts, queuedAt });
    if (reason) demand.ignored.push({ id, reason });
  }
  if (view.startTimes.length > 0) demand.latestStartAt = view.startTimes.reduce((a, b) => Math.max(a, b));
  return demand;
}

function obstacleOf({ obstacle, notBefore = 0 }: WaitingJob, now: number): string | undefined {
  return obstacle ?? (notBefore > now + SOON_SECONDS ? "It waits for its start time." : undefined);
}

/** How many of the job's tasks could start, given hosts. Their licences are taken from `free`. */
function startableTasks(job: WaitingJob, free: Map<string, number>): { count: number; reason?: string } {
  const limits = [
    { count: Math.max(0, job.mayStart ?? job.count), what: "its array's limit on running tasks" },
  ];
  const licences = [...(job.licences ?? [])].filter(([name, each]) => each > 0 && free.has(name));
  for (const [name, each] of licences) {
    limits.push({
      count: Math.max(0, Math.floor((free.get(name) ?? 0) / each)),
      what: `the licence ${name}`,
    });
  }
  const tightest = limits.reduce((a, b) => (b.count < a.count ? b : a));
  const count = Math.min(job.count, tightest.count);
  for (const [name, each] of licences) free.set(name, (free.get(name) ?? 0) - count * each);
  if (count === job.count) return { count };
  const subject = count === 0 ? "It waits" : `${job.count - count} of its ${job.count} tasks wait`;
  return { count, reason: `${subject} for ${tightest.what}.` };
}
