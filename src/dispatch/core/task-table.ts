import type { Lane } from "./lane.js";
import { TaskQueue } from "./queue.js";
import type { Step } from "./stimuli.js";
import {
  type Attempt,
  isOnGrid,
  type Submission,
  TASK_STATES,
  type Task,
  type TaskState,
  type Ticket,
  TRANSITIONS,
} from "./task.js";

const NO_ATTEMPTS: Attempt[] = [];

/** Holds every task by its id and by its state. A task's state changes only here. */
export class TaskTable<Job> {
  readonly byId = new Map<string, Task<Job>>();
  readonly queue = new TaskQueue<Task<Job>>();
  /** Each in the order of entering. Queued tasks are in `queue` instead. */
  readonly byState = Object.fromEntries(TASK_STATES.map((state) => [state, new Set()])) as Record<
    TaskState,
    Set<Task<Job>>
  >;
  /** The sum of every task's `heldBytes`, and the part of it that is in envelopes which the grid has yet to accept. */
  heldBytes = 0;
  unacceptedBytes = 0;
  readonly #step: Step<Job>;

  constructor(step: Step<Job>) {
    this.#step = step;
  }

  get onGrid(): number {
    const { sent, unclaimed, abandoned } = this.byState;
    return sent.size + unclaimed.size + abandoned.size;
  }

  /** Tasks that count against the limit. */
  get withSlots(): number {
    const { byState } = this;
    return this.onGrid + byState.fetching.size + byState["awaiting-memory"].size + byState.ready.size;
  }

  /** Tasks that need nothing but a lane, or room. */
  get waitingForLane(): number {
    return this.queue.size + this.byState.ready.size;
  }

  /** Tasks that have left the queue, and are owed an answer. */
  get started(): number {
    return this.byId.size - this.queue.size - this.byState.unclaimed.size - this.byState.abandoned.size;
  }

  /** Move it on at once, since no task stays `new`. */
  add({
    id,
    owner,
    label,
    priority,
    needs,
    inputCount,
    work,
    waitedMs = 0,
    job,
  }: Submission<Job>): Task<Job> {
    const { now } = this.#step;
    const task: Task<Job> = {
      id,
      owner,
      label,
      priority,
      needs,
      inputCount,
      work,
      job,
      state: "new",
      submittedAt: now - waitedMs,
      since: now,
      attempts: NO_ATTEMPTS,
      attemptCount: 0,
      lostSessions: 0,
      refusals: 0,
      missingSince: undefined,
      miss: undefined,
      heldBytes: 0,
      ticket: undefined,
      lane: undefined,
      result: undefined,
    };
    this.byId.set(id, task);
    return task;
  }

  /**
   * Unless the task stays on the grid, this voids its ticket and frees its bytes. To go on the grid it must have
   * been given its `lane`.
   */
  move(task: Task<Job>, to: TaskState): void {
    const from = task.state;
    if (!(TRANSITIONS[from] as readonly TaskState[]).includes(to))
      throw new Error(`Task ${task.id} cannot go from ${from} to ${to}.`);
    if (!(isOnGrid(from) && isOnGrid(to))) {
      this.hold(task, 0);
      task.ticket = undefined;
    }
    if (from === "queued") this.queue.remove(task, to === "fetching" || to === "ready");
    else this.byState[from].delete(task);
    this.#countInLane(task, -1);

    task.state = to;
    task.since = this.#step.now;
    if (to === "queued") this.queue.add(task, from === "new" ? "back" : "front");
    else if (to === "forgotten") this.byId.delete(task.id);
    else this.byState[to].add(task);
    this.#countInLane(task, 1);
    if (!isOnGrid(to)) task.lane = undefined;
    this.#step.report({ type: "transition", task, from, to });
  }

  /** Sets what a task counts against the budget. */
  hold(task: Task<Job>, bytes: number): void {
    const added = bytes - task.heldBytes;
    task.heldBytes = bytes;
    this.heldBytes += added;
    if (isOnGrid(task.state)) this.unacceptedBytes += added;
  }

  newTicket(task: Task<Job>): Ticket<Job> {
    task.ticket = { task };
    return task.ticket;
  }

  /** Those that are wanted come in the order of sending. */
  tasksOnGrid(): Task<Job>[] {
    const { sent, unclaimed, abandoned } = this.byState;
    return [...sent, ...unclaimed, ...abandoned];
  }

  inLane(lane: Lane): Task<Job>[] {
    return this.tasksOnGrid().filter((task) => task.lane === lane);
  }

  #countInLane({ state, lane }: Task<Job>, change: number): void {
    if (!lane || !isOnGrid(state)) return;
    lane.counts[state as keyof Lane["counts"]] += change;
    lane.changedAt = this.#step.now;
  }
}
