// Runs rounds until it is told to stop, and hands everything back.
import { hasCode, SoamError } from "../../errors.js";
import { pause } from "../../support/back-off.js";
import { count, type Log } from "../../support/log.js";
import type { Rounds } from "./rounds.js";

export interface DaemonOptions {
  intervalSeconds: number;
  /** Ends the rounds. */
  stop: AbortSignal;
  /** Also ends the submissions that are under way, and the handing back. */
  stopNow: AbortSignal;
  log: Log;
}

/** A user waits while hosts are handed back, so those rounds come more often than usual. */
const HAND_BACK_SECONDS = 2;

function unlessAborted(error: unknown): void {
  if (!hasCode(error, "ABORTED")) throw error;
}

/** Returns whether the last round, and every submission, went without a failure. */
export async function runRounds(rounds: Rounds, options: DaemonOptions, once: boolean): Promise<boolean> {
  const { stop, stopNow, intervalSeconds } = options;
  let succeeded = false;
  // Requests that have not been submitted by then are dropped.
  stop.addEventListener("abort", () => rounds.requests.dropPlanned());
  while (!stop.aborted) {
    succeeded = (await rounds.next({ round: stop, submissions: stopNow }).catch(unlessAborted)) ?? false;
    if (once) break;
    await pause(intervalSeconds * 1000, stop);
  }
  await rounds.requests.sent();
  return succeeded && !rounds.requests.hasFailedToSubmit;
}

/** Resolves once every job has been seen to have gone. */
export async function handBack(
  rounds: Rounds,
  { intervalSeconds, stopNow, log }: DaemonOptions,
  { force, timeoutSeconds, advice }: { force: boolean; timeoutSeconds: number | undefined; advice: string },
): Promise<void> {
  const late = new AbortController();
  const timer =
    timeoutSeconds === undefined ? undefined : setTimeout(() => late.abort(), timeoutSeconds * 1000);
  const signal = AbortSignal.any([stopNow, late.signal]);
  while (!signal.aborted) {
    await rounds.handBack(signal, force).catch(unlessAborted);
    if (rounds.requests.live.length === 0) break;
    await pause(Math.min(intervalSeconds, HAND_BACK_SECONDS) * 1000, signal);
  }
  clearTimeout(timer);
  const left = rounds.requests.live;
  if (left.length === 0) return log.info("No host is borrowed any more.");
  const names = left.slice(0, 10).map(({ name, jobId }) => (jobId ? `${name} (job ${jobId})` : name));
  const message = `Still holding ${count(left.length, "request")}: ${names.join(", ")}${left.length > 10 ? " and more" : ""}. ${advice}`;
  throw new SoamError(stopNow.aborted ? "ABORTED" : "TIMEOUT", message);
}
