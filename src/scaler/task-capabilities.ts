// A scheduler of Scaler 2 blanks the names and values of a task's capabilities as it passes the task on. Only its
// monitor port still tells them, and only once, so a worker must be listening there before it is given the task.
import { LRUCache } from "lru-cache";
import { messageOf } from "../errors.js";
import { type Log, oncePerMinute } from "../support/log.js";
import { upTo } from "../support/lru.js";
import { type Address, formatAddress } from "./address.js";
import { decode } from "./dialects/dialect.js";
import { keyOf } from "./identity.js";
import type { Subscription } from "./link.js";
import type { Capabilities, Task } from "./messages.js";
import { openMonitor } from "./monitor.js";
import type { SchedulerLink } from "./scheduler.js";

/** The monitor tells of a task just after the scheduler has sent it, so this is only for news that was missed. */
export const NEWS_TIMEOUT_MS = 10_000;
const CONNECT_TIMEOUT_MS = 2000;
const RETRY_MS = 10_000;
const MAX_REMEMBERED = 200_000;
/** Scaler's default. */
const MONITOR_PORT_OFFSET = 2;

/** Holds back each task whose capabilities are blank, until the scheduler's monitor has told them. */
export class TaskCapabilities {
  readonly #scheduler: SchedulerLink;
  readonly #address: Address;
  readonly #log: Log;
  readonly #closed: AbortSignal;
  readonly #isNews = oncePerMinute();
  /** Of every worker's running tasks, since the news may come ahead of the task. */
  readonly #told = new LRUCache<string, Capabilities>(upTo(MAX_REMEMBERED));
  /** The oldest first. */
  readonly #held = new Map<string, { task: Task; since: number; onKnown: () => void }>();
  #link: Subscription | undefined;
  #problem = "it did not tell of them";
  #retryAt = 0;

  constructor(scheduler: SchedulerLink, monitor: Address | undefined, log: Log, closed: AbortSignal) {
    const { address } = scheduler.endpoint;
    this.#scheduler = scheduler;
    this.#address = monitor ?? { ...address, port: address.port + MONITOR_PORT_OFFSET };
    this.#log = log;
    this.#closed = closed;
    closed.addEventListener("abort", () => {
      this.#held.clear();
      this.#link?.destroy();
    });
  }

  /** Never rejects, since only tasks with capabilities need the monitor. */
  async listen(): Promise<void> {
    const { dialect, endpoint } = this.#scheduler;
    if (!dialect.statesTerms || this.#link || performance.now() < this.#retryAt) return;
    this.#retryAt = performance.now() + RETRY_MS;
    try {
      const wait = { signal: this.#closed, timeoutMs: CONNECT_TIMEOUT_MS };
      const link = await openMonitor({ ...endpoint, address: this.#address }, wait);
      this.#link = link;
      this.#problem = "it did not tell of them";
      link.onFrame = (frame) => this.#onNews(frame);
      void link.ended.then((reason) => {
        this.#link = undefined;
        this.#problem = reason;
        if (!this.#closed.aborted) void this.listen();
      });
    } catch (error) {
      this.#problem = messageOf(error);
    }
  }

  /** Calls back once `task.capabilities` are whole, or are empty because they cannot be learnt. */
  complete(task: Task, onKnown: () => void): void {
    if (task.capabilities[0]?.name !== "") {
      onKnown();
      return;
    }
    const key = keyOf(task.id);
    this.#held.set(key, { task, since: performance.now(), onKnown });
    const told = this.#told.get(key);
    if (told || !this.#link) this.#release(key, told);
    void this.listen();
  }

  /** Returns whether the task was held. If so, its callback is never called. */
  drop(taskId: Uint8Array): boolean {
    return this.#held.delete(keyOf(taskId));
  }

  onTick(now: number): void {
    for (const [key, { since }] of this.#held) {
      if (now - since < NEWS_TIMEOUT_MS) break;
      this.#release(key, undefined);
    }
  }

  #onNews(frame: Buffer): void {
    const news = decode(frame, this.#scheduler.dialect);
    if (news.type !== "taskState" || news.capabilities.length === 0) return;
    const key = keyOf(news.taskId);
    if (news.hasEnded) this.#told.delete(key);
    else this.#told.set(key, news.capabilities);
    this.#release(key, news.capabilities);
  }

  #release(key: string, capabilities: Capabilities | undefined): void {
    const held = this.#held.get(key);
    if (!held) return;
    this.#held.delete(key);
    if (!capabilities && this.#isNews("unknown"))
      this.#log.warn(
        `Tasks run without the cores or GPUs that their capabilities may ask for. This Scaler tells those only on its monitor port, which was taken to be ${formatAddress(this.#address)} (${this.#problem}). Give the scheduler's own --monitor-address to the bridge too.`,
      );
    held.task.capabilities = capabilities ?? [];
    held.onKnown();
  }
}
