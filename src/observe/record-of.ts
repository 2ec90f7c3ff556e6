import { causeOfCall } from "../dispatch/causes.js";
import type { TaskEnded } from "../dispatch/events.js";
import { isOwnFault } from "../dispatch/failures.js";
import { hasCode } from "../errors.js";
import type { TaskRecord } from "./record.js";

const rounded = (figure: number | undefined): number | null =>
  figure === undefined ? null : Math.round(figure * 1000) / 1000;

/** The task log's line for a task. `clockOffsetMs` turns the dispatcher's times into dates. */
export function recordOf(
  ended: TaskEnded,
  application: string,
  clockOffsetMs: number,
): Omit<TaskRecord, "version"> {
  const { task, at, attempt, error } = ended;
  const iso = (time: number): string => new Date(time + clockOffsetMs).toISOString();
  // Its own program gave it up, by closing its Pool or its Executor.
  const outcome = hasCode(error, "CLOSED") ? "canceled" : ended.status;
  return {
    task: task.id,
    function: task.label.text ?? null,
    client: task.client,
    cores: task.needs.cores,
    gpus: task.needs.gpus,
    application,
    session: attempt?.sessionId ?? null,
    symphonyTask: attempt?.gridTaskId ?? null,
    host: attempt?.host ?? null,
    instance: attempt?.instance ?? null,
    package: attempt?.codeVersion ?? null,
    received: iso(task.submittedAt),
    sent: attempt ? iso(attempt.sentAt) : null,
    ended: iso(at),
    ...usageOf(ended),
    attempts: task.attemptCount,
    outcome,
    cause: outcome === "failed" ? (ended.cause ?? null) : null,
    ...callsOf(ended, outcome),
  };
}

function usageOf({ usage, ran }: TaskEnded): Pick<TaskRecord, "runMs" | "cpuMs" | "peakMemoryBytes"> {
  // Where no call was measured, only the whole envelope was timed.
  const isMeasured = usage !== undefined && (usage.cpuMs > 0 || usage.peakMemoryBytes > 0);
  if (isMeasured && (ran?.results.length ?? 1) === 1)
    return {
      runMs: rounded(usage.runMs),
      cpuMs: rounded(usage.cpuMs),
      peakMemoryBytes: usage.peakMemoryBytes,
    };
  const runMs = ran ? Math.max(ran.runMs - (ran.startUpMs ?? 0), 0) : usage?.runMs;
  return { runMs: rounded(runMs), cpuMs: null, peakMemoryBytes: null };
}

function callsOf(
  { task, attempt, ran, error, cause }: TaskEnded,
  outcome: TaskRecord["outcome"],
): Pick<TaskRecord, "calls" | "succeededCalls" | "failedCalls"> {
  const { overrun, callCount, skip } = task;
  // The reply of the run that was held up has its early results again.
  const isRepeated = ran && overrun?.run === attempt?.report?.run;
  const results = [...(overrun && !isRepeated ? overrun.results : []), ...(ran?.results ?? [])];
  const failed = new Map<string | null, number>();
  const fail = (why: string | undefined, calls: number): unknown =>
    failed.set(why ?? null, (failed.get(why ?? null) ?? 0) + calls);
  for (const result of results) if (!result.ok) fail(causeOfCall(result), 1);

  // Any call of such a batch may have been the cause, so each goes again alone.
  const isSplit = callCount > 1 && isOwnFault(error);
  const withoutResult = ran || isSplit ? 0 : callCount - new Set(skip).size;
  if (outcome === "failed" && withoutResult > 0) fail(cause, withoutResult);
  return {
    calls: results.length + withoutResult,
    succeededCalls: results.filter(({ ok }) => ok).length,
    failedCalls: [...failed],
  };
}
