// Moves a session's tasks to the shim no faster than the grid takes them, and routes what comes back.
import { type Node, Yallist } from "yallist";
import { SoamError } from "../errors.js";
import { type Deferred, deferred } from "../support/waits.js";
import { EventKind, type ShimEvent } from "./abi.js";
import { errorFrom, SendError, TaskFailedError } from "./exceptions.js";
import type { Hub } from "./hub.js";
import type { Serialized } from "./serialize.js";

/** How a task ended. Unless it has an error, its output waits in the shim until `source` is released. */
export interface TaskEnd {
  /** The grid's id. Empty if the grid never accepted the task. */
  taskId: string;
  source: number;
  error?: SoamError;
}

export interface FlowTask {
  /** Kept here while the shim borrows it. */
  input: Serialized | undefined;
  tag: string;
  queued?: Node<FlowTask> | undefined;
  /** Called when the task leaves the queue for the shim. */
  onAdmitted?(): void;
  onAccepted?(taskId: string): void;
  onEnded(end: TaskEnd): void;
}

export interface FlowSettings {
  session: number;
  maxPendingTasks: number;
  /** No result will come, so a task is over once the grid has it. */
  collectLater: boolean;
  /** Results come only when they are fetched, so only unacknowledged tasks count against `maxPendingTasks`. */
  reopened: boolean;
  /** Called after a task has been given the grid's result. */
  onResult(): void;
  /** How many results count against `maxPendingTasks` because their reader is behind. */
  backlog(): number;
}

export const MAX_HELD_TASKS = 1_000_000;

/** Input that the grid has not acknowledged is in this process's memory. One task may always go. */
const MAX_UNACKNOWLEDGED_BYTES = 64 * 2 ** 20;

/** Queues a session's tasks, and follows each until it ends. */
export class TaskFlow {
  readonly #hub: Hub;
  readonly #settings: FlowSettings;
  readonly #queue = new Yallist<FlowTask>();
  readonly #pending = new Map<number, FlowTask>();
  readonly #unacknowledged = { tasks: 0, bytes: 0 };
  #flushed: Deferred<void> | undefined;
  /** Inputs of abandoned tasks, which the shim may read until the session has closed. */
  readonly #borrowed: FlowTask[] = [];

  constructor(hub: Hub, settings: FlowSettings) {
    this.#hub = hub;
    this.#settings = settings;
  }

  add(task: FlowTask): void {
    if (this.#queue.length + this.#pending.size >= MAX_HELD_TASKS) {
      const message =
        "A session can hold 1,000,000 unfinished tasks. Await sendTaskInput, which waits for room.";
      throw new SoamError("LIMIT_EXCEEDED", message);
    }
    this.#queue.push(task);
    task.queued = this.#queue.tail;
    this.advance();
  }

  /** Removes a task from the queue. Returns false if it has already left for the shim. */
  dequeue(task: FlowTask): boolean {
    if (!task.queued) return false;
    this.#queue.removeNode(task.queued);
    task.queued = undefined;
    this.advance();
    return true;
  }

  /** Follows a task that an earlier client of the session sent. */
  adopt(id: number, task: FlowTask): void {
    this.#pending.set(id, task);
    this.#hub.listen(id, this.#onEvent);
  }

  /** Resolves once the grid has acknowledged, or refused, every task. */
  flushed(): Promise<void> {
    this.#flushed ??= deferred();
    const { promise } = this.#flushed;
    this.advance();
    return promise;
  }

  /** Ends every task with this error. Keep the flow until the shim has closed the session. */
  abandon(error: SoamError): void {
    const tasks = [...this.#pending.values(), ...this.#queue];
    for (const [id, task] of this.#pending) {
      this.#hub.forget(id);
      if (task.input) this.#borrowed.push(task);
    }
    this.#pending.clear();
    while (this.#queue.shift());
    for (const task of tasks) {
      task.queued = undefined;
      task.onEnded({ taskId: "", source: 0, error });
    }
    this.#flushed?.reject(error);
    this.#flushed = undefined;
  }

  onClosed(): void {
    this.#borrowed.length = 0;
  }

  advance(): void {
    while (this.#queue.head && this.#hasRoom(this.#queue.head.value))
      this.#admit(this.#queue.shift() as FlowTask);
    if (this.#flushed && this.#queue.length + this.#unacknowledged.tasks === 0) {
      this.#flushed.resolve();
      this.#flushed = undefined;
    }
  }

  #hasRoom({ input }: FlowTask): boolean {
    const { tasks, bytes } = this.#unacknowledged;
    if (tasks > 0 && bytes + (input?.bytes.length ?? 0) > MAX_UNACKNOWLEDGED_BYTES) return false;
    // A flush must not wait for tasks to run, and the inputs are in memory either way.
    if (this.#flushed) return true;
    const { reopened, backlog, maxPendingTasks } = this.#settings;
    return (reopened ? tasks : this.#pending.size + backlog()) < maxPendingTasks;
  }

  #admit(task: FlowTask): void {
    const { type, bytes } = task.input as Serialized;
    const id = this.#hub.newId();
    task.queued = undefined;
    task.onAdmitted?.();
    if (this.#hub.native.sessionSend(this.#settings.session, id, task.tag, type, bytes, bytes.length) < 0) {
      task.onEnded({
        taskId: "",
        source: 0,
        error: new SendError(`Cannot send the task: ${this.#hub.native.error()}`),
      });
      return;
    }
    this.#unacknowledged.tasks++;
    this.#unacknowledged.bytes += bytes.length;
    this.adopt(id, task);
  }

  readonly #onEvent = (event: ShimEvent): void => {
    const {
      kind,
      id,
      texts: [taskId = ""],
    } = event;
    const task = this.#pending.get(id) as FlowTask;
    if (task.input) {
      this.#unacknowledged.tasks--;
      this.#unacknowledged.bytes -= task.input.bytes.length;
      task.input = undefined;
      if (kind !== EventKind.failed) task.onAccepted?.(taskId);
    }
    if (kind !== EventKind.taskSent || this.#settings.collectLater) {
      this.#pending.delete(id);
      this.#hub.forget(id);
    }
    if (kind === EventKind.taskDone) task.onEnded({ taskId, source: id });
    else if (kind === EventKind.taskFailed)
      task.onEnded({ taskId, source: 0, error: errorFrom(event, TaskFailedError) });
    else if (kind === EventKind.failed)
      task.onEnded({ taskId, source: 0, error: errorFrom(event, SendError, "Cannot send the task") });
    if (kind === EventKind.taskDone || kind === EventKind.taskFailed) this.#settings.onResult();
    this.advance();
  };
}
