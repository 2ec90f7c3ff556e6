import { z } from "zod";
import type { ClusterMember, RequestHandle } from "../../model.js";
import type { BatchCommands } from "../commands.js";
import { mebibytes, parseJson, shaped, wholeText } from "../reading.js";
import type { BatchSystem, NamedJob } from "../system.js";
import { jobKeys, memberOf, NO_NODES, namedJob, type PbsJob, queueView, submitting, time } from "./common.js";

const MAX_LOOKUPS = 20;
/** The scheduler's comments on a job that waits for something other than a host. */
const NOT_FOR_HOSTS = /(server|queue) resource|licen[cs]e|limit|queue not started|dedicated time|prime/i;

/** The server adds up the chunks of `select` into these. */
const resources = z
  .object({
    ncpus: wholeText.optional(),
    ngpus: wholeText.optional(),
    mem: z.coerce.string().optional(),
    nodect: wholeText.optional(),
    place: z.string().optional(),
  })
  .default({});
const job = z.object({
  ...jobKeys,
  stime: time,
  Exit_status: z.coerce.number().optional(),
  comment: z.coerce.string().default(""),
  Resource_List: resources,
});
const node = z.object({
  state: z.string(),
  resv: z.unknown().optional(),
  resources_available: resources,
  resources_assigned: resources,
});
// With no jobs there is no Jobs, so the version is what shows this to be an answer.
const jobListing = z.object({ pbs_version: z.string(), Jobs: z.record(z.string(), job).default({}) });
const nodeListing = z.object({ nodes: z.record(z.string(), node) });

function jobsIn(text: string): PbsJob[] {
  return Object.entries(shaped(jobListing, parseJson(text, "qstat"), "qstat").Jobs).map(([id, each]) => {
    const { ncpus = 1, ngpus = 0, mem = "0", nodect = 1, place = "" } = each.Resource_List;
    const spansHosts = nodect > 1 && !place.split(":").includes("pack");
    return {
      ...each,
      id,
      startedAt: each.stime,
      exitStatus: each.Exit_status,
      size: () => ({ cores: ncpus, gpus: ngpus, memoryMiB: mebibytes(mem, "qstat"), spansHosts }),
      obstacle: NOT_FOR_HOSTS.test(each.comment) ? `PBS says: ${each.comment}` : undefined,
    };
  });
}

async function readJobs(commands: BatchCommands): Promise<PbsJob[]> {
  return jobsIn(await commands.output("qstat", ["-t", "-f", "-F", "json"]));
}

/** Asks only for these jobs, since the history of a whole server can be huge. */
async function history(commands: BatchCommands, requests: RequestHandle[]): Promise<NamedJob[]> {
  const ids: string[] = [];
  for (const { name, jobId } of requests.slice(0, MAX_LOOKUPS)) {
    ids.push(...((jobId ?? (await commands.output("qselect", ["-x", "-N", name]))).match(/^\d\S*/gm) ?? []));
  }
  if (ids.length === 0) return [];
  // One unknown id makes it fail, though it prints the others.
  return jobsIn((await commands.attempt("qstat", ["-x", "-f", "-F", "json", ...ids])).stdout).map(namedJob);
}

async function members(commands: BatchCommands): Promise<ClusterMember[]> {
  const text = await commands.output("pbsnodes", ["-a", "-F", "json"], NO_NODES);
  const { nodes } = text ? shaped(nodeListing, parseJson(text, "pbsnodes"), "pbsnodes") : { nodes: {} };
  return Object.entries(nodes).map(
    ([name, { state, resv, resources_available, resources_assigned: used }]) => {
      const cores = resources_available.ncpus ?? 0;
      return {
        ...memberOf(name, state, cores, resv ? cores : (used.ncpus ?? 0)),
        usedGpus: used.ngpus ?? 0,
        usedMemoryMiB: mebibytes(used.mem ?? "0", "pbsnodes"),
      };
    },
  );
}

export const pbsPro: BatchSystem = {
  ...submitting,
  jobs: async (commands) => (await readJobs(commands)).map(namedJob),
  history,
  queue: (commands, queue) => queueView(commands, queue, readJobs),
  members,
  setOpen: (commands, host, isOpen) => commands.output("pbsnodes", [isOpen ? "-r" : "-o", host]),
};
