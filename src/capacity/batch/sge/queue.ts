// What waits in a Grid Engine queue.
import { z } from "zod";
import type { BatchCommands } from "../commands.js";
import { countRange, mebibytes, parseXml, shaped } from "../reading.js";
import type { QueueView, WaitingJob } from "../system.js";
import { qstat, type SgeJob } from "./qstat.js";

const GPUS = ["gpu", "gpus", "ngpus"];
/** Limits, which apply to each slot whether or not they are consumable. */
const MEMORY_LIMITS = ["h_vmem", "s_vmem"];
const MEMORY = [...MEMORY_LIMITS, "mem_free", "m_mem_free", "virtual_free"];
const MAX_ARRAYS_ASKED = 200;

/** What the listing of jobs does not say. */
interface Rules {
  perSlotResources: Set<string>;
  spanningEnvironments: string[];
  deferredJobs: Set<string>;
  /** By job, how many more of its tasks may run. */
  arrayRoom: Map<string, number>;
}

/** Grid Engine lets a job name its queue or parallel environment by a pattern. */
function matches(pattern: string, name: string): boolean {
  const source = pattern
    .replace(/[^\w*?|]/g, "\\$&")
    .replaceAll("*", ".*")
    .replaceAll("?", ".");
  return new RegExp(`^(${source})$`).test(name);
}

/** `requests` are queues or queue instances. With none, a job may go anywhere. */
export function isInQueue(requests: string[], queue: string | undefined): boolean {
  if (!queue || requests.length === 0) return true;
  return requests.some((request) =>
    queue.split(",").some((name) => matches(request.split("@")[0] || "*", name)),
  );
}

export async function readQueue(commands: BatchCommands, queue: string | undefined): Promise<QueueView> {
  // A misspelt queue would otherwise look like an empty one.
  if (queue) await commands.output("qconf", ["-sq", queue]);
  const listing = await qstat(commands, ["-u", "*", "-r", "-s", "prs"]);
  const started = listing.started.filter(({ queue_name = "*" }) => isInQueue([queue_name], queue));
  const startTimes = started.flatMap((job) => job.JAT_start_time ?? []);
  const jobs = listing.waiting.filter((job) => isInQueue(job.hard_req_queue, queue));
  if (jobs.length === 0) return { waiting: [], startTimes };

  const requested = [...new Set(jobs.flatMap((job) => job.hard_request.map((each) => each["@_name"])))];
  const hasRequests = requested.length > 0;
  const deferred = await qstat(commands, ["-u", "*", "-s", "ha"]);
  const rules: Rules = {
    perSlotResources: hasRequests ? await readPerSlotResources(commands) : new Set(),
    spanningEnvironments: await readSpanningEnvironments(commands, jobs),
    deferredJobs: new Set(deferred.waiting.map((job) => job.JB_job_number)),
    arrayRoom: await readArrayRoom(commands, jobs, listing.started),
  };
  const freeLicences = hasRequests ? await readFreeLicences(commands, requested) : undefined;
  return { waiting: jobs.map((job) => waitingJob(job, rules)), startTimes, freeLicences };
}

function waitingJob(job: SgeJob, rules: Rules): WaitingJob {
  const { JB_job_number: number, slots, tasks, requested_pe: environment } = job;
  const amounts = job.hard_request.map(({ "@_name": name, "#text": text }) => {
    const isPerSlot = rules.perSlotResources.has(name) || MEMORY_LIMITS.includes(name);
    const amount = MEMORY.includes(name) && /^\d/.test(text) ? mebibytes(text, "qstat") : Number(text) || 0;
    return [name, isPerSlot ? amount * slots : amount] as const;
  });
  const most = (names: string[]): number =>
    Math.max(0, ...amounts.map(([name, amount]) => (names.includes(name) ? amount : 0)));
  return {
    id: tasks ? `${number}.${tasks}` : number,
    name: job.JB_name,
    cores: slots,
    gpus: Math.ceil(most(GPUS)),
    memoryMiB: most(MEMORY),
    count: tasks ? countRange(tasks, "qstat") : 1,
    spansHosts: rules.spanningEnvironments.some((name) => matches(environment?.["@_name"] ?? "", name)),
    queuedAt: job.JB_submission_time,
    mayStart: rules.arrayRoom.get(number),
    licences: new Map(amounts),
    obstacle: rules.deferredJobs.has(number) ? "It waits for its start time." : obstacleOf(job.state),
  };
}

function obstacleOf(state: string): string | undefined {
  if (state.includes("E")) return `It is in error (${state}).`;
  if (state.includes("h")) return `It is held, or waits for another job (${state}).`;
  return ["qw", "Rq", "Rqw"].includes(state) ? undefined : `Its state is ${state}.`;
}

async function readPerSlotResources(commands: BatchCommands): Promise<Set<string>> {
  const rows = (await commands.output("qconf", ["-sc"])).split("\n").map((line) => line.split(/\s+/));
  return new Set(rows.filter((row) => row[5] === "YES").map(([name = ""]) => name));
}

async function readSpanningEnvironments(commands: BatchCommands, jobs: SgeJob[]): Promise<string[]> {
  const patterns = [...new Set(jobs.flatMap((job) => job.requested_pe?.["@_name"] ?? []))];
  if (patterns.length === 0) return [];
  const spanning: string[] = [];
  for (const name of (await commands.output("qconf", ["-spl"])).match(/\S+/g) ?? []) {
    if (!patterns.some((pattern) => matches(pattern, name))) continue;
    if (!/^allocation_rule\s+\$pe_slots/m.test(await commands.output("qconf", ["-sp", name])))
      spanning.push(name);
  }
  return spanning;
}

async function readArrayRoom(
  commands: BatchCommands,
  jobs: SgeJob[],
  started: SgeJob[],
): Promise<Map<string, number>> {
  const room = new Map<string, number>();
  const arrays = [...new Set(jobs.filter((job) => job.tasks).map((job) => job.JB_job_number))];
  if (arrays.length === 0) return room;
  const text = await commands.output(
    "qstat",
    ["-j", arrays.slice(0, MAX_ARRAYS_ASKED).join(",")],
    /do not exist/,
  );
  for (const details of text.split(/^=+$/m)) {
    const [number, limit] = [/^job_number:\s+(\d+)/m, /^maximum concurrency:\s+([1-9]\d*)/m].map(
      (line) => line.exec(details)?.[1],
    );
    if (number && limit)
      room.set(number, Number(limit) - started.filter((job) => job.JB_job_number === number).length);
  }
  return room;
}

const resource = z.object({
  "@_name": z.string(),
  "@_dominance": z.string(),
  "#text": z.string().default(""),
});
const hosts = z.object({
  qhost: z.object({
    host: z.array(z.object({ "@_name": z.string(), resourcevalue: z.array(resource).default([]) })),
  }),
});

/** The consumables of the host `global`. */
async function readFreeLicences(commands: BatchCommands, names: string[]): Promise<Map<string, number>> {
  const text = await commands.output("qhost", ["-xml", "-F", names.join(",")]);
  const { host } = shaped(hosts, parseXml(text, "qhost", ["host", "resourcevalue"]), "qhost").qhost;
  const values = host.find((each) => each["@_name"] === "global")?.resourcevalue ?? [];
  const counted = values.filter(
    (value) => /^g[cl]$/.test(value["@_dominance"]) && Number.isFinite(Number(value["#text"])),
  );
  return new Map(counted.map((value) => [value["@_name"], Number(value["#text"])]));
}
