// Scaler's tasks, on service-package/python/soam_bridge_executor.py.
import { LRUCache } from "lru-cache";
import { messageOf } from "../errors.js";
import { quoteForShell } from "../support/programs.js";
import type { Engine, Executed, Job, Sender } from "./engine.js";
import type { CallOutcome, Versions } from "./envelope.js";
import { Executor, StartFailure, type Surroundings } from "./executor.js";

interface Greeting {
  python: string;
  cloudpickle: string;
  /** Sent instead of the others. */
  noCloudpickle?: string;
}

export class PythonEngine implements Engine {
  readonly #python: string;
  readonly #script: string;
  readonly #surroundings: Surroundings;
  readonly #sessions = new LRUCache<string, true>({ max: 1000 });
  #executor: Executor<Greeting> | undefined;
  #startedAt = 0;

  constructor(python: string, script: string, surroundings: Surroundings) {
    this.#python = python;
    this.#script = script;
    this.#surroundings = surroundings;
  }

  async probe(sender: Sender): Promise<Partial<Versions>> {
    const { python, cloudpickle } = await (await this.#executorFor(sender)).greeting;
    return { python, cloudpickle };
  }

  async run(job: Job): Promise<Executed[]> {
    const { calls, scaler } = job;
    const executor = await this.#executorFor(job);
    const executed: Executed[] = [];
    try {
      for (const inputs of calls) {
        executor.send({ scaler }, inputs);
        const { header, blobs } = await executor.next<CallOutcome>();
        executed.push({
          ok: header.ok,
          usage: header.usage,
          printed: header.printed,
          output: blobs[0] as Buffer,
        });
      }
      return executed;
    } catch (cause) {
      const { python } = await executor.greeting;
      const hint = `\nIt is Python ${python}. A function from another minor version can crash it.`;
      throw new Error(messageOf(cause) + (/SIG(SEGV|ILL|ABRT|BUS)/.test(messageOf(cause)) ? hint : ""), {
        cause,
      });
    }
  }

  async stop(): Promise<void> {
    await this.#executor?.stop();
  }

  async #executorFor({ sessionId, sessionAgeMs = 0 }: Sender): Promise<Executor<Greeting>> {
    // Instances outlive sessions. A new session must not get modules that were imported before an upgrade.
    // A Python that is younger than the session has none, so sessions that share instances do not restart it.
    if (!this.#sessions.get(sessionId) && performance.now() - this.#startedAt > sessionAgeMs)
      await this.stop();
    this.#sessions.set(sessionId, true);
    const python = this.#python;
    if (!this.#executor?.alive) {
      this.#startedAt = performance.now();
      this.#executor = new Executor(python, [python, "-u", this.#script], this.#surroundings);
    }
    const greeting = await this.#executor.greeting.catch((cause: unknown) => {
      throw new StartFailure(
        `${messageOf(cause)}\nDeploy with --python set to the hosts' Python program, 3.6 or later.`,
        { cause },
      );
    });
    if (greeting.noCloudpickle === undefined) return this.#executor;
    await this.stop();
    throw new StartFailure(
      `${python} cannot import cloudpickle (${greeting.noCloudpickle}). ` +
        `Install it on the compute hosts: ${quoteForShell(python)} -m pip install cloudpickle`,
    );
  }
}
