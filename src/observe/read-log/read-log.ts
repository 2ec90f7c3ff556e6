import { errnoOf, messageOf, SoamError } from "../../errors.js";
import { count } from "../../support/log.js";
import { TASK_LOG_VERSION } from "../record.js";
import { readLines } from "./lines.js";
import type { LoggedTask } from "./logged-task.js";
import { type ParsedLine, parseLine } from "./parse.js";

export interface Damage {
  lines: number;
  /** The numbers of the first few damaged lines. */
  firstLines: number[];
  /** The file is compressed, and cannot be unpacked to its end. */
  endsEarly: boolean;
  /** The first whole record with a byte that could not be decoded. */
  undecodedLine?: number;
}

const LINES_NAMED = 5;

/** Hands over each task of a log, in the order of its lines. */
export async function readLog(file: string, onTask: (task: LoggedTask) => void): Promise<Damage> {
  const damage: Damage = { lines: 0, firstLines: [], endsEarly: false };
  let number = 0;
  let tasks = 0;
  let firstFault = "";
  for await (const lines of linesOrDamage(file, damage)) {
    for (const text of lines) {
      number++;
      const line = parseLine(text);
      if (line.laterVersion) throw tooNew(file, number, line.laterVersion);
      if (line.isDamaged && damage.lines++ < LINES_NAMED) damage.firstLines.push(number);
      if (line.isDamaged) firstFault ||= `line ${number} ${faultOf(text, line)}`;
      else if (text.includes("\uFFFD")) damage.undecodedLine ??= number;
      tasks += line.tasks.length;
      for (const task of line.tasks) onTask(task);
    }
  }
  if (tasks === 0) throw new SoamError("INVALID_ARGUMENT", whyNoTasks(file, damage, firstFault));
  return damage;
}

function faultOf(text: string, { wrongField }: ParsedLine): string {
  if (wrongField) return `has no valid "${wrongField}"`;
  return text.includes("\0")
    ? "has zero bytes, as in UTF-16 with no byte-order mark"
    : "is not a JSON object";
}

async function* linesOrDamage(file: string, damage: Damage): AsyncGenerator<string[]> {
  try {
    yield* readLines(file);
  } catch (cause) {
    damage.endsEarly = errnoOf(cause)?.startsWith("Z_") ?? false;
    if (damage.endsEarly) return;
    const message = `Cannot read the task log ${file}: ${messageOf(cause)}. Check the path.`;
    throw new SoamError("INVALID_ARGUMENT", message, { cause });
  }
}

function tooNew(file: string, line: number, version: number): SoamError {
  return new SoamError(
    "INVALID_ARGUMENT",
    `${file}:${line}: this record is of version ${version}, and this soam-bridge reads version ${TASK_LOG_VERSION}. Upgrade it to the release that wrote the log.`,
  );
}

function whyNoTasks(file: string, { lines, endsEarly }: Damage, firstFault: string): string {
  if (endsEarly) return `${file} is a damaged gzip file, and no task can be read from it. Copy it again.`;
  if (lines === 0) return `${file} is empty. A line is added as each task ends, so run a task first.`;
  return `${file} has ${count(lines, "line")} and no task record: ${firstFault}. Give the file that --task-log, a Pool or an Executor wrote, as it is or gzipped.`;
}

/** A sentence for each kind of damage. */
export function describeDamage({ lines, firstLines, endsEarly, undecodedLine }: Damage): string[] {
  const where = `${lines === 1 ? "line" : "lines"} ${firstLines.join(", ")}${lines > firstLines.length ? ", …" : ""}`;
  return [
    ...(lines > 0 ? [`Found ${count(lines, "damaged line")} (${where}), so some tasks may be missing.`] : []),
    ...(undecodedLine
      ? [
          `Line ${undecodedLine} is the first with text that was not valid UTF-8. Such tasks are counted, with \uFFFD in their names.`,
        ]
      : []),
    ...(endsEarly ? ["The gzip file is cut short or damaged, so later tasks may be missing."] : []),
  ];
}
