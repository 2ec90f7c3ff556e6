import { SoamError } from "../errors.js";
import { checkWait, type Deferred, deferred, ignore, type WaitOptions, waitFor } from "../support/waits.js";
import { EventKind, failureText, type ShimEvent, ValueType } from "./abi.js";
import { checkText } from "./arguments.js";
import { populate } from "./deserialize.js";
import { TaskFailedError } from "./exceptions.js";
import type { Hub } from "./hub.js";
import type { Message } from "./message.js";
import { checkMessage, serialize } from "./serialize.js";

export interface SessionOptions extends WaitOptions {
  /** Shown by Symphony's tools. */
  name?: string | undefined;
  /** A session type of the application's profile. The default is Symphony's built-in type. */
  type?: string | undefined;
  /** Sent once to each instance, whose `onSessionEnter` receives it. */
  commonData?: Message | undefined;
}

/** How long the grid gets to open or close something, unless the caller says otherwise. */
export const DEFAULT_TIMEOUT_MS = 60_000;

const MAX_OUTSTANDING_TASKS = 1_000_000;

interface Task {
  /** Keeps the memory alive while the shim borrows it. */
  input: Buffer | undefined;
  /** Undefined once nobody waits, so that a late result cannot overwrite the caller's message. */
  output: Message | undefined;
  result: Deferred<Message>;
}

/** A group of tasks. Closing it ends those that have not finished. */
export class Session implements AsyncDisposable {
  readonly #hub: Hub;
  readonly #handle: number;
  readonly #tasks = new Map<number, Task>();
  readonly #ended = deferred<SoamError | undefined>();
  #id = "";
  #refusal: SoamError | undefined;
  #closing: Promise<void> | undefined;
  /** @internal Settles once the grid has answered. */
  readonly created: Promise<void>;

  /** @internal */
  constructor(hub: Hub, connection: number, options: SessionOptions) {
    const name = checkText("session name", options.name ?? "soam-bridge", 256);
    const type = checkText("session type", options.type ?? "", 256);
    const data = options.commonData
      ? serialize(options.commonData)
      : { type: ValueType.absent, bytes: Buffer.alloc(0) };
    const overlap = Number(process.env.SOAM_BRIDGE_SEND !== "sync");
    this.#hub = hub;
    this.#handle = hub.newId();
    hub.listen(this.#handle, (event) => {
      this.#end(new SoamError("SESSION_FAILED", `Session ${this.#id} failed: ${failureText(event)}`));
    });
    this.created = hub
      .request("SESSION_FAILED", "Cannot create a session", (request) =>
        hub.native.sessionCreate(
          ...([connection, this.#handle, request, name, type, overlap] as const),
          ...([data.type, data.bytes, data.bytes.length] as const),
        ),
      )
      .then((event) => {
        this.#id = event.texts[0] ?? "";
      })
      .finally(() => {
        // Until here this closure has kept the borrowed memory alive.
        data.bytes = Buffer.alloc(0);
      });
  }

  /** The grid's id for this session. */
  get id(): string {
    return this.#id;
  }

  /** Runs one task, and resolves with `output`, filled from the service's reply. */
  async submit<Output extends Message>(
    input: Message,
    output: Output,
    options: WaitOptions = {},
  ): Promise<Output> {
    if (this.#refusal) throw this.#refusal;
    if (this.#tasks.size >= MAX_OUTSTANDING_TASKS) {
      const message = "A session can have 1,000,000 unfinished tasks. Await some before you submit more.";
      throw new SoamError("LIMIT_EXCEEDED", message);
    }
    checkWait("the task", options);
    checkMessage(output);
    const id = this.#hub.newId();
    const task = this.#send(id, input, output);
    try {
      await waitFor(task.result.promise, "the task", options);
      return output;
    } finally {
      task.output = undefined;
    }
  }

  /** Resolves when the session has ended: with the reason if it failed, with nothing if it was closed. */
  closed(): Promise<SoamError | undefined> {
    return this.#ended.promise;
  }

  /** Ends the session. Unfinished tasks reject with the code `CLOSED`. */
  async close(options: WaitOptions = {}): Promise<void> {
    const timeoutMs = options.timeoutMs ?? DEFAULT_TIMEOUT_MS;
    await waitFor(this.#end(), `session ${this.#id} to close`, { ...options, timeoutMs });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #send(id: number, input: Message, output: Message): Task {
    const { type, bytes } = serialize(input);
    const sent = this.#hub.native.sessionSend(this.#handle, id, type, bytes, bytes.length);
    this.#hub.check(sent, "SEND_FAILED", "Cannot send the task");
    const task: Task = { input: bytes, output, result: deferred() };
    this.#tasks.set(id, task);
    this.#hub.listen(id, this.#onTaskEvent);
    return task;
  }

  readonly #onTaskEvent = (event: ShimEvent): void => {
    const task = this.#tasks.get(event.id) as Task;
    task.input = undefined;
    if (event.kind === EventKind.taskSent) return;
    this.#tasks.delete(event.id);
    this.#hub.forget(event.id);
    if (event.kind !== EventKind.taskDone) {
      task.result.reject(taskError(event));
      return;
    }
    try {
      if (task.output) task.result.resolve(populate(this.#hub, event.id, task.output));
    } catch (error) {
      task.result.reject(error);
    } finally {
      this.#hub.native.outputRelease(event.id);
    }
  };

  #end(failure?: SoamError): Promise<void> {
    if (this.#closing) return this.#closing;
    this.#refusal = failure ?? new SoamError("CLOSED", `Session ${this.#id} is closed. Create a new one.`);
    this.#hub.forget(this.#handle);
    for (const [id, task] of this.#tasks) {
      this.#hub.forget(id);
      task.result.reject(this.#refusal);
    }
    if (failure) this.#ended.resolve(failure);
    this.#closing = this.#hub
      .request("SESSION_FAILED", `Cannot close session ${this.#id}`, (request) =>
        this.#hub.native.sessionClose(this.#handle, request),
      )
      .then(ignore, (error: unknown) => {
        // That a failed session cannot be closed is no news.
        if (!failure) throw error;
      })
      .finally(() => {
        // Only now has the shim let go of their inputs.
        this.#tasks.clear();
        this.#ended.resolve(undefined);
      });
    return this.#closing;
  }
}

function taskError(event: ShimEvent): SoamError {
  if (event.kind === EventKind.failed) {
    return new SoamError("SEND_FAILED", `Cannot send the task: ${failureText(event)}`);
  }
  const [, message = "", type] = event.texts;
  return new TaskFailedError(
    failureText(event),
    message || type ? { message, code: event.detail } : undefined,
  );
}
