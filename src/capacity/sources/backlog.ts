import type { Demand, PendingJob } from "../model.js";

/** What one task needs. Neither Scaler's counts nor Symphony's say. */
export type TaskSize = Pick<PendingJob, "cores" | "gpus" | "memoryMiB">;

export function backlogOf(id: string, count: number, size: TaskSize): Demand {
  return { pending: count > 0 ? [{ id, ...size, count, spansHosts: false }] : [], ignored: [] };
}
