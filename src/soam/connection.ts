import { hasCode, messageOf, SoamError } from "../errors.js";
import { COLLECT_LATER_TYPE } from "../profile/model.js";
import { checkWait, ignore, type WaitOptions, waitFor } from "../support/waits.js";
import type { Credentials } from "../symphony/credentials.js";
import { SessionFeature } from "./abi.js";
import { checkText, wrongValue } from "./arguments.js";
import { ConnectionError } from "./exceptions.js";
import { Hub } from "./hub.js";
import { Session } from "./session.js";
import {
  type OpenSessionOptions,
  type SessionOptions,
  type SessionSettings,
  sessionSettings,
  withDefaultTimeout,
} from "./session-options.js";

export interface ConnectOptions extends Credentials, WaitOptions {}

/** How Symphony words a refused logon is not published. */
const LOGON_REFUSED =
  /password|authenticat|credential|security error|not authori[sz]ed|account.{0,20}locked/i;

/** Connects to an application on the grid that `$SOAM_HOME` names. Waits 60 s unless told otherwise. */
export async function connect(application: string, options: ConnectOptions = {}): Promise<Connection> {
  const what = `a connection to ${checkText("application name", application, 1024)}`;
  const user = checkText("user", options.user ?? (process.env.SOAM_USER || "Guest"), 1024);
  const password = checkText("password", options.password ?? process.env.SOAM_PASSWORD ?? "Guest", 1024);
  checkWait(what, options);
  const hub = await waitFor(Hub.shared(), "the native shim", { signal: options.signal });

  let handle = 0;
  const opened = hub.request(ConnectionError, `Cannot connect to ${application}`, (id) => {
    handle = id;
    return hub.native.connect(id, application, user, password);
  });
  const connection = new Connection(hub, handle);
  try {
    await waitFor(opened, what, withDefaultTimeout(options));
    return connection;
  } catch (error) {
    connection.abandon();
    // The cause has the SDK's own words, in which the application's name must not count.
    if (
      error instanceof ConnectionError &&
      LOGON_REFUSED.test(messageOf(error.cause).replaceAll(application, ""))
    )
      error.reason = "PASSWORD_REJECTED";
    if (error instanceof SoamError && error.code !== "ABORTED") {
      error.message += ' Check with "soamview app" that the grid is up and the application is enabled.';
    }
    throw error;
  }
}

/** Which of the session options that not every SDK has can be used. */
export interface SessionFeatures {
  slotsPerTask: boolean;
  resourceGroups: boolean;
}

const FEATURE_CALLS = { slotsPerTask: "setServiceToSlotRatio", resourceGroups: "setResourceGroupFilter" };

/** Only once `connect` has resolved. */
export function sessionFeatures(): SessionFeatures {
  if (!Hub.loaded) throw new SoamError("CLOSED", "The SDK's features are known only once connected.");
  const sum = Hub.loaded.native.sessionFeatures ?? 0;
  return {
    slotsPerTask: (sum & SessionFeature.slotsPerTask) !== 0,
    resourceGroups: (sum & SessionFeature.resourceGroups) !== 0,
  };
}

function requireFeatures(hub: Hub, settings: SessionSettings): void {
  for (const option of ["slotsPerTask", "resourceGroups"] as const) {
    if (!settings[option] || sessionFeatures()[option]) continue;
    const reason =
      hub.native.sessionFeatures === undefined
        ? "an earlier release built the shim. Build it again with this version's: soam-bridge native build"
        : `this SDK lacks SessionCreationAttributes::${FEATURE_CALLS[option]}. Leave the option out, or use a session type that has the setting.`;
    throw new SoamError("REFUSED", `Cannot create a session with ${option}: ${reason}`);
  }
}

/** A connection links this process to one application. It keeps the process alive until it is closed. */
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
    const create = (type: string | undefined): Promise<Session> =>
      this.#start(sessionSettings({ ...options, type }), options, (session) => session.end());
    if (!options.collectLater || options.type !== undefined) return create(options.type);
    try {
      return await create(COLLECT_LATER_TYPE);
    } catch (error) {
      if (!hasCode(error, "SESSION_FAILED")) throw error;
      // A site's own profile may lack the type. If the grid refused for another reason, it does so again.
      const session = await create(undefined);
      process.emitWarning(
        `${messageOf(error)} Session ${session.id} has the built-in type, so the grid may abort it if a client dies. ` +
          `Deploy again, or give the profile a type ${COLLECT_LATER_TYPE} with abortSessionIfClientDisconnect="false".`,
      );
      return session;
    }
  }

  /** Takes over a session that was detached, or that another connection holds, to collect its results. */
  async openSession(id: string, options: OpenSessionOptions = {}): Promise<Session> {
    if (!id) throw wrongValue("a session id", id);
    // Giving up on the wait must not end somebody's work.
    return this.#start(
      sessionSettings({ maxPendingTasks: options.maxPendingTasks }, id),
      options,
      (session) => session.detach(),
    );
  }

  /**
   * Detaches sessions that were reopened or have `collectLater`, closes the others, and then closes the
   * connection. Even if this fails, the process is free to exit.
   */
  async close(options: WaitOptions = {}): Promise<void> {
    try {
      await waitFor(this.#end(), "the connection to close", withDefaultTimeout(options));
    } finally {
      this.#hub.release(this);
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal Closes in the background, and lets the process exit even if the SDK never answers. */
  abandon(): void {
    this.#end().catch(ignore);
    this.#hub.release(this);
  }

  async #start(
    settings: SessionSettings,
    wait: WaitOptions,
    giveUp: (session: Session) => Promise<void>,
  ): Promise<Session> {
    if (this.#closing) throw new SoamError("CLOSED", "The connection is closed. Connect again.");
    checkWait("a session", wait);
    requireFeatures(this.#hub, settings);
    const session = new Session(this.#hub, this.#handle, settings);
    this.#sessions.add(session);
    void session
      .closed()
      .then(() => session.end())
      .catch(ignore)
      .then(() => this.#sessions.delete(session));
    try {
      await waitFor(session.started, "a session", withDefaultTimeout(wait));
      return session;
    } catch (error) {
      giveUp(session).catch(ignore);
      throw error;
    }
  }

  #end(): Promise<void> {
    this.#closing ??= Promise.allSettled([...this.#sessions].map((session) => session.leave())).then(
      async (left) => {
        await this.#hub.request(ConnectionError, "Cannot close the connection", (request) =>
          this.#hub.native.connectionClose(this.#handle, request),
        );
        for (const result of left) if (result.status === "rejected") throw result.reason;
      },
    );
    return this.#closing;
  }
}
