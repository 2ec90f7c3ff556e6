import { SoamError } from "../errors.js";
import { checkWait, deferred, ignore, type WaitOptions, waitFor } from "../support/waits.js";
import { EventKind, SessionOption, type ShimEvent, ValueType } from "./abi.js";
import { checkInteger, wrongValue } from "./arguments.js";
import { populate } from "./deserialize.js";
import { errorFrom, SessionError } from "./exceptions.js";
import { Fetcher } from "./fetcher.js";
import type { Hub } from "./hub.js";
import { Inbox, type ResultsOptions, type TaskInputHandle, type TaskResult } from "./inbox.js";
import type { Message } from "./message.js";
import { checkMessage, serialize } from "./serialize.js";
import {
  checkTaskTag,
  type SessionSettings,
  type TaskOptions,
  withDefaultTimeout,
} from "./session-options.js";
import { type FlowTask, MAX_HELD_TASKS, type TaskEnd, TaskFlow } from "./task-flow.js";

/**
 * A session is open until it is detached or closed, or fails. It can still fail after either of the first two,
 * while the grid is being told.
 */
type State =
  | { name: "open" }
  | {
      name: "detached" | "closed" | "failed";
      /** What further use of the session throws. */
      error: SoamError;
      /** Settles once the grid has been told. */
      released: Promise<void>;
    };

/** Results come as tasks end (`streaming`), never (`collect-later`), or when they are fetched (`reopened`). */
type Mode = "streaming" | "collect-later" | "reopened";

/** A session is a group of tasks. Closing it ends those that have not finished. */
export class Session implements AsyncDisposable {
  readonly #hub: Hub;
  readonly #handle: number;
  readonly #flow: TaskFlow;
  readonly #inbox: Inbox;
  readonly #fetcher: Fetcher | undefined;
  readonly #mode: Mode;
  readonly #hasCommonData: boolean;
  readonly #ended = deferred<SoamError | undefined>();
  #state: State = { name: "open" };
  #id = "";
  #waitingSubmits = 0;
  /** With `collectLater` there is no result to report a refused task in, so `detach` throws this. */
  #firstSendError: SoamError | undefined;
  /** @internal Settles once the grid has answered. */
  readonly started: Promise<void>;
  /** @internal False if each send waits for its acknowledgement. */
  overlapped = false;

  /** @internal */
  constructor(hub: Hub, connection: number, settings: SessionSettings) {
    const { texts, priority, flags, commonData, maxPendingTasks } = settings;
    const session = hub.newId();
    const collectLater = (flags & SessionOption.collectLater) !== 0;
    const reopened = texts[0] !== "";
    this.#hub = hub;
    this.#handle = session;
    this.#mode = reopened ? "reopened" : collectLater ? "collect-later" : "streaming";
    this.#hasCommonData = commonData.type !== ValueType.absent;
    const isWanted = (): boolean =>
      this.#state.name === "open" && (this.#waitingSubmits > 0 || this.#inbox.hasWaitingReader);
    const onFailure = (error: SoamError): void => this.#fail(error);
    this.#fetcher = reopened ? new Fetcher(hub, { session, isWanted, onFailure }) : undefined;
    this.#inbox = new Inbox(hub, this.#fetcher, () => {
      this.#flow.advance();
      this.#fetcher?.fetchIfWanted();
    });
    this.#flow = new TaskFlow(hub, {
      session,
      maxPendingTasks,
      collectLater,
      reopened,
      onResult: () => this.#fetcher?.onDelivered(),
      backlog: () => this.#inbox.backlog,
    });
    hub.listen(session, (event) => this.#onEvent(event));

    const { type, bytes } = commonData;
    const start = (request: number): number =>
      hub.native.sessionStart(
        connection,
        session,
        request,
        ...texts,
        priority,
        flags,
        type,
        bytes,
        bytes.length,
        settings.slotsPerTask,
        settings.resourceGroups,
      );
    const context = reopened ? `Cannot open session ${texts[0]}` : "Cannot create a session";
    this.started = hub.request(SessionError, context, start, bytes).then((event) => {
      this.#id = event.texts[0] ?? "";
      this.overlapped = event.code === 1;
    });
  }

  /** The grid's id for this session. */
  get id(): string {
    return this.#id;
  }

  /** @internal Results that have arrived, and wait for `results`. */
  get unread(): number {
    return this.#inbox.unread;
  }

  /** Runs one task, and resolves with `output`, filled from the service's reply. */
  submit<Output extends Message>(input: Message, output: Output, options: TaskOptions = {}): Promise<Output> {
    // Not async, since that would keep the input for as long as the task takes.
    const result = deferred<Output>();
    // Once nobody waits, a late result must not overwrite the caller's message.
    let wanted = true;
    this.#waitingSubmits++;
    const stopWaiting = (): void => {
      if (wanted) this.#waitingSubmits--;
      wanted = false;
    };
    const onEnded = ({ source, error }: TaskEnd): void => {
      const wasWanted = wanted;
      stopWaiting();
      if (error) {
        result.reject(error);
        return;
      }
      try {
        if (wasWanted) result.resolve(populate(this.#hub, source, output));
      } catch (unreadable) {
        result.reject(unreadable);
      } finally {
        this.#hub.native.outputRelease(source);
      }
    };
    try {
      this.#requireResults("submit");
      checkMessage(output);
      const task = this.#add(input, options, { onAccepted: options.onAccepted, onEnded });
      const waiting = waitFor(result.promise, "the task", options);
      if (waiting === result.promise) return waiting;
      return waiting.finally(() => {
        stopWaiting();
        this.#flow.dequeue(task);
      });
    } catch (error) {
      stopWaiting();
      return Promise.reject(error);
    }
  }

  /** Waits until there is room for the task, and sends it. Its result comes from `results`. */
  async sendTaskInput(input: Message, options: TaskOptions = {}): Promise<TaskInputHandle> {
    if (this.#inbox.unread >= MAX_HELD_TASKS) {
      throw new SoamError("LIMIT_EXCEEDED", "1,000,000 results are unread. Read results() while you send.");
    }
    const admitted = deferred();
    const accepted = deferred<string>();
    accepted.promise.catch(ignore);
    const handle: TaskInputHandle = {
      tag: options.tag,
      waitForSubmissionComplete: async (wait = {}) => {
        checkWait("the grid to accept the task", wait);
        return waitFor(accepted.promise, "the grid to accept the task", wait);
      },
    };
    const onEnded = (end: TaskEnd): void => {
      if (end.error) for (const each of [admitted, accepted]) each.reject(end.error);
      // A task that ended only because the session did has no result.
      if (this.#state.name !== "open" && end.error === this.#state.error) return;
      this.#inbox.expected--;
      if (this.#mode === "collect-later") this.#firstSendError ??= end.error;
      else this.#inbox.put({ task: handle, ...end });
    };
    const task = this.#add(input, options, {
      onAdmitted: admitted.resolve,
      onAccepted: accepted.resolve,
      onEnded,
    });
    this.#inbox.expected++;
    try {
      await waitFor(admitted.promise, "room for the task", options);
    } catch (error) {
      // If it was admitted just as the wait ended, it runs, and the caller must not be told otherwise.
      if (!this.#flow.dequeue(task) && this.#state.name === "open") return handle;
      this.#inbox.expected--;
      this.#inbox.wake();
      throw error;
    }
    return handle;
  }

  /** Yields the results of `sendTaskInput`, and of a reopened session's earlier tasks, as they come. */
  results<Output extends Message>(
    createOutput: () => Output,
    options: ResultsOptions = {},
  ): AsyncGenerator<TaskResult<Output>, void> {
    this.#requireResults("results");
    const { count } = options;
    if (typeof createOutput !== "function")
      throw wrongValue("a function, such as () => new BytesMessage()", createOutput);
    if (count === undefined && this.#mode === "reopened") {
      const message =
        "Symphony does not say how many results a reopened session has left. Give results() a count.";
      throw new SoamError("INVALID_ARGUMENT", message);
    }
    if (count !== undefined && count !== Number.POSITIVE_INFINITY)
      checkInteger("a count", count, 0, Number.MAX_SAFE_INTEGER);
    return this.#inbox.read(createOutput, options);
  }

  /** Sends more common data, which each instance's `onSessionUpdate` gets before its next task. */
  async update({ commonData, ...wait }: { commonData: Message } & WaitOptions): Promise<void> {
    this.#requireOpen();
    if (!this.#hasCommonData && this.#mode !== "reopened") {
      throw new SoamError(
        "INVALID_ARGUMENT",
        "Only a session that was created with commonData can be updated.",
      );
    }
    checkWait("the update", wait);
    const { type, bytes } = serialize(commonData);
    const send = (request: number): number =>
      this.#hub.native.sessionUpdate(this.#handle, request, type, bytes, bytes.length);
    await waitFor(
      this.#hub.request(SessionError, `Cannot update session ${this.#id}`, send, bytes),
      "the update",
      withDefaultTimeout(wait),
    );
  }

  /** Resolves when the session has ended: with the reason if it failed, with nothing if it was closed. */
  closed(): Promise<SoamError | undefined> {
    return this.#ended.promise;
  }

  /** Ends the session. Unfinished tasks reject with the code `CLOSED`. */
  async close(options: WaitOptions = {}): Promise<void> {
    await waitFor(this.end(), `session ${this.#id} to close`, withDefaultTimeout(options));
  }

  /**
   * Waits until the grid has every task, then leaves the session running for `openSession`. Results that
   * arrived before then stay with this object's `results`.
   */
  async detach(options: WaitOptions = {}): Promise<void> {
    this.#requireOpen();
    checkWait("the session to detach", options);
    const error = new SoamError(
      "CLOSED",
      `Session ${this.#id} is detached. Use openSession to get its results.`,
    );
    const released = this.#flow.flushed().then(
      () => this.#release(true),
      // The session failed meanwhile.
      (failure: unknown) =>
        this.#release(true)
          .catch(ignore)
          .then(() => Promise.reject(failure)),
    );
    this.#state = { name: "detached", error, released };
    await waitFor(released, `session ${this.#id} to detach`, withDefaultTimeout(options));
    if (this.#firstSendError) throw this.#firstSendError;
    if (this.#mode === "reopened" && this.#inbox.unclaimed > 0) {
      const message =
        `Session ${this.#id} is detached, but ${this.#inbox.unclaimed} unread results had left the grid, as they do while ` +
        "submit() waits for its own. No later collector will get them. Read them now with this session's results().";
      throw new SessionError(message);
    }
  }

  /** Detaches a session that was reopened or has `collectLater`, and closes any other. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.#keepsResultsOnGrid && this.#state.name === "open" ? this.detach() : this.close();
  }

  /** @internal Called as its connection closes. It rejects only if a session could not be detached. */
  leave(): Promise<void> {
    if (this.#keepsResultsOnGrid && this.#state.name === "open")
      return this.detach({ timeoutMs: Number.POSITIVE_INFINITY });
    return this.end().catch(ignore);
  }

  /** @internal Closes with no limit on the wait, unless that has begun already. */
  end(): Promise<void> {
    if (this.#state.name === "open") {
      const error = new SoamError("CLOSED", `Session ${this.#id} is closed. Create a new one.`);
      this.#state = { name: "closed", error, released: this.#release(false) };
      this.#flow.abandon(error);
    }
    return this.#state.released;
  }

  /** Such a session is detached, not closed, unless its `close` is called. */
  get #keepsResultsOnGrid(): boolean {
    return this.#mode !== "streaming";
  }

  #requireOpen(): void {
    if (this.#state.name !== "open") throw this.#state.error;
  }

  #requireResults(method: string): void {
    if (this.#mode !== "collect-later") return;
    const message = `With collectLater, results stay on the grid, so ${method}() has none. Use sendTaskInput, then detach.`;
    throw new SoamError("INVALID_ARGUMENT", message);
  }

  #add(input: Message, options: TaskOptions, handlers: Omit<FlowTask, "input" | "tag">): FlowTask {
    checkWait("the task", options);
    const task = { tag: checkTaskTag(options.tag), input: serialize(input), queued: undefined, ...handlers };
    // This comes after serializing, which runs the caller's code and so could close the session.
    this.#requireOpen();
    this.#flow.add(task);
    this.#fetcher?.fetchIfWanted();
    return task;
  }

  #onEvent(event: ShimEvent): void {
    if (event.kind === EventKind.taskFound) {
      const onEnded = (end: TaskEnd): void => {
        if (end.taskId) this.#inbox.put({ task: undefined, ...end });
      };
      if (this.#mode === "reopened")
        this.#flow.adopt(Number(event.texts[0]), { input: undefined, tag: "", onEnded });
      return;
    }
    this.#fail(errorFrom(event, SessionError, `Session ${this.#id} failed`));
  }

  #fail(failure: SoamError): void {
    this.#hub.forget(this.#handle);
    // Only this process's link may have failed, so a session whose results are on the grid is detached.
    // Failing to close a failed session is not reported.
    const released =
      this.#state.name === "open"
        ? this.#release(this.#keepsResultsOnGrid).catch(ignore)
        : this.#state.released;
    this.#state = { name: "failed", error: failure, released };
    this.#flow.abandon(failure);
    this.#inbox.end(failure);
    this.#ended.resolve(failure);
  }

  async #release(detach: boolean): Promise<void> {
    try {
      await this.#hub.request(SessionError, `Cannot close session ${this.#id}`, (request) =>
        this.#hub.native.sessionClose(this.#handle, request, Number(detach)),
      );
    } finally {
      this.#hub.forget(this.#handle);
      // A detaching session takes results until the last moment, since the grid will not send them again.
      if (this.#state.name !== "open") this.#flow.abandon(this.#state.error);
      this.#flow.onClosed();
      if (detach) this.#inbox.expected = 0;
      this.#inbox.end(undefined);
      this.#ended.resolve(undefined);
    }
  }
}
