// Calls of the deployed module, and evals, on js-executor-main.ts.
import { hasCode, messageOf } from "../errors.js";
import { type Engine, type Executed, faulted, type Job, timedOut } from "./engine.js";
import type { CallOutcome } from "./envelope.js";
import { Executor, type Surroundings } from "./executor.js";

/** The blobs are one encoded list of arguments for each call, after the context if that is "new". */
export interface JsRequest {
  kind: string;
  name: string | undefined;
  env: Record<string, string> | undefined;
  context: "same" | "none" | "new";
}

/** One for each call, unless `rest` says that the remaining calls were not started. */
export type JsReply = CallOutcome & { rest?: true };

export class JsEngine implements Engine {
  readonly #args: string[];
  readonly #surroundings: Surroundings;
  #executor: Executor<unknown> | undefined;
  #context: Buffer | undefined;
  /** Whether this executor has finished a call. */
  #used = false;
  #stops = 0;

  /** `module` is undefined if none was deployed. */
  constructor(script: string, module: string | undefined, surroundings: Surroundings) {
    this.#args = ["--enable-source-maps", script, ...(module ? [module] : [])];
    this.#surroundings = surroundings;
  }

  async probe(): Promise<object> {
    await this.#liveExecutor().greeting;
    return {};
  }

  async run(job: Job): Promise<Executed[]> {
    const { kind, name, env, timeoutMs, calls, context } = job;
    const executor = this.#liveExecutor();
    const stops = this.#stops;
    await executor.greeting;
    const news = context === this.#context ? "same" : context ? "new" : "none";
    this.#context = context;
    const request: JsRequest = { kind, name, env, context: news };
    executor.send(request, [...(news === "new" ? [context as Buffer] : []), ...calls.flat()]);

    const executed: Executed[] = [];
    try {
      while (executed.length < calls.length) {
        const { header, blobs } = await executor.next<JsReply>(timeoutMs);
        if (header.rest) break;
        this.#used = true;
        executed.push({
          ok: header.ok,
          ...(header.fault && { fault: header.fault }),
          output: blobs[0] as Buffer,
        });
      }
    } catch (error) {
      // Replies come one by one, so the first call that has none was running. Later ones go back.
      const stopped = this.#stops !== stops;
      await executor.stop();
      // Unless it timed out, it may only have been the one running when an earlier call's callback threw.
      if (this.#used && !stopped && !hasCode(error, "TIMEOUT")) {
        return [
          ...executed,
          ...(await this.run({ ...job, calls: calls.slice(executed.length, executed.length + 1) })),
        ];
      }
      executed.push(
        hasCode(error, "TIMEOUT") ? timedOut(timeoutMs) : faulted("CALL_FAILED", messageOf(error)),
      );
    }
    return executed;
  }

  async stop(): Promise<void> {
    this.#stops++;
    await this.#executor?.stop();
  }

  #liveExecutor(): Executor<unknown> {
    if (!this.#executor?.alive) {
      this.#executor = new Executor(
        "The JavaScript executor",
        [process.execPath, ...this.#args],
        this.#surroundings,
      );
      this.#context = undefined;
      this.#used = false;
    }
    return this.#executor;
  }
}
