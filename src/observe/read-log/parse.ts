// Finds the records in one line of a task log, which a crash may have damaged.
import { TASK_LOG_VERSION } from "../record.js";
import { checkRecord, type LoggedTask } from "./logged-task.js";

export interface ParsedLine {
  tasks: LoggedTask[];
  isDamaged: boolean;
  /** The first field that is missing or invalid. */
  wrongField?: string;
  laterVersion?: number;
}

/** Where a record starts. It cannot match inside a JSON string, where a quote is escaped. */
const BEFORE_RECORD = /(?=\{"\w+":)/;

function parseWhole(text: string): ParsedLine | undefined {
  // Most damaged lines stop here, which is far cheaper than an exception from JSON.parse.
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
  const checked = checkRecord(record);
  return "task" in checked
    ? { tasks: [checked.task], isDamaged: false }
    : { tasks: [], isDamaged: true, wrongField: checked.wrongField };
}

/** A line that was cut off has no line end, so the record written next shares it, and is still good. */
export function parseLine(text: string): ParsedLine {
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
