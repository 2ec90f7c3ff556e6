// How a runner says that a task's interpreter died. The grid passes on only a failure's description and code, and a
// Python service cannot set the code, so the description starts with a record: a mark, then JSON, then a space.
// service-package/python/soam_bridge_service.py writes the same.
import { TaskFailedError } from "../soam/exceptions.js";
import { describeExit } from "../support/programs.js";

/** Where an interpreter died, and with which exit status or signal. */
export interface DeathRecord {
  host: string;
  status: number | null;
  signal: NodeJS.Signals | null;
}

/** The number is the record's version. */
const MARK = "soam-bridge-death/1";
// Symphony's Python API may put words before it. Only the first line counts, since a task's own text is never there.
const RECORD = new RegExp(`^.*?(${MARK}(\\{.*?\\}) )`);

/** A task that the grid gave up on, whose interpreter died in the last attempt. */
class InterpreterDiedError extends TaskFailedError {
  readonly record: DeathRecord;

  constructor(message: string, record: DeathRecord, options: ErrorOptions) {
    super(message, options);
    this.record = record;
  }
}

export function withDeathRecord(record: DeathRecord, description: string): string {
  return `${MARK}${JSON.stringify(record)} ${description}`;
}

/** Moves any record out of the error's message, which users see, to where `deathOf` finds it. */
export function decodeDeath(error: unknown): unknown {
  if (!(error instanceof TaskFailedError) || error instanceof InterpreterDiedError) return error;
  const [, text, json] = RECORD.exec(error.serviceMessage ?? "") ?? [];
  const record = json && parseRecord(json);
  if (!text || !record) return error;
  return new InterpreterDiedError(error.message.replace(text, ""), record, { cause: error.cause });
}

/** Where and how a task's interpreter died, if its runner lived to say. `how` is for people, such as "was killed by SIGKILL". */
export function deathOf(error: unknown): { host: string; how: string } | undefined {
  const decoded = decodeDeath(error);
  if (!(decoded instanceof InterpreterDiedError)) return undefined;
  const { host, status, signal } = decoded.record;
  return { host, how: describeExit(status, signal) };
}

function parseRecord(json: string): DeathRecord | undefined {
  try {
    const { host, status, signal } = JSON.parse(json) as DeathRecord;
    const isValid = signal === null ? Number.isInteger(status) : typeof signal === "string";
    return isValid && typeof host === "string" ? { host, status, signal } : undefined;
  } catch {
    return undefined;
  }
}
