// Scaler's tasks, on service-package/python/soam_bridge_interpreter_main.py.
import { hasCode, messageOf } from "../errors.js";
import type { CallResult, Executed, Versions } from "../protocol/envelope.js";
import type { Frame } from "../protocol/frames.js";
import { type HostSettings, threadsFor } from "../protocol/host-settings.js";
import { quoteForShell } from "../support/programs.js";
import { type Engine, type Job, MissingInputs, NO_SESSION, type Sender, timedOut } from "./engine.js";
import { Interpreter, InterpreterExited, type SpawnContext, StartFailure } from "./interpreter.js";
import type { SpareInputs } from "./spare-inputs.js";

const MAX_SESSIONS = 1000;
const CRASH_SIGNALS = ["SIGSEGV", "SIGILL", "SIGABRT", "SIGBUS"];

interface Greeting {
  python: string;
  cloudpickle: string;
  /** A Python that cannot run tasks sends one of these two instead. */
  noCloudpickle?: string;
  problem?: string;
}

interface TaskReply extends CallResult {
  /** Nothing ran, because a module's file has changed since this interpreter loaded it. */
  isOutdated?: boolean;
  /** Nothing ran, for want of the inputs with these ids. */
  missing?: string[];
  /** The task has left the interpreter unfit for another. */
  isSpent?: boolean;
}

/** Keeps one Python interpreter for the instance, and replaces it when it has to. */
export class PythonEngine implements Engine {
  /** Python keeps inputs itself, so this is worth its memory only where Python is replaced often. */
  spareInputs: SpareInputs | undefined;
  readonly #python: string;
  readonly #script: string;
  readonly #spawnContext: SpawnContext;
  readonly #settings: HostSettings;
  readonly #sessions = new Set<string>();
  #interpreter: Interpreter<Greeting> | undefined;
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
    this.spareInputs?.keep(job);
    const executed: Executed[] = [];
    if (calls.length === 0) return executed;
    try {
      let reply = await this.#runFirstCall(interpreter, job);
      if (reply.header.isOutdated) {
        await this.stop();
        interpreter = await this.#interpreterFor(job, cores);
        reply = await this.#runFirstCall(interpreter, job, true);
      }
      if (reply.header.missing && this.spareInputs)
        reply = await this.#runFirstCall(interpreter, this.spareInputs.supply(job, reply.header.missing));
      if (reply.header.missing) throw new MissingInputs(reply.header.missing);
      for (;;) {
        const { ok, usage, printed, raised, generator, isSpent } = reply.header;
        const output = reply.blobs[0] as Buffer;
        executed.push({ ok, usage, printed, raised, output, ...(generator && { generator }) });
        const isLast = ++this.#tasks === this.#settings.tasksPerInterpreter || isSpent;
        if (isLast) await this.stop();
        if (isLast || executed.length === calls.length) return executed;
        // With no calls in it, a request asks for the batch's next.
        interpreter.send({ scaler }, []);
        reply = await interpreter.next<TaskReply>(timeoutMs);
      }
    } catch (cause) {
      if (hasCode(cause, "TIMEOUT")) {
        await this.stop();
        return [...executed, timedOut(timeoutMs)];
      }
      if (!(cause instanceof InterpreterExited && CRASH_SIGNALS.includes(cause.exit.signal ?? "")))
        throw cause;
      const { python } = await interpreter.greeting;
      const hint = `It is Python ${python}. A function from another minor version can crash it.`;
      throw new InterpreterExited(`${cause.message}\n${hint}`, cause.exit);
    }
  }

  async stop(): Promise<void> {
    await this.#interpreter?.stop();
  }

  #runFirstCall(interpreter: Interpreter<Greeting>, job: Job, isResent?: true): Promise<Frame<TaskReply>> {
    const { scaler, sessionId, calls, blobs, timeoutMs } = job;
    interpreter.send({ scaler, sessionId, calls, isResent }, blobs);
    return interpreter.next<TaskReply>(timeoutMs);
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
