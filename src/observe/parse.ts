// Checks one line of a task log, and keeps what the report needs of it.
import { createHash } from "node:crypto";
import { TASK_LOG_VERSION, type TaskRecord } from "./record.js";

export type Outcome = TaskRecord["outcome"];
export const OUTCOMES: readonly Outcome[] = ["succeeded", "failed", "canceled"];

type Kept = "task" | "client" | "application" | "host" | "package" | "cause" | "outcome";
type Measured = "runMs" | "cpuMs" | "peakMemoryBytes" | "attempts";

/** Times are milliseconds since 1970. */
export interface Task extends Pick<TaskRecord, Kept | Measured> {
  /** Symphony's session and task. */
  gridTask: string;
  sent: number | null;
  ended: number;
}

export interface Line {
  tasks: Task[];
  isDamaged: boolean;
  wrongField?: keyof TaskRecord;
  laterVersion?: number;
}

const LONGEST_TEXT = 120;
const LONGEST_RUN_MS = 10 * 365 * 86_400_000;
/** With a zone, since a time without one would be read in that of whoever makes the report. */
const ISO_TIME = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)$/;
/** Cannot match inside a JSON string, where a quote is escaped. */
const BEFORE_RECORD = /(?=\{"\w+":)/;

const isText = (value: unknown): value is string => typeof value === "string";
const isTextOrNull = (value: unknown): value is string | null => value === null || isText(value);

function isAmountOrNull(value: unknown, most = Number.MAX_SAFE_INTEGER): value is number | null {
  return value === null || (typeof value === "number" && value >= 0 && value <= most);
}

function timeOf(value: unknown): number {
  return isText(value) && ISO_TIME.test(value) ? Date.parse(value) : Number.NaN;
}

/** The digest keeps apart names that differ only in what is cut. */
function shortened<Text extends string | null>(text: Text): Text | string {
  if (text === null || text.length <= LONGEST_TEXT) return text;
  const digest = createHash("sha256").update(text).digest("hex").slice(0, 8);
  // A copy, since a slice would keep the whole text in memory.
  return `${Buffer.from(text.slice(0, LONGEST_TEXT - 10)).toString()}… ${digest}`;
}

/** The task, or else the first field that is wrong. */
function taskOf(record: Partial<Record<keyof TaskRecord, unknown>>): Task | keyof TaskRecord {
  const {
    task,
    client,
    application,
    attempts,
    host = null,
    package: packageName = null,
    cause = null,
  } = record;
  const { runMs = null, cpuMs = null, peakMemoryBytes = null } = record;
  const outcome = OUTCOMES.find((known) => known === record.outcome);
  const ended = timeOf(record.ended);
  const sent = (record.sent ?? null) === null ? null : timeOf(record.sent);
  if (record.version !== TASK_LOG_VERSION) return "version";
  if (!isText(task)) return "task";
  if (!isText(client)) return "client";
  if (!isText(application)) return "application";
  if (!isTextOrNull(host)) return "host";
  if (!isTextOrNull(packageName)) return "package";
  if (Number.isNaN(sent)) return "sent";
  if (Number.isNaN(ended)) return "ended";
  if (!isAmountOrNull(runMs, LONGEST_RUN_MS)) return "runMs";
  if (!isAmountOrNull(cpuMs)) return "cpuMs";
  if (!isAmountOrNull(peakMemoryBytes)) return "peakMemoryBytes";
  if (!isAmountOrNull(attempts) || attempts === null) return "attempts";
  if (!outcome) return "outcome";
  if (!isTextOrNull(cause)) return "cause";
  return {
    task: shortened(task),
    client: shortened(client),
    application: shortened(application),
    gridTask: shortened([record.session, record.symphonyTask].filter(isText).join(":")),
    host: shortened(host),
    package: shortened(packageName),
    cause: shortened(cause),
    outcome,
    sent,
    ended,
    runMs,
    cpuMs,
    peakMemoryBytes,
    attempts,
  };
}

function parseWhole(text: string): Line | undefined {
  // Spares most damage the cost of an exception.
  if (!text.startsWith("{") || !text.endsWith("}")) return undefined;
  let record: Record<string, unknown>;
  try {
    record = JSON.parse(text);
  } catch {
    return undefined;
  }
  const { version } = record;
  if (typeof version === "number" && Number.isInteger(version) && version > TASK_LOG_VERSION) {
    return { tasks: [], isDamaged: false, laterVersion: version };
  }
  const task = taskOf(record);
  return isText(task)
    ? { tasks: [], isDamaged: true, wrongField: task }
    : { tasks: [task], isDamaged: false };
}

/** A line that was cut off has no line end, so the record written next shares it, and is still good. */
export function parseLine(text: string): Line {
  const whole = parseWhole(text.trim());
  if (whole) return whole;
  const pieces = text.split(BEFORE_RECORD).map((piece) => piece.trim());
  const parsed = pieces.filter(Boolean).map(parseWhole);
  return {
    tasks: parsed.flatMap((piece) => piece?.tasks ?? []),
    isDamaged: parsed.some((piece) => piece?.isDamaged ?? true),
    laterVersion: parsed.find((piece) => piece?.laterVersion)?.laterVersion,
  };
}
