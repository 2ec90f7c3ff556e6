import { hasCode, messageOf } from "../errors.js";
import type { Log } from "../support/log.js";
import { listOpenSessions } from "../symphony/applications.js";
import type { Commands } from "../symphony/commands.js";
import type { Sample } from "./steering.js";

const RETRY_MS = 60_000;

/** Reads a session's counts from `soamview`, and does without for a while when that fails. */
export class SessionView {
  readonly #commands: Commands;
  readonly #application: string;
  readonly #log: Log;
  #retryAt = 0;

  constructor(commands: Commands, application: string, log: Log) {
    this.#commands = commands;
    this.#application = application;
    this.#log = log;
  }

  async read(sessionId: string): Promise<Sample | undefined> {
    if (performance.now() < this.#retryAt) return undefined;
    try {
      // A suspended session is only among all of them, which may be a long list.
      const sample = (await this.#find(sessionId, "open")) ?? (await this.#find(sessionId, "all"));
      if (sample) this.#retryAt = 0;
      return sample;
    } catch (error) {
      if (hasCode(error, "ABORTED")) return undefined;
      if (this.#retryAt === 0)
        this.#log.warn(`Going by round trips, since the grid's counts cannot be read. ${messageOf(error)}`);
      // Each try with a stale password would count towards locking the account.
      this.#retryAt =
        this.#commands.settings.logon && !hasCode(error, "CONNECT_FAILED", "TIMEOUT")
          ? Number.POSITIVE_INFINITY
          : performance.now() + RETRY_MS;
      return undefined;
    }
  }

  async #find(sessionId: string, state: "open" | "all"): Promise<Sample | undefined> {
    const sessions = await listOpenSessions(this.#commands, this.#application, state);
    const own = sessions.find(({ id }) => id === sessionId);
    if (!own) return undefined;
    if (own.running === null || own.pending === null)
      throw new Error("soamview session has no RUN and PEND columns where expected.");
    const allPending = sessions.reduce((sum, { pending }) => sum + (pending ?? 0), 0);
    return { running: own.running, pending: own.pending, othersPending: allPending - own.pending };
  }
}
