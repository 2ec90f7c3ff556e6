// Makes the page's updates. A page asks for each one, so nothing is done while none is open, and nothing piles up for one that stalls.
import { setTimeout as sleep } from "node:timers/promises";
import { SECOND } from "../../support/durations.js";
import { ignore } from "../../support/waits.js";
import { samplesAfter } from "../activity/samples.js";
import { NO_HISTORY } from "./history.js";
import { viewOf } from "./make-view.js";
import type { Processes } from "./processes.js";
import { type History, UPDATE_MS } from "./view.js";

/** A slow process may still add to a sample for this long, so a page gets it again. */
const SETTLING_MS = 3 * SECOND;
const TASKS_A_SECOND = 6000;
const SLOWEST_UPDATES = 3;

/** A reading walks the running tasks, so with many of them it is made less often. */
function intervalFor(runningTasks: number): number {
  return UPDATE_MS * Math.min(1 + Math.floor(runningTasks / TASKS_A_SECOND), SLOWEST_UPDATES);
}

/** Serves all pages from one reading, and gives each only the parts that have changed since its last. */
export class Feed {
  readonly #processes: Processes;
  readonly #closed = new AbortController();
  readonly #parts = new Map<string, { json: string; changedAt: number }>();
  #history: History = NO_HISTORY;
  #revision = 0;
  /** When samples last came for times that pages may have already. */
  #revisedAt = 0;
  #at = 0;
  #dueAt = 0;
  #reading: Promise<void> | undefined;
  #isLast = false;

  constructor(processes: Processes) {
    this.#processes = processes;
  }

  /** An `Update` as JSON, for a page that has the one of that time. */
  async next(after: number): Promise<string> {
    const isFresh = this.#at > after && performance.now() < this.#dueAt;
    if (!isFresh && !this.#isLast) {
      this.#reading ??= this.#read().finally(() => {
        this.#reading = undefined;
      });
      await this.#reading;
    }
    const changed = [...this.#parts]
      .filter(([, { changedAt }]) => changedAt > after)
      .map(([key, { json }]) => `"${key}":${json}`);
    const since = this.#revisedAt > after ? 0 : after - SETTLING_MS;
    const history: History = {
      seconds: samplesAfter(this.#history.seconds, since),
      minutes: samplesAfter(this.#history.minutes, since),
    };
    return `{"at":${this.#at},"isLast":${this.#isLast},"changed":{${changed.join()}},"history":${JSON.stringify(history)}}`;
  }

  /** Pages that are waiting get a last update at once. */
  close(): void {
    this.#closed.abort();
  }

  async #read(): Promise<void> {
    const { signal } = this.#closed;
    const waitMs = this.#dueAt - performance.now();
    if (waitMs > 0) await sleep(waitMs, undefined, { signal }).catch(ignore);
    const isLast = signal.aborted;
    const readAt = performance.now();
    const { watched, all, revision } = await this.#processes.read();
    this.#dueAt = readAt + intervalFor(all.runningTasks);
    // Each update needs a time of its own, even if the clock is set back.
    this.#at = Math.max(all.now, this.#at + 1);
    for (const [key, part] of Object.entries(viewOf(watched, all))) {
      const json = JSON.stringify(part);
      if (json !== this.#parts.get(key)?.json) this.#parts.set(key, { json, changedAt: this.#at });
    }
    if (revision !== this.#revision) this.#revisedAt = this.#at;
    this.#revision = revision;
    this.#history = all;
    this.#isLast = isLast;
  }
}
