import { randomUUID } from "node:crypto";
import { freemem, hostname, totalmem } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { errnoOf, hasCode, messageOf, SoamError } from "../errors.js";
import { deferred, waitFor } from "../support/waits.js";
import { type Address, formatAddress } from "./address.js";
import type { Dialect } from "./dialects.js";
import { decodeMessage, encodeHeartbeat, encodeLeave, type Incoming } from "./messages.js";
import { YmqLink } from "./ymq.js";

export interface SchedulerWait {
  signal: AbortSignal;
  timeoutMs: number;
  /** Called once, if the scheduler is not there at the first try. */
  onWaiting?: () => void;
}

export interface Member {
  onMessage(message: Incoming): void;
  load(): { queuedTasks: number; full: boolean };
}

/** Fixed on joining. It caps all that the scheduler assigns, so it is far above any concurrency. */
export const QUEUE_SIZE = 1_000_000;

const HEARTBEAT_MS = 2000;
const SILENCE_LIMIT_MS = 300_000;
const FIRST_ECHO_TIMEOUT_MS = 30_000;
const RETRY_MS = 250;
const MAX_FRAME_BYTES = 256 * 2 ** 20;
const STORAGE_IDENTITY = "ObjectStorageServer";

/** A worker's link to the scheduler, from connecting through heartbeats to leaving. */
export class SchedulerLink {
  readonly dialect: Dialect;
  /** Resolves with why the link ended. */
  readonly ended: Promise<SoamError>;
  readonly #identity: string;
  readonly #address: Address;
  readonly #link: YmqLink;
  #heartbeats: NodeJS.Timeout | undefined;
  #unansweredSince: number | undefined;
  #latencyMs = 0;
  #lastCpu = { at: performance.now(), usage: process.cpuUsage() };

  /** Connects without joining: no task is assigned until `join`. */
  static async open(
    address: Address,
    { signal, timeoutMs, onWaiting }: SchedulerWait,
  ): Promise<SchedulerLink> {
    const identity = `Worker|soam-bridge@${hostname()}|${randomUUID().replaceAll("-", "")}`;
    const deadline = performance.now() + timeoutMs;
    for (let first = true; ; first = false) {
      try {
        const wait = { signal, timeoutMs: Math.max(Math.round(deadline - performance.now()), 2000) };
        const { link, peer } = await YmqLink.open(
          { address, identity, maxFrameBytes: MAX_FRAME_BYTES },
          wait,
        );
        if (peer.identity !== STORAGE_IDENTITY)
          return new SchedulerLink(address, identity, link, peer.dialect);
        link.destroy();
        throw new SoamError("BAD_MESSAGE", "it is Scaler's object storage. Give the scheduler's address");
      } catch (error) {
        if (hasCode(error, "ABORTED")) throw error;
        const mayYetStart = !(error instanceof SoamError) && errnoOf(error) !== "ENOTFOUND";
        if (!mayYetStart || performance.now() >= deadline) throw notAScheduler(address, error);
      }
      if (first) onWaiting?.();
      await waitFor(sleep(RETRY_MS), "the scheduler", { signal });
    }
  }

  private constructor(address: Address, identity: string, link: YmqLink, dialect: Dialect) {
    this.#identity = identity;
    this.dialect = dialect;
    this.#address = address;
    this.#link = link;
    this.ended = link.ended.then((reason) => {
      clearInterval(this.#heartbeats);
      const next = "Check that it is running, then start soam-bridge cluster again.";
      return new SoamError(
        "CONNECT_FAILED",
        `Lost the scheduler at ${formatAddress(address)}: ${reason}. ${next}`,
      );
    });
  }

  /** Resolves with the address of the object storage. Tasks may arrive before that. */
  async join(member: Member, signal: AbortSignal): Promise<Address> {
    const joined = deferred<Address>();
    this.#link.onFrame = (frame) => {
      const message = decodeMessage(frame, this.dialect);
      if (message.type === "echo") {
        this.#onEcho();
        joined.resolve(this.#reachable(message.storage));
      } else member.onMessage(message);
    };
    void this.ended.then(joined.reject);
    this.#heartbeats = setInterval(() => this.#beat(member), HEARTBEAT_MS).unref();
    this.#beat(member);
    const what = `${formatAddress(this.#address)} to answer a heartbeat (is that the scheduler's own port?)`;
    return waitFor(joined.promise, what, { signal, timeoutMs: FIRST_ECHO_TIMEOUT_MS });
  }

  send(...messages: Uint8Array[]): void {
    this.#link.send(...messages);
  }

  /** The scheduler gives every unanswered task to another worker at once. */
  async leave(): Promise<void> {
    const joined = this.#heartbeats !== undefined;
    // A later heartbeat would register this worker again.
    clearInterval(this.#heartbeats);
    this.#heartbeats = undefined;
    if (joined) this.send(encodeLeave(this.#identity, this.dialect));
    await this.#link.close();
  }

  #beat(member: Member): void {
    const now = performance.now();
    if (this.#unansweredSince !== undefined) {
      const silent = now - this.#unansweredSince > SILENCE_LIMIT_MS;
      if (silent) this.#link.destroy(new Error(`it has been silent for ${SILENCE_LIMIT_MS / 1000} s`));
      return;
    }
    const { user, system } = process.cpuUsage(this.#lastCpu.usage);
    const cpuPercent = (user + system) / 10 / Math.max(now - this.#lastCpu.at, 1);
    this.#lastCpu = { at: now, usage: process.cpuUsage() };
    this.#unansweredSince = now;
    this.send(
      encodeHeartbeat({
        ...member.load(),
        queueSize: QUEUE_SIZE,
        latencyMicroseconds: this.#latencyMs * 1000,
        cpuPercent,
        residentBytes: process.memoryUsage.rss(),
        freeBytes: freemem(),
        totalBytes: totalmem(),
        hostname: hostname(),
      }),
    );
  }

  #onEcho(): void {
    if (this.#unansweredSince !== undefined)
      this.#latencyMs = (performance.now() - this.#unansweredSince) / 2;
    this.#unansweredSince = undefined;
  }

  /** A scheduler whose storage listens on every interface announces just that. */
  #reachable(storage: Address): Address {
    return ["0.0.0.0", "::", ""].includes(storage.host) ? { ...storage, host: this.#address.host } : storage;
  }
}

function notAScheduler(address: Address, cause: unknown): SoamError {
  const where = formatAddress(address);
  const message = hasCode(cause, "BAD_MESSAGE", "LIMIT_EXCEEDED")
    ? `${where} is not a scheduler that soam-bridge can use: ${cause.message}.`
    : `No Scaler scheduler answers at ${where} (${messageOf(cause).replace(/\.$/, "")}). ` +
      "Start scaler_scheduler there, or check the address.";
  return new SoamError("CONNECT_FAILED", message, { cause });
}
