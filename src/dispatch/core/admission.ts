import { TimeoutError } from "../../errors.js";
import type { Attempts } from "./attempts.js";
import type { Lanes } from "./lanes.js";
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

/** Takes tasks from the queue to the grid, as fast as slots and memory allow. */
export class Admission<Job> {
  isDraining = false;
  readonly #state: CoreState<Job>;
  readonly #lanes: Lanes<Job>;
  readonly #attempts: Attempts<Job>;
  readonly #retirement: Retirement<Job>;
  readonly #maxInTransit: number;
  /** A large input's size is unknown until it comes, so only one task at a time may fetch such. */
  #wholeFetch: Ticket<Job> | undefined;
  #firstBytes = LEAST_FIRST_BYTES;

  constructor(
    state: CoreState<Job>,
    lanes: Lanes<Job>,
    attempts: Attempts<Job>,
    retirement: Retirement<Job>,
  ) {
    this.#state = state;
    this.#lanes = lanes;
    this.#attempts = attempts;
    this.#retirement = retirement;
    this.#maxInTransit = state.settings.budgetBytes * BUDGET_SHARES.inTransit;
  }

  /** Moves every task that can move. One that is larger than the budget goes alone. */
  advance(): void {
    const { table, results } = this.#state;
    if (!results.isAttached || !this.#lanes.open) return;
    this.#sendReady();
    const large = table.byState["awaiting-memory"];
    if (large.size > 0 && table.heldBytes < this.#maxInTransit && !this.#isFetchingWhole)
      this.#wholeFetch = this.#fetch(first(large), true);
    for (let task = table.queue.next; task && this.#hasRoomFor(task); task = table.queue.next) {
      if (task.work) this.#makeReady(task, sizeOfWork(task.work));
      else this.#fetch(task, false);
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

  get #isFetchingWhole(): boolean {
    return this.#wholeFetch !== undefined && isValid(this.#wholeFetch);
  }

  #hasRoomFor({ priority }: Task<Job>): boolean {
    const { settings, table, concurrency } = this.#state;
    const { limit } = concurrency;
    return (
      table.withSlots < roomFor(priority, limit, settings.nestedDepth) &&
      table.heldBytes < this.#maxInTransit &&
      // Otherwise results would pile up here when the store is slower than the grid.
      table.byState.answering.size <= limit &&
      table.byState["awaiting-input"].size < MAX_AWAITING_INPUT &&
      (!this.isDraining || this.#mayBeChild(priority))
    );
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
    const policy = task.miss ? undefined : this.#lanes.open?.policy;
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
    const { ready } = table.byState;
    while (ready.size > 0 && table.unacceptedBytes < this.#maxInTransit) {
      this.#retirement.beforeSend();
      if (!this.#lanes.open) return;
      this.#attempts.send(first(ready), this.#lanes.open);
    }
  }
}

function first<T>(set: Set<T>): T {
  return set.values().next().value as T;
}
