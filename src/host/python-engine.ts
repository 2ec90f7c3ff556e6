// Scaler's tasks, on service-package/python/soam_bridge_interpreter_main.py.
import { hasCode, messageOf } from "../errors.js";
import type { CallOutcome, Executed, Versions } from "../protocol/envelope.js";
import { type HostSettings, threadsFor } from "../protocol/host-settings.js";
import { quoteForShell } from "../support/programs.js";
import { type Engine, type Job, NO_SESSION, type Sender, timedOut } from "./engine.js";
import { Interpreter, type SpawnContext, StartFailure } from "./interpreter.js";
import { KeptInputs } from "./kept-inputs.js";

const MAX_SESSIONS = 1000;

interface Greeting {
  python: string;
  cloudpickle: string;
  /** Either is sent instead of the others. */
  noCloudpickle?: string;
  problem?: string;
}

interface TaskReply extends CallOutcome {
  /** Nothing ran, because a module's file has changed since this interpreter loaded it. */
  isOutdated?: boolean;
  /** The task has left the interpreter unfit for another. */
  isSpent?: boolean;
}

/** Keeps one Python interpreter for the instance, and replaces it when it has to. */
export class PythonEngine implements Engine {
  readonly #python: string;
  readonly #script: string;
  readonly #spawnContext: SpawnContext;
  readonly #settings: HostSettings;
  readonly #sessions = new Set<string>();
  #interpreter: Interpreter<Greeting> | undefined;
  #kept = new KeptInputs();
  #startedAt = 0;
  #tasks = 0;
  #cores = 1;

  constructor(python: string, script: string, spawnContext: SpawnContext, settings: HostSettings) {
    this.#settings = settings;
    this.#python = python;
    this.#script = script;
    this.#spawnContext = spawnContext;
  }

  async probe(sender: Sender, withPackages = false): Promise<Partial<Versions>> {
    const interpreter = await this.#interpreterFor(sender, this.#cores);
    const { python, cloudpickle } = await interpreter.greeting;
    if (!withPackages) return { python, cloudpickle };
    interpreter.send({ packages: true }, []);
    return { python, cloudpickle, packages: (await interpreter.next<Versions>()).header.packages };
  }

  async run(job: Job): Promise<Executed[]> {
    const { calls, scaler, timeoutMs } = job;
    const cores = scaler?.cores ?? 1;
    let interpreter = await this.#interpreterFor(job, cores);
    const executed: Executed[] = [];
    try {
      for (const inputs of calls) {
        let reply = await this.#exchange(interpreter, job, inputs);
        if (reply.header.isOutdated) {
          await this.stop();
          interpreter = await this.#interpreterFor(job, cores);
          reply = await this.#exchange(interpreter, job, inputs, true);
        }
        const { ok, usage, printed, raised, generator, isSpent } = reply.header;
        const output = reply.blobs[0] as Buffer;
        executed.push({ ok, usage, printed, raised, output, ...(generator && { generator }) });
        if (++this.#tasks !== this.#settings.tasksPerInterpreter && !isSpent) continue;
        await this.stop();
        break;
      }
      return executed;
    } catch (cause) {
      if (cause instanceof StartFailure) throw cause;
      if (hasCode(cause, "TIMEOUT")) {
        await this.stop();
        return [...executed, timedOut(timeoutMs)];
      }
      const { python } = await interpreter.greeting;
      const hint = `\nIt is Python ${python}. A function from another minor version can crash it.`;
      throw new Error(messageOf(cause) + (/SIG(SEGV|ILL|ABRT|BUS)/.test(messageOf(cause)) ? hint : ""), {
        cause,
      });
    }
  }

  async stop(): Promise<void> {
    await this.#interpreter?.stop();
  }

  #exchange(interpreter: Interpreter<Greeting>, job: Job, inputs: Buffer[], isResent?: true) {
    const { keep, reuse, blobs } = this.#kept.plan(inputs);
    interpreter.send({ scaler: job.scaler, keep, reuse, isResent }, blobs);
    return interpreter.next<TaskReply>(job.timeoutMs);
  }

  async #interpreterFor(
    { sessionId, sessionAgeMs = 0 }: Sender,
    cores: number,
  ): Promise<Interpreter<Greeting>> {
    // Instances outlive sessions. A new session must not get modules that were imported before an upgrade.
    // A Python that is younger than the session has none, so sessions that share instances do not restart it.
    // Nor does the one for which this instance was started, or its modules would be preloaded twice.
    const isFirst = this.#sessions.size === 1 && this.#sessions.has(NO_SESSION);
    if (!this.#sessions.delete(sessionId) && !isFirst && performance.now() - this.#startedAt > sessionAgeMs)
      await this.stop();
    this.#sessions.add(sessionId);
    if (this.#sessions.size > MAX_SESSIONS)
      this.#sessions.delete(this.#sessions.values().next().value as string);
    // Libraries read their thread counts as they load.
    if (cores !== this.#cores) await this.stop();
    const python = this.#python;
    if (!this.#interpreter?.alive) {
      this.#startedAt = performance.now();
      this.#tasks = 0;
      this.#cores = cores;
      this.#kept = new KeptInputs();
      const env = { ...this.#spawnContext.env, ...threadsFor(this.#settings.threadVariables, cores) };
      this.#interpreter = new Interpreter(python, [python, "-u", this.#script], {
        ...this.#spawnContext,
        env,
      });
    }
    const greeting = await this.#interpreter.greeting.catch((cause: unknown) => {
      throw new StartFailure(
        `${messageOf(cause)}\nDeploy with --python set to the hosts' Python program, 3.6 or later.`,
        { cause },
      );
    });
    if (greeting.python) return this.#interpreter;
    await this.stop();
    throw new StartFailure(
      greeting.problem ??
        `${python} cannot import cloudpickle (${greeting.noCloudpickle}). ` +
          `Install it on the compute hosts: ${quoteForShell(python)} -m pip install cloudpickle`,
    );
  }
}
