import { LRUCache } from "lru-cache";
import type { Input } from "../dispatch/input-policy.js";
import { messageOf, SoamError } from "../errors.js";
import type { Snapshot } from "../ship/snapshot.js";
import type { SnapshotStore } from "../ship/store.js";
import { type Log, oncePerMinute } from "../support/log.js";
import { upTo } from "../support/lru.js";
import { ignore } from "../support/waits.js";

const MAX_CLIENTS = 100_000;
const MAX_BYTES = 256 * 2 ** 20;
/** soam_bridge_context.py adds this to the identity of a client that a task has made. */
const PARENTS_VERSION = /\|code=([\da-f]{32})$/;

/** Says which code goes with a client's tasks. */
export interface CodeSource {
  /** Call it as each task arrives, since the task may then wait for hours. */
  note(client: string): void;
  /** Rejects with a SoamError. */
  inputFor(client: string): Promise<Input>;
}

export function sameForAll({ input }: Snapshot): CodeSource {
  return { note: ignore, inputFor: async () => input };
}

export interface ClientCodeSettings {
  take(): Promise<Snapshot>;
  store: SnapshotStore;
  log: Log;
  /** For the snapshots in memory. */
  maxBytes?: number;
}

/** Takes a snapshot for each new client, and gives that client no other ever after. */
export class ClientCode implements CodeSource {
  readonly #settings: ClientCodeSettings;
  readonly #versions = new LRUCache<string, Promise<string>>(upTo(MAX_CLIENTS));
  readonly #snapshots: LRUCache<string, Snapshot>;
  readonly #isNews = oncePerMinute();
  /** The snapshot that is being taken, and the one that will be next. A new client cannot use the first. */
  #taking: Promise<unknown> = Promise.resolve();
  #next: Promise<Snapshot> | undefined;
  #latest: Pick<Snapshot, "version" | "warning"> | undefined;

  constructor(settings: ClientCodeSettings) {
    this.#settings = settings;
    this.#snapshots = new LRUCache({
      max: 1000,
      maxSize: settings.maxBytes ?? MAX_BYTES,
      sizeCalculation: ({ input }) => (input.bytes as Uint8Array).length,
      ignoreFetchAbort: true,
      fetchMethod: (version) => this.#load(version),
    });
  }

  note(client: string): void {
    void this.#versionFor(client);
  }

  async inputFor(client: string): Promise<Input> {
    const version = await this.#versionFor(client);
    return ((await this.#snapshots.fetch(version)) as Snapshot).input;
  }

  /** One that is begun after this call. */
  fresh(): Promise<Snapshot> {
    this.#next ??= this.#taking.then(async () => {
      this.#taking = (this.#next as Promise<Snapshot>).catch(ignore);
      this.#next = undefined;
      const snapshot = await this.#settings.take();
      this.#report(snapshot);
      return snapshot;
    });
    return this.#next;
  }

  #versionFor(client: string): Promise<string> | string {
    const inherited = PARENTS_VERSION.exec(client)?.[1];
    const known = inherited ?? this.#versions.get(client);
    if (known) return known;
    const chosen = this.#choose(client);
    chosen.catch((error: unknown) => this.#settings.log.warn({ client }, messageOf(error)));
    this.#versions.set(client, chosen);
    return chosen;
  }

  async #choose(client: string): Promise<string> {
    const { store } = this.#settings;
    const earlier = await store.versionFor(client).catch(this.#warn);
    if (earlier) return earlier;
    const snapshot = await this.fresh();
    await store.save(client, snapshot).catch(this.#warn);
    if (!this.#snapshots.has(snapshot.version)) this.#snapshots.set(snapshot.version, snapshot);
    return snapshot.version;
  }

  async #load(version: string): Promise<Snapshot> {
    const snapshot = (await this.#settings.store.load(version).catch(this.#warn)) ?? (await this.fresh());
    if (snapshot.version === version) return snapshot;
    throw new SoamError(
      "REFUSED",
      `This client began with version ${version} of the shipped code, which has changed since, and which the bridge does not have. Run the job again.`,
    );
  }

  #report({ version, warning, input }: Snapshot): void {
    const { log } = this.#settings;
    if (version !== this.#latest?.version)
      log.info({ version, bytes: input.bytes?.length }, `Shipping version ${version} of the code`);
    if (warning && warning !== this.#latest?.warning) log.warn(warning);
    this.#latest = { version, warning };
  }

  readonly #warn = (error: unknown): undefined => {
    if (this.#isNews("store"))
      this.#settings.log.warn(
        `Cannot save shipped code (${messageOf(error)}), so a client would not keep its version if the bridge restarted. Set XDG_STATE_HOME to a folder of yours.`,
      );
    return undefined;
  };
}
