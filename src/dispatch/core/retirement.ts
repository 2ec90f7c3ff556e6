import type { TaskLists } from "../../symphony/tasks.js";
import type { Lane } from "./lane.js";
import type { Lanes } from "./lanes.js";
import type { CoreState } from "./state.js";
import type { Attempt, Task } from "./task.js";

/** An abandoned task that has been on the grid for less than this may well end by itself, which costs less. */
export const ABANDON_GRACE_MS = 2000;
/** How long the live link gets to end an abandoned task, or to find that it has started, before its lane is retired. */
export const KILL_MS = 1000;
const FIRST_LISTING_MS = 1000;
const SLOWEST_LISTING_MS = 30_000;

/** Frees the slots of abandoned tasks that the live link has not ended. Symphony can stop a task only by closing its session. */
export class Retirement<Job> {
  readonly #state: CoreState<Job>;
  readonly #lanes: Lanes<Job>;

  constructor(state: CoreState<Job>, lanes: Lanes<Job>) {
    this.#state = state;
    this.#lanes = lanes;
  }

  /** Retires the lane of an abandoned task that is unlikely to end soon. */
  retireIfDue({ lane, attempts, peer, since }: Task<Job>): void {
    const { step, peers } = this.#state;
    const { sentAt } = attempts.at(-1) as Attempt;
    const linkMs = peers.all.size === 0 ? 0 : KILL_MS * (peer ? 2 : 1);
    const isDue = step.now - sentAt >= ABANDON_GRACE_MS && step.now - since >= linkMs;
    if (lane?.state === "open" && isDue) this.#lanes.retire(lane);
  }

  /** Superseded envelopes come back by themselves, unless the link has failed to stop them. A killed one may run for ever. */
  retireSuperseded(): void {
    const { step, table } = this.#state;
    for (const { lane, since, isKilled } of table.superseded.values()) {
      const isDue = isKilled
        ? step.now - since >= ABANDON_GRACE_MS
        : lane.wanted === 0 && step.now - Math.max(since, lane.changedAt) >= ABANDON_GRACE_MS;
      if (lane.state === "open" && isDue) this.#lanes.retire(lane);
    }
  }

  /**
   * A task that is sent behind unwanted ones keeps their lane from being closed, and only `soamview` could then
   * free it. Unless that is known to work, the lane is retired early, though not again and again while it is busy.
   */
  beforeSend(lane: Lane): void {
    const { step, peers, watch } = this.#state;
    // With the live link, unwanted tasks soon leave.
    if (lane.counts.unclaimed + (peers.all.size > 0 ? 0 : lane.counts.abandoned) === 0) return;
    const isCheap = lane.wanted === 0 || step.now - lane.openedAt >= ABANDON_GRACE_MS;
    if (lane.counts.unclaimed > 0 || (isCheap && !watch.hasSamples)) this.#lanes.retire(lane);
  }

  /** Closes retired lanes that hold nothing wanted, and asks about those that hold both kinds. */
  closeOrList(): void {
    // The successor shares the connection, and a deploy must not find the application without a session.
    const { lane: current } = this.#state.table.ordinary;
    const isReplaced = !(current?.state === "opening" && current.isSuccessor);
    for (const lane of this.#lanes.all.values()) {
      if (lane.state !== "retired") continue;
      if (lane.wanted === 0 && isReplaced) this.#lanes.close(lane);
      else if (lane.wanted > 0 && this.#unwantedIn(lane) > 0) this.#listIfDue(lane);
    }
  }

  /**
   * Wanted tasks may be pending behind abandoned ones, for as long as those run. If the grid says that they are
   * all pending, closing the lane loses no work. Order proves nothing, since a reclaim changes it.
   */
  onListed(lane: Lane, lists: TaskLists | undefined): void {
    lane.listing.isAnswered = true;
    // With none running, a pending task may be about to start.
    if (!lists?.running.length || lane.state !== "retired" || lane.changedAt >= lane.listing.askedAt) return;
    const pending = new Set<unknown>(lists.pending);
    const running = new Set<unknown>(lists.running);
    const canEnd = ({ state, attempts }: Task<Job>): boolean => {
      const id = attempts.at(-1)?.gridTaskId;
      return state === "abandoned" || (pending.has(id) && !running.has(id));
    };
    if (this.#state.table.inLane(lane).every(canEnd)) this.#lanes.close(lane);
  }

  #unwantedIn(lane: Lane): number {
    let count = lane.counts.abandoned;
    for (const each of this.#state.table.superseded.values())
      if (each.lane === lane && each.isKilled) count++;
    return count;
  }

  #listIfDue(lane: Lane): void {
    const { step } = this.#state;
    const { askedAt, isAnswered } = lane.listing;
    // The longer that nothing has changed, the less often.
    const everyMs = Math.min(Math.max(askedAt - lane.changedAt, FIRST_LISTING_MS), SLOWEST_LISTING_MS);
    if (!isAnswered || step.now - Math.max(askedAt, lane.changedAt) < everyMs) return;
    lane.listing = { askedAt: step.now, isAnswered: false };
    const most = lane.wanted + this.#unwantedIn(lane);
    step.emit({ type: "list", lane: lane.id, sessionId: lane.sessionId, most });
  }
}
