import { randomUUID } from "node:crypto";
import { freemem, hostname, totalmem } from "node:os";
import { errnoOf, hasCode, messageOf, SoamError } from "../errors.js";
import { deferred, ignore, type WaitOptions, waitFor } from "../support/waits.js";
import { type Address, formatAddress } from "./address.js";
import type { Dialect } from "./dialects.js";
import { decodeMessage, encodeHeartbeat, encodeLeave, type Heartbeat, type Incoming } from "./messages.js";
import { isCertificateError, type TlsSettings } from "./transport.js";
import { CERTIFICATE_ADVICE, type Greeting, YmqLink } from "./ymq.js";

export interface Member {
  onMessage(message: Incoming, from: SchedulerLink): void;
  load(): Pick<Heartbeat, "queuedTasks" | "full" | "processors" | "capabilities">;
}

/** The scheduler is not there or not ready yet, as opposed to something that is not a scheduler. */
export class SchedulerAbsent extends SoamError {}

/** Fixed on joining. It caps all that the scheduler assigns, so it is far above any concurrency. */
export const QUEUE_SIZE = 1_000_000;

const HEARTBEAT_MS = 2000;
/** By then a scheduler with its usual settings has written the worker off. */
const SILENCE_LIMIT_MS = 60_000;
const FIRST_ECHO_TIMEOUT_MS = 30_000;
const MAX_FRAME_BYTES = 256 * 2 ** 20;
const STORAGE_IDENTITY = "ObjectStorageServer";
const ABSENT = /^(ECONNREFUSED|ECONNRESET|ETIMEDOUT|EHOSTUNREACH|ENETUNREACH|EADDRNOTAVAIL|EAI_AGAIN|EPIPE)$/;

export function newWorkerIdentity(): string {
  return `Worker|soam-bridge@${hostname()}|${randomUUID().replaceAll("-", "")}`;
}

/** A worker's link to the scheduler, from connecting through heartbeats to leaving. */
export class SchedulerLink {
  /** Its identity is new each time that the scheduler starts. */
  readonly peer: Greeting;
  readonly identity: string;
  /** Resolves with why the link ended. */
  readonly ended: Promise<SoamError>;
  readonly #address: Address;
  readonly #link: YmqLink;
  #heartbeats: NodeJS.Timeout | undefined;
  #unansweredSince: number | undefined;
  #silence = { received: 0, ms: 0 };
  #tickedAt: number | undefined;
  #latencyMs = 0;
  #lastCpu = { at: performance.now(), usage: process.cpuUsage() };

  /** Connects without joining: no task is assigned until `join`. */
  static async open(
    address: Address,
    tls: TlsSettings,
    identity: string,
    wait: WaitOptions,
  ): Promise<SchedulerLink> {
    try {
      const { link, peer } = await YmqLink.open(
        { address, tls, identity, maxFrameBytes: MAX_FRAME_BYTES },
        wait,
      );
      if (peer.identity !== STORAGE_IDENTITY) return new SchedulerLink(address, identity, link, peer);
      link.destroy();
      throw new SoamError("BAD_MESSAGE", "it is Scaler's object storage. Give the scheduler's address");
    } catch (error) {
      throw hasCode(error, "ABORTED") ? error : notAScheduler(address, error);
    }
  }

  private constructor(address: Address, identity: string, link: YmqLink, peer: Greeting) {
    this.identity = identity;
    this.peer = peer;
    this.#address = address;
    this.#link = link;
    this.ended = link.ended.then((reason) => {
      clearInterval(this.#heartbeats);
      return new SoamError("CONNECT_FAILED", `Lost the scheduler at ${formatAddress(address)}: ${reason}.`);
    });
  }

  get dialect(): Dialect {
    return this.peer.dialect;
  }

  /** Resolves with the address of the object storage, as announced. Tasks may arrive before that. */
  async join(member: Member, signal: AbortSignal): Promise<Address> {
    const joined = deferred<Address>();
    this.#link.onFrame = (frame) => {
      const message = decodeMessage(frame, this.dialect);
      if (message.type === "echo") {
        this.#onEcho();
        joined.resolve(message.storage);
      } else member.onMessage(message, this);
    };
    void this.ended.then(joined.reject);
    this.#heartbeats = setInterval(() => this.#beat(member), HEARTBEAT_MS).unref();
    this.#beat(member);
    return waitFor(joined.promise, "an echo", { signal, timeoutMs: FIRST_ECHO_TIMEOUT_MS }).catch(
      (cause: unknown) => {
        if (hasCode(cause, "ABORTED")) throw cause;
        const message = hasCode(cause, "TIMEOUT")
          ? `${formatAddress(this.#address)} does not answer heartbeats. Check that its object storage is running, and that this is the scheduler's own port.`
          : messageOf(cause);
        throw new SchedulerAbsent("CONNECT_FAILED", message, { cause });
      },
    );
  }

  send(...messages: Uint8Array[]): void {
    this.#link.send(...messages);
  }

  /** The scheduler gives every unanswered task to another worker at once. False if it may not have heard. */
  leave(): Promise<boolean> {
    // A later heartbeat would register this worker again.
    clearInterval(this.#heartbeats);
    this.#link.onFrame = ignore;
    this.send(encodeLeave(this.identity, this.dialect));
    return this.#link.close();
  }

  destroy(): void {
    this.#link.destroy();
  }

  #beat(member: Member): void {
    const now = performance.now();
    // The scheduler never says that it has written a worker off, and given its tasks to others.
    const gapMs = now - (this.#tickedAt ?? now);
    this.#tickedAt = now;
    if (gapMs > SILENCE_LIMIT_MS / 2)
      this.#link.destroy(new Error(`this process was paused for ${Math.round(gapMs / 1000)} s`));
    // A scheduler that is behind with its echoes, but is still sending, is not silent.
    const received = this.#link.bytesReceived;
    this.#silence = {
      received,
      ms: received === this.#silence.received ? this.#silence.ms + HEARTBEAT_MS : 0,
    };
    if (this.#silence.ms >= SILENCE_LIMIT_MS)
      this.#link.destroy(new Error(`it has been silent for ${SILENCE_LIMIT_MS / 1000} s`));
    if (this.#unansweredSince !== undefined) return;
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
}

function notAScheduler(address: Address, cause: unknown): SoamError {
  const where = formatAddress(address);
  const said = messageOf(cause).trim().replace(/\.$/, "");
  const failure = (message: string): SoamError => new SoamError("CONNECT_FAILED", message, { cause });
  if (hasCode(cause, "BAD_MESSAGE", "LIMIT_EXCEEDED"))
    return failure(`${where} is not a scheduler that soam-bridge can use: ${said}.`);
  if (isCertificateError(cause))
    return failure(`The certificate of ${where} cannot be trusted (${said}). ${CERTIFICATE_ADVICE}`);
  const message = `No Scaler scheduler answers at ${where} (${said}). Start scaler_scheduler there, or check the address and its scheme.`;
  return ABSENT.test(errnoOf(cause) ?? "")
    ? new SchedulerAbsent("CONNECT_FAILED", message, { cause })
    : failure(message);
}
