// Which tasks the bridge holds, and what it owes the scheduler for each. No I/O happens here.
import { LRUCache } from "lru-cache";
import { type Node, Yallist } from "yallist";
import type { Printed, Usage } from "../protocol/envelope.js";
import type { CancelAnswer, Task } from "../scaler/messages.js";
import type { Storable } from "../scaler/object-store.js";
import { Withdrawal } from "../support/withdrawal.js";
import type { Journey } from "./trail.js";

export interface Outcome {
  ok: boolean;
  usage: Usage;
  printed: Printed;
  result: Storable;
}

/** One try at a task. Its signal fires once nobody wants what comes of it. */
export interface Attempt {
  readonly task: Task;
  /** The task's id in hex. */
  readonly key: string;
  readonly signal: Withdrawal;
  readonly journey: Journey;
  /** How often it has been put back, by why. */
  readonly setbacks: { missingInput: number; lostSession: number };
}

interface Entry {
  task: Task;
  key: string;
  state: "queued" | "fetching" | "onGrid" | "finished";
  /** False from leaving the scheduler until it sends the task again. */
  owed: boolean;
  setbacks: Attempt["setbacks"];
  journey: Journey;
  place: Node<Entry> | undefined;
  attempt: Withdrawal | undefined;
  outcome: Outcome | undefined;
}

export class Ledger {
  readonly #entries = new Map<string, Entry>();
  /** By priority, the highest first. None is empty. */
  #queues: { priority: number; entries: Yallist<Entry> }[] = [];
  #queued = 0;
  #unowed = 0;
  /** Finished, and not yet taken for answering. */
  readonly #finished = new Set<Entry>();
  /** Scaler replays nothing, so a result that was sent may not have arrived, and its task may come again. */
  readonly #recent = new LRUCache<string, Outcome>({
    max: 20_000,
    maxSize: 256 * 2 ** 20,
    sizeCalculation: ({ result, printed }) =>
      printed.reduce((sum, [, text]) => sum + text.length, result.length + 1),
  });

  get queued(): number {
    return this.#queued;
  }

  /** Tasks that are out of the queue and still owed an answer. */
  get started(): number {
    return this.#entries.size - this.#queued - this.#unowed;
  }

  /** That of the task that would start next. */
  get nextPriority(): number | undefined {
    return this.#queues[0]?.priority;
  }

  /** A task that comes again gets the one answer of its first run. */
  add(task: Task, received = Date.now()): void {
    const key = keyOf(task.id);
    const known = this.#entries.get(key);
    if (known) {
      if (!known.owed) this.#unowed--;
      known.owed = true;
      return;
    }
    const entry: Entry = {
      task,
      key,
      state: "queued",
      owed: true,
      setbacks: { missingInput: 0, lostSession: 0 },
      journey: { received, attempts: 0 },
      place: undefined,
      attempt: undefined,
      outcome: undefined,
    };
    this.#entries.set(key, entry);
    const outcome = this.#recent.get(key);
    if (outcome) this.#finish(entry, outcome);
    else this.#enqueue(entry, "push");
  }

  start(): Attempt | undefined {
    const entry = this.#queues[0]?.entries.head?.value;
    if (!entry) return undefined;
    this.#dequeue(entry);
    entry.state = "fetching";
    return this.#newAttempt(entry);
  }

  /** From here on the task counts as running, and only a forced cancel takes it back. */
  markOnGrid(attempt: Attempt): void {
    attempt.signal.throwIfAborted();
    (this.#entryOf(attempt) as Entry).state = "onGrid";
  }

  /** The task did not run, or its result was lost. It goes first among its priority. */
  putBack(attempt: Attempt): void {
    const entry = this.#entryOf(attempt);
    if (entry?.owed) this.#enqueue(entry, "unshift");
    else if (entry) this.#remove(entry);
  }

  finish(attempt: Attempt, outcome: Outcome): void {
    const entry = this.#entryOf(attempt);
    if (entry) this.#finish(entry, outcome);
  }

  /** Follow it with `answered`, or with `finish` to try again. */
  takeFinished(): { attempt: Attempt; outcome: Outcome } | undefined {
    if (this.#finished.size === 0) return undefined;
    const entry = this.#finished.values().next().value as Entry;
    this.#finished.delete(entry);
    return { attempt: this.#newAttempt(entry), outcome: entry.outcome as Outcome };
  }

  /** Returns whether the result is still wanted. If so, the caller must send it at once. */
  answered(attempt: Attempt, outcome: Outcome): boolean {
    const entry = this.#entryOf(attempt);
    if (!entry) return false;
    this.#remove(entry);
    this.#recent.set(entry.key, outcome);
    return true;
  }

  /** A task that the bridge holds, and has not sent to the grid or seen end. Any other is logged as it ends. */
  unsent(taskId: Buffer): Pick<Attempt, "task" | "journey"> | undefined {
    const entry = this.#entries.get(keyOf(taskId));
    return entry?.state === "queued" || entry?.state === "fetching" ? entry : undefined;
  }

  cancel(taskId: Buffer, force: boolean): CancelAnswer {
    const entry = this.#entries.get(keyOf(taskId));
    // The scheduler drops a result that crossed a cancel of the client's, and only "canceled" then frees its
    // place. If the cancel was for balance, the result has ended the task, and any answer is ignored.
    if (!entry) return this.#recent.has(keyOf(taskId)) ? "canceled" : "notFound";
    if (!force && (entry.state === "onGrid" || entry.state === "finished")) return "failed";
    this.#remove(entry);
    return "canceled";
  }

  /** The scheduler has taken every task back. Work that was done, or is being done, is kept for their return. */
  handBack(): void {
    for (const entry of this.#entries.values()) {
      if (entry.state === "finished") this.#recent.set(entry.key, entry.outcome as Outcome);
      if (entry.state !== "onGrid") this.#remove(entry);
      else if (entry.owed) {
        entry.owed = false;
        this.#unowed++;
      }
    }
  }

  #entryOf({ key, signal }: Attempt): Entry | undefined {
    return signal.aborted ? undefined : this.#entries.get(key);
  }

  #newAttempt(entry: Entry): Attempt {
    entry.attempt = new Withdrawal();
    return {
      task: entry.task,
      key: entry.key,
      signal: entry.attempt,
      setbacks: entry.setbacks,
      journey: entry.journey,
    };
  }

  #finish(entry: Entry, outcome: Outcome): void {
    entry.state = "finished";
    entry.outcome = outcome;
    entry.attempt = undefined;
    if (entry.owed) this.#finished.add(entry);
    else {
      this.#remove(entry);
      this.#recent.set(entry.key, outcome);
    }
  }

  #enqueue(entry: Entry, end: "push" | "unshift"): void {
    const { priority } = entry.task;
    let queue = this.#queues.find((each) => each.priority === priority);
    if (!queue) {
      queue = { priority, entries: new Yallist() };
      this.#queues = [...this.#queues, queue].sort((a, b) => b.priority - a.priority);
    }
    queue.entries[end](entry);
    entry.state = "queued";
    entry.attempt = undefined;
    entry.place = end === "push" ? queue.entries.tail : queue.entries.head;
    this.#queued++;
  }

  #dequeue(entry: Entry): void {
    const entries = entry.place?.list;
    if (!entry.place || !entries) return;
    entries.removeNode(entry.place);
    entry.place = undefined;
    this.#queued--;
    if (entries.length === 0) this.#queues = this.#queues.filter((each) => each.entries !== entries);
  }

  #remove(entry: Entry): void {
    this.#dequeue(entry);
    this.#finished.delete(entry);
    this.#entries.delete(entry.key);
    if (!entry.owed) this.#unowed--;
    entry.attempt?.abort();
  }
}

function keyOf(taskId: Buffer): string {
  return taskId.toString("hex");
}
