import { pause } from "../support/back-off.js";
import type { DispatchEvent, Quarantine } from "./events.js";
import type { QuarantineEntry, QuarantineStore } from "./quarantine-store.js";

const POLL_MS = 500;

export interface SyncSettings {
  store: Pick<QuarantineStore, "list" | "put" | "remove">;
  /** With no entry, the host has been let out. */
  onChange(host: string, entry: Quarantine | undefined): void;
  onFailure(error: unknown): void;
}

/** Shares a dispatcher's quarantine with the user's other processes. If the files cannot be kept, it still has its own. */
export class QuarantineSync {
  readonly #settings: SyncSettings;
  /** What the store is known to hold, by host. */
  #known = new Map<string, string>();
  #writing: Promise<unknown> = Promise.resolve();
  #writes = 0;

  constructor(settings: SyncSettings) {
    this.#settings = settings;
  }

  /** Resolves after the first reading, and goes on reading until the signal fires. */
  async start(signal: AbortSignal): Promise<void> {
    await this.#read();
    void (async () => {
      for (await pause(POLL_MS, signal); !signal.aborted; await pause(POLL_MS, signal)) await this.#read();
    })();
  }

  /** Resolves once all that was decided so far has been written. */
  get written(): Promise<unknown> {
    return this.#writing;
  }

  readonly observe = (event: DispatchEvent): void => {
    const { store } = this.#settings;
    if (event.type === "host-released" && event.isOwn) this.#write(store.remove(event.host, "dispatcher"));
    else if (event.type === "host-quarantined" && event.isOwn) {
      const { host, by, reason, until, count } = event.entry;
      const since = Date.now();
      const entry = { host, by, reason, since, until: Math.round(since + until - performance.now()), count };
      this.#write(store.put(entry).then(() => this.#known.set(host, keyOf(entry))));
    }
  };

  #write(writing: Promise<unknown>): void {
    this.#writes++;
    this.#writing = writing.catch(this.#settings.onFailure);
  }

  async #read(): Promise<void> {
    const { store, onChange, onFailure } = this.#settings;
    const writes = this.#writes;
    const entries = await store.list().catch((error: unknown) => void onFailure(error));
    // A list that a write has overtaken would undo it.
    if (!entries || writes !== this.#writes) return;
    const before = this.#known;
    this.#known = new Map(entries.map((entry) => [entry.host, keyOf(entry)]));
    for (const host of before.keys()) if (!this.#known.has(host)) onChange(host, undefined);
    for (const entry of entries) {
      const { host, by, reason, count, until = Number.POSITIVE_INFINITY } = entry;
      if (before.get(host) === keyOf(entry)) continue;
      onChange(host, {
        host,
        by,
        reason,
        count,
        until: until - Date.now() + performance.now(),
        isOnTrial: false,
      });
    }
  }
}

function keyOf({ by, since, until }: QuarantineEntry): string {
  return `${by} ${since} ${until}`;
}
