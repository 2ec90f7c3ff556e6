import { LRUCache } from "lru-cache";
import { type Attempt, isOnGrid, type Task } from "../../dispatch/core/task.js";
import type { DispatchEvent, TaskEnded } from "../../dispatch/events.js";
import type { Printed } from "../../protocol/envelope.js";
import { Condition } from "../../support/condition.js";
import { ignore } from "../../support/waits.js";
import { OutputTail, OutputTails } from "./output-tails.js";
import {
  type ShownState,
  type TaskDetail,
  type TaskFilter,
  type TaskList,
  type TaskOutput,
  type TaskRow,
  UNFINISHED_STATES,
} from "./queries.js";
import {
  detailOf,
  endedDetailOf,
  filteredOf,
  isRunning,
  matcherOf,
  type RowContext,
  rowOf,
  stateOf,
} from "./rows.js";

export const KEEP_FAILED_MS = 3_600_000;
/** Others are kept so that whoever was watching one sees its end. */
export const KEEP_OTHERS_MS = 300_000;
/** In characters, for each of the two. A task counts for some besides its output. */
export const MAX_ENDED_SIZE = 2 ** 23;
const ENDED_TASK_SIZE = 2048;
const MAX_FOUND = 10;
const LONGEST_WAIT_MS = 5000;

interface Ended {
  detail: TaskDetail;
  tail: OutputTail | undefined;
  submittedAt: number;
  endedAt: number;
}

const endedTasks = (): LRUCache<string, Ended> =>
  new LRUCache({
    maxSize: MAX_ENDED_SIZE,
    sizeCalculation: ({ tail, detail }) => ENDED_TASK_SIZE + (tail?.size ?? 0) + (detail.error?.length ?? 0),
  });

/** Finds the tasks that are unfinished or have lately ended, and their output. */
export class TaskIndex {
  readonly #context: () => RowContext;
  readonly #unfinished = new Map<string, Task>();
  /** Those that a host has reported, until they leave the grid. */
  readonly #started = new Set<Task>();
  readonly #outputs = new Map<Task, { tail: OutputTail; attempt: Attempt }>();
  readonly #tails = new OutputTails();
  readonly #failed = endedTasks();
  readonly #others = endedTasks();
  /** For each task that somebody follows. */
  readonly #followed = new Map<string, { changed: Condition; readers: number }>();

  constructor(context: () => RowContext) {
    this.#context = context;
  }

  observe(event: DispatchEvent): void {
    if (event.type === "transition") {
      const { task, from, to } = event;
      if (from === "new") this.#unfinished.set(task.id, task);
      else if (to === "forgotten") this.#forget(task);
      if (isOnGrid(from) && !isOnGrid(to)) this.#started.delete(task);
    } else if (event.type === "task-started") this.#started.add(event.task);
    else if (event.type === "task-output") this.#onOutput(event.task, event.attempt, event.printed);
    else if (event.type === "task-ended") this.#onEnded(event);
  }

  unfinished(id: string): Task | undefined {
    return this.#unfinished.get(id);
  }

  running(): Task[] {
    return [...this.#started].filter(isRunning);
  }

  /** Forgets ended tasks that have been kept for long enough. */
  expire(now: number): void {
    for (const [ended, keepMs] of [
      [this.#failed, KEEP_FAILED_MS],
      [this.#others, KEEP_OTHERS_MS],
    ] as const)
      while (now - (ended.rvalues().next().value?.endedAt ?? now) > keepMs) ended.pop();
  }

  list(filter: TaskFilter): Omit<TaskList, "unbatched"> {
    const context = this.#context();
    const states = new Set<ShownState>(filter.states ?? UNFINISHED_STATES);
    const matches = matcherOf(filter);
    const found: { row: TaskRow; submittedAt: number }[] = [];
    let total = 0;
    // These come nearly in order, so rows past the limit need not be kept.
    for (const task of this.#unfinished.values()) {
      const state = stateOf(task, context.hasLink);
      if (states.has(state) && matches(filteredOf(task, state, context)) && total++ < filter.limit)
        found.push({ row: rowOf(task, context), submittedAt: task.submittedAt });
    }
    for (const { detail, submittedAt } of this.#ended()) {
      const { attempts: _, error: __, ...row } = detail;
      if (!states.has(row.state) || !matches(row)) continue;
      total++;
      found.push({ row: { ...row, ageMs: Math.round(context.now - submittedAt) }, submittedAt });
    }
    found.sort((a, b) => a.submittedAt - b.submittedAt);
    return { tasks: found.slice(0, filter.limit).map(({ row }) => row), total };
  }

  find(prefix: string): TaskDetail[] {
    const context = this.#context();
    const whole = this.#unfinished.get(prefix);
    if (whole) return [detailOf(whole, context)];
    const found: TaskDetail[] = [];
    for (const [id, task] of this.#unfinished)
      if (id.startsWith(prefix) && found.push(detailOf(task, context)) === MAX_FOUND) break;
    for (const { detail, submittedAt } of this.#ended())
      if (detail.id.startsWith(prefix))
        found.push({ ...detail, ageMs: Math.round(context.now - submittedAt) });
    return found.slice(0, MAX_FOUND);
  }

  async output(id: string, from: number, waits: boolean): Promise<TaskOutput | null> {
    const task = this.#unfinished.get(id);
    if (!waits || !task || (this.#outputs.get(task)?.tail.end ?? 0) > from) return this.#read(id, from);
    const followed = this.#followed.get(id) ?? { changed: new Condition("output"), readers: 0 };
    this.#followed.set(id, followed);
    followed.readers++;
    await followed.changed.wait({ timeoutMs: LONGEST_WAIT_MS }).catch(ignore);
    if (--followed.readers === 0) this.#followed.delete(id);
    return this.#read(id, from);
  }

  #read(id: string, from: number): TaskOutput | null {
    const task = this.#unfinished.get(id);
    const ended = this.#failed.peek(id) ?? this.#others.peek(id);
    const state = task ? stateOf(task, this.#context().hasLink) : ended?.detail.state;
    const tail = (task && this.#outputs.get(task)?.tail) ?? ended?.tail ?? new OutputTail();
    return state ? { ...tail.read(from), state } : null;
  }

  /** A task that has come again is shown as it is now. */
  #ended(): Ended[] {
    const all = [...this.#failed.rvalues(), ...this.#others.rvalues()] as Ended[];
    return all.filter(({ detail }) => !this.#unfinished.has(detail.id));
  }

  #onOutput(task: Task, attempt: Attempt, printed: Printed): void {
    const output = this.#outputs.get(task) ?? { tail: new OutputTail(), attempt };
    const { tail } = output;
    if (output.attempt !== attempt) {
      const note = `[soam-bridge: the task has started again, on ${attempt.host}]\n`;
      this.#tails.add(tail, [["stderr", tail.endsLine ? note : `\n${note}`]]);
    }
    output.attempt = attempt;
    this.#outputs.set(task, output);
    this.#tails.add(tail, printed);
    this.#followed.get(task.id)?.changed.notify();
  }

  #onEnded(ended: TaskEnded): void {
    const { task, status, at } = ended;
    const tail = this.#outputs.get(task)?.tail;
    // Nobody can have been watching a quick task that printed nothing.
    const isSeen = tail || this.#followed.has(task.id) || at - task.submittedAt >= 1000;
    if (status !== "failed" && !isSeen) return;
    const [kept, other] = status === "failed" ? [this.#failed, this.#others] : [this.#others, this.#failed];
    other.delete(task.id);
    const detail = endedDetailOf(ended, this.#context());
    kept.set(task.id, { detail, tail, submittedAt: task.submittedAt, endedAt: at });
  }

  #forget(task: Task): void {
    this.#unfinished.delete(task.id);
    this.#followed.get(task.id)?.changed.notify();
    const output = this.#outputs.get(task);
    if (!output) return;
    this.#tails.remove(output.tail);
    this.#outputs.delete(task);
  }
}
