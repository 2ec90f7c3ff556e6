import { hasCode, SoamError, TimeoutError } from "../errors.js";
import { decodeDeath } from "../protocol/death.js";
import {
  type Executed,
  type InputRef,
  type Origin,
  type Reply,
  type Request,
  type RunRequest,
  sealInParts,
  unseal,
} from "../protocol/envelope.js";
import { BytesMessage, PrivateBytes } from "../soam/message.js";
import type { Session } from "../soam/session.js";
import type { TaskOptions } from "../soam/session-options.js";
import type { ByteEncoding } from "../soam/streams.js";
import { joinParts } from "../support/in-place.js";
import { ignore, type WaitOptions } from "../support/waits.js";
import { type Input, InputPolicy, MAX_MISSES } from "./input-policy.js";

/** What all the calls of an envelope share. */
export type CallSettings = Omit<RunRequest, "op" | "calls">;

export interface Ran extends Origin {
  /** In the order of the calls. It ends early if the runner left some unstarted. */
  results: [Executed, ...Executed[]];
}

/** The type that Scaler's own Symphony worker uses, so every profile made for Scaler has it. */
export const RUNNER_SESSION_TYPE = "RecoverableAllHistoricalData";

/** How often a call may land on a host that cannot start an interpreter. Each time takes a second. */
const MAX_UNAVAILABLE = 10;
const MAX_RESTART_PROBES = 8;

/** A host could not start an interpreter, so nothing ran. */
export class HostUnavailable extends SoamError {
  readonly host: string;

  constructor(host: string, reason: string) {
    super("REFUSED", `On ${host}: ${reason}`);
    this.host = host;
  }
}

interface Opened {
  reply: Reply;
  blobs: Buffer[];
}

export interface RunOptions {
  /** Abandons the wait. */
  signal?: AbortSignal | undefined;
  /** Only stops calls that did not run from being sent again. */
  stopResending?: Pick<AbortSignal, "throwIfAborted">;
  maxUnavailable?: number;
  /** Told the id of each Symphony task that carries the calls. */
  onAccepted?: (taskId: string) => void;
}

/** How envelopes reach a service. By default they go as they are. */
export interface Carriage {
  encoding?: ByteEncoding;
  wrap?(envelope: Uint8Array[]): Uint8Array[];
  unwrap?(reply: Buffer): Buffer;
}

export function noAnswer({ timeoutMs = 0 }: WaitOptions, cause: unknown): TimeoutError {
  return new TimeoutError(
    `The test task got no answer in ${timeoutMs / 1000} s. Either no slot is free (raise ` +
      "--test-timeout), or the service cannot start (read its log on a compute host). If a host's Node or " +
      "glibc is too old, deploy with --runner python. To hear why a set-up script or a preload fails on hosts " +
      "that share no folder, deploy with --answer-failures.",
    { cause },
  );
}

/** Sends calls to the runner over one session. */
export class RunnerClient {
  readonly #session: Pick<Session, "submit">;
  readonly #carriage: Carriage;
  readonly #policy = new InputPolicy();
  readonly #since = performance.now();
  #restartProbes = 1;

  constructor(session: Pick<Session, "submit">, carriage: Carriage = {}) {
    this.#carriage = carriage;
    this.#session = session;
  }

  /** The test task: it passes only if an instance starts, and so does each interpreter that it may use. */
  async probe(wait: WaitOptions): Promise<Extract<Reply, { status: "ready" }>> {
    try {
      const { reply } = await this.#exchange({ op: "probe" }, [], wait);
      if (reply.status !== "ready") throw unexpected(reply);
      return reply;
    } catch (cause) {
      throw hasCode(cause, "TIMEOUT") ? noAnswer(wait, cause) : cause;
    }
  }

  /** A test task whose failure is an answer too, with the host that gave it. */
  async survey(holdMs: number, wait: WaitOptions, packages = false): Promise<Reply> {
    return (await this.#exchange({ op: "probe", holdMs, packages }, [], wait)).reply;
  }

  async run(
    settings: CallSettings,
    calls: Input[][],
    { signal, stopResending, maxUnavailable = MAX_UNAVAILABLE, onAccepted }: RunOptions = {},
  ): Promise<Ran> {
    const inputs = calls.length === 1 ? (calls[0] as Input[]) : calls.flat();
    let attempt = this.#policy.first(inputs);
    for (let misses = 0, refusals = 0; ; ) {
      const refs = splitLike(calls, attempt.inputs);
      const { reply, blobs } = await this.#exchange({ op: "run", calls: refs, ...settings }, attempt.blobs, {
        signal,
        onAccepted,
      });
      const { host, instance, runMs } = reply;
      if (reply.status === "ran" && blobs.length > 0) {
        this.#policy.afterRun(inputs, `${host}/${instance}`);
        const results = blobs.map((output, index) => ({ ok: false, output, ...reply.results[index] }));
        return { host, instance, runMs, results: results as Ran["results"] };
      }
      if (reply.status === "unavailable" && reply.mustRestart) this.#askToRestart();
      if (reply.status === "missing") {
        if (++misses > MAX_MISSES) throw unexpected(reply);
        attempt = this.#policy.afterMiss(inputs, attempt, {
          instance: `${host}/${instance}`,
          ids: reply.ids,
          count: misses,
        });
      } else if (reply.status !== "unavailable" || ++refusals >= maxUnavailable) throw unexpected(reply);
      stopResending?.throwIfAborted();
    }
  }

  /** No task can choose its instance. Idle ones take turns, so a fixed number of these could always miss it. */
  #askToRestart(): void {
    this.#restartProbes = (this.#restartProbes % MAX_RESTART_PROBES) + 1;
    for (let sent = 0; sent < this.#restartProbes; sent++)
      this.#exchange({ op: "probe", restart: true }, [], {}).catch(ignore);
  }

  /** Not async, since that would keep the envelope for as long as the task takes. */
  #exchange(request: Request, blobs: Uint8Array[], wait: TaskOptions): Promise<Opened> {
    const sessionAgeMs = Math.floor(performance.now() - this.#since);
    const { encoding, wrap } = this.#carriage;
    const parts = sealInParts({ sessionAgeMs, ...request }, blobs);
    const { bytes, release } = joinParts(wrap?.(parts) ?? parts);
    const reply = this.#session.submit(
      new PrivateBytes(bytes, { encoding }),
      new BytesMessage(undefined, { encoding }),
      wait,
    );
    // Not after a failure, when the shim may still be reading it.
    if (release) reply.then(release, ignore);
    return reply.then(this.#open, (error: unknown) => Promise.reject(decodeDeath(error)));
  }

  readonly #open = ({ payload }: BytesMessage): Opened => {
    const { body, blobs } = unseal<Reply>(this.#carriage.unwrap?.(payload) ?? payload);
    return { reply: body, blobs };
  };
}

function splitLike(calls: Input[][], refs: InputRef[]): InputRef[][] {
  if (calls.length === 1) return [refs];
  let taken = 0;
  return calls.map(({ length }) => {
    taken += length;
    return refs.slice(taken - length, taken);
  });
}

function unexpected(reply: Reply): SoamError {
  if (reply.status === "unavailable") return new HostUnavailable(reply.host, reply.reason);
  return reply.status === "refused"
    ? new SoamError("REFUSED", `On ${reply.host}: ${reply.reason}`)
    : new SoamError(
        "BAD_MESSAGE",
        `The runner on ${reply.host} gave the unexpected answer "${reply.status}".`,
      );
}
