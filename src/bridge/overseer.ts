// Watches one session: steers the limit, and notices when the grid runs nothing or children cannot start.

import type { SessionView } from "../dispatch/session-view.js";
import { type Sample, Steering } from "../dispatch/steering.js";
import { SoamError } from "../errors.js";
import { pause } from "../support/back-off.js";
import { type Log, oncePerMinute } from "../support/log.js";
import type { Health } from "./health.js";
import type { GridSide, Worker } from "./worker.js";

export interface OversightSettings {
  /** False holds the limit where it is. */
  steers: boolean;
  /** The most that the limit may be. It is asked again from time to time. */
  ceiling(): Promise<number>;
  nestedDepth: number;
  stallTimeoutMs: number;
  view: SessionView;
  log: Log;
}

const TICK_MS = 250;
/** Each look costs the grid a command, so they are close together only while the limit is rising. */
const STEADY_MS = 2000;
const RISING_MS = 500;
const CEILING_MS = 30_000;
/** Parents that wait for a child make no progress for at least this long before it is reported. */
const NESTING_MS = 5000;
const STALLED = "the grid runs none of the tasks that it was sent";

export class Overseer {
  readonly #settings: OversightSettings;
  readonly #worker: Worker;
  readonly #health: Health;
  readonly #isNews = oncePerMinute();
  #steering: Steering;
  #ceiling = { value: Number.POSITIVE_INFINITY, due: 0 };
  #steerAt = 0;
  #inspectAt = 0;
  #wasIdle = false;
  /** One that the session manager has yet to answer. */
  #ping: { since: number } | undefined;

  constructor(settings: OversightSettings, worker: Worker, health: Health) {
    this.#settings = settings;
    this.#worker = worker;
    this.#health = health;
    this.#steering = new Steering(worker.limit, performance.now());
    worker.onCompletion = (completion) => this.#steering.onCompletion(completion);
  }

  async keep(signal: AbortSignal): Promise<void> {
    const { view } = this.#settings;
    let watched: GridSide | undefined;
    for (; !signal.aborted; await pause(TICK_MS, signal)) {
      const { grid } = this.#worker;
      if (!grid) continue;
      if (watched !== grid) {
        [watched, this.#ping, this.#inspectAt, this.#wasIdle] = [grid, undefined, 0, false];
        this.#steering = new Steering(this.#worker.limit, performance.now());
      }
      // One look serves both.
      let looking: Promise<Sample | undefined> | undefined;
      const look = (): Promise<Sample | undefined> => (looking ??= view.read(grid.sessionId));
      if (this.#settings.steers) await this.#steer(look);
      await this.#inspect(grid, look);
    }
  }

  async #steer(look: () => Promise<Sample | undefined>): Promise<void> {
    const worker = this.#worker;
    if (worker.ledger.queued === 0) return this.#steering.onSlack(performance.now());
    if (performance.now() < this.#steerAt) return;
    if (performance.now() >= this.#ceiling.due)
      this.#ceiling = { value: await this.#settings.ceiling(), due: performance.now() + CEILING_MS };
    const sample = await look();
    const before = worker.limit;
    this.#steering.steer(sample, performance.now());
    worker.limit = Math.min(this.#steering.limit, this.#ceiling.value);
    this.#steerAt = performance.now() + (this.#steering.isRising ? RISING_MS : STEADY_MS);
    if (worker.limit !== before) {
      const source = sample ? "soamview" : "round trips";
      this.#settings.log.debug(
        { concurrency: worker.limit, source, ...sample },
        `Concurrency is now ${worker.limit}, by ${source}`,
      );
    }
  }

  async #inspect(grid: GridSide, look: () => Promise<Sample | undefined>): Promise<void> {
    const { stallTimeoutMs } = this.#settings;
    const { flights, progressAt, refusal } = this.#worker.activity;
    const now = performance.now();
    const quietMs = flights.size > 0 ? now - progressAt : 0;
    if (quietMs < stallTimeoutMs) this.#setStalled(false);
    if (quietMs < Math.min(stallTimeoutMs, NESTING_MS) || now < this.#inspectAt) return;

    // A task that a sound host had taken would still be out, or would have come back.
    const [oldest] = flights;
    if (
      quietMs >= stallTimeoutMs &&
      refusal &&
      refusal.at > progressAt &&
      now - (oldest?.sentAt ?? 0) < quietMs / 2
    )
      return grid.fail(new SoamError("REFUSED", `No host can run tasks. ${refusal.reason}`));
    await this.#inspectNesting(look);
    this.#inspectAt = performance.now() + Math.min(stallTimeoutMs, NESTING_MS);
    if (quietMs < stallTimeoutMs) return;
    const sample = await look();
    if (this.#worker.grid !== grid) return;

    // The grid starts tasks in order. Ending the session is the only way to stop one.
    const running = [...flights].slice(0, sample?.running || flights.size);
    if (running.length > 0 && running.every(({ signal }) => signal.aborted))
      return grid.fail(
        new SoamError("ABORTED", "All that it was running had been cancelled, and did not end."),
      );
    // Twice in a row, since a reclaimed task is pending for a moment.
    const isIdle = sample?.running === 0;
    this.#setStalled(sample ? isIdle && this.#wasIdle : this.#isUnanswered(grid));
    this.#wasIdle = isIdle;
    this.#inspectAt =
      performance.now() + (isIdle || this.#health.troubles.grid ? STEADY_MS : stallTimeoutMs / 2);
  }

  /** Without counts, long tasks look like none. But a session manager that hangs can still be told. */
  #isUnanswered(grid: GridSide): boolean {
    if (this.#ping) return performance.now() - this.#ping.since >= this.#settings.stallTimeoutMs;
    const ping = { since: performance.now() };
    this.#ping = ping;
    void grid.ping().then(() => {
      if (this.#ping === ping) this.#ping = undefined;
    });
    return false;
  }

  #setStalled(isStalled: boolean): void {
    const { grid } = this.#health.troubles;
    if (isStalled && !grid) this.#health.report({ grid: STALLED });
    else if (!isStalled && grid === STALLED) this.#health.report({ grid: undefined });
  }

  async #inspectNesting(look: () => Promise<Sample | undefined>): Promise<void> {
    const priorities = [...this.#worker.activity.flights].flatMap(({ priority, signal }) =>
      signal.aborted ? [] : priority,
    );
    const queued = this.#worker.ledger.nextPriority ?? 0;
    const deepest = priorities.reduce((highest, each) => Math.max(highest, each), queued);
    const parents = priorities.filter((priority) => priority < deepest).length;
    if (deepest <= 0 || parents === 0) return;
    // Children that have been sent may be running, or be pending behind their parents.
    if (parents < priorities.length && ((await look())?.running ?? Number.POSITIVE_INFINITY) > parents)
      return;
    if (!this.#isNews("nesting")) return;
    const { nestedDepth, log } = this.#settings;
    const advice =
      nestedDepth < deepest
        ? `--nested-depth ${deepest}`
        : `a --base-concurrency that the grid grants in full, as --nested-depth needs`;
    log.warn(
      `Parent tasks hold every slot while a child task waits, so they may wait for ever. Start the bridge with ${advice}.`,
    );
  }
}
