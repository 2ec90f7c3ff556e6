// The bridges, Pools and Executors that one dashboard shows.
import { hasCode } from "../../errors.js";
import { ignore, waitFor } from "../../support/waits.js";
import type { Monitor, Overview, TaskFilter, TaskList } from "../activity/queries.js";
import { mergedLists } from "../activity/task-lists.js";
import type { Watched } from "./answer.js";
import { extended, NO_HISTORY } from "./history.js";
import { afterEnd, merged } from "./merge.js";
import type { TaskNews } from "./view.js";

/** How long a process may hold up the others. Its answer is still used when it comes. */
const PATIENCE_MS = 500;
const QUERY_MS = 5000;
export const SILENT_MS = 5000;
export const MOST_ENDED_NAMED = 8;

interface Entry {
  monitor: Monitor;
  overview: Overview | undefined;
  /** Since when it has owed an answer. */
  owesSince: number | undefined;
  asking: Promise<void> | undefined;
}

export interface Reading {
  watched: Watched[];
  all: Overview;
  /** Changes when samples have come late. */
  revision: number;
}

/** Asks them only when it is asked, and keeps the totals of those that have ended. */
export class Processes {
  readonly #search: () => Promise<void>;
  readonly #live = new Set<Entry>();
  #ended: Watched[] = [];
  /** All that have ended, as one. */
  #past: Overview | undefined;
  #revision = 0;

  /** `search` adds any that have started. */
  constructor(search: () => Promise<void> = async () => {}) {
    this.#search = search;
  }

  add(monitor: Monitor): void {
    const entry: Entry = { monitor, overview: undefined, owesSince: undefined, asking: undefined };
    this.#live.add(entry);
    monitor.last().then(
      (last) => this.#end(entry, last, "ended"),
      () => this.#end(entry, entry.overview, "gone"),
    );
  }

  async read(): Promise<Reading> {
    const patiently = (work: Promise<unknown>): Promise<unknown> =>
      waitFor(work, "processes", { timeoutMs: PATIENCE_MS }).catch(ignore);
    await patiently(this.#search());
    const idle = [...this.#live].filter(({ asking }) => !asking);
    await patiently(Promise.all(idle.map((entry) => this.#ask(entry))));
    const now = Date.now();
    const live = [...this.#live].map(
      ({ monitor, overview, owesSince = now }): Watched => ({
        process: monitor.process,
        presence: now - owesSince >= SILENT_MS ? "silent" : "live",
        overview,
      }),
    );
    const overviews = [...live.map(({ overview }) => overview), this.#past].filter(
      (each) => each !== undefined,
    );
    return { watched: [...live, ...this.#ended], all: merged(overviews, now), revision: this.#revision };
  }

  async tasks(filter: TaskFilter): Promise<TaskList> {
    return mergedLists(await this.#fromEach((monitor) => monitor.tasks(filter)), filter.limit);
  }

  async task(id: string, from: number): Promise<TaskNews> {
    const found = await this.#fromEach(async (monitor) => {
      const task = (await monitor.find({ prefix: id })).find((each) => each.id === id);
      return task && { task, output: await monitor.output({ id, from }) };
    });
    return found.find(Boolean) ?? { task: null, output: null };
  }

  /** Leaves out those that do not answer, which the page says by itself. */
  async #fromEach<T>(ask: (monitor: Monitor) => Promise<T>): Promise<T[]> {
    const answering = [...this.#live].filter(
      ({ owesSince }) => Date.now() - (owesSince ?? Date.now()) < SILENT_MS,
    );
    const settled = await Promise.allSettled(
      answering.map(({ monitor }) => waitFor(ask(monitor), "a process", { timeoutMs: QUERY_MS })),
    );
    return settled.flatMap((each) => (each.status === "fulfilled" ? [each.value] : []));
  }

  #ask(entry: Entry): Promise<void> {
    const earlier = entry.overview;
    const askedAt = Date.now();
    entry.owesSince ??= askedAt;
    entry.asking = entry.monitor
      .overview({ since: earlier?.seconds.at(-1)?.[0] ?? 0 })
      .then(
        (overview) => {
          if (!earlier || Date.now() - (entry.owesSince ?? askedAt) > PATIENCE_MS) this.#revision++;
          entry.overview = { ...overview, ...extended(earlier ?? NO_HISTORY, overview, overview.now) };
          entry.owesSince = undefined;
        },
        (error: unknown) => {
          if (hasCode(error, "CLOSED")) entry.owesSince = undefined;
        },
      )
      .finally(() => {
        entry.asking = undefined;
      });
    return entry.asking;
  }

  #end(entry: Entry, last: Overview | undefined, presence: "ended" | "gone"): void {
    this.#live.delete(entry);
    this.#ended = [{ process: entry.monitor.process, presence, overview: undefined }, ...this.#ended].slice(
      0,
      MOST_ENDED_NAMED,
    );
    if (!last) return;
    const past = merged(
      [afterEnd(last, presence === "ended"), ...(this.#past ? [this.#past] : [])],
      Date.now(),
    );
    this.#past = { ...past, ...extended(NO_HISTORY, past, past.now) };
    this.#revision++;
  }
}
