// Slurm judges a job by the nodes that its partition has now, even where more may register at any time.
import type { PendingJob } from "../../model.js";
import type { BatchCommands } from "../commands.js";
import { gpusIn, listing } from "./listing.js";

const NODE_FIELDS = {
  name: "NodeList",
  partition: "PartitionName",
  cores: "CPUs",
  memory: "Memory",
  gres: "Gres",
};

type NodeSize = Pick<PendingJob, "cores" | "gpus" | "memoryMiB">;

/** A partition that a new node can join. */
export interface GrowingPartition {
  nodes: NodeSize[];
  minNodes: number;
  maxNodes: number;
  maxCoresPerNode: number;
}

export async function readGrowingPartitions(commands: BatchCommands): Promise<Map<string, GrowingPartition>> {
  const growing = new Map<string, GrowingPartition>();
  const configuration = await commands.output("scontrol", ["show", "config"]);
  const rows = await listing(commands, "sinfo", ["--local", "--all", "--Node"], NODE_FIELDS);
  const nodeCount = new Set(rows.map(({ name }) => name)).size;
  if (Number(/^MaxNodeCount\s*= (\d+)/m.exec(configuration)?.[1] ?? 0) <= nodeCount) return growing;

  const partitions = await commands.output("scontrol", ["--all", "--oneliner", "show", "partition"]);
  for (const line of partitions.split("\n")) {
    const setting = (key: string): string | undefined => new RegExp(`(?:^| )${key}=(\\S+)`).exec(line)?.[1];
    const name = setting("PartitionName");
    if (!name || setting("State") !== "UP") continue;
    const nodes = rows
      .filter(({ partition }) => partition === name)
      .map((row) => ({ cores: Number(row.cores), gpus: gpusIn(row.gres), memoryMiB: Number(row.memory) }));
    // sinfo may hide cloud nodes that are powered down, and a job that is unfit for those awaits no others.
    if (nodes.length < Number(setting("TotalNodes"))) continue;
    // Slurm 22.05 shows Nodes=ALL only as a list of every node.
    if (!setting("NodeSets") && nodes.length > 0 && nodes.length < nodeCount) continue;
    growing.set(name, {
      nodes,
      minNodes: Number(setting("MinNodes")) || 0,
      maxNodes: Number(setting("MaxNodes")) || Infinity,
      maxCoresPerNode: Number(setting("MaxCPUsPerNode")) || Infinity,
    });
  }
  return growing;
}

/** Whether a job that Slurm finds unfit for the partition lacks only nodes. If it has enough, the cause is another. */
export function lacksNodes(job: NodeSize, nodeCount: number, partition: GrowingPartition): boolean {
  const { nodes, minNodes, maxNodes, maxCoresPerNode } = partition;
  if (nodeCount < minNodes || nodeCount > maxNodes || job.cores > nodeCount * maxCoresPerNode) return false;
  const suitable = nodes.filter((node) =>
    (["cores", "gpus", "memoryMiB"] as const).every((key) => node[key] * nodeCount >= job[key]),
  );
  return suitable.length < nodeCount;
}
