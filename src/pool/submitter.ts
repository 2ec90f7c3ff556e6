import { DEFAULT_BUDGET_BYTES, MAX_LOST_SESSIONS } from "../dispatch/core/settings.js";
import { Dispatcher } from "../dispatch/dispatcher.js";
import type { CallSettings, Ran } from "../dispatch/replies.js";
import { RUNNER_SESSION_TYPE, RunnerClient } from "../dispatch/runner-client.js";
import { messageOf, SoamError } from "../errors.js";
import type { Needs } from "../protocol/envelope.js";
import { encodeValue } from "../protocol/values.js";
import { wrongValue } from "../soam/arguments.js";
import { PrivateBytes } from "../soam/message.js";
import { MAX_HELD_TASKS } from "../soam/task-flow.js";
import { type Deferred, deferred, ignore, type WaitOptions, waitFor } from "../support/waits.js";
import { Commands } from "../symphony/commands.js";
import { findInstall } from "../symphony/install.js";
import { listTasks } from "../symphony/tasks.js";
import type { PoolOptions } from "./types.js";

const MAX_TASKS_ON_GRID = 10_000;
/** Each refusal by a host that cannot start an interpreter takes a second. */
const MAX_REFUSALS = 10;
const RECONNECT_TIMEOUT_MS = 300_000;
const ONE_CORE: Needs = { cores: 1, gpus: 0 };

/** Runs a Pool's envelopes through a dispatcher, and gives a promise for each. */
export class Submitter {
  readonly #dispatcher: Dispatcher<Deferred<Ran>>;
  readonly #closed = new AbortController();
  #lastId = 0;
  #closing: Promise<void> | undefined;

  static async connect(application: string, options: PoolOptions): Promise<Submitter> {
    const submitter = new Submitter(application, options);
    await submitter.#dispatcher.start({ signal: options.signal, timeoutMs: options.timeoutMs });
    return submitter;
  }

  private constructor(application: string, options: PoolOptions) {
    const { user, password, context, reconnectTimeoutMs = RECONNECT_TIMEOUT_MS } = options;
    const { name, type = RUNNER_SESSION_TYPE, tag, priority, compression, serviceName } = options;
    if (!(typeof reconnectTimeoutMs === "number" && reconnectTimeoutMs >= 0))
      throw wrongValue("a number of milliseconds as reconnectTimeoutMs", reconnectTimeoutMs);
    const commonData = context === undefined ? undefined : new PrivateBytes(encodeValue(context, "context"));
    const sessionOptions = { name, type, tag, priority, compression, serviceName, commonData };
    this.#dispatcher = new Dispatcher({
      application,
      limit: MAX_TASKS_ON_GRID,
      maxTasks: MAX_HELD_TASKS,
      steers: false,
      nestedDepth: 0,
      budgetBytes: DEFAULT_BUDGET_BYTES,
      hasStore: false,
      inputTimeoutMs: Number.POSITIVE_INFINITY,
      // There is nobody to hand tasks back to.
      stallTimeoutMs: Number.POSITIVE_INFINITY,
      keepsSession: false,
      reconnectTimeoutMs,
      maxRefusals: MAX_REFUSALS,
      maxLostSessions: reconnectTimeoutMs === 0 ? 1 : MAX_LOST_SESSIONS,
      observers: [],
      view: {
        // With the user's own logon, if there is one, since a password would show in the process list.
        list: async (sessionId, most) => {
          try {
            const commands = new Commands(findInstall(), { signal: this.#closed.signal });
            return await listTasks(commands, application, sessionId, most);
          } catch {
            return undefined;
          }
        },
      },
      readCredentials: async () => ({ user, password }),
      async createSession(connection, wait) {
        const session = await connection.createSession({ ...sessionOptions, ...wait });
        return {
          session,
          runner: new RunnerClient(session),
          options: sessionOptions,
          codeVersion: undefined,
        };
      },
      answer: ({ job }, { ran, error }) => (ran ? job.resolve(ran) : job.reject(error)),
      onCloseFailure: ignore,
      onDefect: (cause) => {
        const message = `The pool has failed, by a defect in soam-bridge: ${messageOf(cause)}`;
        this.#close(new SoamError("CLOSED", message, { cause }), {}).catch(ignore);
      },
    });
  }

  /** One input for each call. Tasks of different owners take turns. The signal cancels the task. */
  run(
    owner: string,
    settings: CallSettings,
    inputs: Buffer[],
    signal: AbortSignal | undefined,
  ): Promise<Ran> {
    const id = String(++this.#lastId);
    const job = deferred<Ran>();
    this.#dispatcher.submit({
      id,
      owner,
      label: settings.kind === "call" ? settings.name : settings.kind,
      priority: 0,
      needs: ONE_CORE,
      inputCount: 0,
      work: { settings, calls: inputs.map((bytes) => [{ bytes }]) },
      job,
    });
    if (!signal) return job.promise;
    const waiting = waitFor(job.promise, "the task", { signal });
    waiting.catch(() => this.#dispatcher.cancel(id));
    return waiting;
  }

  close(wait: WaitOptions): Promise<void> {
    return this.#close(new SoamError("CLOSED", "The pool is closed. Connect again."), wait);
  }

  #close(error: SoamError, wait: WaitOptions): Promise<void> {
    this.#closed.abort();
    this.#closing ??= this.#dispatcher.close(error, wait);
    return this.#closing;
  }
}
