import { LRUCache } from "lru-cache";
import type { SoamError } from "../../errors.js";
import { deathOf } from "../../protocol/death.js";
import { NO_USAGE } from "../../protocol/envelope.js";
import { causeOf } from "../causes.js";
import type { TaskEnded } from "../events.js";
import type { Ran } from "../replies.js";
import { BUDGET_SHARES, type CoreSettings } from "./settings.js";
import type { Step } from "./stimuli.js";
import { type Result, sizeOfResult, type Task } from "./task.js";
import type { TaskTable } from "./task-table.js";

export const MAX_RECENT_RESULTS = 20_000;
const NOTHING = Buffer.alloc(0);

/** Ends tasks, and takes each result to its owner exactly once. */
export class Results<Job> {
  /** Scaler replays nothing, so an answer that was sent may not have arrived, and its task may come again. */
  readonly recent: LRUCache<string, Result>;
  readonly #hasStore: boolean;
  readonly #table: TaskTable<Job>;
  readonly #step: Step<Job>;
  #isAttached: boolean;

  constructor({ hasStore, budgetBytes }: CoreSettings, table: TaskTable<Job>, step: Step<Job>) {
    this.#hasStore = hasStore;
    this.#isAttached = !hasStore;
    this.#table = table;
    this.#step = step;
    this.recent = new LRUCache({
      max: hasStore ? MAX_RECENT_RESULTS : 1,
      maxSize: Math.ceil(budgetBytes * BUDGET_SHARES.recentResults),
      sizeCalculation: (result) => sizeOfResult(result) + 1,
    });
  }

  /** Whether the store, if there is one, can be reached. */
  get isAttached(): boolean {
    return this.#isAttached;
  }

  attach(): void {
    this.#isAttached = true;
    for (const task of this.#table.byState.answering) this.#store(task);
  }

  /** Results that were not yet answered are kept for their tasks' return. */
  detach(): void {
    this.#isAttached = false;
    for (const task of this.#table.byState.answering) this.#keep(task, task.result as Result);
  }

  /** The task has its result, and will not run again. */
  end(task: Task<Job>, result: Result): void {
    const { ran, error } = result;
    if (task.failures.length > 1 && !result.ok) nameHosts(result, task.failures);
    const usage = ran && (ran.results[0].usage ?? { ...NO_USAGE, runMs: ran.runMs });
    if (task.state === "abandoned") this.drop(task, usage);
    else {
      const cause = result.ok ? undefined : causeOf(result, task.kind);
      this.#reportEnd(task, result.ok ? "succeeded" : "failed", { usage, cause, error, ran });
      if (task.state === "unclaimed") this.#keep(task, result);
      else this.answer(task, result);
    }
  }

  /** The task cannot be run, and another attempt would fare no better. */
  fail(task: Task<Job>, error: SoamError): void {
    this.end(task, { ok: false, error });
  }

  /** Forgets a task that nobody wants, and that is not on the grid or has just left it. */
  drop(task: Task<Job>, usage?: TaskEnded["usage"]): void {
    this.#reportEnd(task, "canceled", { usage });
    this.#table.move(task, "forgotten");
  }

  reportGone(task: Task<Job>): void {
    this.#step.report({ type: "task-canceled", task });
    this.#reportEnd(task, "canceled", {});
  }

  /** Starts to give the task's owner this result. */
  answer(task: Task<Job>, result: Result): void {
    task.result = result;
    task.work = undefined;
    this.#table.move(task, "answering");
    if (!this.#hasStore) this.#sendAnswer(task, result);
    else {
      this.#table.hold(task, sizeOfResult(result));
      if (this.#isAttached) this.#store(task);
    }
  }

  onStored(task: Task<Job>, storedAs: string, isDurable: boolean): void {
    const result = task.result as Result;
    const stored = Object.assign({}, result, { storedAs });
    this.recent.set(task.id, isDurable ? withoutOutputs(stored) : result);
    this.#sendAnswer(task, stored);
  }

  #keep(task: Task<Job>, result: Result): void {
    this.recent.set(task.id, result);
    this.#table.move(task, "forgotten");
  }

  #store(task: Task<Job>): void {
    this.#step.emit({ type: "store", ticket: this.#table.newTicket(task), result: task.result as Result });
  }

  #sendAnswer(task: Task<Job>, result: Result): void {
    this.#table.move(task, "forgotten");
    this.#step.emit({ type: "answer", task, result });
    this.#step.report({ type: "task-answered", task, ok: result.ok });
  }

  #reportEnd(
    task: Task<Job>,
    status: TaskEnded["status"],
    { usage, cause, error, ran }: Pick<TaskEnded, "usage" | "cause" | "error" | "ran">,
  ): void {
    const attempt = task.attempts.at(-1);
    this.#step.report({
      type: "task-ended",
      task,
      at: this.#step.now,
      status,
      attempt,
      usage,
      cause,
      error,
      ran,
    });
  }
}

/** Where the words are ours, they say that other hosts did no better. */
function nameHosts({ ran, error }: Result, failures: Task["failures"]): void {
  const worded = ran ? ran.results[0].fault : deathOf(error) && error;
  if (worded) worded.message += `\nIt failed on each of ${failures.map(({ host }) => host).join(", ")}.`;
}

function withoutOutputs(result: Result): Result {
  if (!result.ran) return result;
  const results = result.ran.results.map((each) => ({ ...each, output: NOTHING }));
  return { ...result, ran: { ...result.ran, results: results as Ran["results"] } };
}
