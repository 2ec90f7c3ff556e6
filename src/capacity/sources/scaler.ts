// Demand from Scaler's backlog, and Scaler as the system that borrowed hosts join.
import { bridgeOf } from "../../scaler/identity.js";
import type { Monitor, SchedulerReport, WorkerReport } from "../../scaler/monitor.js";
import type { ClusterMember, ClusterMembership, DemandSource } from "../model.js";
import { backlogOf, type TaskSize } from "./backlog.js";
import type { TaskCounts } from "./symphony.js";

const isBridge = ({ identity }: WorkerReport): boolean => bridgeOf(identity) !== undefined;

/** A bridge joins as several workers, but counts as one. */
function mergeBridges(workers: WorkerReport[]): WorkerReport[] {
  const merged = new Map<string | WorkerReport, WorkerReport>();
  for (const worker of workers) {
    const key = bridgeOf(worker.identity) ?? worker;
    const { sent = 0, queued = 0 } = merged.get(key) ?? {};
    merged.set(key, { ...worker, sent: sent + worker.sent, queued: queued + worker.queued });
  }
  return [...merged.values()];
}

/** Tasks that are not executing. `grid` is what Symphony says of the application that the bridges use. */
export function waitingTasks({ inactive, running, workers }: SchedulerReport, grid?: TaskCounts): number {
  let executing = 0;
  let inBridges = 0;
  let onGrid = 0;
  for (const worker of mergeBridges(workers)) {
    if (isBridge(worker)) {
      inBridges += worker.sent;
      onGrid += Math.max(worker.sent - worker.queued, 0);
    } else {
      // A heartbeat may be older than the task, but one of Scaler's own workers starts its first at once.
      executing += Math.min(worker.sent, Math.max(worker.busyProcessors, 1));
    }
  }
  // The application's counts may include other clients' tasks, so each is only a bound on the bridges' own.
  executing += grid ? Math.max(Math.min(grid.running, inBridges - grid.pending), 0) : onGrid;
  return Math.max(inactive + running - executing, 0);
}

export function scalerDemand(
  monitor: Monitor,
  size: TaskSize,
  countOnGrid?: (signal: AbortSignal) => Promise<TaskCounts>,
): DemandSource {
  return {
    async read(signal) {
      const report = await monitor.read(signal);
      const isOnGrid = report.workers.some((worker) => isBridge(worker) && worker.sent > 0);
      return backlogOf(
        "scaler",
        waitingTasks(report, isOnGrid ? await countOnGrid?.(signal) : undefined),
        size,
      );
    },
    close: async () => monitor.close(),
  };
}

/**
 * Lists the hosts that have joined Scaler. A host is the workers whose identities begin `Worker|NAME|`.
 * Scaler cannot keep tasks from a worker, so closing does nothing. A worker that is ended gives the scheduler
 * back any task that has reached it since.
 */
export class ScalerMembership implements ClusterMembership {
  readonly cannotClose = true;
  readonly #monitor: Pick<Monitor, "read">;
  readonly #coresPerTask: number;

  constructor(monitor: Pick<Monitor, "read">, coresPerTask: number) {
    this.#monitor = monitor;
    this.#coresPerTask = coresPerTask;
  }

  async list(signal: AbortSignal): Promise<ClusterMember[]> {
    const members = new Map<string, ClusterMember>();
    for (const { identity, sent } of mergeBridges((await this.#monitor.read(signal)).workers)) {
      const name = identity.split("|")[1] ?? identity;
      const member = members.get(name) ?? { name, state: "open", cores: 0, usedCores: 0 };
      member.cores += this.#coresPerTask;
      if (sent > 0) member.usedCores += this.#coresPerTask;
      members.set(name, member);
    }
    return [...members.values()];
  }

  async close(): Promise<void> {}

  async open(): Promise<void> {}

  /** Its workers leave by themselves, when their job is cancelled. */
  async remove(): Promise<void> {}
}
