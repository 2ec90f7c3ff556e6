// Works out from Scaler's counts and the bridges' notes which tasks wait, and what they need. Pure.
import { GPU } from "../../scaler/capabilities.js";
import { bridgeOf } from "../../scaler/identity.js";
import type { SchedulerReport, WorkerReport } from "../../scaler/monitor.js";
import type { Note } from "../../scaler/notes.js";
import type { UnassignedGroup } from "../../scaler/unassigned.js";
import { count } from "../../support/log.js";
import type { Demand, PendingJob } from "../model.js";
import type { TaskSize } from "./backlog.js";
import type { TaskCounts } from "./symphony.js";

export const isBridge = ({ identity }: WorkerReport): boolean => bridgeOf(identity) !== undefined;

/** A bridge joins as several workers, but counts as one. */
export function mergeBridges(workers: WorkerReport[]): WorkerReport[] {
  const merged = new Map<string | WorkerReport, WorkerReport>();
  for (const worker of workers) {
    const key = bridgeOf(worker.identity) ?? worker;
    const { sent = 0, queued = 0 } = merged.get(key) ?? {};
    merged.set(key, { ...worker, sent: sent + worker.sent, queued: queued + worker.queued });
  }
  return [...merged.values()];
}

/** The application's counts may include other clients' tasks, so each is only a bound on the bridges' own. */
function executingOn(grid: TaskCounts, inBridges: number): number {
  return Math.max(Math.min(grid.running, inBridges - grid.pending), 0);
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
  executing += grid ? executingOn(grid, inBridges) : onGrid;
  return Math.max(inactive + running - executing, 0);
}

/** What is known of the tasks, beyond the scheduler's counts. */
export interface BacklogFacts {
  /** The least that a task needs. */
  size: TaskSize;
  grid: TaskCounts | undefined;
  /** Each bridge's note. Undefined unless borrowed hosts serve bridges, and every one has a note. */
  bridges: Note<"tasks">[] | undefined;
}

/** The bridges' tasks that are not executing. */
function waitingInBridges(bridges: Note<"tasks">[], grid: TaskCounts | undefined): UnassignedGroup[] {
  const classes = bridges.flatMap((note) => note.classes);
  const total = (key: "waiting" | "sent" | "running"): number =>
    classes.reduce((sum, each) => sum + each[key], 0);
  const executing = grid ? executingOn(grid, total("waiting") + total("sent")) : total("sent");
  // Symphony does not say which tasks are pending, so they are shared out among those that are not known to run.
  const inDoubt = total("sent") - total("running");
  const share = Math.min(Math.max(total("sent") - executing, 0) / Math.max(inDoubt, 1), 1);
  return classes.map(({ cores, gpus, waiting, sent, running }) => ({
    cores,
    gpus,
    count: waiting + Math.round(share * (sent - running)),
  }));
}

function jobsOf(groups: UnassignedGroup[], size: TaskSize): PendingJob[] {
  const jobs = new Map<string, PendingJob>();
  for (const group of groups.filter((each) => each.count > 0)) {
    const cores = Math.max(group.cores, size.cores);
    const gpus = Math.max(group.gpus, size.gpus);
    const isUsual = cores === size.cores && gpus === size.gpus;
    const id = isUsual
      ? "scaler"
      : `Scaler's tasks of ${count(cores, "core")}${gpus > 0 ? ` and ${count(gpus, "GPU")}` : ""}`;
    jobs.set(id, {
      id,
      ...size,
      cores,
      gpus,
      count: (jobs.get(id)?.count ?? 0) + group.count,
      spansHosts: false,
    });
  }
  return [...jobs.values()];
}

export function demandOf(report: SchedulerReport, { size, grid, bridges }: BacklogFacts): Demand {
  const { inactive, running, workers, unassigned = [] } = report;
  const known = unassigned.reduce((sum, group) => sum + group.count, 0);
  if (!bridges?.length)
    return {
      pending: jobsOf([{ ...size, count: waitingTasks(report, grid) - known }, ...unassigned], size),
      ignored: [],
    };
  const others = workers.filter((worker) => !isBridge(worker));
  const sentTo = (some: WorkerReport[]): number => some.reduce((sum, { sent }) => sum + sent, 0);
  const inOthers = waitingTasks({ inactive: 0, running: Math.min(running, sentTo(others)), workers: others });
  // The scheduler would have given them to a bridge that has room, if it could. So no host behind a bridge would get them.
  const roomy = bridges.find(({ hasRoom }) => hasRoom);
  const unknown = inactive - known;
  const groups = [
    ...waitingInBridges(bridges, grid),
    { ...size, count: inOthers + (roomy ? 0 : unknown) },
    ...(roomy ? [] : unassigned),
  ];
  const demand = { pending: jobsOf(groups, size), ignored: [] };
  if (!roomy || inactive === 0) return demand;
  const gpuAdvice = roomy.capabilities.includes(GPU)
    ? ""
    : ` It offers ${GPU} once a host type has GPUs, and this is no dry run.`;
  const reason =
    `The scheduler keeps ${count(inactive, "task")} from a bridge that has room, as it does when they ask for a capability that the bridge lacks. ` +
    `The bridge offers: ${roomy.capabilities.join(", ")}.${gpuAdvice}`;
  return { ...demand, ignored: [{ id: "Scaler's unassigned tasks", reason }] };
}
