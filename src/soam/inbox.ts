// Results that wait for `Session.results`. Their outputs stay in the shim until they are read.

import { Yallist } from "yallist";
import { SoamError } from "../errors.js";
import { Condition } from "../support/condition.js";
import { checkWait, type WaitOptions } from "../support/waits.js";
import { populate } from "./deserialize.js";
import type { Fetcher } from "./fetcher.js";
import type { Hub } from "./hub.js";
import type { Message } from "./message.js";
import { checkMessage } from "./serialize.js";
import type { TaskEnd } from "./task-flow.js";

/** A task that `sendTaskInput` has taken. */
export interface TaskInputHandle {
  readonly tag: string | undefined;
  /** Resolves with the grid's id for the task, once the grid has acknowledged it. */
  waitForSubmissionComplete(options?: WaitOptions): Promise<string>;
}

export type TaskResult<Output> = {
  /** The grid's id. Empty if the grid never accepted the task. */
  taskId: string;
  /** Undefined for a task that was sent before the session was reopened. */
  task: TaskInputHandle | undefined;
} & ({ ok: true; output: Output } | { ok: false; error: Error });

export interface ResultsOptions extends WaitOptions {
  /**
   * How many results to yield. The default is all of those whose tasks have been sent by the time that the
   * last is read. `Infinity` goes on until the session ends. `timeoutMs` applies to each result.
   */
  count?: number | undefined;
}

type Unread = TaskEnd & { task: TaskInputHandle | undefined };

// A detached session's results stay readable for as long as anything refers to it.
const outputFinalizer = new FinalizationRegistry<{ hub: Hub; outputs: Set<number> }>(({ hub, outputs }) => {
  for (const source of outputs) hub.native.outputRelease(source);
});

/** Holds a session's results until a reader takes them. */
export class Inbox {
  /** How many results are still to come. */
  expected = 0;
  readonly #hub: Hub;
  readonly #onChange: () => void;
  readonly #fetcher: Fetcher | undefined;
  readonly #unread = new Yallist<Unread>();
  readonly #outputs = new Set<number>();
  readonly #readers = new Set<{ isWaiting: boolean }>();
  #unreadAtStart = 0;
  readonly #changed = new Condition("a result");
  #end: { failure: SoamError | undefined } | undefined;

  constructor(hub: Hub, fetcher: Fetcher | undefined, onChange: () => void) {
    this.#fetcher = fetcher;
    this.#hub = hub;
    this.#onChange = onChange;
    outputFinalizer.register(this, { hub, outputs: this.#outputs });
  }

  get unread(): number {
    return this.#unread.length;
  }

  /**
   * How far reading has fallen behind since it began. With nobody reading, or for results that piled up
   * before, holding the producer back could stop it for good.
   */
  get backlog(): number {
    return this.#readers.size > 0 ? Math.max(0, this.#unread.length - this.#unreadAtStart) : 0;
  }

  /** Results that have arrived, and that no reader is about to take. */
  get unclaimed(): number {
    return this.#readers.size > 0 && this.#unread.length === 1 ? 0 : this.#unread.length;
  }

  /** Whether a reader is waiting for a result that has not arrived. */
  get hasWaitingReader(): boolean {
    return this.#unread.length === 0 && [...this.#readers].some(({ isWaiting }) => isWaiting);
  }

  put(result: Unread): void {
    this.#unread.push(result);
    if (!result.error) this.#outputs.add(result.source);
    this.wake();
  }

  wake(): void {
    this.#changed.notify();
  }

  /** Ends the stream. Readers still get the results that have arrived, and then the failure if there is one. */
  end(failure: SoamError | undefined): void {
    this.#end ??= { failure };
    this.wake();
  }

  async *read<Output extends Message>(
    createOutput: () => Output,
    options: ResultsOptions,
  ): AsyncGenerator<TaskResult<Output>, void> {
    const { count } = options;
    const reader = { isWaiting: false };
    if (this.#readers.size === 0) this.#unreadAtStart = this.#unread.length;
    this.#readers.add(reader);
    let spare: Output | undefined;
    const nextOutput = (): Output => {
      const output = spare ?? createOutput();
      spare = undefined;
      checkMessage(output);
      return output;
    };
    // A result that was fetched for this reader is handed over even if its signal has fired since.
    let wasFetched = false;
    try {
      for (let yielded = 0; count === undefined || yielded < count; ) {
        if (!wasFetched) checkWait("a result", options);
        wasFetched = false;
        if (this.#unread.length > 0) {
          // The output is made before the result is taken, so that none is lost if createOutput throws.
          const output = nextOutput();
          yielded++;
          yield this.#open(this.#unread.shift() as Unread, output);
        } else if (this.#end?.failure) throw this.#end.failure;
        else if (
          this.#end &&
          count !== Number.POSITIVE_INFINITY &&
          (count !== undefined || this.expected > 0)
        ) {
          throw new SoamError("CLOSED", "The session was closed before all of its results had come.");
        } else if (this.#end || (count === undefined && this.expected === 0)) return;
        else {
          // The output is made before the fetch, for the same reason.
          if (this.#fetcher) spare = nextOutput();
          await this.#wait(reader, options);
          wasFetched = this.#fetcher !== undefined && this.#unread.length > 0;
        }
      }
    } finally {
      this.#readers.delete(reader);
      this.#onChange();
    }
  }

  async #wait(reader: { isWaiting: boolean }, options: WaitOptions): Promise<void> {
    const changed = this.#changed.wait(options);
    reader.isWaiting = true;
    this.#onChange();
    try {
      await changed;
      reader.isWaiting = false;
    } catch (error) {
      reader.isWaiting = false;
      if (!this.#fetcher) throw error;
      await this.#fetcher.idle();
      if (this.#unread.length === 0) throw error;
    }
  }

  #open<Output extends Message>({ taskId, task, source, error }: Unread, output: Output): TaskResult<Output> {
    try {
      return error
        ? { taskId, task, ok: false, error }
        : { taskId, task, ok: true, output: populate(this.#hub, source, output) };
    } catch (unreadable) {
      return { taskId, task, ok: false, error: unreadable as Error };
    } finally {
      if (this.#outputs.delete(source)) this.#hub.native.outputRelease(source);
      this.#onChange();
    }
  }
}
