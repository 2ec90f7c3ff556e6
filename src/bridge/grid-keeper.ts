// Keeps the worker supplied with a session on the grid, making another whenever one ends.

import { type Identified, identifyService } from "../dispatch/identify.js";
import { hasCode, messageOf, SoamError } from "../errors.js";
import type { Service } from "../profile/model.js";
import { NO_USAGE, SHARES_INPUTS } from "../protocol/envelope.js";
import { BYTE_ENCODINGS } from "../soam/arguments.js";
import { type Connection, type ConnectOptions, connect } from "../soam/connection.js";
import type { SessionOptions } from "../soam/session-options.js";
import type { ByteEncoding } from "../soam/streams.js";
import { MAX_HELD_TASKS } from "../soam/task-flow.js";
import { BackOff, pause } from "../support/back-off.js";
import { type Log, oncePerMinute } from "../support/log.js";
import { quoteForShell } from "../support/programs.js";
import { deferred, ignore, type WaitOptions, waitFor } from "../support/waits.js";
import type { Health } from "./health.js";
import type { Worker } from "./worker.js";

export type Credentials = Pick<ConnectOptions, "user" | "password">;

export interface GridSettings {
  application: string;
  session: Pick<SessionOptions, "type" | "name" | "tag" | "priority" | "serviceName">;
  /** Called for each connection, so that a changed password is seen. */
  readCredentials(): Promise<Credentials>;
  /** The default is to try each. */
  byteEncoding: ByteEncoding | undefined;
  testTimeoutMs: number;
  log: Log;
}

interface Link {
  connection: Connection;
  ended: Promise<unknown>;
  since: number;
}

const LONGEST_BACK_OFF_MS = 30_000;
/** A session that is replaced sooner than this is not worth moving every task for. */
const HAND_BACK_MS = 3000;
const CLOSE_TIMEOUT_MS = 10_000;
export const HURRIED_CLOSE_MS = 1000;
const CREDENTIALS_POLL_MS = 2000;
/** How Symphony words a refused logon is not published. */
const REJECTED = /password|authenticat|credential|security error|not authori[sz]ed|account.{0,20}locked/i;

export class GridKeeper {
  readonly #settings: GridSettings;
  readonly #worker: Worker;
  readonly #health: Health;
  readonly #lookUp: () => Promise<Service | undefined>;
  #link: Link | undefined;
  /** The one that last worked comes first, since each failure may cost the service an instance. */
  #encodings: readonly ByteEncoding[] = BYTE_ENCODINGS;
  /** As the profile had it when the session was made, if that could be read. */
  service: Service | undefined;
  reconnects = 0;

  constructor(
    settings: GridSettings,
    worker: Worker,
    health: Health,
    lookUp: () => Promise<Service | undefined>,
  ) {
    this.#lookUp = lookUp;
    this.#settings = settings;
    this.#worker = worker;
    this.#health = health;
  }

  /** Throws if the grid cannot be used now, since at the start that is most likely a mistake. */
  async start(service: Service | undefined, signal: AbortSignal): Promise<void> {
    this.service = service;
    await this.#open(await this.#settings.readCredentials(), signal);
  }

  /** Ends when the signal fires, leaving the session open for `close`. */
  async keep(signal: AbortSignal): Promise<void> {
    const { log } = this.#settings;
    const backOff = new BackOff(LONGEST_BACK_OFF_MS);
    while (this.#link) {
      const { ended, since } = this.#link;
      const reason = await waitFor(ended, "the session", { signal }).catch(ignore);
      if (signal.aborted) return;
      log.warn(`Lost the session on the grid, so making another. ${messageOf(reason)}`);
      this.#worker.grid = undefined;
      this.#health.report({ session: "reconnecting to the grid" });
      const handBack = setTimeout(
        () => this.#health.report({ grid: this.#health.troubles.grid ?? "the grid is unusable" }),
        HAND_BACK_MS,
      );
      void this.close({});
      await pause(backOff.next(performance.now() - since), signal);
      await this.#reconnect(backOff, signal).finally(() => clearTimeout(handBack));
    }
  }

  async close(wait: WaitOptions): Promise<void> {
    const connection = this.#link?.connection;
    this.#link = undefined;
    await connection
      ?.close({ timeoutMs: CLOSE_TIMEOUT_MS, ...wait })
      .catch((error: unknown) => this.#settings.log.warn(messageOf(error)));
  }

  async #reconnect(backOff: BackOff, signal: AbortSignal): Promise<void> {
    const { readCredentials, log } = this.#settings;
    const isNews = oncePerMinute();
    let rejected: Credentials | undefined;
    while (!signal.aborted) {
      let credentials: Credentials | undefined;
      try {
        credentials = await readCredentials();
        if (!rejected || credentials.password !== rejected.password) {
          rejected = undefined;
          // A deploy is one reason for a session to end.
          await this.#open(credentials, signal, async () => {
            this.service = await this.#lookUp();
          });
          this.reconnects++;
          return log.info("The grid is usable again");
        }
      } catch (error) {
        if (signal.aborted) return;
        if (credentials && isRejection(error, this.#settings.application)) {
          rejected = credentials;
          this.#health.report({ grid: "the grid rejected the password" });
          log.error(
            `${messageOf(error)}\nNo more logons are tried, so that the account is not locked. Put the new password in the --password-file, or start the bridge again.`,
          );
        } else if (isNews(messageOf(error)))
          log.warn(`The grid is unusable, and is tried again from time to time. ${messageOf(error)}`);
      }
      await pause(rejected ? CREDENTIALS_POLL_MS : backOff.next(), signal);
    }
  }

  async #open(
    credentials: Credentials,
    signal: AbortSignal,
    onConnected?: () => Promise<void>,
  ): Promise<void> {
    const { application, session: wishes } = this.#settings;
    const connection = await connect(application, { ...credentials, signal });
    try {
      await onConnected?.();
      const { session, runner } = await this.#test(connection, signal);
      const failed = deferred<unknown>();
      const ping = async (): Promise<void> => {
        const wait = { timeoutMs: Number.POSITIVE_INFINITY };
        // A refusal is an answer too.
        await connection
          .createSession({ name: "soam-bridge ping", type: wishes.type, ...wait })
          .then((spare) => spare.close(wait))
          .catch(ignore);
      };
      const side = {
        sessionId: session.id,
        package: this.service?.packageName ?? null,
        runner,
        ping,
        fail: failed.resolve,
      };
      this.#link = {
        connection,
        ended: Promise.race([session.closed(), failed.promise]),
        since: performance.now(),
      };
      this.#worker.grid = side;
      this.#health.report({ session: undefined, grid: undefined });
    } catch (error) {
      await connection
        .close({ timeoutMs: signal.aborted ? HURRIED_CLOSE_MS : CLOSE_TIMEOUT_MS })
        .catch(ignore);
      throw error;
    }
  }

  async #test(connection: Connection, signal: AbortSignal): Promise<Identified> {
    const { application, session: wishes, byteEncoding, testTimeoutMs, log } = this.#settings;
    log.info(`Running a test task on ${application}`);
    const wait = { signal, timeoutMs: testTimeoutMs };
    const serviceName = this.service?.name ?? wishes.serviceName;
    try {
      const identified = await identifyService(
        // The worker has a limit of its own.
        () => connection.createSession({ ...wishes, serviceName, maxPendingTasks: MAX_HELD_TASKS, signal }),
        { ...wait, encodings: byteEncoding ? [byteEncoding] : this.#encodings },
      );
      const { service, encoding, runner } = identified;
      this.#encodings = [...new Set([encoding, ...BYTE_ENCODINGS])];
      const { host, instance, versions, allow, abilities } = await runner.probe(wait);
      if (!allow.includes("scaler"))
        throw new SoamError(
          "BAD_MESSAGE",
          `It is the soam-bridge runner, but allows only ${allow.join(", ")}.`,
        );
      if (!abilities?.includes(SHARES_INPUTS)) {
        log.warn(
          `${application} has the runner of an earlier release, on which a name imported from a random module repeats ` +
            "its numbers, an edited module may not be seen, and --share-inputs does nothing. Deploy it again.",
        );
      }
      this.#worker.activity.noteInstance(host, instance, NO_USAGE);
      log.info(
        { host, service, encoding, ...versions },
        `The test task passed on ${host}: a ${service} with Python ${versions.python}, by the byte encoding ${encoding}`,
      );
      return identified;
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
}

/** By the SDK's own words, in which the application's name must not count. */
function isRejection(error: unknown, application: string): boolean {
  return (
    hasCode(error, "CONNECT_FAILED") && REJECTED.test(messageOf(error.cause).replaceAll(application, ""))
  );
}
