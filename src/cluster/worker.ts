import { hasCode } from "../errors.js";
import type { RunnerClient } from "../runner/client.js";
import type { Usage } from "../runner/envelope.js";
import { encodeCancelConfirm, encodeObjectCreated, encodeResult, type Incoming } from "../scaler/messages.js";
import { newObjectId, pickledRuntimeError } from "../scaler/objects.js";
import type { Member, SchedulerLink } from "../scaler/scheduler.js";
import type { Storage } from "../scaler/storage.js";
import type { Log } from "../support/log.js";
import { type Deferred, deferred } from "../support/waits.js";
import { TaskInputs } from "./inputs.js";
import { Ledger, type Started } from "./ledger.js";

export interface WorkerParts {
  scheduler: SchedulerLink;
  runner: RunnerClient;
  concurrency: number;
  log: Log;
}

interface Outcome {
  ok: boolean;
  output: Buffer;
  usage: Usage;
}

const STORE_TIMEOUT_MS = 300_000;
const NO_USAGE: Usage = { runMs: 0, cpuMs: 0, peakMemoryBytes: 0 };

/** Takes the scheduler's tasks through the grid and back. It never looks inside their bytes. */
export class Worker implements Member {
  readonly totals = { succeeded: 0, failed: 0 };
  readonly #parts: WorkerParts;
  readonly #ledger = new Ledger();
  readonly #stopped = deferred<unknown>();
  #storage: { link: Storage; inputs: TaskInputs } | undefined;
  /** Slots taken. A cancelled task keeps its slot until the grid has finished with it. */
  #busy = 0;
  #storing = 0;
  #drained: Deferred<void> | undefined;

  constructor(parts: WorkerParts) {
    this.#parts = parts;
  }

  /** Resolves with nothing if a client shut the cluster down, or with a fault that is no task's own. */
  get stopped(): Promise<unknown> {
    return this.#stopped.promise;
  }

  /** Tasks that arrived before this have been waiting. */
  begin(storage: Storage): void {
    this.#storage = { link: storage, inputs: new TaskInputs(storage) };
    this.#advance();
  }

  /** Starts nothing more, and resolves once every started task has been answered. */
  drain(): Promise<void> {
    this.#drained ??= deferred();
    this.#advance();
    return this.#drained.promise;
  }

  get unanswered(): number {
    return this.#ledger.started;
  }

  load(): { queuedTasks: number; full: boolean } {
    return { queuedTasks: this.#ledger.queued, full: this.#busy >= this.#parts.concurrency };
  }

  onMessage(message: Incoming): void {
    if (message.type === "task") this.#ledger.add(message.task);
    else if (message.type === "deleted") this.#storage?.inputs.forget(message.objectIds);
    else if (message.type === "shutdown") this.#stop(undefined);
    else if (message.type === "cancel") {
      const answer = this.#ledger.cancel(message.taskId, message.force);
      this.#parts.scheduler.send(encodeCancelConfirm(message.taskId, answer));
    }
    this.#advance();
  }

  #stop(fault: unknown): void {
    this.#drained ??= deferred();
    this.#stopped.resolve(fault);
  }

  #advance(): void {
    if (this.#drained) {
      if (this.#ledger.started === 0) this.#drained.resolve();
      return;
    }
    const { concurrency } = this.#parts;
    // The second limit keeps results from piling up here when storage is slower than the grid.
    while (this.#storage && this.#busy < concurrency && this.#storing <= concurrency) {
      const started = this.#ledger.start();
      if (!started) return;
      this.#process(started, this.#storage.link, this.#storage.inputs).catch((fault) => this.#stop(fault));
    }
  }

  async #process(started: Started, storage: Storage, inputs: TaskInputs): Promise<void> {
    this.#busy++;
    const outcome = await this.#run(started, inputs);
    this.#busy--;
    this.#storing++;
    this.#advance();
    if (outcome && !started.signal.aborted) await this.#answer(started, outcome, storage);
    this.#storing--;
    this.#advance();
  }

  /** Gives nothing for a task that was cancelled. Throws if the fault would hit any task. */
  async #run(started: Started, inputs: TaskInputs): Promise<Outcome | undefined> {
    const { task, signal } = started;
    const { runner, log } = this.#parts;
    try {
      const fetched = await inputs.of(task, signal);
      this.#ledger.markOnGrid(started);
      const { results, host, instance, runMs } = await runner.run({ kind: "scaler" }, [fetched], {
        stopResending: signal,
      });
      const [{ ok, output, usage = NO_USAGE }] = results;
      log.debug({ task: task.id.toString("hex"), host, instance, runMs, ok }, `A task ran on ${host}`);
      return { ok, output, usage };
    } catch (error) {
      if (signal.aborted) return undefined;
      // If the grid takes a test task, then it refused this one for its own sake, such as its size.
      if (hasCode(error, "SEND_FAILED")) await runner.probe({});
      if (
        !hasCode(error, "SEND_FAILED", "TASK_FAILED", "LIMIT_EXCEEDED", "REFUSED", "BAD_MESSAGE", "TIMEOUT")
      )
        throw error;
      log.warn({ task: task.id.toString("hex") }, `A task failed: ${error.message}`);
      return { ok: false, output: pickledRuntimeError(error.message), usage: NO_USAGE };
    }
  }

  async #answer(started: Started, { ok, output, usage }: Outcome, storage: Storage): Promise<void> {
    const { scheduler } = this.#parts;
    const { id, source } = started.task;
    const objectId = newObjectId(source);
    // Were the write lost, the client would wait for the object for ever. So the result waits for it.
    await storage.set(objectId, output, { timeoutMs: STORE_TIMEOUT_MS });
    scheduler.send(encodeObjectCreated(source, objectId));
    if (!this.#ledger.finish(started)) return;
    scheduler.send(encodeResult(id, ok, objectId, usage));
    this.totals[ok ? "succeeded" : "failed"]++;
  }
}
