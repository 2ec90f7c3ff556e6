import type { ClusterMember } from "../../model.js";
import { type BatchCommands, unreadable } from "../commands.js";
import { parseRows } from "../reading.js";
import type { BatchSystem, NamedJob } from "../system.js";
import { gpusIn, listing, partitionOption, timeOf } from "./listing.js";
import { readQueue } from "./queue.js";
import { slurmJob } from "./states.js";

const JOB_FIELDS = {
  jobId: "JobID",
  state: "State",
  node: "BatchHost",
  start: "StartTime",
  reason: "Reason",
  name: "Name",
};
const NODE_FIELDS = {
  name: "NodeList",
  state: "StateComplete",
  cpus: "CPUsState",
  memory: "AllocMem",
  gres: "GresUsed",
};
const ABSENT = /^(down|not_responding|future|unknown|inval|power(ed|ing)_(down|up))/;

/** sacct gives no reason. */
type JobRow = Record<Exclude<keyof typeof JOB_FIELDS, "reason">, string> & { reason?: string };

function named(rows: JobRow[], program: string): NamedJob[] {
  return rows.map(({ name, start, ...row }) => {
    if (!/^\d/.test(row.jobId)) throw unreadable(program, row.jobId);
    return { name, job: slurmJob({ ...row, startedAt: timeOf(start) }) };
  });
}

function memberOf({
  name,
  state,
  cpus,
  memory,
  gres,
}: Record<keyof typeof NODE_FIELDS, string>): ClusterMember {
  const [, allocated, cores] = /^(\d+)\/\d+\/\d+\/(\d+)$/.exec(cpus)?.map(Number) ?? [];
  if (allocated === undefined || cores === undefined) throw unreadable("sinfo", cpus);
  const flags = state.toLowerCase().split("+");
  const isAbsent = flags.some((flag) => ABSENT.test(flag));
  // A node that is marked to fail is like one that drains: its jobs run on.
  const isClosed = flags.some((flag) => flag === "drain" || flag.startsWith("fail"));
  const isReserved = flags.includes("reserved") || flags.includes("planned");
  return {
    name,
    state: isAbsent ? "unavailable" : isClosed ? "closed" : "open",
    cores,
    // A job's cores are free while its epilogue still runs.
    usedCores: isReserved ? cores : Math.max(allocated, flags.includes("completing") ? 1 : 0),
    usedGpus: gpusIn(gres),
    usedMemoryMiB: Number(memory) || 0,
  };
}

async function members(commands: BatchCommands, queue: string | undefined): Promise<ClusterMember[]> {
  const rows = await listing(commands, "sinfo", ["--local", "--Node", partitionOption(queue)], NODE_FIELDS);
  // A node has a row for each of its partitions.
  return [...new Map(rows.map((row) => [row.name, memberOf(row)])).values()];
}

export const slurm: BatchSystem = {
  submitCommand: (name, file) => ["sbatch", ["--parsable", `--job-name=${name}`, file]],
  jobId: /^(\d+)(?:;\S+)?$/m,
  errorPattern: /^sbatch: /m,
  async jobs(commands) {
    // With --federation in place of --sibling, the origin's REVOKED record would hide that of the cluster that runs the job.
    const args = ["--all", "--sibling", "--states=all", `--user=${process.getuid?.()}`];
    return named(await listing(commands, "squeue", args, JOB_FIELDS), "squeue");
  },
  async history(commands, requests) {
    const names = requests.map(({ name }) => name).join(",");
    const args = [
      "--federation",
      "-n",
      "-P",
      "-X",
      "-S",
      "now-7days",
      `--name=${names}`,
      "-o",
      "JobID,State,NodeList,Start,JobName",
    ];
    const rows = parseRows(await commands.output("sacct", args), "sacct", [
      "jobId",
      "state",
      "node",
      "start",
      "name",
    ]);
    // Accounting can go on saying that a job runs, long after the controller has forgotten it.
    return named(rows, "sacct").filter(({ job }) => job.state === "ended");
  },
  cancel: (commands, jobId) => commands.output("scancel", [jobId], /Invalid job id|already complet/i),

  queue: readQueue,
  members,
  setOpen(commands, host, isOpen) {
    const change = isOpen
      ? ["state=undrain"]
      : ["state=drain", "reason=soam-bridge is giving this host back"];
    return commands.output("scontrol", ["update", `nodename=${host}`, ...change]);
  },
};
