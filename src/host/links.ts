import type { LiveAddress } from "../protocol/envelope.js";
import { Link, type LinkSettings } from "./link.js";

const MAX_LINKS = 16;
const IDLE_MS = 5 * 60_000;
const SWEEP_MS = 60_000;

type Settings = Pick<LinkSettings, "host" | "instance" | "onLend">;

/** An instance's links, one for each dispatcher that it has served lately. */
export class Links {
  readonly #settings: Settings;
  /** Dispatchers' hosts to which the last connection timed out, oldest first. */
  readonly #blocked = new Set<string>();
  #links: Link[] = [];
  #sweeper: NodeJS.Timeout | undefined;

  constructor(settings: Settings) {
    this.#settings = settings;
  }

  /** Opens the link if it is new. Throws if the address is damaged. */
  to({ host, port, key }: LiveAddress): Link {
    if (!(key instanceof Uint8Array) || typeof host !== "string")
      throw new Error("The envelope is damaged: its live link has no host or no key.");
    for (const link of this.#links) if (Buffer.compare(link.address.key, key) === 0) return link;
    if (this.#links.length >= MAX_LINKS) {
      const [oldest] = this.#links.filter(({ isIdle }) => isIdle).sort((a, b) => a.usedAt - b.usedAt);
      this.#close((link) => link === oldest);
    }
    // The key is copied, so that the envelope can be freed.
    const link = new Link(
      { host, port, key: Uint8Array.from(key) },
      {
        ...this.#settings,
        isBlocked: this.#blocked.has(host),
        onBlocked: (isBlocked) => this.#noteBlocked(host, isBlocked),
      },
    );
    this.#links.push(link);
    this.#sweeper ??= setInterval(
      () => this.#close(({ isIdle, usedAt }) => isIdle && performance.now() - usedAt > IDLE_MS),
      SWEEP_MS,
    ).unref();
    return link;
  }

  close(): void {
    clearInterval(this.#sweeper);
    this.#close(() => true);
  }

  #close(isUnwanted: (link: Link) => boolean): void {
    const unwanted = this.#links.filter(isUnwanted);
    this.#links = this.#links.filter((link) => !unwanted.includes(link));
    for (const link of unwanted) link.close();
  }

  #noteBlocked(host: string, isBlocked: boolean): void {
    this.#blocked.delete(host);
    if (isBlocked) this.#blocked.add(host);
    if (this.#blocked.size > MAX_LINKS) this.#blocked.delete(this.#blocked.values().next().value as string);
  }
}
