// Calls of the deployed module, and evals, on js-interpreter-main.ts.
import { hasCode, messageOf } from "../errors.js";
import type { CallResult, Executed } from "../protocol/envelope.js";
import { carriedInputs, type Engine, faulted, type Job, timedOut } from "./engine.js";
import { Interpreter, type SpawnContext } from "./interpreter.js";

/** The blobs are one encoded list of arguments for each call, after the context if that is "new". */
export interface JsRequest {
  kind: string;
  name: string | undefined;
  env: Record<string, string> | undefined;
  context: "same" | "none" | "new";
}

/** There is one reply for each call. A reply with `started` or `rest` is extra, and answers no call. */
export type JsReply = CallResult & {
  /** The first call is about to run. It is left out for an interpreter's first request. */
  started?: true;
  /** The remaining calls were not started. */
  rest?: true;
  /** The interpreter will run nothing more. */
  spent?: true;
};

/** Runs JavaScript calls in a child process. It never starts one call twice. */
export class JsEngine implements Engine {
  readonly #args: string[];
  readonly #spawnContext: SpawnContext;
  #interpreter: Interpreter<unknown> | undefined;
  #context: Buffer | undefined;
  /** Whether this interpreter has been sent a call. */
  #used = false;
  #stops = 0;

  /** `module` is undefined if none was deployed. */
  constructor(script: string, module: string | undefined, spawnContext: SpawnContext) {
    this.#args = ["--enable-source-maps", script, ...(module ? [module] : [])];
    this.#spawnContext = spawnContext;
  }

  async probe(): Promise<object> {
    await this.#liveInterpreter().greeting;
    return {};
  }

  async run(job: Job): Promise<Executed[]> {
    const { kind, name, env, timeoutMs, context } = job;
    const calls = carriedInputs(job);
    const interpreter = this.#liveInterpreter();
    const stops = this.#stops;
    await interpreter.greeting;
    const contextChange = context === this.#context ? "same" : context ? "new" : "none";
    this.#context = context;
    const request: JsRequest = { kind, name, env, context: contextChange };
    interpreter.send(request, [...(contextChange === "new" ? [context as Buffer] : []), ...calls.flat()]);

    // What an earlier call left behind can end or block an interpreter before it starts this one.
    let hasStarted = !this.#used;
    this.#used = true;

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
      if (hasStarted) {
        executed.push(
          hasCode(error, "TIMEOUT") ? timedOut(timeoutMs) : faulted("CALL_FAILED", messageOf(error)),
        );
      }
    }
    if (executed.length > 0) return executed;
    // Nothing has run, and a fresh interpreter always answers.
    return this.#stops === stops ? this.run(job) : [faulted("CALL_FAILED", "The grid interrupted the call.")];
  }

  async stop(): Promise<void> {
    this.#stops++;
    await this.#interpreter?.stop();
  }

  #liveInterpreter(): Interpreter<unknown> {
    if (!this.#interpreter?.alive) {
      this.#interpreter = new Interpreter(
        "The JavaScript interpreter",
        [process.execPath, ...this.#args],
        this.#spawnContext,
      );
      this.#context = undefined;
      this.#used = false;
    }
    return this.#interpreter;
  }
}
