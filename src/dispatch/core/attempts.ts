import { messageOf, SoamError } from "../../errors.js";
import type { InputRef, RunRequest } from "../../protocol/envelope.js";
import { MAX_PIECE_BYTES } from "../../protocol/live.js";
import type { Input, InputPlan } from "../input-policy.js";
import type { Lane } from "./lane.js";
import type { Placement } from "./placement.js";
import type { CoreState } from "./state.js";
import type { Attempt, Task, Work } from "./task.js";

export const MAX_KEPT_ATTEMPTS = 16;

/** Sends tasks to the grid, or to a lender, and takes back those that leave without a result. */
export class Attempts<Job> {
  /** The number of the latest envelope. */
  lastId = 0;
  readonly #state: CoreState<Job>;
  readonly #placement: Placement<Job>;

  constructor(state: CoreState<Job>, placement: Placement<Job>) {
    this.#state = state;
    this.#placement = placement;
  }

  /** A task that is lent belongs to its lender's lane, since closing that ends it. */
  send(task: Task<Job>, lane: Lane): void {
    const { settings, step, table, hosts, health, watch } = this.#state;
    const work = task.work as Work;
    const plan = this.#plan(task, lane, inputsOf(work));
    // Inputs that can be fetched again are not held while the task runs, so memory does not limit the grid's size.
    if (settings.hasStore) task.work = undefined;

    if (table.onGrid === 0) watch.onFirstSent(step.now);
    const inputIds: string[] = [];
    for (const { id } of plan.inputs) if (id !== undefined) inputIds.push(id);
    const attempt: Attempt = {
      id: ++this.lastId,
      sessionId: lane.sessionId,
      codeVersion: lane.codeVersion,
      sentAt: step.now,
      inFlight: table.onGrid + 1,
      order: plan.order,
      inputIds,
      avoided: this.#placement.avoidedBy(task),
      runsOn: work.calls.length > 1 && health.ownFailures.isKnown(task.owner, step.now),
      gridTaskId: undefined,
      acceptedAt: undefined,
      endedAt: undefined,
      cause: undefined,
      host: undefined,
      instance: undefined,
      report: undefined,
      cutAt: Number.NEGATIVE_INFINITY,
    };
    task.attempts =
      task.attemptCount++ === 0 ? [attempt] : [...task.attempts, attempt].slice(-MAX_KEPT_ATTEMPTS);
    task.lane = lane;
    table.move(task, "sent");
    let bytes = 0;
    for (const blob of plan.blobs) bytes += blob.length;
    table.hold(task, bytes);

    const request: RunRequest = {
      op: "run",
      task: task.id,
      ...shapedLike(work, plan.inputs),
      ...work.settings,
    };
    Object.assign(request, this.#placement.termsFor(task, lane, attempt));
    if (request.scaler && task.label.text !== undefined) request.isNamed = true;
    // Otherwise the grid retries a death, since only it knows how often it may.
    // It would run all of a batch again, though, and then fail them all.
    if (request.kind === "scaler" && (hosts.retryLimit !== undefined || work.calls.length > 1))
      request.reportsDeath = true;
    const ticket = table.newTicket(task);
    step.emit({ type: "send", ticket, lane: lane.id, request, blobs: plan.blobs, peer: task.peer?.id });
  }

  onAccepted(task: Task<Job>, gridTaskId: string): void {
    const { step, table, watch } = this.#state;
    const attempt = task.attempts.at(-1) as Attempt;
    attempt.gridTaskId = gridTaskId;
    attempt.acceptedAt = step.now;
    table.hold(task, 0);
    watch.onHeard(step.now);
  }

  /** Takes every task off a lane that is about to be closed. With a `fault`, each may have been its cause. */
  evict(lane: Lane, fault?: unknown): void {
    const { settings, table, results, parents } = this.#state;
    for (const [ticket, each] of table.superseded) if (each.lane === lane) table.superseded.delete(ticket);
    // Each goes to the front of the queue, so the last goes first.
    for (const task of table.inLane(lane).reverse()) {
      parents.onEnded(task.attempts.at(-1));
      if (fault === undefined || task.state !== "sent" || ++task.lostSessions < settings.maxLostSessions)
        this.putBack(task, true);
      else {
        const often = task.lostSessions > 1 ? `The task's session ended ${task.lostSessions} times. ` : "";
        const message = often + messageOf(fault);
        results.fail(task, new SoamError("SESSION_FAILED", message, { cause: fault }));
      }
    }
  }

  /** Nothing ran and nothing went wrong, so it does not count as an attempt. */
  withdraw(task: Task<Job>): void {
    const earlier = task.attempts.slice(0, -1);
    const isKept = task.state === "sent";
    this.putBack(task, false);
    if (!isKept) return;
    task.attempts = earlier;
    task.attemptCount--;
  }

  /** The task has left the grid without a result. */
  putBack(task: Task<Job>, isFault: boolean): void {
    const { step, table, results } = this.#state;
    if (task.state === "abandoned") results.drop(task);
    else if (task.state === "unclaimed") table.move(task, "forgotten");
    else {
      table.move(task, "queued");
      if (isFault) step.report({ type: "task-resent", task });
    }
  }

  #plan(task: Task<Job>, { id, policy }: Lane, inputs: Input[]): InputPlan {
    if (task.isLent) {
      // Its host almost always has its code, since that is its parent's.
      const code = task.miss ? undefined : (task.work as Work).code;
      return policy.whole(inputs.map((input) => (input === code ? { id: code.id as string } : input)));
    }
    if (task.miss?.lane === id) return policy.afterMiss(inputs, task.miss);
    task.miss = undefined;
    if (!task.work?.values || this.#state.peers.all.size === 0) return policy.first(inputs);
    // Instances fetch these over the live link, which costs less than an envelope that must be copied along its way.
    const isFetched = ({ id, bytes }: Input): boolean =>
      id !== undefined && (bytes?.length ?? 0) > MAX_PIECE_BYTES;
    return policy.first(inputs.map((input) => (isFetched(input) ? { id: input.id as string } : input)));
  }
}

function inputsOf({ calls, values = [], code }: Work): Input[] {
  if (calls.length === 1 && values.length === 0 && !code) return calls[0] as Input[];
  return [...calls.flat(), ...values, ...(code ? [code] : [])];
}

/** Undoes `inputsOf`. */
function shapedLike(work: Work, refs: InputRef[]): Pick<RunRequest, "calls" | "values" | "code"> {
  let taken = 0;
  const take = ({ length }: Input[]): InputRef[] => {
    taken += length;
    return refs.slice(taken - length, taken);
  };
  return {
    calls: work.calls.map(take),
    ...(work.values && { values: take(work.values) }),
    ...(work.code && { code: refs[taken] }),
  };
}
