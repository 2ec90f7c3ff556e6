import { SoamError } from "../../errors.js";
import { namesHost } from "../../protocol/host-names.js";
import { MAX_NESTED_RUNS } from "../../protocol/live.js";
import type { Attempts } from "./attempts.js";
import type { LiveLink } from "./live-link.js";
import { meets } from "./needs-class.js";
import { isWaiting } from "./peers.js";
import type { Placement } from "./placement.js";
import type { CoreState } from "./state.js";
import { type Attempt, isOnGrid, type Peer, type Task } from "./task.js";

/** A child whose link broke may still be running. Its instance gets this long to say so again. */
const RECONNECT_MS = 15_000;
/** Once nothing has run for this long, a child may have the slot of a parent that needed less than it does. */
const STUCK_MS = 2000;
/** The same, if some task only seems to run. It may be waiting on its host for what a parent holds. */
const LONG_STUCK_MS = 60_000;
/** A task that has been reported for less than this may be about to be turned away. */
const SETTLED_MS = 1000;
/** A child that is too deep for any slot that it has been lent gets this long to find one on the grid. */
const TOO_DEEP_MS = 10_000;

/** Gives children the slots of parents that wait, and ends the children of parents that were ended. */
export class Nesting<Job> {
  readonly #state: CoreState<Job>;
  readonly #attempts: Attempts<Job>;
  readonly #placement: Placement<Job>;
  readonly #link: LiveLink<Job>;
  #isStuck = false;

  constructor(
    state: CoreState<Job>,
    attempts: Attempts<Job>,
    placement: Placement<Job>,
    link: LiveLink<Job>,
  ) {
    this.#state = state;
    this.#attempts = attempts;
    this.#placement = placement;
    this.#link = link;
  }

  /** Whether parents are lending their slots. Otherwise they may be waiting for ever. */
  get isLending(): boolean {
    return [...this.#state.peers.all.values()].some(({ tasks }) => [...tasks].some(isWaiting));
  }

  lenderFor(task: Task<Job>): Peer | undefined {
    if (task.priority <= 0) return undefined;
    for (const peer of this.#state.peers.lenders) if (this.#mayBorrow(task, peer)) return peer;
    return undefined;
  }

  /**
   * A child that is pending on the grid may be behind the very parents that wait for it. So it is queued again for a
   * lender that has nothing else. Its first envelope stays on the grid, and is told not to start when it asks.
   */
  recall(): void {
    const { step, table, peers, results } = this.#state;
    if (peers.lenders.size === 0 || table.unstartedChildren.size === 0 || !results.isAttached) return;
    const pending = [...table.unstartedChildren]
      .filter(({ attempts }) => step.now - (attempts.at(-1) as Attempt).cutAt >= RECONNECT_MS)
      .sort((a, b) => b.priority - a.priority);
    const queued = [...table.classes.values()].flatMap(({ queue }) => queue.next ?? []);
    for (const peer of [...peers.lenders]) {
      if (queued.some((task) => this.#mayBorrow(task, peer))) continue;
      const index = pending.findIndex((task) => this.#mayBorrow(task, peer));
      if (index < 0) continue;
      const [task] = pending.splice(index, 1) as [Task<Job>];
      table.supersede(task);
      this.#attempts.withdraw(task);
    }
  }

  /** The error for a child whose parent has been ended. */
  orphanError({ priority, owner }: Task<Job>): SoamError | undefined {
    if (priority <= 0 || !this.#state.parents.hasEnded(owner)) return undefined;
    return new SoamError("ABORTED", "The task that submitted this one was cancelled, died or lost its slot.");
  }

  onTick(): void {
    const { step, table, peers, parents, watch } = this.#state;
    const quietMs = peers.lenders.size > 0 ? step.now - watch.progressAt : 0;
    this.#isStuck = quietMs >= LONG_STUCK_MS || (quietMs >= STUCK_MS && !this.#hasWorking());
    parents.onTick(({ id }) => table.byAttempt.has(id));
    while (parents.hasNews) this.#endOrphans();
    if (step.now - watch.progressAt >= TOO_DEEP_MS) this.#failTooDeep();
  }

  #endOrphans(): void {
    const { table, parents } = this.#state;
    parents.hasNews = false;
    for (const task of [...table.byId.values()]) {
      const error = this.orphanError(task);
      if (error) this.#end(task, error);
    }
  }

  #failTooDeep(): void {
    const { table, peers } = this.#state;
    const isFull = [...peers.all.values()].some(({ tasks }) => tasks.size >= MAX_NESTED_RUNS);
    if (!isFull || peers.lenders.size > 0 || this.#hasWorking()) return;
    const message = `Tasks are nested more than ${MAX_NESTED_RUNS} deep on one slot, which is the limit, and no other slot is free. Nest less deeply, or use more slots.`;
    for (const task of [...table.byId.values()])
      if (task.priority >= MAX_NESTED_RUNS && !task.peer)
        this.#end(task, new SoamError("LIMIT_EXCEEDED", message));
  }

  /** A task in any other state has ended already, or is left to Scaler. */
  #end(task: Task<Job>, error: SoamError): void {
    const { table, results, parents } = this.#state;
    if (!["queued", "fetching", "ready", "sent"].includes(task.state)) return;
    if (isOnGrid(task.state)) {
      parents.onEnded(task.attempts.at(-1));
      this.#link.kill(task);
      if (!task.isLent) table.supersede(task);
    }
    results.fail(task, error);
  }

  #hasWorking(): boolean {
    const { step, peers } = this.#state;
    for (const { tasks } of peers.all.values())
      for (const task of tasks) {
        const since = task.attempts.at(-1)?.report?.since ?? step.now;
        if (!isWaiting(task) && step.now - since >= SETTLED_MS) return true;
      }
    return false;
  }

  /** Only a deeper task may borrow, so an instance has no more interpreters than the recursion has levels. */
  #mayBorrow(task: Task<Job>, { host, tasks }: Peer): boolean {
    let hasEnough = false;
    for (const parent of tasks) {
      if (parent.priority >= task.priority) return false;
      hasEnough ||= meets(parent.needs, task.needs);
    }
    const gpus = this.#state.hosts.seen.peek(host)?.offers?.gpus ?? Number.POSITIVE_INFINITY;
    if (!hasEnough && !(this.#isStuck && gpus >= task.needs.gpus)) return false;
    return !namesHost(this.#placement.avoidedBy(task), host);
  }
}
