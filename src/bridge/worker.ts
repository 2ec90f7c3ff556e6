import { LRUCache } from "lru-cache";
import type { CancelVerdict } from "../dispatch/core/core.js";
import type { ClassCount } from "../dispatch/core/needs-class.js";
import { MAX_LOST_SESSIONS } from "../dispatch/core/settings.js";
import type { Label } from "../dispatch/core/task.js";
import { Dispatcher, type DispatcherSettings } from "../dispatch/dispatcher.js";
import type { DispatchEvent } from "../dispatch/events.js";
import { SoamError } from "../errors.js";
import type { Activity } from "../observe/activity/activity.js";
import type { Tally } from "../observe/tally.js";
import { type Needs, ORDINARY } from "../protocol/envelope.js";
import type { Cancel, CancelAnswer, Capabilities, Incoming, Load, Task } from "../scaler/messages.js";
import type { Member, WorkerGroup } from "../scaler/worker-group.js";
import type { Log } from "../support/log.js";
import { type Deferred, deferred, ignore, type WaitOptions } from "../support/waits.js";
import type { CodeSource } from "./client-code.js";
import type { Instances } from "./instances.js";
import { RepeatedStreams } from "./repeated-streams.js";
import { type ScalerLinks, ScalerStore, type StoreSettings } from "./scaler-store.js";

type FixedSettings =
  | "hasStore"
  | "keepsSession"
  | "reruns"
  | "reconnectTimeoutMs"
  | "maxRefusals"
  | "maxTasks"
  | "maxLostSessions";

export interface WorkerSettings
  extends Omit<DispatcherSettings<Task>, FixedSettings | "answer" | "output" | "onDefect"> {
  /** What a task needs, by its capabilities. */
  needsOf(capabilities: Capabilities): Needs | SoamError;
  leastThreads: number;
  shareInputs: boolean;
  preloads: string[] | undefined;
  code: CodeSource | undefined;
  /** The worker adds these to the observers. */
  tally: Tally;
  activity: Activity;
  instances: Instances;
  log: Log;
}

const MAX_FUNCTIONS = 10_000;

const CANCEL_ANSWERS: Record<CancelVerdict, CancelAnswer> = {
  canceled: "canceled",
  "too-late": "failed",
  unknown: "notFound",
};

/** Scaler's way in to the dispatcher: it passes on the scheduler's tasks and cancels. It outlasts its links. */
export class Worker implements Member {
  readonly tally: Tally;
  readonly #needsOf: WorkerSettings["needsOf"];
  readonly #instances: Instances;
  readonly #storeSettings: StoreSettings;
  readonly #dispatcher: Dispatcher<Task>;
  readonly #stopped = deferred<unknown>();
  /** One for each reason to start no more tasks. */
  readonly #drains = new Set<Deferred<void>>();
  /** By the id of a function's object. */
  readonly #labels = new LRUCache<string, Label>({
    max: MAX_FUNCTIONS,
    memoMethod: () => ({ text: undefined }),
  });
  #store: ScalerStore | undefined;

  constructor({
    needsOf,
    leastThreads,
    shareInputs,
    preloads,
    code,
    tally,
    activity,
    instances,
    log,
    observers,
    ...settings
  }: WorkerSettings) {
    this.tally = tally;
    this.#needsOf = needsOf;
    this.#instances = instances;
    this.#storeSettings = {
      shareInputs,
      leastThreads,
      preloads,
      code,
      repeatedStreams: new RepeatedStreams(),
      log,
    };
    this.#dispatcher = new Dispatcher({
      ...settings,
      hasStore: true,
      keepsSession: true,
      reruns: true,
      // The scheduler bounds the tasks, and takes back those that the grid cannot run.
      maxTasks: Number.POSITIVE_INFINITY,
      reconnectTimeoutMs: Number.POSITIVE_INFINITY,
      maxRefusals: Number.POSITIVE_INFINITY,
      maxLostSessions: MAX_LOST_SESSIONS,
      observers: [tally.observe, activity.observe, instances.observe, this.#observe, ...observers],
      answer: (task, result) => this.#store?.answer(task, result),
      output: (task, printed) => this.#store?.output(task, printed),
      isBehind: () => this.#store?.isBehind ?? true,
      onDefect: (error) => this.#stop(error),
    });
    activity.controls = this.#dispatcher;
  }

  /** Resolves with nothing if a client shut the cluster down, or with a defect of the bridge's own. */
  get stopped(): Promise<unknown> {
    return this.#stopped.promise;
  }

  get slots(): number {
    return this.tally.slots;
  }

  /** Opens the first session on the grid. */
  start(signal: AbortSignal): Promise<void> {
    return this.#dispatcher.start({ signal });
  }

  /** Tasks that arrived before this have been waiting. */
  join(links: ScalerLinks): void {
    this.#store = new ScalerStore(links, this.#storeSettings);
    this.#dispatcher.attach(this.#store);
  }

  /** The scheduler is about to take every task back. */
  leave(): void {
    this.#store = undefined;
    this.#dispatcher.handBack();
  }

  /** Starts no more but children, until the signal fires. Resolves once every started task is answered or handed back. */
  drain(until?: AbortSignal): Promise<void> {
    const drain = deferred();
    this.#drains.add(drain);
    until?.addEventListener("abort", () => {
      this.#drains.delete(drain);
      this.#dispatcher.setDraining(this.#drains.size > 0);
    });
    this.#dispatcher.setDraining(true);
    return drain.promise;
  }

  /** Call it after leaving. It ends whatever is still on the grid. */
  close(wait: WaitOptions): Promise<void> {
    return this.#dispatcher.close(new SoamError("CLOSED", "The bridge has stopped."), wait);
  }

  setObtainable(hosts: Needs[]): void {
    this.#dispatcher.setObtainable(hosts);
  }

  countByNeeds(): ClassCount[] {
    return this.#dispatcher.countByNeeds();
  }

  load(): Load {
    const { states, limit, onGrid } = this.tally;
    return {
      queuedTasks: states.queued,
      full: onGrid + states.fetching + states["awaiting-memory"] + states.ready >= limit,
      ...this.#instances.load(limit, onGrid, performance.now()),
    };
  }

  onMessage(message: Incoming, from: WorkerGroup): void {
    if (message.type === "task") this.#submit(message.task, message.receivedAt);
    else if (message.type === "cancel") this.#cancel(message, from);
    else if (message.type === "deleted") this.#store?.inputs.forget(message.objectIds);
    else if (message.type === "shutdown") this.#stop(undefined);
  }

  #submit(job: Task, receivedAt: number | undefined): void {
    const needs = this.#needsOf(job.capabilities);
    const isRefused = needs instanceof SoamError;
    const owner = job.source.toString();
    this.#storeSettings.code?.note(owner);
    this.#dispatcher.submit({
      id: job.id.toString("hex"),
      owner,
      client: owner,
      label: this.#labels.memo(job.functionId.toString("latin1")),
      priority: job.priority,
      needs: isRefused ? ORDINARY : needs,
      error: isRefused ? needs : undefined,
      // The function is usually in memory already.
      inputCount: Math.max(job.argumentIds.length, 1),
      work: undefined,
      waitedMs: receivedAt && Math.max(Date.now() - receivedAt, 0),
      job,
    });
  }

  /** The scheduler moves a task by a cancel that is not forced, and may then give it to this bridge again. */
  #cancel(cancel: Cancel, from: WorkerGroup): void {
    const id = cancel.taskId.toString("hex");
    const { verdict, onGone } = cancel.force
      ? { verdict: this.#dispatcher.cancel(id), onGone: ignore }
      : this.#dispatcher.release(id);
    from.answerCancel(cancel, CANCEL_ANSWERS[verdict], onGone);
  }

  #stop(defect: unknown): void {
    void this.drain();
    this.#stopped.resolve(defect);
  }

  readonly #observe = (event: DispatchEvent): void => {
    if (event.type === "drained") for (const drain of this.#drains) drain.resolve();
  };
}
