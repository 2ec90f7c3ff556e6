// An Executor's calls, which Python runs one after another without being asked for each.
import type { Executed } from "../protocol/envelope.js";
import type { Frame } from "../protocol/frames.js";
import { type Job, MissingInputs, type Piece } from "./engine.js";
import { fetchInput } from "./fetch-input.js";
import type { Interpreter } from "./interpreter.js";

/** A batch is sized from earlier calls. If these prove slower, no call starts after this long, and the rest go back. */
const BUDGET_MS = 250;
/** A call that is still running this much later would hold up the others, so the live link takes those back. */
const OVERRUN_MS = 50;
/** A call's time limit is not for the loading of its modules, its function and its shared values. */
const LOADING_TIMEOUT_MS = 600_000;

/** A frame with a blob answers a call, which succeeded unless it says otherwise. */
interface BatchReply extends Partial<Omit<Executed, "output">> {
  isOutdated?: boolean;
  missing?: string[];
  isLoading?: boolean;
  /** The last frame. */
  isEnded?: boolean;
  isSpent?: boolean;
}

export interface BatchSettings {
  isResent: boolean;
  /** The most calls that the interpreter may still run. */
  most: number | undefined;
}

/** Adds each call's result to `executed` as it comes. It throws as `Interpreter.next` does, or MissingInputs. */
export async function runBatch(
  interpreter: Interpreter<unknown>,
  job: Job,
  settings: BatchSettings,
  executed: Executed[],
): Promise<BatchReply> {
  let reply = await runOnce(interpreter, job, settings, executed);
  if (reply.missing && (await job.supervisor.awaiting("input", fetchValues(interpreter, job, reply.missing))))
    reply = await runOnce(interpreter, job, settings, executed);
  if (reply.missing) throw new MissingInputs(reply.missing);
  return reply;
}

/** Each piece goes straight on to Python, which keeps the values for its next batch. */
async function fetchValues(interpreter: Interpreter<unknown>, job: Job, ids: string[]): Promise<boolean> {
  for (const id of ids) {
    const passOn = ({ size, bytes }: Piece, from: number): Promise<unknown> => {
      interpreter.send({ piece: { id, size, from } }, [bytes]);
      return interpreter.next(LOADING_TIMEOUT_MS);
    };
    if (!(await fetchInput(job.supervisor, id, passOn))) return false;
  }
  return true;
}

async function runOnce(
  interpreter: Interpreter<unknown>,
  job: Job,
  { isResent, most }: BatchSettings,
  executed: Executed[],
): Promise<BatchReply> {
  const { executor, sessionId, values, blobs, runsOn, timeoutMs, supervisor } = job;
  supervisor.throwIfStopped();
  const skipped = new Set(supervisor.skipped);
  const inputs = job.calls.flatMap(([input], index) => (skipped.has(index) ? [] : [input?.blob]));
  // Python reads the same clock.
  const deadline = Number(process.hrtime.bigint()) / 1e9 + BUDGET_MS / 1000;
  interpreter.send(
    {
      executor,
      sessionId,
      values,
      inputs: inputs.slice(0, supervisor.hasOverrun ? 1 : most),
      runsOn,
      deadline,
      isResent,
      hasTimeout: Boolean(timeoutMs),
    },
    blobs,
  );
  let isOver = false;
  // Python writes each result before it looks at the clock. So once those are read, only one call can have begun.
  const tell = (): unknown => setImmediate(() => isOver || job.onOverrun(executed));
  const overrun = inputs.length > 1 ? setTimeout(tell, BUDGET_MS + OVERRUN_MS) : undefined;
  try {
    for (let waitMs = timeoutMs; ; ) {
      const { header, blobs: outputs } =
        (interpreter.poll() as Frame<BatchReply> | undefined) ?? (await interpreter.next<BatchReply>(waitMs));
      const [output] = outputs;
      if (output) executed.push(resultOf(header, output));
      else if (header.isLoading === undefined) return header;
      else waitMs = timeoutMs && header.isLoading ? Math.max(timeoutMs, LOADING_TIMEOUT_MS) : timeoutMs;
    }
  } finally {
    isOver = true;
    clearTimeout(overrun);
  }
}

function resultOf({ ok = true, raised, mayBeHost, trace }: BatchReply, output: Buffer): Executed {
  return ok ? { ok, output } : { ok, raised, trace, output, ...(mayBeHost && { mayBeHost }) };
}
