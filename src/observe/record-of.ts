import type { TaskEnded } from "../dispatch/events.js";
import { outcomesOf } from "./call-outcomes.js";
import type { TaskRecord } from "./record.js";

const rounded = (figure: number | undefined): number | null =>
  figure === undefined ? null : Math.round(figure * 1000) / 1000;

/** The task log's line for a task. `clockOffsetMs` turns the dispatcher's times into dates. */
export function recordOf(
  ended: TaskEnded,
  application: string,
  clockOffsetMs: number,
): Omit<TaskRecord, "version"> {
  const { task, at, attempt } = ended;
  const iso = (time: number): string => new Date(time + clockOffsetMs).toISOString();
  const { status: outcome, succeeded, failed, canceled, causes } = outcomesOf(ended);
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
    package: attempt?.codeVersion ?? ended.ran?.codeVersion ?? null,
    received: iso(task.submittedAt),
    sent: attempt ? iso(attempt.sentAt) : null,
    ended: iso(at),
    ...usageOf(ended),
    attempts: task.attemptCount,
    outcome,
    cause: outcome === "failed" ? (ended.cause ?? null) : null,
    calls: succeeded + failed + canceled,
    succeededCalls: succeeded,
    failedCalls: causes,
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
