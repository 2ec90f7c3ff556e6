import type { SoamError } from "../../errors.js";
import type { Needs } from "../../protocol/envelope.js";
import type { Lane } from "./lane.js";
import { TaskQueue } from "./queue.js";
import type { Task } from "./task.js";

export const ORDINARY: Needs = { cores: 1, gpus: 0 };
export const MAX_CORES = 4096;
export const MAX_GPUS = 256;

export function keyOfNeeds({ cores, gpus }: Needs): number {
  return cores * (MAX_GPUS + 1) + gpus;
}

export function meets(offers: Needs, needs: Needs): boolean {
  return offers.cores >= needs.cores && offers.gpus >= needs.gpus;
}

/** The tasks that need the same of a host. Each class has its own queue and lane, so that none waits behind another. */
export class NeedsClass<Job = unknown> {
  readonly needs: Needs;
  readonly isOrdinary: boolean;
  readonly queue = new TaskQueue<Task<Job>>();
  /** How many tasks it has in all, and how many of those count against the limit. */
  size = 0;
  withSlots = 0;
  /** When one of its tasks last changed its state. */
  changedAt = 0;
  /** Classes take turns: this is the number of its latest. */
  lastTurn = 0;
  /** The lane that takes its new tasks, or is opening to. */
  lane: Lane | undefined;
  /** Tries in a row that opened no lane, and when to try again. */
  opening = { refusals: 0, retryAt: 0 };
  /** Until then it uses the ordinary lane, since the grid gives it none of its own. */
  sharesLaneUntil = 0;
  /** How many of its tasks the hosts that have answered can run at once. */
  capacity = Number.POSITIVE_INFINITY;
  /** From then on, tasks beyond that may be sent to look for other hosts. */
  search = { resumeAt: 0, pauseMs: 0 };
  /** Until then its tasks fail at once, since no host can run them. */
  failure: { error: SoamError; until: number } | undefined;

  constructor({ cores, gpus }: Needs) {
    this.needs = { cores, gpus };
    this.isOrdinary = cores === 1 && gpus === 0;
  }
}
