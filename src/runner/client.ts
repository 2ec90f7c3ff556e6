import { hasCode, SoamError } from "../errors.js";
import { BytesMessage } from "../soam/message.js";
import type { Session } from "../soam/session.js";
import type { WaitOptions } from "../support/waits.js";
import {
  type CallKind,
  type Origin,
  type Reply,
  type Request,
  seal,
  type Usage,
  unseal,
  type Versions,
} from "./envelope.js";
import { type Input, InputPolicy, MAX_MISSES } from "./input-policy.js";

export interface CallResult extends Origin {
  /** False if the call raised, in which case the output is its error. */
  ok: boolean;
  output: Buffer;
  usage: Usage;
}

/** The type that Scaler's own Symphony worker uses, so every profile made for Scaler has it. */
export const RUNNER_SESSION_TYPE = "RecoverableAllHistoricalData";

/** Sends calls to the runner over one session. */
export class RunnerClient {
  readonly #session: Pick<Session, "submit">;
  readonly #policy = new InputPolicy();

  constructor(session: Pick<Session, "submit">) {
    this.#session = session;
  }

  /** The test task: it passes only if an instance starts, and its Python can serve. */
  async probe(wait: WaitOptions): Promise<Origin & { versions: Versions }> {
    try {
      const { reply } = await this.#exchange({ op: "probe" }, [], wait);
      if (reply.status !== "ready") throw unexpected(reply);
      return reply;
    } catch (cause) {
      if (!hasCode(cause, "TIMEOUT")) throw cause;
      throw new SoamError(
        "TIMEOUT",
        `The test task got no answer in ${(wait.timeoutMs ?? 0) / 1000} s. Either no slot is free (raise ` +
          "--test-timeout), or the service cannot start (read its log on a compute host).",
        { cause },
      );
    }
  }

  /** `signal` stops a call from being sent again after a miss. The wait for a sent one goes on. */
  async call(kind: CallKind, inputs: Input[], signal?: AbortSignal): Promise<CallResult> {
    let attempt = this.#policy.first(inputs);
    for (let count = 1; ; count++) {
      const request: Request = { op: "run", calls: [{ kind, inputs: attempt.inputs }] };
      const { reply, blobs } = await this.#exchange(request, attempt.blobs, {});
      const { host, instance, runMs } = reply;
      if (reply.status === "ran" && reply.results[0] && blobs[0]) {
        return { host, instance, runMs, ...reply.results[0], output: blobs[0] };
      }
      if (reply.status !== "missing" || count > MAX_MISSES) throw unexpected(reply);
      signal?.throwIfAborted();
      attempt = this.#policy.afterMiss(inputs, attempt, {
        instance: `${host}/${instance}`,
        ids: reply.ids,
        count,
      });
    }
  }

  async #exchange(
    request: Request,
    blobs: Uint8Array[],
    wait: WaitOptions,
  ): Promise<{ reply: Reply; blobs: Buffer[] }> {
    const output = await this.#session.submit(
      new BytesMessage(seal(request, blobs)),
      new BytesMessage(),
      wait,
    );
    const opened = unseal<Reply>(output.payload);
    return { reply: opened.body, blobs: opened.blobs };
  }
}

function unexpected(reply: Reply): SoamError {
  return reply.status === "refused"
    ? new SoamError("REFUSED", `On ${reply.host}: ${reply.reason}`)
    : new SoamError(
        "BAD_MESSAGE",
        `The runner on ${reply.host} gave the unexpected answer "${reply.status}".`,
      );
}
