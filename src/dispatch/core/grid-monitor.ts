import { isDeepStrictEqual } from "node:util";
import { SoamError } from "../../errors.js";
import type { GridHealth } from "../events.js";
import type { Lane } from "./lane.js";
import type { Lanes } from "./lanes.js";
import type { Nesting } from "./nesting.js";
import type { Stall } from "./stall-watch.js";
import type { CoreState } from "./state.js";
import type { Sample } from "./steering.js";
import type { Attempt } from "./task.js";

/** Parents that wait for a child make no progress for at least this long before it is reported. */
const NESTING_MS = 5000;

/** Samples the grid, to steer the limit and to tell whether the grid is well, and acts on a stall. */
export class GridMonitor<Job> {
  health: GridHealth = { state: "starting" };
  readonly #state: CoreState<Job>;
  readonly #lanes: Lanes<Job>;
  readonly #nestingRules: Nesting<Job>;
  /** What the sample that is awaited was asked for. */
  #sampling: { steers: boolean } | undefined;
  /** The lanes were closed because the grid ran nothing, and no other has passed its test task yet. */
  #isClosedIdle = false;
  #hasRunSinceIdleClose = true;
  #reported = { limit: 0, slots: 0 };

  constructor(state: CoreState<Job>, lanes: Lanes<Job>, nesting: Nesting<Job>) {
    this.#nestingRules = nesting;
    this.#state = state;
    this.#lanes = lanes;
  }

  onTaskRan(): void {
    this.#hasRunSinceIdleClose = true;
  }

  onLaneOpened(isRecovery: boolean): void {
    const { step, watch, concurrency } = this.#state;
    this.#isClosedIdle = false;
    if (!isRecovery) return;
    watch.onProgress(step.now);
    concurrency.restart(step.now);
  }

  /** Asks the grid whatever is due. */
  poll(): void {
    const { step, table, watch, concurrency } = this.#state;
    const lanes = this.#lanes.alive;
    const newest = lanes.at(-1);
    if (!newest) return;
    const steers = concurrency.wantsSample(table.queued > 0, step.now);
    const isWatched = this.#isWatched;
    const atMostMs = isWatched && this.#isNested() ? NESTING_MS : Number.POSITIVE_INFINITY;
    if (!this.#sampling && (steers || (isWatched && watch.wantsSample(step.now, atMostMs)))) {
      this.#sampling = { steers };
      step.emit({ type: "sample", sessionIds: lanes.map(({ sessionId }) => sessionId) });
    }
    if (isWatched && watch.startPing(step.now)) step.emit({ type: "ping", lane: newest.id });
  }

  onSample(sample: Sample | undefined, ceiling: number): void {
    const { step, watch, concurrency } = this.#state;
    const steers = this.#sampling?.steers;
    this.#sampling = undefined;
    watch.onSample(sample, step.now);
    if (steers) concurrency.steer(sample, ceiling, step.now);
    this.#reportLimit(sample);
    this.#checkNesting(sample);
  }

  /** Acts on a stall, and reports any change of health or of the limit. */
  judge(): void {
    const { step, watch } = this.#state;
    const stall = this.#isWatched ? watch.stall(step.now, () => this.#oldestSentAt()) : undefined;
    if (stall === "refusing") {
      const reason = new SoamError("REFUSED", `No host can run tasks. ${watch.refusal?.reason}`);
      for (const { sessionId } of this.#closeAll()) step.report({ type: "lane-lost", sessionId, reason });
    } else if (stall === "idle" && this.#hasRunSinceIdleClose) {
      // Otherwise tasks that are handed back, and then cancelled, would start when the grid recovers. But a grid
      // may always take longer than the timeout to start a task, so this is not done twice in a row.
      this.#hasRunSinceIdleClose = false;
      this.#isClosedIdle = true;
      this.#closeAll();
    }
    this.#reportLimit(undefined);
    const health = this.#healthOf(stall);
    if (isDeepStrictEqual(health, this.health)) return;
    this.health = health;
    step.report({ type: "health", health });
  }

  get #isWatched(): boolean {
    return this.#state.table.onGrid > 0 && this.#state.settings.stallTimeoutMs !== Number.POSITIVE_INFINITY;
  }

  #reportLimit(sample: Sample | undefined): void {
    const { limit, slots } = this.#state.concurrency;
    if (limit === this.#reported.limit && slots === this.#reported.slots) return;
    this.#reported = { limit, slots };
    this.#state.step.report({ type: "limit", limit, slots, sample });
  }

  #healthOf(stall: Stall | undefined): GridHealth {
    const state = this.#lanes.health;
    if (state === "password-rejected") return { state };
    if (this.#isClosedIdle) return { state: "stalled", cause: "idle", hasSession: false };
    if (stall === undefined || stall === "refusing") return { state };
    return { state: "stalled", cause: stall === "frozen" ? "frozen" : "idle", hasSession: true };
  }

  #closeAll(): Lane[] {
    const lanes = this.#lanes.alive.reverse();
    for (const lane of lanes) this.#lanes.close(lane);
    return lanes;
  }

  #oldestSentAt(): number {
    return this.#state.table
      .tasksOnGrid()
      .reduce(
        (oldest, { attempts }) => Math.min(oldest, (attempts.at(-1) as Attempt).sentAt),
        Number.POSITIVE_INFINITY,
      );
  }

  #isNested(): boolean {
    return this.#nesting().parents > 0;
  }

  /** Once nothing has finished for a while: the deepest child, and how many tasks on the grid may be its parents. */
  #nesting(): { depth: number; parents: number } {
    const { settings, step, table, watch } = this.#state;
    if (step.now - watch.progressAt < Math.min(NESTING_MS, settings.stallTimeoutMs))
      return { depth: 0, parents: 0 };
    const priorities = [...table.byState.sent].map(({ priority }) => priority);
    const queued = [...table.classes.values()].map(({ queue }) => queue.next?.priority ?? 0);
    const depth = [...priorities, ...queued].reduce((a, b) => Math.max(a, b), 0);
    return { depth, parents: depth > 0 ? priorities.filter((priority) => priority < depth).length : 0 };
  }

  #checkNesting(sample: Sample | undefined): void {
    const { step, table, concurrency } = this.#state;
    const { depth, parents } = this.#nesting();
    // Children that have been sent may be running, or be pending behind their parents.
    const mayRun =
      parents < table.byState.sent.size && (sample?.running ?? Number.POSITIVE_INFINITY) > parents;
    if (parents === 0 || mayRun || this.#nestingRules.isLending) return;
    const { limit } = concurrency;
    // With nothing pending, the grid may have more slots than were asked of it.
    const slots =
      sample && sample.pending > 0 ? Math.min(sample.running, limit) : Math.min(concurrency.slots, limit);
    step.report({ type: "parents-block", depth, slots, limit });
  }
}
