import type { TaskEnded } from "../dispatch/events.js";
import type { TaskRecord } from "./record.js";

const rounded = (figure: number | undefined): number | null =>
  figure === undefined ? null : Math.round(figure * 1000) / 1000;

/** The task log's line for a task. `clockOffsetMs` turns the dispatcher's times into dates. */
export function recordOf(
  { task, at, status, attempt, usage, cause }: TaskEnded,
  application: string,
  clockOffsetMs: number,
): Omit<TaskRecord, "version"> {
  const iso = (time: number): string => new Date(time + clockOffsetMs).toISOString();
  return {
    task: task.id,
    client: task.owner,
    application,
    session: attempt?.sessionId ?? null,
    symphonyTask: attempt?.gridTaskId ?? null,
    host: attempt?.host ?? null,
    instance: attempt?.instance ?? null,
    package: attempt?.codeVersion ?? null,
    received: iso(task.submittedAt),
    sent: attempt ? iso(attempt.sentAt) : null,
    ended: iso(at),
    runMs: rounded(usage?.runMs),
    cpuMs: rounded(usage?.cpuMs),
    peakMemoryBytes: usage?.peakMemoryBytes ?? null,
    attempts: task.attemptCount,
    outcome: status,
    cause: cause ?? null,
  };
}
