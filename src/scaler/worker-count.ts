// How many workers a bridge appears as. Pure: it is told the time.
//
// Scaler gives each task to the worker that has the fewest, and takes every worker to run one at a time. So a
// grid gets its share of the tasks only as one worker for each slot.
import { RecentPeak } from "../support/recent-peak.js";
import type { Dialect } from "./dialects/dialect.js";

/** Each worker costs a connection, its heartbeats, and a copy of every list of deleted objects. */
export const MAX_WORKERS = 100;
/** This many are there before tasks come, since a client submits them faster than workers can join. */
export const READY_WORKERS = 32;
/** The count rises at once, and falls only after this long. */
export const KEEP_MS = 30_000;
/** This many more tasks than at the low point are taken for the start of a job. */
const BURST = 3;

/** How the bridge's queue size is shared out. Scaler fixes each worker's when it joins. */
export interface QueueShares {
  maxWorkers: number;
  queueSize: number;
}

/** The shares are equal, since Scaler's default policy assigns nothing while its least loaded worker is full. */
export function shareQueue(queueSize: number, maxSlots = MAX_WORKERS): QueueShares {
  for (let workers = Math.min(maxSlots, queueSize, MAX_WORKERS); workers <= MAX_WORKERS; workers++)
    if (queueSize % workers === 0) return { maxWorkers: workers, queueSize: queueSize / workers };
  const share = Math.ceil(queueSize / MAX_WORKERS);
  return { maxWorkers: Math.floor(queueSize / share), queueSize: share };
}

export function sharesFor(dialect: Dialect, queueSize: number, maxSlots: number | undefined): QueueShares {
  if (!dialect.allowsSeveralWorkers) return { maxWorkers: 1, queueSize };
  return dialect.statesTerms ? shareQueue(queueSize, maxSlots) : { maxWorkers: MAX_WORKERS, queueSize };
}

/** What the scheduler has assigned to the bridge's workers. */
export interface Assigned {
  tasks: number;
  /** Workers that have a task. */
  busyWorkers: number;
  /** How many tasks have been answered or given up so far. */
  released: number;
  /** How often so far the scheduler has asked again to move a task that has started. */
  repeatedMoves: number;
}

/** Decides how many workers the scheduler should see. Only idle workers leave, so there may be more for a time. */
export class WorkerCount {
  readonly #shares: QueueShares;
  readonly #peakSlots = new RecentPeak(KEEP_MS);
  readonly #peakLasting = new RecentPeak(KEEP_MS);
  readonly #peakForRoom = new RecentPeak(KEEP_MS);
  #forSlots = 1;
  #last = { tasks: 0, released: 0, repeatedMoves: 0 };
  /** Set while idle workers stay away: the fewest tasks that the bridge has had since they left. */
  #lowPoint: number | undefined;

  constructor(shares: QueueShares) {
    this.#shares = shares;
  }

  /** Call several times a second. */
  onTick(slots: number, { tasks, released, repeatedMoves }: Assigned, now: number): void {
    // Tasks that end within a tick cannot pile up on another worker, so more workers would only slow them.
    const lasting = Math.max(this.#last.tasks - (released - this.#last.released), 0);
    const useful = Math.max(READY_WORKERS, 2 * this.#peakLasting.note(lasting, now));
    this.#forSlots = Math.min(this.#peakSlots.note(slots, now), useful);
    // The scheduler keeps asking to move tasks that have started, for as long as it sees an idle worker.
    if (repeatedMoves > this.#last.repeatedMoves) this.#lowPoint ??= tasks;
    this.#last = { tasks, released, repeatedMoves };
  }

  wanted({ tasks, busyWorkers }: Assigned, isStopping: boolean, now: number): number {
    const { maxWorkers, queueSize } = this.#shares;
    if (isStopping) return 1;
    if (this.#lowPoint !== undefined) {
      const isOver = tasks === busyWorkers || tasks >= this.#lowPoint + BURST;
      this.#lowPoint = isOver ? undefined : Math.min(this.#lowPoint, tasks);
    }
    // One worker's queue always has room, until the bridge's whole queue size is taken.
    const forRoom = Math.floor(tasks / queueSize) + 1;
    if (this.#lowPoint !== undefined) return Math.min(forRoom, maxWorkers);
    return Math.min(Math.max(this.#forSlots, this.#peakForRoom.note(forRoom, now)), maxWorkers);
  }
}
