import { setTimeout as sleep } from "node:timers/promises";
import { MessageChannel } from "node:worker_threads";
import { messageOf } from "../errors.js";
import { withDeathRecord } from "../protocol/death.js";
import {
  type Answer,
  type InputRef,
  type Request,
  RUNS_PRELOADS,
  type RunRequest,
  SHARES_INPUTS,
  seal,
  unseal,
} from "../protocol/envelope.js";
import type { HostSettings } from "../protocol/host-settings.js";
import type { ServiceContext, SessionContext, TaskContext } from "../soam/contexts.js";
import { FailureException } from "../soam/exceptions.js";
import { BytesMessage } from "../soam/message.js";
import { ServiceContainer } from "../soam/service.js";
import { type Engine, MissingInputs, NO_SESSION, type Sender } from "./engine.js";
import { InterpreterExited, StartFailure } from "./interpreter.js";
import type { ProcessTrees } from "./process-tree.js";

export interface RunnerSettings
  extends Pick<HostSettings, "taskTimeoutMs" | "isPrepared" | "mustStartPython" | "problem"> {
  host: string;
  instance: string;
  codeVersion: string | undefined;
  /** An engine for each kind of call that may run. */
  engines: Map<string, Engine>;
  processes: ProcessTrees;
  /** Writes the problem to the host's start log. With no problem, it removes that log. */
  logStart(problem?: string): void;
}

interface AnswerWithBlobs {
  answer: Answer;
  blobs?: Buffer[];
}

/** Without a pause, an instance that turns tasks away would always be idle, and so be offered every task. */
const UNAVAILABLE_PAUSE_MS = 1000;
const MAX_HOLD_MS = 60_000;
const LARGE_ENVELOPE_BYTES = 16 * 2 ** 20;

/** Frees its memory now. An instance makes so little garbage that it might not be collected for hours. */
function free({ buffer }: Buffer): void {
  const { port1 } = new MessageChannel();
  port1.close();
  port1.postMessage(null, [buffer as ArrayBuffer]);
}

/** The service on compute hosts. It opens envelopes and hands the calls in them to an engine. */
export class Runner extends ServiceContainer {
  /** @internal Users' code runs in its children. An uncaught error here ends the instance, and the grid retries. */
  protected override readonly tracesStrays = false;
  readonly #settings: RunnerSettings;
  #context: Buffer | undefined;
  #killed = false;
  #isFailing = false;

  constructor(settings: RunnerSettings) {
    super();
    this.#settings = settings;
  }

  /** The grid gives no task to an instance that fails here. */
  override async onCreateService(): Promise<void> {
    const { isPrepared, mustStartPython, problem, logStart } = this.#settings;
    if (problem) return;
    try {
      if (mustStartPython) await this.#probe({ sessionId: NO_SESSION });
      if (isPrepared) logStart();
    } catch (cause) {
      logStart(messageOf(cause));
      throw new FailureException(messageOf(cause), 0, { cause });
    }
  }

  override onSessionEnter(session: SessionContext): void {
    this.#context = session.populateCommonData(new BytesMessage()).payload;
    session.discardCommonData();
  }

  override onSessionLeave(): void {
    this.#context = undefined;
  }

  override async onInvoke(task: TaskContext): Promise<void> {
    const started = performance.now();
    const { host, instance, codeVersion } = this.#settings;
    this.#killed = false;
    const { answer, blobs } = await this.#answer(task);
    if (this.#killed) throw new FailureException(`On ${host}, the grid interrupted the task.`);
    const runMs = performance.now() - started;
    task.setTaskOutput(new BytesMessage(seal({ host, instance, codeVersion, runMs, ...answer }, blobs)));
  }

  /** A suspended task gets its grace period. If it needs more, the grid ends the instance and runs it again. */
  override async onServiceInterrupt(service: ServiceContext): Promise<void> {
    if (service.getLastInterruptEvent()?.type !== "killed") return;
    this.#killed = true;
    await this.#stopEngines();
  }

  override async onDestroyService(): Promise<void> {
    await this.#stopEngines();
    await this.#settings.processes.stop();
  }

  #stopEngines(): Promise<unknown> {
    return Promise.all([...this.#settings.engines.values()].map((engine) => engine.stop()));
  }

  async #answer(task: TaskContext): Promise<AnswerWithBlobs> {
    let large: Buffer | undefined;
    try {
      const { payload } = task.populateTaskInput(new BytesMessage());
      if (payload.length >= LARGE_ENVELOPE_BYTES) {
        large = payload;
        task.discardInputMessage();
      }
      const { body, blobs } = unseal<Request>(payload, "client");
      const { problem } = this.#settings;
      if (problem) return await this.#turnAway(problem);
      if (body.op === "run") return await this.#run(task.sessionId, body, blobs);
      if (body.op === "hold") return { answer: { status: "held" } };
      if (body.holdMs) await sleep(Math.min(body.holdMs, MAX_HOLD_MS), undefined, { signal: task.signal });
      return await this.#probe({ sessionId: task.sessionId, sessionAgeMs: body.sessionAgeMs }, body.packages);
    } catch (error) {
      if (error instanceof FailureException) throw error;
      return { answer: { status: "refused", reason: messageOf(error) } };
    } finally {
      if (large) free(large);
    }
  }

  async #probe(sender: Sender, withPackages?: boolean): Promise<AnswerWithBlobs> {
    const { engines } = this.#settings;
    const found = await Promise.all(
      [...new Set(engines.values())].map((engine) => engine.probe(sender, withPackages)),
    );
    const versions = Object.assign(
      { node: process.versions.node, python: null, cloudpickle: null },
      ...found,
    );
    return {
      answer: {
        status: "ready",
        versions,
        allow: [...engines.keys()],
        abilities: [SHARES_INPUTS, RUNS_PRELOADS],
      },
    };
  }

  async #run(sessionId: string, request: Request & RunRequest, blobs: Buffer[]): Promise<AnswerWithBlobs> {
    const { engines, host, taskTimeoutMs, logStart } = this.#settings;
    const engine = engines.get(request.kind);
    if (!engine) {
      throw new Error(
        `This application does not allow "${request.kind}" calls. It allows: ${[...engines.keys()].join(", ")}. ` +
          "Deploy it again with --allow.",
      );
    }
    const hasContent = ({ id, blob }: InputRef): boolean =>
      blob === undefined ? id !== undefined : blob in blobs;
    if (!request.calls.every((refs) => refs.every(hasContent)))
      throw new Error("The envelope is damaged: an input has no content.");

    try {
      const timeoutMs = taskTimeoutMs
        ? Math.min(taskTimeoutMs, request.timeoutMs ?? taskTimeoutMs)
        : request.timeoutMs;
      const { kind, name, env, scaler, sessionAgeMs, calls } = request;
      const executed = await engine.run({
        kind,
        name,
        env,
        scaler,
        sessionAgeMs,
        timeoutMs,
        sessionId,
        calls,
        blobs,
        context: this.#context,
      });
      if (this.#isFailing) logStart();
      this.#isFailing = false;
      return {
        answer: { status: "ran", results: executed.map(({ output: _, ...result }) => result) },
        blobs: executed.map(({ output }) => output),
      };
    } catch (cause) {
      if (cause instanceof MissingInputs) return { answer: { status: "missing", ids: cause.ids } };
      if (cause instanceof StartFailure) return this.#turnAway(cause.message);
      // The fault may be this host's, so let the grid run the task again.
      const words = `On ${host}, ${messageOf(cause)}`;
      const description =
        cause instanceof InterpreterExited ? withDeathRecord({ host, ...cause.exit }, words) : words;
      throw new FailureException(description, 0, { cause });
    }
  }

  async #turnAway(reason: string): Promise<AnswerWithBlobs> {
    if (!this.#killed) {
      if (!this.#isFailing) this.#settings.logStart(reason);
      this.#isFailing = true;
      await sleep(UNAVAILABLE_PAUSE_MS);
    }
    return { answer: { status: "unavailable", reason } };
  }
}
