import { TimeoutError } from "../../errors.js";
import type { Attempts } from "./attempts.js";
import type { Fitting } from "./fitting.js";
import type { Lane } from "./lane.js";
import type { Lanes } from "./lanes.js";
import type { Nesting } from "./nesting.js";
import type { Placement } from "./placement.js";
import type { Retirement } from "./retirement.js";
import { BUDGET_SHARES } from "./settings.js";
import type { CoreState } from "./state.js";
import { roomFor } from "./steering.js";
import type { FetchResult } from "./stimuli.js";
import { isValid, sizeOfWork, type Task, type Ticket } from "./task.js";

/** Past this many tasks that wait for an input, no more start. */
export const MAX_AWAITING_INPUT = 10_000;
const LOOK_AGAIN_MS = 1000;
/** The range of what a first fetch may take of each input. It follows the sizes of recent ones. */
export const LEAST_FIRST_BYTES = 128 * 1024;
const MOST_FIRST_BYTES = 4 * 2 ** 20;

interface Rules<Job> {
  lanes: Lanes<Job>;
  attempts: Attempts<Job>;
  retirement: Retirement<Job>;
  placement: Placement<Job>;
  fitting: Fitting<Job>;
  nesting: Nesting<Job>;
}

/** What a task that has not been sent is waiting for. */
export type Obstacle =
  "scheduler" | "grid" | "drain" | "input" | "memory" | "gpus" | "cores" | "turn" | "slot";

/** Takes tasks from the queue to the grid, as fast as slots and memory allow. */
export class Admission<Job> {
  isDraining = false;
  readonly #state: CoreState<Job>;
  readonly #rules: Rules<Job>;
  readonly #maxInTransit: number;
  /** A large input's size is unknown until it comes, so only one task at a time may fetch such. */
  #wholeFetch: Ticket<Job> | undefined;
  #firstBytes = LEAST_FIRST_BYTES;
  #turns = 0;

  constructor(state: CoreState<Job>, rules: Rules<Job>) {
    this.#state = state;
    this.#rules = rules;
    this.#maxInTransit = state.settings.budgetBytes * BUDGET_SHARES.inTransit;
  }

  /** Moves every task that can move. One that is larger than the budget goes alone. */
  advance(): void {
    const { table, results } = this.#state;
    if (!results.isAttached) return;
    this.#sendReady();
    const large = table.byState["awaiting-memory"];
    if (large.size > 0 && table.heldBytes < this.#maxInTransit && !this.#isFetchingWhole)
      this.#wholeFetch = this.#fetch(first(large), true);
    for (let task = this.#next(); task; task = this.#next()) {
      task.needsClass.lastTurn = ++this.#turns;
      if (task.work) this.#makeReady(task, sizeOfWork(task.work));
      else this.#fetch(task, false);
      this.#borrow(task);
      this.#sendReady();
    }
  }

  onFetched(task: Task<Job>, fetched: FetchResult): void {
    const { settings, step, table, results } = this.#state;
    if (fetched.status === "fetched") {
      task.work = fetched.work;
      task.missingSince = undefined;
      // For inputs that are large anyway, a larger first fetch would only be wasted.
      const wanted = (2 * fetched.bytes) / task.inputCount;
      const suited = wanted <= 2 * MOST_FIRST_BYTES ? Math.min(wanted, MOST_FIRST_BYTES) : 0;
      this.#firstBytes = Math.ceil(Math.max(suited, this.#firstBytes / 2, LEAST_FIRST_BYTES));
      this.#makeReady(task, fetched.bytes);
    } else if (fetched.status === "large") table.move(task, "awaiting-memory");
    else if (fetched.status === "failed") results.fail(task, fetched.error);
    else {
      task.missingSince ??= step.now;
      if (step.now - task.missingSince < settings.inputTimeoutMs) table.move(task, "awaiting-input");
      else {
        const message = `The input ${fetched.inputId} did not arrive in storage within ${settings.inputTimeoutMs / 1000} s. Submit the task again.`;
        results.fail(task, new TimeoutError(message));
      }
    }
  }

  /** Queues again the tasks that have waited a while for a missing input. */
  retryMissing(): void {
    const { step, table } = this.#state;
    for (const task of table.byState["awaiting-input"]) {
      if (step.now - task.since < LOOK_AGAIN_MS) break;
      table.move(task, "queued");
    }
  }

  obstacleTo({ state, needs, needsClass, owner, missingSince }: Task<Job>): Obstacle {
    const { table, results } = this.#state;
    if (!results.isAttached) return "scheduler";
    if (state === "fetching" || missingSince !== undefined) return "input";
    if (state === "awaiting-memory") return "memory";
    if (!this.#rules.lanes.openFor(table.ordinary)) return "grid";
    if (this.isDraining && state === "queued") return "drain";
    if (!this.#hasMemory) return "memory";
    if (needs.gpus > 0) return "gpus";
    if (needs.cores > 1) return "cores";
    return state === "queued" && needsClass.queue.next?.owner !== owner ? "turn" : "slot";
  }

  get #isFetchingWhole(): boolean {
    return this.#wholeFetch !== undefined && isValid(this.#wholeFetch);
  }

  get #hasMemory(): boolean {
    const { table, concurrency } = this.#state;
    // Otherwise results would pile up here when the store is slower than the grid.
    return table.heldBytes < this.#maxInTransit && table.byState.answering.size <= concurrency.limit;
  }

  #next(): Task<Job> | undefined {
    const { table } = this.#state;
    if (table.queued === 0 || !this.#hasMemory || table.byState["awaiting-input"].size >= MAX_AWAITING_INPUT)
      return undefined;
    let best: Task<Job> | undefined;
    for (const { queue } of table.classes.values()) {
      const task = queue.next;
      if (task && (!best || isBefore(task, best)) && this.#hasPlaceFor(task)) best = task;
    }
    return best;
  }

  #hasPlaceFor(task: Task<Job>): boolean {
    const { settings, table, concurrency } = this.#state;
    const { lanes, placement, fitting, nesting } = this.#rules;
    const { priority, needsClass } = task;
    const hasSlot =
      table.withSlots < roomFor(priority, concurrency.totalLimit, settings.nestedDepth) &&
      needsClass.withSlots + table.superseded.size < concurrency.limit &&
      !placement.isPaused &&
      lanes.openFor(needsClass) !== undefined &&
      fitting.hasRoomIn(needsClass);
    return (
      (hasSlot || nesting.lenderFor(task) !== undefined) && (!this.isDraining || this.#mayBeChild(priority))
    );
  }

  /** A slot that a parent lends is idle, so it is used before one of the grid's. */
  #borrow(task: Task<Job>): void {
    const lender = task.isLent ? undefined : this.#rules.nesting.lenderFor(task);
    if (lender) this.#state.table.lend(task, lender);
  }

  /** A parent cannot finish without its children, and a child's priority is above its parent's. */
  #mayBeChild(priority: number): boolean {
    return priority > 0 && [...this.#state.table.byState.sent].some((task) => task.priority < priority);
  }

  #fetch(task: Task<Job>, whole: boolean): Ticket<Job> {
    const { settings, step, table, results } = this.#state;
    table.move(task, "fetching");
    table.hold(task, task.inputCount * this.#firstBytes);
    const cacheBytes = settings.budgetBytes - this.#maxInTransit - results.recent.calculatedSize;
    const ticket = table.newTicket(task);
    // A child may be lent to an interpreter that has none of its inputs.
    const policy =
      task.miss || task.priority > 0 ? undefined : this.#rules.lanes.openFor(task.needsClass)?.policy;
    const isOnHosts = (id: string): boolean => policy?.hasSent(id) ?? false;
    step.emit({
      type: "fetch",
      ticket,
      limits: { maxBytes: this.#firstBytes, whole, cacheBytes, isOnHosts },
    });
    return ticket;
  }

  #makeReady(task: Task<Job>, bytes: number): void {
    this.#state.table.move(task, "ready");
    this.#state.table.hold(task, bytes);
  }

  #sendReady(): void {
    const { table } = this.#state;
    const { lanes, attempts, retirement } = this.#rules;
    for (const task of table.byState.ready) {
      if (table.unacceptedBytes >= this.#maxInTransit) return;
      this.#borrow(task);
      if (task.isLent) this.#sendToLender(task);
      else {
        const lane = lanes.openFor(task.needsClass);
        if (lane) retirement.beforeSend(lane);
        if (lane?.state === "open") attempts.send(task, lane);
      }
    }
  }

  /** The lender may have ended, or lost its link, while the inputs were fetched. */
  #sendToLender(task: Task<Job>): void {
    const { settings, table } = this.#state;
    const { peer } = task;
    if (peer && peer.tasks.size > 1) this.#rules.attempts.send(task, peer.lane as Lane);
    else {
      if (settings.hasStore) task.work = undefined;
      table.move(task, "queued");
    }
  }
}

/** The deeper goes first, and then the class that has fewer places, and then the one that has waited longer. */
function isBefore({ priority, needsClass: own }: Task, { priority: other, needsClass: its }: Task): boolean {
  return (other - priority || own.withSlots - its.withSlots || own.lastTurn - its.lastTurn) < 0;
}

function first<T>(set: Set<T>): T {
  return set.values().next().value as T;
}
