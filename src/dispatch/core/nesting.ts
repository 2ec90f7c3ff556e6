import { LRUCache } from "lru-cache";
import { SoamError } from "../../errors.js";
import { namesHost } from "../../protocol/host-names.js";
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
const MAX_ENDED_CLIENTS = 10_000;

/** Gives children the slots of parents that wait, and ends the children of parents that were ended. */
export class Nesting<Job> {
  readonly #state: CoreState<Job>;
  readonly #attempts: Attempts<Job>;
  readonly #placement: Placement<Job>;
  readonly #link: LiveLink<Job>;
  /** Scaler notices that a killed client has gone only after a minute. */
  readonly #endedClients = new LRUCache<string, true>({
    maxSize: MAX_ENDED_CLIENTS,
    sizeCalculation: () => 1,
  });
  #hasNewOrphans = false;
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

  /** Whether some child is running, or could be lent a slot. Otherwise parents may be waiting for ever. */
  get isMoving(): boolean {
    const { peers } = this.#state;
    return peers.lenders.size > 0 || this.#hasWorking((task) => task.priority > 0);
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

  /** The task was killed or died, and with it the clients that it had made. */
  onInterpreterEnded({ attempts }: Task<Job>): void {
    for (const client of attempts.at(-1)?.report?.clients ?? []) {
      this.#endedClients.set(client, true);
      this.#hasNewOrphans = true;
    }
  }

  /** The error for a child whose parent has been ended. */
  orphanError({ priority, owner }: Task<Job>): SoamError | undefined {
    if (priority <= 0 || !this.#endedClients.has(owner)) return undefined;
    return new SoamError("ABORTED", "The task that submitted this one was cancelled, or died.");
  }

  onTick(): void {
    const { step, peers, watch } = this.#state;
    const quietMs = peers.lenders.size > 0 ? step.now - watch.progressAt : 0;
    this.#isStuck = quietMs >= LONG_STUCK_MS || (quietMs >= STUCK_MS && !this.#hasWorking(() => true));
    while (this.#hasNewOrphans) this.#endOrphans();
  }

  #endOrphans(): void {
    const { table, results } = this.#state;
    this.#hasNewOrphans = false;
    for (const task of [...table.byId.values()]) {
      const error = this.orphanError(task);
      // One that is between states is found when it next enters the queue, or the grid.
      if (!error || !["queued", "fetching", "ready", "sent"].includes(task.state)) continue;
      if (isOnGrid(task.state)) {
        this.onInterpreterEnded(task);
        this.#link.kill(task);
        if (!task.isLent) table.supersede(task);
      }
      results.fail(task, error);
    }
  }

  #hasWorking(matches: (task: Task) => boolean): boolean {
    const { step, peers } = this.#state;
    for (const { tasks } of peers.all.values())
      for (const task of tasks) {
        const since = task.attempts.at(-1)?.report?.since ?? step.now;
        if (matches(task) && !isWaiting(task) && step.now - since >= SETTLED_MS) return true;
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
