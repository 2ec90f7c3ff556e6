// What waits in a Slurm queue.
import { type BatchCommands, outputOf, unreadable } from "../commands.js";
import { countRange, mebibytes, waitingOrUnread } from "../reading.js";
import type { QueueView, WaitingJob } from "../system.js";
import { type GrowingPartition, lacksNodes, readGrowingPartitions } from "./dynamic-nodes.js";
import { gpusIn, listing, partitionOption, timeOf } from "./listing.js";

const FIELDS = {
  id: "JobArrayID",
  array: "ArrayJobID",
  tasks: "ArrayTaskID",
  state: "State",
  reason: "Reason",
  partitions: "Partition",
  nodes: "NumNodes",
  sockets: "Sockets",
  cores: "NumCPUs",
  processes: "NumTasks",
  leastMemory: "MinMemory",
  total: "tres-alloc",
  perJob: "tres-per-job",
  perNode: "tres-per-node",
  perSocket: "tres-per-socket",
  perTask: "tres-per-task",
  coresPerGpu: "cpus-per-tres",
  memoryPerGpu: "mem-per-tres",
  eligible: "EligibleTime",
  start: "StartTime",
  name: "Name",
};
type Row = Record<keyof typeof FIELDS, string>;

/** `None` is a job that the scheduler has yet to look at. */
const WANTS_HOSTS =
  /^(None|Resources|Priority|BeginTime|NodeDown|Nodes required|ReqNodeNotAvail(?!, Reserved))/;
const UNFIT_FOR_PARTITION = /^Partition(Config|NodeLimit)$/;
const PART_OF_A_GPU = /(^|,)gres[:/](shard|mps)\b/;
const JOB_DETAILS = /^JobId=(?:\d+ ArrayJobId=)?(\d+) |^ +NtasksPerTRES=(\d+)\s*$/;

/** What a job's own row does not say. */
interface Surroundings {
  /** By array, how many more of its tasks may run. */
  arrayRoom: Map<string, number>;
  /** By job or array, as the user wrote them. */
  licences: Map<string, string>;
  /** By job or array. */
  tasksPerGpu: Map<string, number>;
  growing: Map<string, GrowingPartition>;
}

export async function readQueue(commands: BatchCommands, queue: string | undefined): Promise<QueueView> {
  // squeue shows a misspelt partition as an empty one.
  for (const name of queue?.split(",") ?? [])
    await commands.output("scontrol", ["--all", "show", "partition", name]);
  // A site may have squeue show its whole federation, but a host joins only this cluster.
  const where = ["--local", partitionOption(queue)];
  const rows = await listing(
    commands,
    "squeue",
    ["--states=PENDING,RUNNING", "--sort=-p,i", ...where],
    FIELDS,
  );
  const pending = rows.filter(({ state }) => state === "PENDING");
  const running = rows.filter(({ state }) => state !== "PENDING" && state !== "REVOKED");
  const freeLicences = pending.length > 0 ? await readFreeLicences(commands) : new Map<string, number>();
  const hasUnfit = pending.some(({ reason }) => UNFIT_FOR_PARTITION.test(reason));
  const surroundings: Surroundings = {
    arrayRoom: arrayRoom(pending, running),
    // While no node is free, Slurm gives that as the reason, even for a job that also lacks a licence.
    licences: freeLicences.size > 0 ? await readAskedLicences(commands, where) : new Map(),
    tasksPerGpu: pending.length > 0 ? await readTasksPerGpu(commands) : new Map(),
    growing: hasUnfit ? await readGrowingPartitions(commands) : new Map(),
  };
  return {
    waiting: pending.map((row) => waitingOrUnread(row.id, row.name, () => requestOf(row, surroundings))),
    startTimes: running.flatMap(({ start }) => timeOf(start) ?? []),
    freeLicences,
  };
}

/** A task that was put back in the queue has a row of its own, which does not show its array's limit. */
function arrayRoom(pending: Row[], running: Row[]): Map<string, number> {
  const room = new Map<string, number>();
  for (const { array, tasks } of pending) {
    const limit = Number(tasks.split("%")[1]);
    if (limit > 0) room.set(array, limit);
  }
  for (const { array } of running) {
    const before = room.get(array);
    if (before !== undefined) room.set(array, before - 1);
  }
  return room;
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

/** A listing of their own, since they may hold bars. */
async function readAskedLicences(commands: BatchCommands, where: string[]): Promise<Map<string, string>> {
  const fields = { id: "ArrayJobID", licences: "Licenses" };
  const rows = await listing(commands, "squeue", ["--states=PENDING", ...where], fields);
  return new Map(rows.map(({ id, licences }) => [id, licences]));
}

/** squeue shows the GPUs of `--ntasks-per-gpu` only where accounting counts GPUs. Elsewhere it takes every job's details. */
async function readTasksPerGpu(commands: BatchCommands): Promise<Map<string, number>> {
  const found = new Map<string, number>();
  const configuration = await commands.output("scontrol", ["show", "config"]);
  if (
    !/^GresTypes .*\bgpu\b/m.test(configuration) ||
    /^AccountingStorageTRES .*gres\/gpu\b/m.test(configuration)
  )
    return found;
  const details = await commands.sift("scontrol", ["--all", "--local", "show", "job"], (line) =>
    JOB_DETAILS.test(line),
  );
  let job = "";
  for (const line of outputOf("scontrol", details).split("\n")) {
    const [, id, tasks] = JOB_DETAILS.exec(line) ?? [];
    job = id ?? job;
    if (Number(tasks) > 0) found.set(job, Number(tasks));
  }
  return found;
}

/** `aa:2,bb` asks for both, and `aa:2|bb` for either. */
function licencesIn(written: string): Map<string, number>[] {
  return written.split("|").map((list) => {
    const entries = list.split(/[,;]/).map((entry) => entry.split(/[:*=]/));
    return new Map(entries.map(([name = "", count = "1"]) => [name, Number(count)]));
  });
}

function gpusOf(row: Row, nodes: number): number {
  return Math.max(
    gpusIn(row.perJob),
    gpusIn(row.perNode) * nodes,
    gpusIn(row.perSocket) * (Number(row.sockets) || 1) * nodes,
    gpusIn(row.perTask) * (Number(row.processes) || 1),
    // Only where the site's accounting counts GPUs.
    Number(/(?:^|,)gres\/gpu=(\d+)/.exec(row.total)?.[1] ?? 0),
    PART_OF_A_GPU.test(row.perNode) ? nodes : 0,
  );
}

function requestOf(
  row: Row,
  { arrayRoom, licences, tasksPerGpu, growing }: Surroundings,
): Omit<WaitingJob, "id" | "name"> {
  const nodes = Number.parseInt(row.nodes, 10);
  if (!(nodes >= 0 && Number(row.cores) >= 0)) throw unreadable("squeue", `${row.nodes}|${row.cores}`);
  const gpus =
    gpusOf(row, nodes) || Math.ceil((Number(row.processes) || 1) / (tasksPerGpu.get(row.array) ?? Infinity));
  // A job that names no memory is listed with all of a node's.
  const memory = row.leastMemory === "0" ? undefined : /(?:^|,)mem=([^,]+)/.exec(row.total)?.[1];
  const size = {
    cores: Math.max(Number(row.cores), gpusIn(row.coresPerGpu) * gpus),
    gpus,
    memoryMiB: Math.max(memory ? mebibytes(memory, "squeue") : 0, gpusIn(row.memoryPerGpu) * gpus),
  };
  const awaitsNodes =
    UNFIT_FOR_PARTITION.test(row.reason) &&
    row.partitions.split(",").some((name) => {
      const partition = growing.get(name);
      return partition !== undefined && lacksNodes(size, nodes, partition);
    });
  const [tasks = ""] = row.tasks.split("%");
  const room = arrayRoom.get(row.array);
  const eligibleAt = timeOf(row.eligible);
  return {
    ...size,
    count: tasks === "N/A" ? 1 : countRange(tasks, "squeue"),
    spansHosts: nodes > 1,
    queuedAt: eligibleAt,
    notBefore: eligibleAt,
    throttle: room === undefined ? undefined : { array: row.array, room },
    licences: licencesIn(licences.get(row.array) ?? ""),
    obstacle:
      awaitsNodes || WANTS_HOSTS.test(row.reason) ? undefined : `Slurm gives the reason ${row.reason}.`,
  };
}
