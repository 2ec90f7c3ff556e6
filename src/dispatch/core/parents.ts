import { LRUCache } from "lru-cache";
import { upTo } from "../../support/lru.js";
import type { TaskLists } from "../../symphony/tasks.js";
import type { Lane } from "./lane.js";
import type { Step } from "./stimuli.js";
import type { Attempt, Task } from "./task.js";

const MAX_ENDED_CLIENTS = 10_000;
const FIRST_LISTING_MS = 1000;
/** By then Scaler has found for itself that a client has gone. */
const WATCH_MS = 60_000;

/** Knows which parents' interpreters have ended, and with them the clients that own their children. */
export class Parents<Job> {
  /** Set when a client has ended whose tasks have yet to be looked for. */
  hasNews = false;
  readonly #step: Step<Job>;
  readonly #endedClients = new LRUCache<string, true>(upTo(MAX_ENDED_CLIENTS));
  /** Parents whose link has closed. It may only have been cut, so the grid is asked whether they are pending again. */
  readonly #unheard = new Map<Attempt, { lane: Lane; since: number }>();
  #listing = { at: 0, isAnswered: true };

  constructor(step: Step<Job>) {
    this.#step = step;
  }

  hasEnded(client: string): boolean {
    return this.#endedClients.has(client);
  }

  onEnded(attempt: Attempt | undefined): void {
    if (attempt) this.#unheard.delete(attempt);
    for (const client of attempt?.report?.clients ?? []) {
      this.hasNews ||= !this.hasEnded(client);
      this.#endedClients.set(client, true);
    }
  }

  onUnheard({ attempts, lane }: Task<Job>): void {
    const attempt = attempts.at(-1);
    if (lane && attempt?.report?.clients) this.#unheard.set(attempt, { lane, since: this.#step.now });
  }

  onHeard(attempt: Attempt): void {
    if (this.#unheard.size > 0) this.#unheard.delete(attempt);
  }

  /** `isOnGrid` says whether an attempt is still its task's latest, and unanswered. */
  onTick(isOnGrid: (attempt: Attempt) => boolean): void {
    const { now } = this.#step;
    for (const [attempt, { since }] of this.#unheard)
      if (now - since >= WATCH_MS || !isOnGrid(attempt)) this.#unheard.delete(attempt);
    const [first] = this.#unheard;
    if (!first || !this.#listing.isAnswered) return;
    const [attempt, watched] = first;
    const { lane, since } = watched;
    if (now - Math.max(since, this.#listing.at) < Math.max(FIRST_LISTING_MS, (now - since) / 2)) return;
    // To the back, so that lanes take turns.
    this.#unheard.delete(attempt);
    this.#unheard.set(attempt, watched);
    this.#listing = { at: now, isAnswered: false };
    const most = lane.wanted + lane.counts.abandoned;
    this.#step.emit({ type: "list", lane: lane.id, sessionId: lane.sessionId, most, isForParents: true });
  }

  onListed(lane: number, lists: TaskLists | undefined): void {
    this.#listing.isAnswered = true;
    const pending = new Set<unknown>(lists?.pending);
    for (const [attempt, watched] of this.#unheard) {
      // An earlier list may be from before the task first started.
      const isFresh = watched.lane.id === lane && watched.since <= this.#listing.at;
      if (isFresh && pending.has(attempt.gridTaskId)) this.onEnded(attempt);
    }
  }
}
