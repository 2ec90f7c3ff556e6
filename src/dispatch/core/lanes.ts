import { messageOf, SoamError } from "../../errors.js";
import { BackOff } from "../../support/back-off.js";
import { isPasswordRefusal } from "../../symphony/credentials.js";
import type { GridHealth } from "../events.js";
import type { Attempts } from "./attempts.js";
import { Lane, type LaneOwner } from "./lane.js";
import type { CoreState } from "./state.js";
import type { LaneOpened, LaneShape } from "./stimuli.js";

export const FIRST_LANE = 0;
/** Past this many of one class, a lane is retired only if it can be closed at once. */
export const MAX_LANES = 8;
/** Past this many classes with a lane, another waits until one of them has no tasks. */
export const MAX_CLASSES = 16;
/** A class's lane is closed after this long without a task. One that got none shares the ordinary lane as long. */
export const IDLE_CLASS_MS = 60_000;
/** A dispatcher that has had a task more lately than this is taken to be between two stages of a run. */
export const QUIET_BEFORE_DEPLOY_MS = 5000;
const CLASS_RETRY_MS = 1000;
const LONGEST_BACK_OFF_MS = 30_000;
/** A session that is replaced sooner than this is not worth moving every task for. */
const RECONNECT_GRACE_MS = 3000;
/** How often to look whether a rejected password has been changed. That costs the grid nothing. */
const PASSWORD_POLL_MS = 2000;

/** Keeps a lane open for each class's new tasks: it opens, retires and replaces them. */
export class Lanes<Job> {
  readonly all = new Map<number, Lane>();
  readonly #state: CoreState<Job>;
  readonly #attempts: Attempts<Job>;
  readonly #backOff: BackOff;
  #nextId = FIRST_LANE + 1;
  #retryAt = 0;
  /** It has made way for a deploy, and opens no lane until that is over. */
  #awaitsDeploy = false;
  /** Set from when the ordinary lane is lost until another opens. */
  #outage: { since: number; refusedSince?: number; isPasswordRejected?: boolean } | undefined;

  /** The driver opens the first lane unasked, so that it can throw if that fails. */
  constructor(state: CoreState<Job>, attempts: Attempts<Job>) {
    const { ordinary } = state.table;
    this.#state = state;
    this.#attempts = attempts;
    this.#backOff = new BackOff(LONGEST_BACK_OFF_MS, state.settings.random);
    ordinary.lane = new Lane(FIRST_LANE, ordinary, false);
    this.all.set(FIRST_LANE, ordinary.lane);
  }

  /** The lane that takes the class's new tasks, or is opening to. */
  laneOf({ lane, sharesLaneUntil }: LaneOwner): Lane | undefined {
    const { step, table } = this.#state;
    return lane ?? (step.now < sharesLaneUntil ? table.ordinary.lane : undefined);
  }

  openFor(needsClass: LaneOwner): Lane | undefined {
    const lane = this.laneOf(needsClass);
    return lane?.state === "open" ? lane : undefined;
  }

  /** Those that have a session, the oldest first. */
  get alive(): Lane[] {
    return [...this.all.values()].filter(({ state }) => state !== "opening");
  }

  get health(): Exclude<GridHealth["state"], "stalled"> {
    const outage = this.#outage;
    const { lane } = this.#state.table.ordinary;
    if (!outage) return lane?.id === FIRST_LANE && lane.state === "opening" ? "starting" : "ready";
    if (outage.isPasswordRejected) return "password-rejected";
    return this.#state.step.now - outage.since < RECONNECT_GRACE_MS ? "reconnecting" : "unreachable";
  }

  /** Whether tasks that wait for a lane should fail, as of the last try to open one. */
  get isHopeless(): boolean {
    const { keepsSession, reconnectTimeoutMs } = this.#state.settings;
    const { refusedSince, isPasswordRejected } = this.#outage ?? {};
    if (refusedSince === undefined || keepsSession) return false;
    return isPasswordRejected || this.#state.step.now - refusedSince >= reconnectTimeoutMs;
  }

  /** Starts to open the ordinary lane, if there is none and it is time to try. It stands for the grid's health. */
  ensure(hasTasksWaiting: boolean): void {
    const { settings, step, table } = this.#state;
    if (table.ordinary.lane || this.#awaitsDeploy || step.now < this.#retryAt) return;
    if (hasTasksWaiting || settings.keepsSession) this.#open(table.ordinary, undefined);
    // Tasks that come later get the whole of the timeout.
    else if (this.#outage) this.#outage.refusedSince = undefined;
  }

  /** The same for another class, beside the ordinary lane. */
  ensureFor(needsClass: LaneOwner, hasSlots: boolean): void {
    const { settings, step, table } = this.#state;
    if (!this.openFor(table.ordinary) || step.now < needsClass.opening.retryAt) return;
    const others = [...table.classes.values()].filter(({ isOrdinary, lane }) => !isOrdinary && lane);
    const idle = others.find(({ size, lane }) => size === 0 && lane?.state === "open")?.lane;
    if (others.length >= MAX_CLASSES) {
      if (!idle) return;
      this.close(idle);
    }
    const { cores, gpus } = needsClass.needs;
    const resourceGroup = gpus > 0 ? settings.gpuGroup : undefined;
    this.#open(needsClass, { slotsPerTask: hasSlots ? cores : undefined, resourceGroup });
  }

  /** Closes the lanes of classes that have had no task for a while, and forgets those. */
  closeIdle(): void {
    const { step, table } = this.#state;
    for (const [key, { isOrdinary, size, changedAt, lane }] of table.classes) {
      if (isOrdinary || size > 0 || step.now - changedAt < IDLE_CLASS_MS) continue;
      if (!lane) table.classes.delete(key);
      else if (lane.state === "open" && lane.wanted === 0) this.close(lane);
    }
  }

  /** Closes every lane for a deploy, if no run is under way. That is no outage: tasks that come meanwhile just wait. */
  makeWay(): void {
    const { step, table } = this.#state;
    const lanes = [...this.all.values()];
    const isQuiet = [...table.classes.values()].every(
      ({ size, changedAt }) => size === 0 && step.now - changedAt >= QUIET_BEFORE_DEPLOY_MS,
    );
    if (this.#awaitsDeploy || !isQuiet || lanes.some(({ state }) => state === "opening")) return;
    this.#awaitsDeploy = true;
    for (const lane of lanes) this.close(lane);
    step.report({ type: "deploy-awaited" });
  }

  onDeployOver(): void {
    this.#awaitsDeploy = false;
    this.#retryAt = 0;
  }

  /** Returns whether there had been no session to send tasks to. */
  onOpened(lane: Lane, { sessionId, codeVersion, hasSlots = false, retryLimit }: LaneOpened): boolean {
    const { step, hosts } = this.#state;
    const isRecovery = lane.needsClass.isOrdinary && this.#outage !== undefined;
    lane.state = "open";
    lane.sessionId = sessionId;
    lane.codeVersion = codeVersion;
    lane.hasSlots = hasSlots;
    lane.openedAt = step.now;
    lane.needsClass.opening.refusals = 0;
    if (lane.needsClass.isOrdinary) this.#outage = undefined;
    if (!lane.isSuccessor) hosts.onConnected(retryLimit);
    step.report({ type: "lane-opened", sessionId, isRecovery });
    return isRecovery;
  }

  onRefused(lane: Lane, error: unknown): void {
    const { step } = this.#state;
    const { now } = step;
    const { needsClass } = lane;
    this.all.delete(lane.id);
    // The grid may limit sessions. A retired lane that must stay open anyway is better than none.
    needsClass.lane = this.alive.findLast((each) => each.needsClass === needsClass && each.wanted > 0);
    if (needsClass.lane) {
      needsClass.lane.state = "open";
      needsClass.lane.keepUntil = now + LONGEST_BACK_OFF_MS;
    }
    if (!needsClass.isOrdinary) {
      if (!needsClass.lane) this.#onClassRefused(needsClass, error);
      return;
    }
    step.report({ type: "lane-refused", error });
    if (needsClass.lane) {
      this.#outage = undefined;
      return;
    }
    const isPasswordRejected = isPasswordRefusal(error);
    const { since = now, refusedSince = now } = this.#outage ?? {};
    this.#outage = { since, refusedSince, isPasswordRejected };
    this.#retryAt = now + (isPasswordRejected ? PASSWORD_POLL_MS : this.#backOff.next());
  }

  /** New tasks go to a successor from now on, unless there are too many lanes or none could be opened lately. */
  retire(lane: Lane): void {
    const { step } = this.#state;
    const { needsClass, sessionId, counts } = lane;
    const alike = [...this.all.values()].filter((each) => each.needsClass === needsClass);
    if (lane.wanted > 0 && (alike.length >= MAX_LANES || step.now < lane.keepUntil)) return;
    lane.state = "retired";
    needsClass.lane = undefined;
    step.report({ type: "lane-retired", sessionId, abandoned: counts.abandoned });
  }

  /** Takes a lane's tasks off it, and closes its session. `fault` is why it was lost, if it was. */
  close(lane: Lane, fault?: unknown): void {
    const { step } = this.#state;
    const { now } = step;
    const { needsClass } = lane;
    this.#attempts.evict(lane, fault);
    this.all.delete(lane.id);
    step.emit({ type: "close-lane", lane: lane.id });
    if (lane !== needsClass.lane) return;
    needsClass.lane = undefined;
    if (this.#awaitsDeploy) return;
    if (needsClass.isOrdinary) {
      this.#outage ??= { since: now };
      this.#retryAt = now + this.#backOff.next(now - lane.openedAt);
    } else if (fault !== undefined) needsClass.opening.retryAt = now + CLASS_RETRY_MS;
  }

  #open(needsClass: LaneOwner, shape: LaneShape | undefined): void {
    // After a loss, the lanes of other classes may be lost too, and only a new connection finds out why.
    const beside = this.alive.findLast((each) => each.needsClass.isOrdinary)?.id;
    const lane = new Lane(this.#nextId++, needsClass, beside !== undefined);
    needsClass.lane = lane;
    this.all.set(lane.id, lane);
    this.#state.step.emit({ type: "open-lane", lane: lane.id, beside, ...(shape && { shape }) });
  }

  /** The first refusal may be part of an outage. The ordinary lane has outlasted that by the time of the second. */
  #onClassRefused(needsClass: LaneOwner, cause: unknown): void {
    const { settings, step } = this.#state;
    const { needs, opening } = needsClass;
    opening.retryAt = step.now + CLASS_RETRY_MS;
    if (++opening.refusals < 2 || this.#outage) return;
    opening.refusals = 0;
    if (needs.gpus > 0 && settings.gpuGroup) {
      const message = `The grid gives no session on the resource group ${settings.gpuGroup}, for tasks with GPUs. ${messageOf(cause)}`;
      needsClass.failure = { error: new SoamError("REFUSED", message, { cause }), until: opening.retryAt };
    } else {
      needsClass.sharesLaneUntil = step.now + IDLE_CLASS_MS;
      step.report({ type: "lane-shared", needs, error: cause });
    }
  }
}
