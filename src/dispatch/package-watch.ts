import { LRUCache } from "lru-cache";
import type { Result, Task } from "./core/task.js";

const MAX_CLIENTS = 10_000;

interface WatchSettings {
  /** True of the bridge, which has many clients who do not see its log. Any other way in is one client. */
  hasStore: boolean;
  warn(message: string): void;
}

/** Tells a client whose results come from one package and then from another. */
export class PackageWatch {
  readonly #settings: WatchSettings;
  readonly #packages = new LRUCache<string, string>({ max: MAX_CLIENTS });

  constructor(settings: WatchSettings) {
    this.#settings = settings;
  }

  /** Call it before the result is passed on, since it may add to what the task printed. */
  onAnswer<Job>({ owner, attempts }: Task<Job>, { ran }: Result): void {
    if (!ran) return;
    const { hasStore, warn } = this.#settings;
    const client = hasStore ? owner : "";
    const earlier = this.#packages.get(client);
    const current = ran.codeVersion ?? attempts.at(-1)?.codeVersion;
    if (current === undefined || current === earlier) return;
    this.#packages.set(client, current);
    if (earlier === undefined) return;
    const news =
      `The application was deployed again. This client's earlier results came from ${earlier}, and it now gets them ` +
      `from ${current}. If they must all come from one version, run it again.`;
    const [call] = ran.results;
    if (hasStore) call.printed = [...(call.printed ?? []), ["stderr", `soam-bridge: ${news}\n`]];
    warn(hasStore ? `Client ${owner}: ${news}` : news);
  }
}
