import { hasCode, SoamError } from "../errors.js";
import { checkWait, ignore, type WaitOptions, waitFor } from "../support/waits.js";
import { checkText } from "./arguments.js";
import { Hub } from "./hub.js";
import { DEFAULT_TIMEOUT_MS, Session, type SessionOptions } from "./session.js";

export interface ConnectOptions extends WaitOptions {
  /** The default is `$SOAM_USER`, or else Guest. */
  user?: string | undefined;
  /** The default is `$SOAM_PASSWORD`, or else Guest. */
  password?: string | undefined;
}

/** Connects to an application on the grid that `$SOAM_HOME` names. Waits 60 s unless told otherwise. */
export async function connect(application: string, options: ConnectOptions = {}): Promise<Connection> {
  const what = `a connection to ${checkText("application name", application, 1024)}`;
  const user = checkText("user", options.user ?? (process.env.SOAM_USER || "Guest"), 1024);
  const password = checkText("password", options.password ?? process.env.SOAM_PASSWORD ?? "Guest", 1024);
  checkWait(what, options);
  const hub = await waitFor(Hub.shared(), "the native shim", { signal: options.signal });

  let handle = 0;
  const opened = hub.request("CONNECT_FAILED", `Cannot connect to ${application}`, (id) => {
    handle = id;
    return hub.native.connect(id, application, user, password);
  });
  const connection = new Connection(hub, handle);
  try {
    await waitFor(opened, what, { ...options, timeoutMs: options.timeoutMs ?? DEFAULT_TIMEOUT_MS });
    return connection;
  } catch (error) {
    connection.abandon();
    if (!hasCode(error, "CONNECT_FAILED", "TIMEOUT")) throw error;
    const next = 'Check with "soamview app" that the grid is up and the application is enabled.';
    throw new SoamError(error.code, `${error.message} ${next}`, { cause: error });
  }
}

/** A connection to one application. It keeps the process alive until it is closed. */
export class Connection implements AsyncDisposable {
  readonly #hub: Hub;
  readonly #handle: number;
  readonly #sessions = new Set<Session>();
  #closing: Promise<void> | undefined;

  /** @internal */
  constructor(hub: Hub, handle: number) {
    this.#hub = hub;
    this.#handle = handle;
    hub.hold(this);
  }

  /** Waits 60 s unless told otherwise. */
  async createSession(options: SessionOptions = {}): Promise<Session> {
    if (this.#closing) throw new SoamError("CLOSED", "The connection is closed. Connect again.");
    checkWait("a new session", options);
    const session = new Session(this.#hub, this.#handle, options);
    this.#sessions.add(session);
    void session
      .closed()
      .then(() => session.close({ timeoutMs: Number.POSITIVE_INFINITY }))
      .catch(ignore)
      .then(() => this.#sessions.delete(session));
    try {
      const timeoutMs = options.timeoutMs ?? DEFAULT_TIMEOUT_MS;
      await waitFor(session.created, "a new session", { ...options, timeoutMs });
      return session;
    } catch (error) {
      session.close({ timeoutMs: Number.POSITIVE_INFINITY }).catch(ignore);
      throw error;
    }
  }

  /** Closes every session, then the connection. Even if this fails, the process is free to exit. */
  async close(options: WaitOptions = {}): Promise<void> {
    try {
      const timeoutMs = options.timeoutMs ?? DEFAULT_TIMEOUT_MS;
      await waitFor(this.#end(), "the connection to close", { ...options, timeoutMs });
    } finally {
      this.#hub.release(this);
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal Closes in the background, should the SDK ever answer. */
  abandon(): void {
    this.#end().catch(ignore);
    this.#hub.release(this);
  }

  #end(): Promise<void> {
    this.#closing ??= Promise.allSettled(
      [...this.#sessions].map((session) => session.close({ timeoutMs: Number.POSITIVE_INFINITY })),
    ).then(async () => {
      await this.#hub.request("CONNECT_FAILED", "Cannot close the connection", (request) =>
        this.#hub.native.connectionClose(this.#handle, request),
      );
    });
    return this.#closing;
  }
}
