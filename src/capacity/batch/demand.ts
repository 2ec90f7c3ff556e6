// Which of a queue's waiting jobs more hosts would start.
import type { Demand } from "../model.js";
import type { QueueView, WaitingJob } from "./system.js";

/** A job that may start this soon counts already, as does one that Slurm has requeued with its usual delay. */
const SOON_SECONDS = 300;

/** What more urgent jobs have not taken. */
interface Left {
  licences: Map<string, number>;
  arrayRoom: Map<string, number>;
}

export function demandOf(view: QueueView, isOwnJob: (name: string) => boolean, now: number): Demand {
  const demand: Demand = { pending: [], ignored: [] };
  const left: Left = { licences: new Map(view.freeLicences), arrayRoom: new Map() };
  for (const job of view.waiting) {
    const { id, cores, gpus, memoryMiB, spansHosts, queuedAt } = job;
    const obstacle = isOwnJob(job.name) ? "It is one of our own requests for a host." : obstacleOf(job, now);
    const { count, reason } = obstacle ? { count: 0, reason: obstacle } : startableTasks(job, left);
    if (count > 0) demand.pending.push({ id, cores, gpus, memoryMiB, count, spansHosts, queuedAt });
    if (reason) demand.ignored.push({ id, reason });
  }
  if (view.startTimes.length > 0) demand.latestStartAt = view.startTimes.reduce((a, b) => Math.max(a, b));
  return demand;
}

function obstacleOf({ obstacle, notBefore = 0 }: WaitingJob, now: number): string | undefined {
  return obstacle ?? (notBefore > now + SOON_SECONDS ? "It waits for its start time." : undefined);
}

/** How many of the job's tasks could start, given hosts. What they take comes off `left`. */
function startableTasks(job: WaitingJob, left: Left): { count: number; reason?: string } {
  const { throttle, licences = [new Map()] } = job;
  const room = throttle ? Math.max(0, left.arrayRoom.get(throttle.array) ?? throttle.room) : job.count;
  const allowed = Math.min(job.count, room);
  let count = 0;
  const lacking: string[] = [];
  for (const needs of licences) {
    const { tasks, scarcest } = takeLicences(needs, allowed - count, left.licences);
    count += tasks;
    if (scarcest) lacking.push(scarcest);
  }
  if (throttle) left.arrayRoom.set(throttle.array, room - count);
  if (count === job.count) return { count };
  const subject = count === 0 ? "It waits" : `${job.count - count} of its ${job.count} tasks wait`;
  const what = count < allowed ? `the licence ${lacking.join(" or ")}` : "its array's limit on running tasks";
  return { count, reason: `${subject} for ${what}.` };
}

/** Takes from `free` what up to `wanted` tasks need. What `free` does not list has no limit. */
function takeLicences(
  needs: Map<string, number>,
  wanted: number,
  free: Map<string, number>,
): { tasks: number; scarcest: string | undefined } {
  const counted = [...needs].filter(([name, each]) => each > 0 && free.has(name));
  let tasks = wanted;
  let scarcest: string | undefined;
  for (const [name, each] of counted) {
    const enoughFor = Math.max(0, Math.floor((free.get(name) ?? 0) / each));
    if (enoughFor >= tasks) continue;
    tasks = enoughFor;
    scarcest = name;
  }
  for (const [name, each] of counted) free.set(name, (free.get(name) ?? 0) - tasks * each);
  return { tasks, scarcest };
}
