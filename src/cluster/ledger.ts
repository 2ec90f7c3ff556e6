// Which tasks the bridge holds, and what it owes the scheduler for each. No I/O happens here.
import { LRUCache } from "lru-cache";
import { type Node, Yallist } from "yallist";
import type { CancelAnswer, Task } from "../scaler/messages.js";

/** A task that has left the queue. Its signal fires if it is cancelled. */
export interface Started {
  readonly task: Task;
  readonly signal: AbortSignal;
}

interface Entry {
  task: Task;
  queued: Node<Entry> | undefined;
  cancellation: AbortController | undefined;
  onGrid: boolean;
}

export class Ledger {
  readonly #entries = new Map<string, Entry>();
  readonly #queue = new Yallist<Entry>();
  readonly #answered = new LRUCache<string, true>({ max: 10_000 });

  get queued(): number {
    return this.#queue.length;
  }

  /** Tasks that are out of the queue and still owed an answer. */
  get started(): number {
    return this.#entries.size - this.#queue.length;
  }

  /** A scheduler that had written this worker off may send a task again. One answer serves both. */
  add(task: Task): void {
    if (this.#entries.has(keyOf(task.id))) return;
    const entry: Entry = { task, queued: undefined, cancellation: undefined, onGrid: false };
    this.#queue.push(entry);
    entry.queued = this.#queue.tail;
    this.#entries.set(keyOf(task.id), entry);
  }

  start(): Started | undefined {
    const entry = this.#queue.shift();
    if (!entry) return undefined;
    entry.queued = undefined;
    entry.cancellation = new AbortController();
    return { task: entry.task, signal: entry.cancellation.signal };
  }

  /** From here on the task counts as running, and only a forced cancel takes it back. */
  markOnGrid({ task, signal }: Started): void {
    signal.throwIfAborted();
    (this.#entries.get(keyOf(task.id)) as Entry).onGrid = true;
  }

  /** Returns whether the result is still wanted. If so, the caller must send it at once. */
  finish({ task, signal }: Started): boolean {
    if (signal.aborted) return false;
    this.#entries.delete(keyOf(task.id));
    this.#answered.set(keyOf(task.id), true);
    return true;
  }

  cancel(taskId: Buffer, force: boolean): CancelAnswer {
    const key = keyOf(taskId);
    const entry = this.#entries.get(key);
    // The scheduler drops a result that crossed a client's cancel. Only "canceled" then frees its place.
    if (!entry) return force && this.#answered.has(key) ? "canceled" : "notFound";
    if (entry.onGrid && !force) return "failed";
    if (entry.queued) this.#queue.removeNode(entry.queued);
    entry.cancellation?.abort();
    this.#entries.delete(key);
    return "canceled";
  }
}

function keyOf(taskId: Buffer): string {
  return taskId.toString("hex");
}
