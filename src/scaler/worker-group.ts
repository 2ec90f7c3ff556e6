import { messageOf, type SoamError } from "../errors.js";
import type { Log } from "../support/log.js";
import { deferred, ignore, waitFor } from "../support/waits.js";
import type { Address } from "./address.js";
import { Assignments } from "./assignments.js";
import type { Dialect } from "./dialects/dialect.js";
import { keyOf, newSiblingIdentity } from "./identity.js";
import type { Cancel, CancelAnswer, Incoming, Load, Printed, Result } from "./messages.js";
import type { LinkListener, SchedulerLink, Terms } from "./scheduler.js";
import { TaskCapabilities } from "./task-capabilities.js";
import { sharesFor, WorkerCount } from "./worker-count.js";

/** What runs the tasks of a `WorkerGroup`. */
export interface Member {
  /** How many tasks it can run at once. */
  readonly slots: number;
  /** It must answer each cancel with `from.answerCancel`. */
  onMessage(message: Incoming, from: WorkerGroup): void;
  load(): Load;
}

export interface GroupSettings {
  /** The queue size is that of all the workers together. */
  terms: Terms;
  /** The scheduler's monitor port. The default is Scaler's own. */
  monitor?: Address | undefined;
  /** The most slots that the member can ever have, if that is known. */
  maxSlots: number | undefined;
  /** While this holds, idle workers leave, so that they draw no more tasks. */
  isStopping(): boolean;
  log: Log;
}

const TICK_MS = 100;
const CONNECT_TIMEOUT_MS = 5000;
const RETRY_MS = 10_000;
/** A scheduler with a backlog is slow to confirm that a worker has left, and nothing waits for it. */
const IDLE_LEAVE_TIMEOUT_MS = 30_000;
/** A client's order to shut down may reach one worker just after another has lost its link. */
const LAST_MESSAGES_MS = 100;

const MAX_UNREAD_OUTPUT_BYTES = 4 * 2 ** 20;

/** The workers that a bridge appears as, each with its own link to the scheduler. If one link fails, all leave. */
export class WorkerGroup {
  readonly dialect: Dialect;
  readonly #first: SchedulerLink;
  readonly #member: Member;
  readonly #settings: GroupSettings;
  #workerTerms: Terms;
  readonly #maxWorkers: number;
  readonly #count: WorkerCount;
  readonly #capabilities: TaskCapabilities;
  readonly #assignments = new Assignments<SchedulerLink>();
  readonly #ended = deferred<SoamError>();
  readonly #left = new AbortController();
  /** Idle workers whose leaving the scheduler has not confirmed. */
  readonly #leaving = new Set<SchedulerLink>();
  readonly #joined = new WeakSet<SchedulerLink>();
  /** Workers that joined with other capabilities than the bridge has now. */
  readonly #outdated = new WeakSet<SchedulerLink>();
  /** The worker that each cancel came to, which must be the one to answer. */
  readonly #askedWorkers = new WeakMap<Cancel, SchedulerLink>();
  #connecting = 0;
  #retryAt = 0;
  #timer: NodeJS.Timeout | undefined;

  /** `first` is connected, and has not joined. */
  constructor(first: SchedulerLink, member: Member, settings: GroupSettings) {
    const { terms, maxSlots, monitor, log } = settings;
    this.dialect = first.dialect;
    this.#first = first;
    this.#member = member;
    this.#settings = settings;
    const shares = sharesFor(this.dialect, terms.queueSize, maxSlots);
    this.#workerTerms = { ...terms, queueSize: shares.queueSize };
    this.#maxWorkers = shares.maxWorkers;
    this.#count = new WorkerCount(shares);
    this.#capabilities = new TaskCapabilities(first, monitor, log, this.#left.signal);
  }

  /** Resolves with why a link ended. */
  get ended(): Promise<SoamError> {
    return this.#ended.promise;
  }

  /** While this holds, the scheduler is behind with the output that it has been sent, and more should wait. */
  get isCongested(): boolean {
    const unread = this.#assignments.workers.reduce((sum, worker) => sum + worker.unreadOutputBytes, 0);
    return unread > MAX_UNREAD_OUTPUT_BYTES;
  }

  /** Joins as one worker. Resolves with the address of the storage, if one is announced. Tasks may come first. */
  async join(signal: AbortSignal): Promise<Address | undefined> {
    await waitFor(this.#capabilities.listen(), "the monitor", { signal });
    return this.#join(this.#first, signal);
  }

  /** From now on, keeps as many workers as suit the member's slots. Resolves once the first lot has joined. */
  async followSlots(): Promise<void> {
    this.#timer = setInterval(() => void this.#tick(), TICK_MS).unref();
    await this.#tick();
  }

  /** Scaler fixes a worker's capabilities as it joins, so each is replaced once it is idle. */
  setOffersGpus(offersGpus: boolean): void {
    if (offersGpus === Boolean(this.#workerTerms.offersGpus)) return;
    this.#workerTerms = { ...this.#workerTerms, offersGpus };
    for (const worker of this.#assignments.workers) this.#outdated.add(worker);
  }

  /** For messages that concern no task. */
  send(...messages: Uint8Array[]): void {
    this.#assignments.oldestWorker?.send(...messages);
  }

  /**
   * Sends what a running task has printed, on the link that its answer will take. Call it before `answer` or
   * `answerCancel`: after either, the scheduler has forgotten the task's client, so nothing is sent.
   */
  sendOutput(taskId: Uint8Array, printed: Printed): void {
    this.#assignments.workerOf(keyOf(taskId))?.sendOutput(taskId, printed);
  }

  /** `objectCreated` tells of the result's object. It must arrive first, so it takes the same link. */
  answer(result: Result, objectCreated: Uint8Array): void {
    const worker = this.#assignments.release(keyOf(result.taskId)) ?? this.#assignments.oldestWorker;
    worker?.send(objectCreated, ...this.dialect.result(result));
  }

  /**
   * `cancel` is the message itself. If the answer is "canceled", `onGone` is called once the task has left the bridge.
   * It is never called for a task that the scheduler only moves to another of these workers.
   */
  answerCancel(cancel: Cancel, answer: CancelAnswer, onGone: () => void): void {
    const assignments = this.#assignments;
    const key = keyOf(cancel.taskId);
    this.#askedWorkers.get(cancel)?.send(...this.dialect.cancelAnswer(cancel, answer));
    if (answer === "failed") assignments.refuseMove(key);
    else if (answer === "notFound") assignments.release(key);
    else if (!cancel.force && assignments.workerCount > 1)
      assignments.releaseForMove(key, onGone, performance.now());
    else {
      assignments.release(key);
      onGone();
    }
  }

  /** The scheduler takes back every unanswered task. Resolves with the identities that it may still know. */
  async leave(): Promise<string[]> {
    this.#left.abort();
    clearInterval(this.#timer);
    for (const onGone of this.#assignments.takeGone(Number.POSITIVE_INFINITY)) onGone();
    const unconfirmed = [...this.#leaving];
    for (const worker of unconfirmed) worker.destroy();
    const { workers } = this.#assignments;
    if (workers.length === 0) this.#first.destroy();
    // A worker's tasks go to those that are still there, so the idle ones go first.
    const ordered = new Set([...this.#assignments.idleWorkers, ...workers]);
    await Promise.all([...ordered].map(async (worker) => (await worker.leave()) || unconfirmed.push(worker)));
    return unconfirmed.map(({ identity }) => identity);
  }

  async #join(worker: SchedulerLink, signal: AbortSignal): Promise<Address | undefined> {
    const assignments = this.#assignments;
    assignments.addWorker(worker);
    void worker.ended.then((error) => {
      if (assignments.workers.includes(worker) && !this.#left.signal.aborted)
        setTimeout(() => this.#ended.resolve(error), assignments.workerCount > 1 ? LAST_MESSAGES_MS : 0);
    });
    const listener: LinkListener = {
      onMessage: (message) => this.#onMessage(message, worker),
      load: () => assignments.shareOf(worker, this.#member.load()),
      speaksForProcess: () => worker === assignments.oldestWorker,
    };
    const storage = await worker.join(listener, this.#workerTerms, signal);
    this.#joined.add(worker);
    return storage;
  }

  #onMessage(message: Incoming, worker: SchedulerLink): void {
    if (message.type === "task") {
      message.receivedAt = this.#assignments.assign(keyOf(message.task.id), worker, Date.now());
      this.#capabilities.complete(message.task, () => this.#member.onMessage(message, this));
      if (this.#timer) void this.#grow();
    } else if (message.type === "cancel") {
      const holder = this.#assignments.workerOf(keyOf(message.taskId)) ?? worker;
      // A move that is asked for twice, of a task that has moved already.
      if (!message.force && holder !== worker) return;
      this.#askedWorkers.set(message, worker);
      if (this.#capabilities.drop(message.taskId)) this.answerCancel(message, "canceled", ignore);
      else this.#member.onMessage(message, this);
    } else this.#member.onMessage(message, this);
  }

  #tick(): Promise<unknown> {
    const assignments = this.#assignments;
    const now = performance.now();
    for (const onGone of assignments.takeGone(now)) onGone();
    this.#capabilities.onTick(now);
    this.#count.onTick(this.#member.slots, assignments, now);
    this.#removeOutdated();
    const surplus = assignments.workerCount - this.#wanted() - this.#extra();
    if (surplus > 0) {
      // Where objects go through the scheduler, they take the first link.
      const free = assignments.idleWorkers.filter(
        (each) => each !== this.#first || !this.dialect.objectRequest,
      );
      for (const worker of free.slice(0, surplus)) void this.#removeWorker(worker);
    }
    return this.#grow() ?? Promise.resolve();
  }

  #wanted(): number {
    return this.#count.wanted(this.#assignments, this.#settings.isStopping(), performance.now());
  }

  /** Where there may be several, a new one joins first, so that the bridge is never absent. */
  #removeOutdated(): void {
    const { workers, idleWorkers } = this.#assignments;
    const isReplaced = workers.some((worker) => this.#joined.has(worker) && !this.#outdated.has(worker));
    if (isReplaced || !this.dialect.allowsSeveralWorkers)
      for (const worker of idleWorkers) if (this.#outdated.has(worker)) void this.#removeWorker(worker);
  }

  /** Under a backlog no outdated worker becomes idle, so there is one more until they have gone. */
  #extra(): number {
    const { workers } = this.#assignments;
    return Number(this.dialect.allowsSeveralWorkers && workers.some((worker) => this.#outdated.has(worker)));
  }

  #grow(): Promise<unknown> | undefined {
    // A worker that is leaving still has its share of the queue size.
    const wanted = Math.min(this.#wanted(), this.#maxWorkers - this.#leaving.size) + this.#extra();
    const missing = wanted - this.#assignments.workerCount - this.#connecting;
    if (missing <= 0 || performance.now() < this.#retryAt) return undefined;
    return Promise.all(Array.from({ length: missing }, () => this.#addWorker()));
  }

  async #addWorker(): Promise<void> {
    const { signal } = this.#left;
    this.#connecting++;
    const worker = await this.#first
      .openSibling(newSiblingIdentity(this.#first.identity), { signal, timeoutMs: CONNECT_TIMEOUT_MS })
      .catch((error: unknown) => this.#onConnectFailure(error));
    this.#connecting--;
    if (signal.aborted) worker?.destroy();
    // A link that ends or falls silent is noticed without this.
    else if (worker) await this.#join(worker, signal).catch(ignore);
  }

  /** The workers that have joined carry on. */
  #onConnectFailure(error: unknown): undefined {
    if (this.#left.signal.aborted || performance.now() < this.#retryAt) return;
    this.#retryAt = performance.now() + RETRY_MS;
    this.#settings.log.warn(
      `Cannot join as more workers for now, so other workers may get more than their share of tasks. ${messageOf(error)}`,
    );
  }

  /** A task that is on its way to the worker is never read, and the scheduler assigns it again. */
  async #removeWorker(worker: SchedulerLink): Promise<void> {
    this.#assignments.removeIdleWorker(worker);
    this.#leaving.add(worker);
    if (await worker.leave(worker.identity, IDLE_LEAVE_TIMEOUT_MS)) this.#leaving.delete(worker);
    // The scheduler may go on assigning tasks to it, until the bridge retires it on joining again.
    else this.#ended.resolve(await worker.ended);
  }
}
