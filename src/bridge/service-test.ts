import { identifyService } from "../dispatch/identify.js";
import type { Input } from "../dispatch/input-policy.js";
import { errorOfReply, ranOf } from "../dispatch/replies.js";
import type { RunnerClient } from "../dispatch/runner-client.js";
import type { RunnerSession } from "../dispatch/sessions.js";
import { hasCode, SoamError } from "../errors.js";
import type { Service } from "../profile/model.js";
import { HAS_LIVE_LINK, type Ready, RUNS_PRELOADS, SHARES_INPUTS, TAKES_CODE } from "../protocol/envelope.js";
import { BYTE_ENCODINGS } from "../soam/arguments.js";
import type { Connection } from "../soam/connection.js";
import type { SessionOptions } from "../soam/session-options.js";
import type { ByteEncoding } from "../soam/streams.js";
import { MAX_HELD_TASKS } from "../soam/task-flow.js";
import type { Log } from "../support/log.js";
import { quoteForShell } from "../support/programs.js";
import { ignore, type WaitOptions } from "../support/waits.js";

export interface ServiceTestSettings {
  application: string;
  session: Pick<SessionOptions, "type" | "name" | "tag" | "priority" | "serviceName">;
  /** The default is to try each. */
  byteEncoding: ByteEncoding | undefined;
  testTimeoutMs: number;
  preloads: string[] | undefined;
  log: Log;
}

/** Makes a session, and proves with a test task that its service can run Scaler's tasks. */
export class ServiceTest {
  /** Set if the bridge ships code, which its preloads may need. */
  code: Input | undefined;
  readonly #settings: ServiceTestSettings;
  /** The one that last worked comes first, since each failure may cost the service an instance. */
  #encodings: readonly ByteEncoding[] = BYTE_ENCODINGS;
  #hasTriedPreloads = false;

  constructor(settings: ServiceTestSettings) {
    this.#settings = settings;
  }

  /** `service` is as the profile has it, if that could be read. */
  async run(
    connection: Connection,
    service: Service | undefined,
    signal: AbortSignal | undefined,
  ): Promise<RunnerSession & { testedOn: Ready }> {
    const { application, session: asked, byteEncoding, testTimeoutMs, log } = this.#settings;
    log.info(`Running a test task on ${application}`);
    const wait = { signal, timeoutMs: testTimeoutMs };
    // The dispatcher has a limit of its own.
    const options = {
      ...asked,
      serviceName: service?.name ?? asked.serviceName,
      maxPendingTasks: MAX_HELD_TASKS,
    };
    try {
      const {
        service: kind,
        encoding,
        session,
        runner,
      } = await identifyService(() => connection.createSession({ ...options, signal }), {
        ...wait,
        encodings: byteEncoding ? [byteEncoding] : this.#encodings,
      });
      this.#encodings = [...new Set([encoding, ...BYTE_ENCODINGS])];
      const testedOn = await runner.probe(wait, true);
      const { host, versions, allow, abilities } = testedOn;
      if (!allow.includes("scaler"))
        throw new SoamError(
          "BAD_MESSAGE",
          `It is the soam-bridge runner, but allows only ${allow.join(", ")}.`,
        );
      if (!abilities?.includes(SHARES_INPUTS)) {
        log.warn(
          `${application} has the runner of an earlier release, on which a name imported from a random module repeats ` +
            "its numbers, an edited module may not be seen, and --share-inputs does nothing. It has no live link, gives out no " +
            "cores or GPUs, and takes tasks on a sick host. Deploy it again.",
        );
      }
      await this.#tryOptions(runner, abilities, wait).catch(async (error: unknown) => {
        await session.close().catch(ignore);
        throw error;
      });
      log.info(
        { host, service: kind, encoding, ...versions },
        `The test task passed on ${host}: a ${kind} with Python ${versions.python}, by the byte encoding ${encoding}`,
      );
      const hasLiveLink = abilities?.includes(HAS_LIVE_LINK) ?? false;
      return {
        session,
        runner,
        options,
        codeVersion: service?.packageName ?? undefined,
        hasLiveLink,
        testedOn,
      };
    } catch (cause) {
      if (!hasCode(cause, "BAD_MESSAGE", "TASK_FAILED")) throw cause;
      throw new SoamError(
        cause.code,
        `${application} cannot run Scaler's tasks. ${cause.message}\n${byteEncoding ? "Leave out --byte-encoding, or deploy" : "Deploy"} ` +
          `a service that can: soam-bridge deploy ${quoteForShell(application)} --python PATH`,
        { cause },
      );
    }
  }

  /** Preloads are tried at the start only. Later, one that fails on one host must not keep the bridge off the others. */
  async #tryOptions(runner: RunnerClient, abilities: string[] | undefined, wait: WaitOptions): Promise<void> {
    const { application, preloads } = this.#settings;
    const { code } = this;
    if (code && !abilities?.includes(TAKES_CODE))
      throw new SoamError(
        "REFUSED",
        `${application} has the runner of an earlier release, which would ignore shipped code. Deploy it again.`,
      );
    if (!preloads) return;
    if (!abilities?.includes(RUNS_PRELOADS))
      throw new SoamError(
        "REFUSED",
        `${application} has the runner of an earlier release, which would ignore --preload. Deploy it again.`,
      );
    if (this.#hasTriedPreloads) return;
    const scaler = { priority: 0, streamOutput: false, scheduler: "", preloads };
    const opened = await runner
      .exchange(
        {
          op: "run",
          kind: "scaler",
          scaler,
          calls: [[]],
          ...(code && { code: { id: code.id as string, blob: 0 } }),
        },
        code ? [code.bytes as Uint8Array] : [],
        wait,
      )
      .catch((cause: unknown) => {
        if (!hasCode(cause, "TIMEOUT", "TASK_FAILED")) throw cause;
        throw new SoamError(
          "REFUSED",
          `--preload did not finish. Mend it, or raise --test-timeout if it is only slow. ${cause.message}`,
          { cause },
        );
      });
    const ran = ranOf(opened);
    if (!ran) throw errorOfReply(opened.reply);
    const [{ ok, fault, output }] = ran.results;
    if (!ok)
      throw new SoamError(
        "REFUSED",
        `On ${ran.host}: ${fault ? `--preload did not finish. ${fault.message}` : output}`,
      );
    this.#hasTriedPreloads = true;
  }
}
