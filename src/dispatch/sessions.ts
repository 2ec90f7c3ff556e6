import { type Connection, connect, sessionFeatures } from "../soam/connection.js";
import type { Session } from "../soam/session.js";
import type { SessionOptions } from "../soam/session-options.js";
import { ignore, type WaitOptions } from "../support/waits.js";
import { type Credentials, PasswordLockout } from "../symphony/credentials.js";
import type { LaneShape } from "./core/stimuli.js";
import type { DeployNotices, Notice } from "./deploy-notices.js";
import type { RunnerClient } from "./runner-client.js";

/** A session that is ready for tasks. */
export interface RunnerSession {
  session: Session;
  runner: RunnerClient;
  /** What it was created with, for its successors. */
  options: SessionOptions;
  codeVersion: string | undefined;
  /** Whether its service may be told where the live link is. */
  hasLiveLink: boolean;
  /** The profile's `taskRetryLimit`, if that was read. */
  retryLimit?: number | undefined;
  /** Whether the grid reserves a slot for each core of its tasks. */
  hasSlots?: boolean;
}

export interface SessionSettings {
  application: string;
  /** Called for each connection, so that a changed password is seen. */
  readCredentials(): Promise<Credentials>;
  /** Makes the first session on a new connection. */
  createSession(connection: Connection, wait: WaitOptions): Promise<RunnerSession>;
  /** Told when a session that is no longer needed could not be closed. */
  onCloseFailure(error: unknown): void;
}

export const CLOSE_TIMEOUT_MS = 10_000;
export const HURRIED_CLOSE_MS = 1000;

/** Opens and closes the sessions of lanes. A successor shares its connection, which closes with its last session. */
export class Sessions {
  readonly #settings: SessionSettings;
  readonly #lockout = new PasswordLockout();
  readonly #closed = new AbortController();
  /** Every connection that is not yet closed, with how many sessions are open or opening on it. */
  readonly #users = new Map<Connection, number>();
  readonly #connections = new WeakMap<RunnerSession, Connection>();
  readonly #notices: DeployNotices | undefined;
  readonly #posted = new Set<Notice>();
  #rejection: unknown;

  /** With `notices`, a deploy can tell these sessions from others. */
  constructor(settings: SessionSettings, notices: DeployNotices | undefined) {
    this.#settings = settings;
    this.#notices = notices;
  }

  /** Opens one on a new connection. It tries no password that the grid has rejected. */
  async open(wait: WaitOptions = { signal: this.#closed.signal }): Promise<RunnerSession> {
    const { application, readCredentials, createSession } = this.#settings;
    const credentials = await readCredentials();
    if (!this.#lockout.allows(credentials)) throw this.#rejection;
    const connection = await connect(application, { ...credentials, ...wait }).catch((error: unknown) => {
      if (this.#lockout.noteFailure(credentials, error)) this.#rejection = error;
      throw error;
    });
    return this.#adopt(connection, createSession(connection, wait), wait);
  }

  /** Where the SDK has no ratio, the hosts' own accounts keep tasks apart. A group that was asked for is not left out. */
  openBeside(other: RunnerSession, shape?: LaneShape): Promise<RunnerSession> {
    const connection = this.#connections.get(other) as Connection;
    const wait = { signal: this.#closed.signal };
    const slotsPerTask = shape && sessionFeatures().slotsPerTask ? shape.slotsPerTask : undefined;
    const resourceGroups = shape?.resourceGroup === undefined ? undefined : [shape.resourceGroup];
    const hasSlots = slotsPerTask !== undefined;
    const created = connection
      .createSession({ ...other.options, slotsPerTask, resourceGroups, ...wait })
      .then((session) => ({ ...other, session, hasSlots, runner: other.runner.successor(session) }));
    return this.#adopt(connection, created, wait);
  }

  /** Resolves once the session manager has answered a request, which needs no slot. A refusal is an answer too. */
  async ping(beside: RunnerSession): Promise<void> {
    const wait = { timeoutMs: Number.POSITIVE_INFINITY };
    await this.#connections
      .get(beside)
      ?.createSession({ name: "soam-bridge ping", type: beside.options.type, ...wait })
      .then((spare) => void spare.close(wait).catch(ignore), ignore);
  }

  close(open: RunnerSession): void {
    const wait = { signal: this.#closed.signal, timeoutMs: CLOSE_TIMEOUT_MS };
    const closing =
      this.#release(this.#connections.get(open) as Connection, wait) ?? open.session.close(wait);
    closing.catch((error: unknown) => wait.signal.aborted || this.#settings.onCloseFailure(error));
  }

  /** Closes every connection, and ends any wait for a session. */
  async closeAll(wait: WaitOptions): Promise<void> {
    const connections = [...this.#users.keys()];
    this.#users.clear();
    this.#closed.abort();
    const closed = await Promise.allSettled(connections.map((connection) => connection.close(wait)));
    await Promise.all([...this.#posted].map((notice) => notice.withdraw()));
    for (const each of closed) if (each.status === "rejected") throw each.reason;
  }

  async #adopt(
    connection: Connection,
    created: Promise<RunnerSession>,
    { signal }: WaitOptions,
  ): Promise<RunnerSession> {
    this.#users.set(connection, (this.#users.get(connection) ?? 0) + 1);
    const opening = this.#notices?.post("opening");
    try {
      const open = await created;
      this.#connections.set(open, connection);
      await this.#announce(open.session);
      return open;
    } catch (error) {
      const timeoutMs = signal?.aborted ? HURRIED_CLOSE_MS : CLOSE_TIMEOUT_MS;
      await this.#release(connection, { timeoutMs })?.catch(ignore);
      throw error;
    } finally {
      await opening?.withdraw();
    }
  }

  async #announce(session: Session): Promise<void> {
    const notice = this.#notices?.post("session", session.id);
    if (!notice) return;
    this.#posted.add(notice);
    void session.closed().then(async () => {
      await notice.withdraw();
      this.#posted.delete(notice);
    });
    await notice.posted;
  }

  /** Closes the connection if that was its last session. */
  #release(connection: Connection, wait: WaitOptions): Promise<void> | undefined {
    const users = (this.#users.get(connection) ?? 1) - 1;
    this.#users.set(connection, users);
    return users > 0 ? undefined : connection.close(wait).finally(() => this.#users.delete(connection));
  }
}
