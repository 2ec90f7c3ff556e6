import { LRUCache } from "lru-cache";
import { upTo } from "../../support/lru.js";

/** An owner's allowance lapses once none of its tasks has failed for this long. */
const ALLOWANCE_MS = 1000;
/** It also ends after this many failures in a row on one host, since that is how a sick host looks. */
const MOST_ON_ONE_HOST = 5;
const MAX_ALLOWANCE = 2 ** 20;
const KNOWN_MS = 60_000;
const MAX_OWNERS = 10_000;

interface Record {
  /** When one of its tasks was last found to fail by its own fault. */
  provedAt: number;
  /** How many more failures may be returned untried, out of how many. */
  left: number;
  granted: number;
  last: { host: string; at: number; inRow: number };
}

/** Remembers the owners whose tasks fail on every host, so that not every one of those is tried on several. */
export class OwnFailures {
  readonly #owners = new LRUCache<string, Record>(upTo(MAX_OWNERS));

  /** Whether the owner is known to have tasks that fail by their own fault in ways that a host could cause. */
  isKnown(owner: string, now: number): boolean {
    return this.#owners.size > 0 && now - (this.#owners.peek(owner)?.provedAt ?? -KNOWN_MS) < KNOWN_MS;
  }

  /** Each proof doubles the allowance, so a job that fails everywhere soon has no reruns. */
  onProved(owner: string, now: number): void {
    const granted = Math.min(2 * (this.#owners.get(owner)?.granted ?? 1), MAX_ALLOWANCE);
    this.#owners.set(owner, { provedAt: now, left: granted, granted, last: { host: "", at: now, inRow: 0 } });
  }

  onSuccess(owner: string): void {
    const record = this.#owners.size > 0 ? this.#owners.peek(owner) : undefined;
    if (record) Object.assign(record, { left: 0, granted: 1 });
  }

  /** True if this failure is to be taken for the task's own, untried. */
  allows(owner: string, host: string, now: number): boolean {
    const record = this.#owners.get(owner);
    if (!record || record.left === 0) return false;
    const inRow = record.last.host === host ? record.last.inRow + 1 : 1;
    const isOver = inRow > MOST_ON_ONE_HOST || now - record.last.at > ALLOWANCE_MS;
    record.last = { host, at: now, inRow };
    record.left = isOver ? 0 : record.left - 1;
    if (!isOver) record.provedAt = now;
    return !isOver;
  }
}
