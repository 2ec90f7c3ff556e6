import { hasCode, SoamError, TimeoutError } from "../errors.js";
import { BytesMessage, PrivateBytes } from "../soam/message.js";
import type { Session } from "../soam/session.js";
import type { WaitOptions } from "../support/waits.js";
import type { Executed } from "./engine.js";
import {
  type Origin,
  type Reply,
  type Request,
  type RunRequest,
  seal,
  unseal,
  type Versions,
} from "./envelope.js";
import { type Input, InputPolicy, MAX_MISSES } from "./input-policy.js";

/** What all the calls of an envelope share. */
export type CallSettings = Omit<RunRequest, "op" | "calls">;

export interface Ran extends Origin {
  /** In the order of the calls. It ends early if the runner left some unstarted. */
  results: [Executed, ...Executed[]];
}

/** The type that Scaler's own Symphony worker uses, so every profile made for Scaler has it. */
export const RUNNER_SESSION_TYPE = "RecoverableAllHistoricalData";

/** How often a call may land on a host that cannot start an executor. Each time takes a second. */
const MAX_UNAVAILABLE = 10;

/** A host could not start an executor, so nothing ran. */
export class HostUnavailable extends SoamError {
  readonly host: string;

  constructor(host: string, reason: string) {
    super("REFUSED", `On ${host}: ${reason}`);
    this.host = host;
  }
}

export interface RunOptions {
  /** Abandons the wait. */
  signal?: AbortSignal | undefined;
  /** Only stops calls that did not run from being sent again. */
  stopResending?: AbortSignal;
  maxUnavailable?: number;
}

/** Sends calls to the runner over one session. */
export class RunnerClient {
  readonly #session: Pick<Session, "submit">;
  readonly #policy = new InputPolicy();
  readonly #since = performance.now();

  constructor(session: Pick<Session, "submit">) {
    this.#session = session;
  }

  /** The test task: it passes only if an instance starts, and so does each executor that it may use. */
  async probe(wait: WaitOptions): Promise<Origin & { versions: Versions; allow: string[] }> {
    try {
      const { reply } = await this.#exchange({ op: "probe" }, [], wait);
      if (reply.status !== "ready") throw unexpected(reply);
      return reply;
    } catch (cause) {
      if (!hasCode(cause, "TIMEOUT")) throw cause;
      throw new TimeoutError(
        `The test task got no answer in ${(wait.timeoutMs ?? 0) / 1000} s. Either no slot is free (raise ` +
          "--test-timeout), or the service cannot start (read its log on a compute host). If a host's Node or " +
          "glibc is too old, deploy with --runner python.",
        { cause },
      );
    }
  }

  /** A test task whose failure is an answer too, with the host that gave it. */
  async survey(holdMs: number, wait: WaitOptions): Promise<Reply> {
    return (await this.#exchange({ op: "probe", holdMs }, [], wait)).reply;
  }

  async run(
    settings: CallSettings,
    calls: Input[][],
    { signal, stopResending, maxUnavailable = MAX_UNAVAILABLE }: RunOptions = {},
  ): Promise<Ran> {
    const inputs = calls.flat();
    let attempt = this.#policy.first(inputs);
    for (let misses = 0, refusals = 0; ; ) {
      let taken = 0;
      const refs = calls.map(({ length }) => {
        taken += length;
        return attempt.inputs.slice(taken - length, taken);
      });
      const { reply, blobs } = await this.#exchange({ op: "run", ...settings, calls: refs }, attempt.blobs, {
        signal,
      });
      const { host, instance, runMs } = reply;
      if (reply.status === "ran" && blobs.length > 0) {
        const results = blobs.map((output, index) => ({ ok: false, ...reply.results[index], output }));
        return { host, instance, runMs, results: results as Ran["results"] };
      }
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

  async #exchange(
    request: Request,
    blobs: Uint8Array[],
    wait: WaitOptions,
  ): Promise<{ reply: Reply; blobs: Buffer[] }> {
    const sessionAgeMs = Math.floor(performance.now() - this.#since);
    const output = await this.#session.submit(
      new PrivateBytes(seal({ ...request, sessionAgeMs }, blobs)),
      new BytesMessage(),
      wait,
    );
    const opened = unseal<Reply>(output.payload);
    return { reply: opened.body, blobs: opened.blobs };
  }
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
