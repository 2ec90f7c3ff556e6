import { hasCode, messageOf } from "../errors.js";
import type { Log } from "../support/log.js";
import { listOpenSessions } from "../symphony/applications.js";
import type { Commands } from "../symphony/commands.js";
import { isPasswordRefusal } from "../symphony/credentials.js";
import type { Sample } from "./steering.js";

const RETRY_MS = 15_000;

/** Reads a session's counts from `soamview`, and does without for a while when that fails. */
export class SessionView {
  readonly #openCommands: () => Promise<Commands>;
  readonly #application: string;
  readonly #log: Log;
  #commands: Commands | undefined;
  #retryAt = 0;
  #refusedPassword: string | undefined;

  /** `openCommands` is called again after each failure, since the logon or the password may have changed. */
  constructor(openCommands: () => Promise<Commands>, application: string, log: Log) {
    this.#openCommands = openCommands;
    this.#application = application;
    this.#log = log;
  }

  async read(sessionId: string): Promise<Sample | undefined> {
    if (performance.now() < this.#retryAt) return undefined;
    const commands = this.#commands ?? (await this.#openCommands());
    const password = commands.settings.logon?.password;
    // Each try with it would count towards locking the account.
    if (password && password === this.#refusedPassword) return undefined;
    try {
      // A suspended session is only among all of them, which may be a long list.
      const sample =
        (await this.#find(commands, sessionId, "open")) ?? (await this.#find(commands, sessionId, "all"));
      [this.#commands, this.#retryAt] = [commands, 0];
      return sample;
    } catch (error) {
      if (hasCode(error, "ABORTED")) return undefined;
      if (this.#retryAt === 0)
        this.#log.warn(`Going by round trips, since the grid's counts cannot be read. ${messageOf(error)}`);
      if (isPasswordRefusal(error)) this.#refusedPassword = password;
      [this.#commands, this.#retryAt] = [undefined, performance.now() + RETRY_MS];
      return undefined;
    }
  }

  async #find(commands: Commands, sessionId: string, state: "open" | "all"): Promise<Sample | undefined> {
    const sessions = await listOpenSessions(commands, this.#application, state);
    const own = sessions.find(({ id }) => id === sessionId);
    if (!own) return undefined;
    if (own.running === null || own.pending === null)
      throw new Error("soamview session has no RUN and PEND columns where expected.");
    const ofOthers = (column: "running" | "pending"): number =>
      sessions.reduce((sum, session) => sum + (session === own ? 0 : (session[column] ?? 0)), 0);
    return {
      running: own.running,
      pending: own.pending,
      othersPending: ofOthers("pending"),
      othersRunning: ofOthers("running"),
    };
  }
}
