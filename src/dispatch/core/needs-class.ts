import type { SoamError } from "../../errors.js";
import type { Needs } from "../../protocol/envelope.js";
import type { Lane, LaneOwner } from "./lane.js";
import { type Queued, TaskQueue } from "./queue.js";

export const MAX_CORES = 4096;
export const MAX_GPUS = 256;
const FIRST_WINDOW = 8;

export function keyOfNeeds({ cores, gpus }: Needs): number {
  return cores * (MAX_GPUS + 1) + gpus;
}

/** The unanswered tasks of one class. Of those that have been sent, `running` are known to have started. */
export interface ClassCount extends Needs {
  waiting: number;
  sent: number;
  running: number;
}

export function meets(offers: Needs, needs: Needs): boolean {
  return offers.cores >= needs.cores && offers.gpus >= needs.gpus;
}

/** The tasks that need the same of a host. Each class has its own queue and lane, so that none waits behind another. */
export class NeedsClass<T extends Queued> implements LaneOwner {
  readonly needs: Needs;
  readonly isOrdinary: boolean;
  readonly queue = new TaskQueue<T>();
  /** How many tasks it has in all, and how many of those count against the limit. */
  size = 0;
  withSlots = 0;
  /** When one of its tasks last changed its state. */
  changedAt = Number.NEGATIVE_INFINITY;
  /** Classes take turns: this is the number of its latest. */
  lastTurn = 0;
  lane: Lane | undefined;
  opening = { refusals: 0, retryAt: 0 };
  sharesLaneUntil = 0;
  /** How many of its tasks the hosts that have answered can run at once. */
  capacity = 0;
  /** How many may have a place, to find hosts that have not answered. From `growAt` on, it grows by `step`. */
  window = { size: FIRST_WINDOW, step: FIRST_WINDOW, growAt: 0, pauseMs: 0 };
  /** Until then its tasks stay in the queue, since they wait for a host to be borrowed. */
  heldUntil = 0;
  failure: { error: SoamError; until: number } | undefined;

  constructor({ cores, gpus }: Needs) {
    this.needs = { cores, gpus };
    this.isOrdinary = cores === 1 && gpus === 0;
  }
}
