// Which of a bridge's workers the scheduler has given each task to. Pure: it is told the time.
import type { Load, WorkerLoad } from "./messages.js";
import type { Assigned } from "./worker-count.js";

/** A task that was given up for a move, and is not back after this long, has gone to another worker. */
export const RETURN_MS = 5000;

interface Assignment<Worker> {
  worker: Worker;
  receivedAt: number;
  hasRefusedMove: boolean;
}

/** Remembers the worker of each task, since the scheduler takes a task's answer only from that one. */
export class Assignments<Worker> implements Assigned {
  busyWorkers = 0;
  released = 0;
  repeatedMoves = 0;
  /** The number of tasks of each worker, the oldest worker first. */
  readonly #counts = new Map<Worker, number>();
  readonly #assignments = new Map<string, Assignment<Worker>>();
  /** Tasks that may come back to another of these workers, the oldest first. */
  readonly #moving = new Map<string, { receivedAt: number; since: number; onGone: () => void }>();

  get tasks(): number {
    return this.#assignments.size;
  }

  get workerCount(): number {
    return this.#counts.size;
  }

  /** The oldest first. */
  get workers(): Worker[] {
    return [...this.#counts.keys()];
  }

  get oldestWorker(): Worker | undefined {
    return this.#counts.keys().next().value;
  }

  /** The newest first. */
  get idleWorkers(): Worker[] {
    return this.workers.filter((worker) => this.#counts.get(worker) === 0).reverse();
  }

  addWorker(worker: Worker): void {
    this.#counts.set(worker, 0);
  }

  removeIdleWorker(worker: Worker): void {
    this.#counts.delete(worker);
  }

  workerOf(task: string): Worker | undefined {
    return this.#assignments.get(task)?.worker;
  }

  /** Returns when the bridge first received the task, which is earlier if it has only changed workers. */
  assign(task: string, worker: Worker, receivedAt: number): number {
    const held = this.#assignments.get(task);
    const first = (held ?? this.#moving.get(task))?.receivedAt ?? receivedAt;
    if (held) this.#count(held.worker, -1);
    this.#moving.delete(task);
    this.#assignments.set(task, { worker, receivedAt: first, hasRefusedMove: false });
    this.#count(worker, 1);
    return first;
  }

  /** Returns the worker that had the task. */
  release(task: string): Worker | undefined {
    const worker = this.workerOf(task);
    if (worker === undefined) return undefined;
    this.#assignments.delete(task);
    this.#count(worker, -1);
    this.released++;
    return worker;
  }

  /** The scheduler does not say where it will put the task. `takeGone` returns `onGone` unless it comes back. */
  releaseForMove(task: string, onGone: () => void, now: number): void {
    const held = this.#assignments.get(task);
    if (held) this.#moving.set(task, { receivedAt: held.receivedAt, since: now, onGone });
    this.release(task);
  }

  refuseMove(task: string): void {
    const held = this.#assignments.get(task);
    if (!held) return;
    if (held.hasRefusedMove) this.repeatedMoves++;
    held.hasRefusedMove = true;
  }

  takeGone(now: number): (() => void)[] {
    const gone: (() => void)[] = [];
    for (const [task, { since, onGone }] of this.#moving) {
      if (now - since < RETURN_MS) break;
      this.#moving.delete(task);
      gone.push(onGone);
    }
    return gone;
  }

  /** One worker's part of the bridge's load. The parts add up to the whole. */
  shareOf(worker: Worker, { queuedTasks, full, processors, running }: Load): WorkerLoad {
    // Busy processors are listed first, so the busiest workers get them.
    const ranked = [...this.#counts].sort(([, a], [, b]) => b - a);
    const rank = ranked.findIndex(([each]) => each === worker);
    const queuedOfFirst = (workers: number): number => {
      const tasks = ranked.slice(0, workers).reduce((sum, [, count]) => sum + count, 0);
      return tasks && Math.floor((Math.min(queuedTasks, this.tasks) * tasks) / this.tasks);
    };
    return {
      queuedTasks: queuedOfFirst(rank + 1) - queuedOfFirst(rank),
      full,
      processors: [
        ...running.filter(([task]) => this.workerOf(task) === worker).map(([, processor]) => processor),
        ...processors.filter((_, index) => index % ranked.length === rank),
      ],
    };
  }

  #count(worker: Worker, change: number): void {
    const before = this.#counts.get(worker) ?? 0;
    this.#counts.set(worker, before + change);
    this.busyWorkers += Math.sign(before + change) - Math.sign(before);
  }
}
