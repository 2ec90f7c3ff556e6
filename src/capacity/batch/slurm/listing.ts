// Runs squeue and sinfo, and reads their notations.
import { randomBytes } from "node:crypto";
import type { BatchCommands } from "../commands.js";
import { parseRows, sum } from "../reading.js";

/** Only the last of `fields` may hold bars or line breaks, as a job's name can. */
export async function listing<Key extends string>(
  commands: BatchCommands,
  program: "squeue" | "sinfo",
  args: string[],
  fields: Record<Key, string>,
): Promise<Record<Key, string>[]> {
  // Random, so that no name holds it.
  const rowEnd = `~${randomBytes(4).toString("hex")}`;
  const format = `${Object.values(fields).join(":|,")}:${rowEnd}`;
  const text = await commands.output(program, ["--noheader", ...args, `--Format=${format}`]);
  return parseRows(text, program, Object.keys(fields) as Key[], `${rowEnd}\n`);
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
