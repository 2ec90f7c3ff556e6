import { hasCode, messageOf, SoamError } from "../../errors.js";
import type { InputRef } from "../../protocol/envelope.js";
import { type Input, MAX_MISSES } from "../input-policy.js";
import { errorOfReply, type OpenedReply, ranOf } from "../replies.js";
import type { Lane } from "./lane.js";
import type { CoreState } from "./state.js";
import type { Attempt, Task, Work } from "./task.js";

/** A task that has been on the grid each time that its session ended may be the cause. */
export const MAX_LOST_SESSIONS = 10;
export const MAX_KEPT_ATTEMPTS = 16;

/** Sends tasks to the grid, and decides what each reply means. Only a fault of a task's own fails it. */
export class Attempts<Job> {
  readonly #state: CoreState<Job>;

  constructor(state: CoreState<Job>) {
    this.#state = state;
  }

  send(task: Task<Job>, lane: Lane): void {
    const { settings, step, table, watch } = this.#state;
    const { calls, settings: callSettings } = task.work as Work;
    const inputs = calls.length === 1 ? (calls[0] as Input[]) : calls.flat();
    const plan =
      task.miss?.lane === lane.id ? lane.policy.afterMiss(inputs, task.miss) : lane.policy.first(inputs);
    if (task.miss?.lane !== lane.id) task.miss = undefined;
    // Inputs that can be fetched again are not held while the task runs, so memory does not limit the grid's size.
    if (settings.hasStore) task.work = undefined;

    if (table.onGrid === 0) watch.onFirstSent(step.now);
    task.lane = lane;
    table.move(task, "sent");
    let bytes = 0;
    for (const blob of plan.blobs) bytes += blob.length;
    table.hold(task, bytes);
    const inputIds: string[] = [];
    for (const { id } of plan.inputs) if (id !== undefined) inputIds.push(id);
    const attempt: Attempt = {
      sessionId: lane.sessionId,
      codeVersion: lane.codeVersion,
      sentAt: step.now,
      inFlight: table.onGrid,
      order: plan.order,
      inputIds,
      gridTaskId: undefined,
      host: undefined,
      instance: undefined,
    };
    task.attempts =
      task.attemptCount++ === 0 ? [attempt] : [...task.attempts, attempt].slice(-MAX_KEPT_ATTEMPTS);
    const request = { op: "run" as const, calls: splitLike(calls, plan.inputs), ...callSettings };
    step.emit({ type: "send", ticket: table.newTicket(task), lane: lane.id, request, blobs: plan.blobs });
  }

  onAccepted(task: Task<Job>, gridTaskId: string): void {
    const { step, table, watch } = this.#state;
    (task.attempts.at(-1) as Attempt).gridTaskId = gridTaskId;
    table.hold(task, 0);
    watch.onHeard(step.now);
  }

  onReply(task: Task<Job>, opened: OpenedReply): void {
    const { settings, step, results, concurrency, watch } = this.#state;
    const { reply } = opened;
    const attempt = task.attempts.at(-1) as Attempt;
    const lane = task.lane as Lane;
    const instance = `${reply.host}/${reply.instance}`;
    attempt.host = reply.host;
    attempt.instance = reply.instance;
    watch.onHeard(step.now);
    const ran = ranOf(opened);
    if (ran) {
      lane.policy.afterRun(attempt.inputIds, instance);
      watch.onProgress(step.now);
      concurrency.onCompletion(attempt, ran.runMs, step.now);
      results.complete(task, ran);
    } else if (reply.status === "missing" && (task.miss?.count ?? 0) < MAX_MISSES) {
      const count = (task.miss?.count ?? 0) + 1;
      task.miss = { lane: lane.id, order: attempt.order, instance, ids: reply.ids, count };
      // Nothing went wrong, so it does not count as an attempt.
      task.attempts = task.attempts.slice(0, -1);
      task.attemptCount--;
      this.#putBack(task, false);
    } else if (reply.status === "unavailable") {
      const error = errorOfReply(reply);
      watch.refusal = { at: step.now, reason: error.message };
      step.report({ type: "host-failed", host: reply.host, kind: "start", reason: error.message });
      if (++task.refusals >= settings.maxRefusals) results.fail(task, error);
      else this.#putBack(task, true);
    } else results.fail(task, errorOfReply(reply));
  }

  /** The grid, and not the session's end, failed the task. */
  onFailed(task: Task<Job>, error: SoamError): void {
    const { step, results, watch } = this.#state;
    if (hasCode(error, "TASK_FAILED")) watch.onProgress(step.now);
    results.fail(task, error);
  }

  /** Takes every task off a lane that is about to be closed. With a `fault`, each may have been its cause. */
  evict(lane: Lane, fault?: unknown): void {
    const { table, results } = this.#state;
    // Each goes to the front of the queue, so the last goes first.
    for (const task of table.inLane(lane).reverse()) {
      if (fault === undefined || task.state !== "sent" || ++task.lostSessions < MAX_LOST_SESSIONS)
        this.#putBack(task, true);
      else {
        const message = `The task's session ended ${MAX_LOST_SESSIONS} times. ${messageOf(fault)}`;
        results.fail(task, new SoamError("SESSION_FAILED", message, { cause: fault }));
      }
    }
  }

  /** The task has left the grid without a result. */
  #putBack(task: Task<Job>, isFault: boolean): void {
    const { step, table, results } = this.#state;
    if (task.state === "abandoned") results.drop(task);
    else if (task.state === "unclaimed") table.move(task, "forgotten");
    else {
      table.move(task, "queued");
      if (isFault) step.report({ type: "task-resent", task });
    }
  }
}

function splitLike(calls: Input[][], refs: InputRef[]): InputRef[][] {
  if (calls.length === 1) return [refs];
  let taken = 0;
  return calls.map(({ length }) => {
    taken += length;
    return refs.slice(taken - length, taken);
  });
}
