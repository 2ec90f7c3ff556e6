import type { Demand, PendingJob } from "../model.js";

/** What one task needs, unless it is known to ask for more. The user gives it. */
export type TaskSize = Pick<PendingJob, "cores" | "gpus" | "memoryMiB">;

export function backlogOf(id: string, count: number, size: TaskSize): Demand {
  return { pending: count > 0 ? [{ id, ...size, count, spansHosts: false }] : [], ignored: [] };
}
