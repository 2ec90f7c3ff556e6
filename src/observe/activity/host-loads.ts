import { LRUCache } from "lru-cache";
import type { Task } from "../../dispatch/core/task.js";
import { isSameHost } from "../../protocol/host-names.js";
import { upTo } from "../../support/lru.js";
import type { Tally } from "../tally.js";
import type { HostRow } from "./queries.js";

const MAX_HOSTS = 20_000;

export interface ListedHost {
  name: string;
  slots: number | null;
}

interface HostLoad extends Pick<HostRow, "succeeded" | "failed" | "lastFailedAt"> {
  /** Core-milliseconds that tasks ran before they were reported, if they ever were: in this interval so far. */
  shortMs: number;
  /** The same in the last interval, as cores. */
  shortBusy: number;
}

/** A parent that waits has lent its slot, and so has one that waits for cores. */
export function coresInUse({ needs, attempts }: Task): number {
  const report = attempts.at(-1)?.report;
  return report?.isWaiting || report?.awaits === "cores" || report?.awaits === "gpus" ? 0 : needs.cores;
}

/** What each host has done for this process, and is doing. */
export class HostLoads {
  /** From Symphony's commands. They also name the hosts that have run nothing. */
  listed: ListedHost[] | undefined;
  readonly #loads = new LRUCache<string, HostLoad>(upTo(MAX_HOSTS));
  /** Those with a `shortMs` or a `shortBusy`. */
  readonly #active = new Set<HostLoad>();

  get slots(): number | null {
    return this.listed?.reduce((sum, { slots }) => sum + (slots ?? 0), 0) || null;
  }

  onRan(host: string, succeeded: number, shortMs: number): void {
    const load = this.#loadOf(host);
    load.succeeded += succeeded;
    load.shortMs += shortMs;
    this.#active.add(load);
  }

  onFailed(host: string, calls: number, at: number): void {
    const load = this.#loadOf(host);
    load.failed += calls;
    load.lastFailedAt = at;
  }

  /** Returns how many cores short tasks have kept busy in it, on all hosts. */
  endInterval(lengthMs: number): number {
    let busy = 0;
    for (const load of this.#active) {
      load.shortBusy = load.shortMs / lengthMs;
      load.shortMs = 0;
      busy += load.shortBusy;
      if (load.shortBusy === 0) this.#active.delete(load);
    }
    return busy;
  }

  /** In order of name. */
  rows(running: Task[], { quarantine, suspects }: Tally): HostRow[] {
    // Symphony, a person and a host itself may each write its name differently.
    const byShortName = new Map<string, HostRow[]>();
    const exact = new Map<string, HostRow>();
    const rowOf = (host: string): HostRow => {
      const known = exact.get(host);
      if (known) return known;
      const short = host.toLowerCase().split(".")[0] as string;
      const alike = byShortName.get(short) ?? [];
      const same = alike.find((row) => isSameHost(row.host, host));
      const row = same ?? emptyRow(host);
      if (!same) byShortName.set(short, [...alike, row]);
      exact.set(host, row);
      return row;
    };
    for (const [host, { succeeded, failed, lastFailedAt, shortBusy }] of this.#loads) {
      const row = rowOf(host);
      row.succeeded += succeeded;
      row.failed += failed;
      row.busy += shortBusy;
      row.lastFailedAt ??= lastFailedAt;
    }
    for (const task of running) if (task.peer) rowOf(task.peer.host).busy += coresInUse(task);
    for (const { name, slots } of this.listed ?? []) rowOf(name).slots = slots;
    for (const { host, reason } of suspects.values())
      Object.assign(rowOf(host), { standing: "suspect", reason });
    for (const { host, reason, by } of quarantine.values())
      Object.assign(rowOf(host), { standing: "quarantined", reason, by });
    const rows = [...byShortName.values()].flat();
    for (const row of rows) row.busy = Math.round(10 * row.busy) / 10;
    return rows.sort((a, b) => (a.host < b.host ? -1 : 1));
  }

  #loadOf(host: string): HostLoad {
    const known = this.#loads.get(host);
    if (known) return known;
    const load = { succeeded: 0, failed: 0, lastFailedAt: null, shortMs: 0, shortBusy: 0 };
    this.#loads.set(host, load);
    return load;
  }
}

function emptyRow(host: string): HostRow {
  return {
    host,
    slots: null,
    busy: 0,
    succeeded: 0,
    failed: 0,
    lastFailedAt: null,
    standing: "ok",
    reason: null,
    by: null,
  };
}
