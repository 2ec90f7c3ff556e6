import { z } from "zod";
import type { ClusterMember } from "../../model.js";
import type { BatchCommands } from "../commands.js";
import { countRange, element, mebibytes, parseXml, shaped, sum, wholeText } from "../reading.js";
import type { BatchSystem } from "../system.js";
import {
  jobKeys,
  memberOf,
  NO_NODES,
  namedJob,
  type PbsJob,
  type PbsJobSize,
  queueView,
  submitting,
  time,
} from "./common.js";

const resources = element({
  nodes: z.string().optional(),
  procs: wholeText.optional(),
  ncpus: wholeText.optional(),
  mem: z.string().optional(),
  pmem: z.string().optional(),
  software: z.string().optional(),
  gres: z.string().optional(),
});
const job = z.object({
  ...jobKeys,
  Job_Id: z.string(),
  start_time: time,
  exit_status: z.coerce.number().optional(),
  Resource_List: resources.default({}),
});
const node = z.object({ name: z.string(), state: z.string(), np: wholeText, jobs: z.string().default("") });

/** Torque prints nothing for an empty list, and some releases print a `Data` element for each item. */
function itemsIn<Item extends z.ZodType>(
  text: string,
  program: string,
  tag: string,
  item: Item,
): z.output<Item>[] {
  if (text.trim() === "") return [];
  const whole = `<all>${text.replace(/<\?xml.*?\?>/g, "")}</all>`;
  const schema = z.object({ all: z.object({ Data: z.array(element({ [tag]: z.array(item).optional() })) }) });
  return shaped(schema, parseXml(whole, program, ["Data", tag]), program).all.Data.flatMap(
    (data) => data[tag] ?? [],
  );
}

/** `nodes` is such as `2:ppn=4:gpus=1+node7:ppn=2`. */
function sizeOf({ nodes, procs, ncpus, mem, pmem }: z.output<typeof resources>): PbsJobSize {
  const parts = (nodes?.split("+") ?? []).map((part) => {
    const hosts = Number(/^(\d+)(:|#|$)/.exec(part)?.[1] ?? 1);
    const each = (key: string, otherwise: number): number =>
      Number(new RegExp(`:${key}=(\\d+)`).exec(part)?.[1] ?? otherwise);
    return { hosts, cores: hosts * each("ppn", 1), gpus: hosts * each("gpus", 0) };
  });
  const cores = Math.max(sum(parts.map((part) => part.cores)), procs ?? 0, ncpus ?? 0, 1);
  return {
    cores,
    gpus: sum(parts.map((part) => part.gpus)),
    memoryMiB: Math.max(mebibytes(mem ?? "0", "qstat"), mebibytes(pmem ?? "0", "qstat") * cores),
    spansHosts: sum(parts.map((part) => part.hosts)) > 1 || (procs ?? 0) > 1,
  };
}

async function readJobs(commands: BatchCommands): Promise<PbsJob[]> {
  return itemsIn(await commands.output("qstat", ["-t", "-x"]), "qstat", "Job", job).map((each) => {
    // Only the scheduler, which is another product, knows how many are free.
    const licence = each.Resource_List.software ?? each.Resource_List.gres;
    return {
      ...each,
      id: each.Job_Id,
      startedAt: each.start_time,
      exitStatus: each.exit_status,
      size: () => sizeOf(each.Resource_List),
      obstacle: licence && `It asks for the licence ${licence}, and Torque does not say whether one is free.`,
    };
  });
}

async function members(commands: BatchCommands): Promise<ClusterMember[]> {
  const nodes = itemsIn(await commands.output("pbsnodes", ["-x"], NO_NODES), "pbsnodes", "Node", node);
  return nodes.map(({ name, state, np, jobs }) => {
    // Such as `0/7.server, 1/8.server` or `0,2-3/7.server`.
    const used = jobs.replace(/\/[^,]*/g, "");
    return memberOf(name, state, np, used ? countRange(used, "pbsnodes") : 0);
  });
}

export const torque: BatchSystem = {
  ...submitting,
  jobs: async (commands) => (await readJobs(commands)).map(namedJob),
  queue: (commands, queue) => queueView(commands, queue, readJobs),
  members,
  setOpen: (commands, host, isOpen) => commands.output("pbsnodes", [isOpen ? "-c" : "-o", host]),
};
