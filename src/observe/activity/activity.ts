import { randomBytes } from "node:crypto";
import { LRUCache } from "lru-cache";
import { isKillable, type Task } from "../../dispatch/core/task.js";
import type { DispatchEvent, GridHealth, TaskEnded } from "../../dispatch/events.js";
import { SoamError } from "../../errors.js";
import { upTo } from "../../support/lru.js";
import { deferred, ignore } from "../../support/waits.js";
import { callsOf, outcomesOf } from "../call-outcomes.js";
import { type Trouble, troubleOfGrid } from "../status.js";
import { Tally } from "../tally.js";
import { FailureGroups } from "./failures.js";
import { coresInUse, HostLoads, type ListedHost } from "./host-loads.js";
import { ProgressTracker, type Unbatched } from "./progress.js";
import type {
  FailureGroup,
  Monitor,
  Overview,
  ProcessInfo,
  TaskDetail,
  TaskFilter,
  TaskList,
  TaskOutput,
  TimeSpent,
  Wait,
} from "./queries.js";
import { isStraggler, type RowContext, rowOf, runMsOf } from "./rows.js";
import { Samples } from "./samples.js";
import { TaskIndex } from "./task-index.js";
import { addTimeSpent } from "./time-spent.js";

const MAX_ROWS = 100;
const LIST_HOSTS_MS = 300_000;

/** What events do not tell. A Dispatcher has it. */
export interface Controls {
  readonly hasLiveLink: boolean;
  whyUnsent(task: Task): Wait;
  kill(id: string, error: SoamError): void;
  listHosts(): Promise<ListedHost[] | undefined>;
}

export interface ActivitySettings extends Pick<ProcessInfo, "kind" | "application" | "grid" | "name"> {
  unbatched?(): Unbatched[];
  /** For a way in that has troubles besides the grid's. */
  trouble?(): Trouble | undefined;
  /** The dispatcher's clock. */
  now?(): number;
}

/** What one bridge, Pool or Executor is doing, from its dispatcher's events. Call `tick` once a second. */
export class Activity implements Monitor {
  readonly id = `${process.pid}-${randomBytes(4).toString("hex")}`;
  readonly process: ProcessInfo;
  /** Set it once there is a dispatcher. */
  controls: Controls | undefined;
  readonly #settings: ActivitySettings;
  readonly #now: () => number;
  readonly #tally = new Tally();
  readonly #index = new TaskIndex(() => this.#context());
  readonly #progress = new ProgressTracker();
  readonly #hosts = new HostLoads();
  readonly #failures = new FailureGroups();
  readonly #seconds = new Samples(1000, 900);
  readonly #minutes = new Samples(60_000, 1440);
  readonly #time: TimeSpent = { queuedMs: 0, pendingMs: 0, transferMs: 0, startUpMs: 0, runningMs: 0 };
  readonly #ended = deferred();
  #health: GridHealth = { state: "starting" };
  /** Why each host could not open the link, until it reports a task. */
  readonly #linkFailures = new LRUCache<string, string>(upTo(MAX_ROWS));
  #lastEndedAt: number | null = null;
  #listedAt = Number.NEGATIVE_INFINITY;
  #lastTick: { at: number; succeeded: number; failed: number };

  constructor(settings: ActivitySettings) {
    const { kind, application, grid, name, now = () => performance.now() } = settings;
    const up = process.env.SOAM_BRIDGE_UP || null;
    this.process = { kind, application, grid, name, pid: process.pid, up, startedAt: Date.now() };
    this.#settings = settings;
    this.#now = now;
    this.#lastTick = { at: now(), succeeded: 0, failed: 0 };
  }

  readonly observe = (event: DispatchEvent): void => {
    if (event.type === "transition") this.#progress.onTransition(event.task, event.from, event.to);
    else if (event.type === "task-ended") this.#onEnded(event);
    else if (event.type === "function-named") this.#progress.onNamed(event.label, this.#now());
    else if (event.type === "health") this.#health = event.health;
    else if (event.type === "link-failed")
      this.#linkFailures.set(event.host, `On ${event.host}: ${event.reason}`);
    else if (event.type === "task-started") this.#linkFailures.delete(event.task.peer?.host ?? "");
    else if (event.type === "host-failed") {
      this.#hosts.onFailed(event.host, event.causes?.length ?? 1, Date.now());
      this.#failures.onHostFailed(event, Date.now());
    }
    this.#tally.observe(event);
    this.#index.observe(event);
    addTimeSpent(this.#time, event);
  };

  tick(): void {
    const now = this.#now();
    const { unfinished, outcomes } = this.#progress.total;
    const last = this.#lastTick;
    const lengthMs = now - last.at;
    if (lengthMs <= 0) return;
    let waiting = unfinished + this.#unbatchedCalls();
    let busy = this.#hosts.endInterval(lengthMs);
    for (const task of this.#index.running()) {
      waiting -= 1 + task.callCount - callsOf(task);
      busy += coresInUse(task);
    }
    const succeeded = outcomes.succeeded - last.succeeded;
    const failed = outcomes.failed - last.failed;
    for (const samples of [this.#seconds, this.#minutes])
      samples.add({ lengthMs, succeeded, failed, waiting, busy, slots: this.#slots }, Date.now());
    this.#lastTick = { at: now, ...outcomes };
    this.#index.expire(now);
    this.#progress.prune();
  }

  async overview({ since }: { since: number }): Promise<Overview> {
    const context = this.#context();
    const { now, clockOffsetMs, usualOf } = context;
    this.#listHostsIfDue(now);
    const running = this.#index.running();
    const ranked = running
      .map((task) => ({
        task,
        isLate: isStraggler(task, usualOf(task), now),
        runMs: runMsOf(task, now) ?? 0,
      }))
      .sort((a, b) => Number(b.isLate) - Number(a.isLate) || b.runMs - a.runMs);
    const progress = this.#progress.summarize(running, this.#unbatched(), now, clockOffsetMs);
    return {
      now: Date.now(),
      trouble: this.#troubleOf(progress.total.waiting + progress.total.running) ?? null,
      linkProblem: this.#linkProblem ?? null,
      lastEndedAt: this.#lastEndedAt,
      ...progress,
      slots: this.#slots,
      hosts: this.#hosts.rows(running, this.#tally),
      running: ranked.slice(0, MAX_ROWS).map(({ task }) => rowOf(task, context)),
      runningTasks: running.length,
      stragglers: ranked.filter(({ isLate }) => isLate).length,
      failures: this.#failures.causes(),
      time: { ...this.#time },
      seconds: this.#seconds.after(since),
      minutes: this.#minutes.after(since),
    };
  }

  async last(): Promise<Overview> {
    await this.#ended.promise;
    return this.overview({ since: 0 });
  }

  /** Its dispatcher has closed, or is about to. */
  end(): void {
    this.#listedAt = Number.POSITIVE_INFINITY;
    this.#ended.resolve();
  }

  async tasks(filter: TaskFilter): Promise<TaskList> {
    return { ...this.#index.list(filter), unbatched: this.#unbatchedCalls() };
  }

  async find({ prefix }: { prefix: string }): Promise<TaskDetail[]> {
    return this.#index.find(prefix);
  }

  output({ id, from, waits = false }: Parameters<Monitor["output"]>[0]): Promise<TaskOutput | null> {
    return this.#index.output(id, from, waits);
  }

  async failuresByHost(): Promise<FailureGroup[]> {
    return this.#failures.list();
  }

  async kill({ id, by }: { id: string; by: string }): Promise<boolean> {
    const task = this.#index.unfinished(id);
    if (!task || !isKillable(task)) return false;
    const where = task.peer ? `, which was running on ${task.peer.host},` : "";
    this.controls?.kill(id, new SoamError("KILLED", `Task ${id}${where} was killed by ${by}`));
    return true;
  }

  /** A Pool's or an Executor's dispatcher does not follow the grid's size. */
  get #slots(): number | null {
    return (this.process.kind === "bridge" && this.#tally.slots) || this.#hosts.slots;
  }

  get #linkProblem(): string | undefined {
    if (this.controls?.hasLiveLink !== false || this.#health.state !== "ready")
      return [...this.#linkFailures.values()][0];
    return "There is no live link: it is off, or the application's service is a Python one.";
  }

  /** An idle Pool or Executor needs no session. */
  #troubleOf(unfinished: number): Trouble | undefined {
    if (this.#settings.trouble) return this.#settings.trouble();
    return unfinished > 0 ? troubleOfGrid(this.#health) : undefined;
  }

  #context(): RowContext {
    const now = this.#now();
    return {
      application: this.process.application,
      now,
      clockOffsetMs: Date.now() - now,
      hasLink: this.controls?.hasLiveLink === true && this.#linkFailures.size === 0,
      usualOf: (task) => this.#progress.usualOf(task),
      whyUnsent: (task) => this.controls?.whyUnsent(task) ?? "grid",
    };
  }

  #unbatched(): Unbatched[] {
    return this.#settings.unbatched?.().filter(({ calls }) => calls > 0) ?? [];
  }

  #unbatchedCalls(): number {
    return this.#unbatched().reduce((sum, { calls }) => sum + calls, 0);
  }

  #onEnded(ended: TaskEnded): void {
    const { task, ran, attempt } = ended;
    const outcomes = outcomesOf(ended);
    const now = Date.now();
    this.#lastEndedAt = now;
    this.#progress.onEnded(ended, outcomes);
    this.#failures.onEnded(ended, outcomes, now);
    if (!ran) return;
    // Since its host reported it, it has been counted as running. With no link, it cannot add to seconds that are past.
    const unseenMs = ran.runMs - (ended.at - (attempt?.report?.since ?? ended.at));
    this.#hosts.onRan(ran.host, outcomes.succeeded, Math.min(Math.max(unseenMs, 0), 1000) * task.needs.cores);
  }

  /** Symphony's commands are run only while somebody is looking. */
  #listHostsIfDue(now: number): void {
    if (!this.controls || now - this.#listedAt < LIST_HOSTS_MS) return;
    this.#listedAt = now;
    this.controls.listHosts().then((hosts) => {
      this.#hosts.listed = hosts;
    }, ignore);
  }
}
