import { randomUUID } from "node:crypto";
import { freemem, hostname, totalmem } from "node:os";
import { hasCode, messageOf, SoamError } from "../errors.js";
import { deferred, ignore, type WaitOptions, waitFor } from "../support/waits.js";
import { type Address, formatAddress } from "./address.js";
import { connectToScheduler, type Endpoint, probe, SchedulerAbsent } from "./connect.js";
import { type Dialect, decode } from "./dialects/dialect.js";
import type { Greeting, Link } from "./link.js";
import type { Heartbeat, Incoming } from "./messages.js";

export interface Member {
  onMessage(message: Incoming, from: SchedulerLink): void;
  load(): Pick<Heartbeat, "queuedTasks" | "full" | "processors">;
}

/** What a worker says of itself. The scheduler fixes it on joining. */
export interface Terms extends Pick<Heartbeat, "queueSize" | "capabilities" | "managerId"> {
  heartbeatMs: number;
}

/** The queue caps all that the scheduler assigns, so this is far above any concurrency. */
export const QUEUE_SIZE = 1_000_000;

/** By then a scheduler with its usual settings has written the worker off. */
export const SILENCE_LIMIT_MS = 60_000;
const FIRST_ECHO_TIMEOUT_MS = 30_000;
const LEAVE_TIMEOUT_MS = 2000;

/** Scaler's own workers end their identities with a random UUID, whose thirteenth digit is always 4. */
const BRIDGE_MARK = "50a3b21d9e000";

export function newWorkerIdentity(name = `soam-bridge@${hostname()}`): string {
  return `Worker|${name}|${BRIDGE_MARK}${randomUUID().replaceAll("-", "").slice(BRIDGE_MARK.length)}`;
}

export function isBridgeIdentity(identity: string): boolean {
  return identity.startsWith(`|${BRIDGE_MARK}`, identity.lastIndexOf("|"));
}

/** A worker's link to the scheduler, from connecting through heartbeats to leaving. */
export class SchedulerLink {
  /** With the transport and the dialect that were found. */
  readonly endpoint: Endpoint;
  readonly dialect: Dialect;
  readonly identity: string;
  /** Resolves with why the link ended. */
  readonly ended: Promise<SoamError>;
  onObjects: (contents: Buffer[][]) => void = ignore;
  /** Whether its echoes give the scheme of the storage. Known once it has been joined. */
  announcesScheme = false;
  readonly #link: Link;
  #heartbeats: NodeJS.Timeout | undefined;
  #unansweredSince: number | undefined;
  #silence = { received: 0, ms: 0 };
  #tickedAt: number | undefined;
  #latencyMs = 0;
  #lastCpu = { at: performance.now(), usage: process.cpuUsage() };

  /** Connects without joining: no task is assigned until `join`. */
  static async open(endpoint: Endpoint, identity: string, wait: WaitOptions): Promise<SchedulerLink> {
    const { link, dialect } = await connectToScheduler(endpoint, identity, wait);
    return new SchedulerLink(endpoint, identity, link, dialect);
  }

  private constructor(endpoint: Endpoint, identity: string, link: Link, dialect: Dialect) {
    this.endpoint = { ...endpoint, transport: link.peer.transport, dialect };
    this.dialect = dialect;
    this.identity = identity;
    this.#link = link;
    this.ended = link.ended.then((reason) => {
      clearInterval(this.#heartbeats);
      return new SoamError(
        "CONNECT_FAILED",
        `Lost the scheduler at ${formatAddress(endpoint.address)}: ${reason}.`,
      );
    });
  }

  get peer(): Greeting {
    return this.#link.peer;
  }

  /** Resolves with the address of the object storage, if one is announced. Tasks may arrive before that. */
  async join(member: Member, terms: Terms, signal: AbortSignal): Promise<Address | undefined> {
    const joined = deferred<Address | undefined>();
    this.#link.onFrame = (frame) => {
      const message = decode(frame, this.dialect);
      if (message.type === "echo") {
        this.#onEcho();
        this.announcesScheme = message.hasScheme ?? false;
        joined.resolve(message.storage);
      } else if (message.type === "objects") this.onObjects(message.contents);
      else member.onMessage(message, this);
    };
    void this.ended.then(joined.reject);
    this.#heartbeats = setInterval(() => this.#beat(member, terms), terms.heartbeatMs).unref();
    this.#beat(member, terms);
    return waitFor(joined.promise, "an echo", { signal, timeoutMs: FIRST_ECHO_TIMEOUT_MS }).catch(
      (cause: unknown) => {
        if (hasCode(cause, "ABORTED")) throw cause;
        throw new SchedulerAbsent(
          "CONNECT_FAILED",
          hasCode(cause, "TIMEOUT") ? this.noEcho : messageOf(cause),
          { cause },
        );
      },
    );
  }

  /** What to say while `join` gets no answer. */
  get noEcho(): string {
    return `${formatAddress(this.endpoint.address)} does not answer heartbeats. Check that its object storage is running, and that this is the scheduler's own port.`;
  }

  send(...messages: Uint8Array[]): void {
    this.#link.send(...messages);
  }

  /** The scheduler gives every unanswered task to another worker at once. False if it may not have heard. */
  async leave(worker = this.identity): Promise<boolean> {
    const link = this.#link;
    // A later heartbeat would register this worker again.
    clearInterval(this.#heartbeats);
    link.onFrame = ignore;
    link.send(this.dialect.leave(worker));
    if (link.close) return link.close();
    const heard = await probe(link, [this.dialect], { timeoutMs: LEAVE_TIMEOUT_MS }).catch(ignore);
    link.destroy();
    return heard !== undefined;
  }

  destroy(): void {
    this.#link.destroy();
  }

  #beat(member: Member, { heartbeatMs, ...terms }: Terms): void {
    const now = performance.now();
    // The scheduler never says that it has written a worker off, and given its tasks to others.
    const gapMs = now - (this.#tickedAt ?? now);
    this.#tickedAt = now;
    if (gapMs - heartbeatMs > SILENCE_LIMIT_MS / 2)
      this.#link.destroy(new Error(`this process was paused for ${Math.round(gapMs / 1000)} s`));
    // A scheduler that is behind with its echoes, but is still sending, is not silent.
    const received = this.#link.bytesReceived;
    this.#silence = {
      received,
      ms: received === this.#silence.received ? this.#silence.ms + heartbeatMs : 0,
    };
    if (this.#silence.ms >= SILENCE_LIMIT_MS)
      this.#link.destroy(new Error(`it has been silent for ${SILENCE_LIMIT_MS / 1000} s`));
    if (this.#unansweredSince !== undefined) return;
    const { user, system } = process.cpuUsage(this.#lastCpu.usage);
    const cpuPercent = (user + system) / 10 / Math.max(now - this.#lastCpu.at, 1);
    this.#lastCpu = { at: now, usage: process.cpuUsage() };
    this.#unansweredSince = now;
    this.send(
      this.dialect.heartbeat({
        ...member.load(),
        ...terms,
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
}
