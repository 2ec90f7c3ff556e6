import { hasCode, messageOf } from "../../errors.js";
import type { Log } from "../../support/log.js";

/** Logs a message in the round where it first applies. While later rounds repeat it, it is logged as debug. */
export class RoundLog {
  /** Whether anything has failed in this round. */
  hasFailed = false;
  readonly #log: Log;
  #before = new Set<string>();
  #now = new Set<string>();
  #failing = new Set<string>();

  constructor(log: Log) {
    this.#log = log;
  }

  nextRound(): void {
    this.#before = this.#now;
    this.#now = new Set();
    this.hasFailed = false;
  }

  say(level: keyof Log, key: string, text: string, fields: object = {}): void {
    this.#log[this.#before.has(key) || this.#now.has(key) ? "debug" : level](fields, text);
    this.#now.add(key);
  }

  /** Runs the work. If that fails, it logs why and returns undefined. `what` completes "Cannot ...". */
  async attempt<T>(what: string, work: () => Promise<T>): Promise<{ value: T } | undefined> {
    try {
      return { value: await work() };
    } catch (error) {
      if (hasCode(error, "ABORTED")) throw error;
      const text = `Cannot ${what}. ${messageOf(error)}`;
      this.hasFailed = true;
      this.say("warn", text.replace(/\d+/g, ""), text);
      return undefined;
    }
  }

  /** Like `attempt`, for a query that every round makes. It also logs when the query works again. */
  async ask<T>(what: string, work: () => Promise<T>): Promise<{ value: T } | undefined> {
    const answer = await this.attempt(what, work);
    if (!answer) this.#failing.add(what);
    else if (this.#failing.delete(what)) this.#log.info(`Can ${what} again.`);
    return answer;
  }
}
