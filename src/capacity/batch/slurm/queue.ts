// What waits in a Slurm queue.
import { type BatchCommands, unreadable } from "../commands.js";
import { countRange, mebibytes, parseRows, sum } from "../reading.js";
import type { QueueView, WaitingJob } from "../system.js";

/** A job's name may hold bars and line breaks, so it comes last, before this. */
const ROW_END = "\x1e";
const FIELDS = {
  id: "JobArrayID",
  array: "ArrayJobID",
  tasks: "ArrayTaskID",
  state: "State",
  reason: "Reason",
  nodes: "NumNodes",
  cores: "NumCPUs",
  processes: "NumTasks",
  leastMemory: "MinMemory",
  total: "tres-alloc",
  perJob: "tres-per-job",
  perNode: "tres-per-node",
  perTask: "tres-per-task",
  eligible: "EligibleTime",
  start: "StartTime",
  name: "Name",
};
type Row = Record<keyof typeof FIELDS, string>;

/** `None` is a job that the scheduler has yet to look at. */
const WANTS_HOSTS =
  /^(None|Resources|Priority|BeginTime|NodeDown|Nodes required|ReqNodeNotAvail(?!, Reserved))/;

export async function listing<Key extends string>(
  commands: BatchCommands,
  program: "squeue" | "sinfo",
  args: string[],
  fields: Record<Key, string>,
): Promise<Record<Key, string>[]> {
  const format = `${Object.values(fields).join(":|,")}:${ROW_END}`;
  const text = await commands.output(program, ["--noheader", ...args, `--Format=${format}`]);
  return parseRows(text, program, Object.keys(fields) as Key[], `${ROW_END}\n`);
}

/** Hidden partitions are listed only when asked for. */
export function partitionOption(queue: string | undefined): string {
  return queue ? `--partition=${queue}` : "--all";
}

export function timeOf(text: string): number | undefined {
  return /^\d+$/.test(text) ? Number(text) : undefined;
}

/** Of a list such as `gres:gpu:a100:2`, `gres/gpu=2` or `gpu:2(IDX:0-1)`. */
export function gpusIn(list: string): number {
  const entries = list.replace(/\([^)]*\)/g, "").split(",");
  const gpus = entries.filter((entry) => /^(gres[:/])?gpu([:=]|$)/.test(entry));
  return sum(gpus.map((entry) => Number(/[:=](\d+)$/.exec(entry)?.[1] ?? 1)));
}

export async function readQueue(commands: BatchCommands, queue: string | undefined): Promise<QueueView> {
  // squeue shows a misspelt partition as an empty one.
  for (const name of queue?.split(",") ?? [])
    await commands.output("scontrol", ["--all", "show", "partition", name]);
  const where = partitionOption(queue);
  const rows = await listing(commands, "squeue", ["--states=PENDING,RUNNING", "--sort=-p,i", where], FIELDS);
  const running = rows.filter(({ state }) => state !== "PENDING");
  const runningTasks = new Map<string, number>();
  for (const { array } of running) runningTasks.set(array, (runningTasks.get(array) ?? 0) + 1);
  const pending = rows.filter(({ state }) => state === "PENDING");
  const waiting = pending.map((row) => waitingJob(row, runningTasks.get(row.array) ?? 0));
  const startTimes = running.flatMap(({ start }) => timeOf(start) ?? []);
  const freeLicences = waiting.length > 0 ? await readFreeLicences(commands) : new Map<string, number>();
  // While no node is free, Slurm gives that as the reason, even for a job that also lacks a licence.
  if (freeLicences.size > 0) {
    const asked = await listing(commands, "squeue", ["--states=PENDING", where], {
      id: "ArrayJobID",
      licences: "Licenses",
    });
    const byJob = new Map(asked.map(({ id, licences }) => [id, licences]));
    for (const [index, job] of waiting.entries())
      job.licences = licencesIn(byJob.get(pending[index]?.array ?? "") ?? "");
  }
  return { waiting, startTimes, freeLicences };
}

async function readFreeLicences(commands: BatchCommands): Promise<Map<string, number>> {
  const text = await commands.output("scontrol", ["--oneliner", "show", "licenses"]);
  return new Map(
    [...text.matchAll(/^LicenseName=(\S+) .*\bFree=(\d+)/gm)].map(([, name = "", free]) => [
      name,
      Number(free),
    ]),
  );
}

function licencesIn(list: string): Map<string, number> {
  const entries = list.split(/[,;]/).map((entry) => entry.split(/[:*]/));
  return new Map(entries.map(([name = "", count = "1"]) => [name, Number(count)]));
}

function waitingJob(row: Row, runningTasks: number): WaitingJob {
  const nodes = Number.parseInt(row.nodes, 10);
  const cores = Number(row.cores);
  if (!(nodes >= 0 && cores >= 0)) throw unreadable("squeue", Object.values(row).join("|"));
  const [tasks = "", throttle] = row.tasks.split("%");
  // A job that names no memory is listed with all of a node's.
  const memory = row.leastMemory === "0" ? undefined : /(?:^|,)mem=([^,]+)/.exec(row.total)?.[1];
  const eligibleAt = timeOf(row.eligible);
  return {
    id: row.id,
    name: row.name,
    cores,
    gpus: Math.max(
      gpusIn(row.perJob),
      gpusIn(row.perNode) * nodes,
      gpusIn(row.perTask) * (Number(row.processes) || 1),
    ),
    memoryMiB: memory ? mebibytes(memory, "squeue") : 0,
    count: tasks === "N/A" ? 1 : countRange(tasks, "squeue"),
    spansHosts: nodes > 1,
    queuedAt: eligibleAt,
    notBefore: eligibleAt,
    mayStart: Number(throttle) > 0 ? Number(throttle) - runningTasks : undefined,
    obstacle: WANTS_HOSTS.test(row.reason) ? undefined : `Slurm gives the reason ${row.reason}.`,
  };
}
