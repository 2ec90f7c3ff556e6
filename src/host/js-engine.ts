// Calls of the deployed module, and evals, on js-interpreter-main.ts.
import { hasCode, messageOf } from "../errors.js";
import type { Executed } from "../protocol/envelope.js";
import { carriedInputs, type Engine, faulted, type Job, ONE_CORE, timedOut } from "./engine.js";
import { Interpreter, InterpreterExited, type SpawnContext } from "./interpreter.js";
import { InterpreterPool } from "./interpreter-pool.js";

/** The blobs are one encoded list of arguments for each call, after the context if that is "new". */
export interface JsRequest {
  kind: string;
  name: string | undefined;
  env: Record<string, string> | undefined;
  context: "same" | "none" | "new";
  streamOutput: boolean;
  runsOn: boolean;
}

/** There is one reply for each call. A reply with `started` or `rest` is extra, and answers no call. */
export type JsReply = Omit<Executed, "output"> & {
  /** The first call is about to run. It is left out for an interpreter's first request. */
  started?: true;
  /** The remaining calls were not started. */
  rest?: true;
  /** The interpreter will run nothing more. */
  spent?: true;
};

interface Child {
  interpreter: Interpreter<object>;
  /** The common data that it has. */
  context: Buffer | undefined;
  /** Whether it has been sent a call. */
  isUsed: boolean;
}

/** Runs JavaScript calls in child processes. It never starts one call twice. */
export class JsEngine implements Engine {
  readonly #pool: InterpreterPool<Child>;

  /** `module` is undefined if none was deployed. */
  constructor(script: string, module: string | undefined, spawnContext: SpawnContext) {
    const args = ["--enable-source-maps", script, ...(module ? [module] : [])];
    this.#pool = new InterpreterPool<Child>((allotment) => ({
      interpreter: new Interpreter(
        "The JavaScript interpreter",
        [process.execPath, ...args],
        spawnContext,
        allotment,
      ),
      context: undefined,
      isUsed: false,
    }));
  }

  async probe(): Promise<object> {
    await this.#pool.peek(ONE_CORE).interpreter.greeting;
    return {};
  }

  async run(job: Job): Promise<Executed[]> {
    const calls = carriedInputs(job);
    // If nothing runs, the interpreter has ended. A fresh one always answers.
    for (;;) {
      const executed = await this.#pool.use(
        job,
        ({ interpreter }) => (interpreter.greeted ? undefined : interpreter.greeting),
        (child) => runCalls(child, job, calls),
      );
      if (executed.length > 0 || calls.length === 0) return executed;
    }
  }

  leaveGpus(gpus: string[]): Promise<void> {
    return this.#pool.stopIdleWith(gpus);
  }

  stop(): Promise<void> {
    return this.#pool.stopAll();
  }
}

async function runCalls(child: Child, job: Job, calls: Buffer[][]): Promise<Executed[]> {
  const { kind, name, env, timeoutMs, context, streamOutput, runsOn } = job;
  const { interpreter } = child;
  const contextChange = context === child.context ? "same" : context ? "new" : "none";
  child.context = context;
  const request: JsRequest = { kind, name, env, context: contextChange, streamOutput, runsOn };
  interpreter.send(request, [...(contextChange === "new" ? [context as Buffer] : []), ...calls.flat()]);

  // What an earlier call left behind can end or block an interpreter before it starts this one.
  let hasStarted = !child.isUsed;
  child.isUsed = true;

  const executed: Executed[] = [];
  try {
    while (executed.length < calls.length) {
      const { header, blobs } = await interpreter.next<JsReply>(timeoutMs);
      if (header.started) {
        hasStarted = true;
        continue;
      }
      if (!header.rest) {
        executed.push({
          ok: header.ok,
          ...(header.fault && { fault: header.fault }),
          ...(header.mayBeHost && { mayBeHost: true }),
          ...(header.raised && { raised: header.raised, trace: header.trace }),
          output: blobs[0] as Buffer,
        });
      }
      if (header.spent) await interpreter.stop();
      if (header.rest || header.spent) break;
    }
  } catch (error) {
    await interpreter.stop();
    // It may have started the call just before it was killed.
    hasStarted ||= await interpreter.next<JsReply>().then(
      ({ header }) => header.started === true,
      () => false,
    );
    // Replies come one by one, so the first call that has none was running. Later ones go back.
    if (hasStarted && (runsOn || !executed.at(-1)?.mayBeHost))
      executed.push(resultOfEnding(error, timeoutMs));
  }
  return executed;
}

function resultOfEnding(error: unknown, timeoutMs: number | undefined): Executed {
  if (hasCode(error, "TIMEOUT")) return timedOut(timeoutMs);
  // With no signal, the call itself asked to exit.
  if (error instanceof InterpreterExited && error.exit.signal) return error.asResult();
  return faulted("CALL_FAILED", messageOf(error));
}
