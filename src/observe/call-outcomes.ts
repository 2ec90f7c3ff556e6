// How the calls of a task ended, for the task log and the dashboard alike. Each call is counted in one task only.
import { causeOfCall } from "../dispatch/causes.js";
import type { Task } from "../dispatch/core/task.js";
import type { TaskEnded } from "../dispatch/events.js";
import { isOwnFault } from "../dispatch/failures.js";
import { hasCode } from "../errors.js";

export interface CallOutcomes {
  /** The task's own. */
  status: TaskEnded["status"];
  succeeded: number;
  failed: number;
  canceled: number;
  /** How many failed by each cause. */
  causes: [cause: string | null, calls: number][];
}

/** Those that it is still to answer. */
export function callsOf({ callCount, skip }: Task): number {
  return callCount - (skip?.length ?? 0);
}

export function outcomesOf({ task, attempt, status, ran, error, cause }: TaskEnded): CallOutcomes {
  // With CLOSED, its own program gave it up, by closing its Pool or its Executor.
  const isCanceled = status === "canceled" || hasCode(error, "CLOSED");
  const outcomes: CallOutcomes = {
    status: isCanceled ? "canceled" : status,
    succeeded: 0,
    failed: 0,
    canceled: 0,
    causes: [],
  };
  const fail = (why: string | null, calls: number): void => {
    const known = outcomes.causes.find(([each]) => each === why);
    if (known) known[1] += calls;
    else outcomes.causes.push([why, calls]);
    outcomes.failed += calls;
  };

  const { overrun, callCount, kind } = task;
  // The reply of the run that was held up has its early results again.
  const isRepeated = ran && overrun?.run === attempt?.report?.run;
  for (const results of [isRepeated ? undefined : overrun?.results, ran?.results])
    for (const result of results ?? [])
      if (result.ok) outcomes.succeeded++;
      else fail(causeOfCall(result, kind) ?? null, 1);

  // Any call of such a batch may have been the cause, so each goes again alone.
  const isSplit = callCount > 1 && isOwnFault(error);
  const withoutResult = ran || isSplit ? 0 : callsOf(task);
  if (isCanceled) outcomes.canceled = withoutResult;
  else if (withoutResult > 0) fail(cause ?? null, withoutResult);
  return outcomes;
}
