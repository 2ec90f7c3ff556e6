import { userInfo } from "node:os";
import type { ClusterMember, RequestHandle } from "../../model.js";
import { type BatchCommands, excerpt } from "../commands.js";
import type { BatchSystem, NamedJob } from "../system.js";
import { hostOf, qstat } from "./qstat.js";
import { isInQueue, readQueue } from "./queue.js";

/** qacct reads the whole of its file for each job. */
const MAX_LOOKUPS = 20;
/** 100 is "assumedly after job", as when it is deleted, and 37 is the end of its walltime. */
const ORDERLY_CODES = ["0", "37", "100"];
/** The shell's status after SIGKILL, SIGUSR2 and SIGTERM. */
const STOPPED = ["137", "140", "143"];

async function jobs(commands: BatchCommands, requests: RequestHandle[]): Promise<NamedJob[]> {
  const { started, waiting } = await qstat(commands, ["-u", userInfo().username, "-s", "prs"]);
  const found = started.map(
    ({ JB_name: name, JB_job_number: jobId, queue_name, JAT_start_time: startedAt }): NamedJob => {
      return { name, job: { state: "running", jobId, node: queue_name && hostOf(queue_name), startedAt } };
    },
  );
  for (const { JB_name: name, JB_job_number: jobId, state } of waiting) {
    // One in error (Eqw) will never start, but it is still there to be cancelled, so it has not ended.
    const isStuck = state.includes("E") && requests.some((request) => request.name === name);
    const failure = isStuck ? { reason: await errorOf(commands, jobId), noCapacity: false } : undefined;
    found.push({ name, job: { state: "queued", jobId, failure } });
  }
  return found;
}

async function errorOf(commands: BatchCommands, jobId: string): Promise<string> {
  const { stdout } = await commands.attempt("qstat", ["-j", jobId]);
  const reason = /^error[ _]reason\s+\d+:\s+(?:.*?\]: )?(.*)/m.exec(stdout)?.[1];
  return `Grid Engine has it in error${reason ? `: ${excerpt(reason)}` : "."}`;
}

async function history(commands: BatchCommands, requests: RequestHandle[]): Promise<NamedJob[]> {
  const found: NamedJob[] = [];
  for (const { name } of requests.slice(0, MAX_LOOKUPS)) {
    const { stdout } = await commands.attempt("qacct", ["-j", name]);
    const [jobId, code = "", status = ""] = ["jobnumber", "failed", "exit_status"].map(
      (key) => new RegExp(`^${key} +(\\d+)`, "m").exec(stdout)?.[1],
    );
    const failed = !ORDERLY_CODES.includes(code) || !["0", ...STOPPED].includes(status);
    const reason = `exit status ${status}${code === "0" ? "" : `, failure code ${code}`}`;
    if (jobId) found.push({ name, job: { state: "ended", jobId, failed, reason } });
  }
  return found;
}

async function members(commands: BatchCommands, queue: string | undefined): Promise<ClusterMember[]> {
  const hosts = new Map<string, ClusterMember>();
  const wanted = new Set<string>();
  const answering = new Set<string>();
  // Every queue is read, since a job of any of them makes its host busy.
  for (const instance of (await qstat(commands, ["-f", "-u", "*", "-s", "rs"])).instances) {
    const name = hostOf(instance.name);
    const host = hosts.get(name) ?? { name, state: "unavailable", cores: 0, usedCores: 0 };
    hosts.set(name, host);
    host.usedCores += Math.max(instance.slots_used + instance.slots_resv, instance.job_list.length);
    if (!isInQueue([instance.name], queue)) continue;
    wanted.add(name);
    if (!instance.state.includes("u")) answering.add(name);
    // Queues share a host's cores.
    host.cores = Math.max(host.cores, instance.slots_total);
    if (host.state !== "open" && !/[uEco]/.test(instance.state))
      host.state = /[dD]/.test(instance.state) ? "closed" : "open";
  }
  // A queue in error takes no more jobs, but its running jobs continue.
  for (const host of hosts.values())
    if (host.state === "unavailable" && host.usedCores > 0 && answering.has(host.name)) host.state = "closed";
  return [...hosts.values()].filter(({ name }) => wanted.has(name));
}

export const sge: BatchSystem = {
  submitCommand: (name, file) => ["qsub", ["-terse", "-b", "n", "-now", "n", "-N", name, file]],
  jobId: /^(\d+)$/m,
  errorPattern: /^(Unable to run job|qsub: |Unable to read script)/m,
  jobs,
  history,
  cancel: (commands, jobId) => commands.output("qdel", [jobId], /does not exist|already in deletion/),

  queue: readQueue,
  members,
  setOpen: (commands, host, isOpen) => commands.output("qmod", [isOpen ? "-e" : "-d", `*@${host}`]),
};
