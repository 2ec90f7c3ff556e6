// Meets each of the user's bridges, Pools and Executors as it starts.
import { type FSWatcher, watch } from "node:fs";
import { LRUCache } from "lru-cache";
import { upTo } from "../../support/lru.js";
import { ignore } from "../../support/waits.js";
import { reachMonitor } from "./directory.js";
import type { Monitor } from "./queries.js";
import { listSockets, makeFolder, socketFolder } from "./sockets.js";

const MOST_REMEMBERED = 10_000;

/** It sets no timer: the system tells it of new sockets. Where that fails, each `search` finds them. */
export class MonitorWatch {
  readonly #onFound: (monitor: Monitor) => void;
  readonly #folder = socketFolder();
  readonly #closed = new AbortController();
  readonly #met = new LRUCache<string, true>(upTo(MOST_REMEMBERED));
  #watcher: FSWatcher | undefined;

  constructor(onFound: (monitor: Monitor) => void) {
    this.#onFound = onFound;
  }

  /** It throws if the folder of sockets is not the user's own. */
  async start(): Promise<void> {
    await makeFolder(this.#folder);
    try {
      this.#watcher = watch(this.#folder, () => void this.search().catch(ignore)).on("error", ignore);
    } catch {
      // The user's share of inotify is used up.
    }
    void this.search().catch(ignore);
  }

  /** Resolves once those that are new have answered, which one that is stopped does only when it goes on. */
  async search(): Promise<void> {
    await makeFolder(this.#folder);
    const files = await listSockets(this.#folder);
    // Each is looked up, so that those which are still there are the last to be forgotten.
    const fresh = files.filter(({ id }) => !this.#met.get(id));
    for (const { id } of fresh) this.#met.set(id, true);
    const wait = { signal: this.#closed.signal, timeoutMs: Number.POSITIVE_INFINITY };
    await Promise.all(fresh.map((file) => reachMonitor(file, wait).then(this.#onFound, ignore)));
  }

  close(): void {
    this.#watcher?.close();
    this.#closed.abort();
  }
}
