// Runs rounds until it is told to stop, and hands everything back.
import { hasCode, SoamError } from "../../errors.js";
import { pause } from "../../support/back-off.js";
import { count, type Log } from "../../support/log.js";
import type { Rounds } from "./rounds.js";

export interface Pace {
  intervalSeconds: number;
  /** Ends the rounds. */
  stop: AbortSignal;
  /** Also ends the submissions that are under way, and the handing back. */
  stopNow: AbortSignal;
  log: Log;
}

/** Handing back is waited for, so it looks more often than rounds usually do. */
const HAND_BACK_SECONDS = 2;

function unlessAborted(error: unknown): void {
  if (!hasCode(error, "ABORTED")) throw error;
}

/** Returns whether the last round, and every submission, went without a failure. */
export async function runRounds(rounds: Rounds, pace: Pace, once: boolean): Promise<boolean> {
  const { stop, stopNow, intervalSeconds } = pace;
  let succeeded = false;
  // What has not been sent by now need never be.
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
  { intervalSeconds, stopNow, log }: Pace,
  { force, timeoutSeconds, advice }: { force: boolean; timeoutSeconds: number | undefined; advice: string },
): Promise<void> {
  const end = new AbortController();
  const giveUp = (): void => end.abort();
  const timer = timeoutSeconds === undefined ? undefined : setTimeout(giveUp, timeoutSeconds * 1000);
  if (stopNow.aborted) giveUp();
  stopNow.addEventListener("abort", giveUp);
  while (!end.signal.aborted) {
    await rounds.handBack(end.signal, force).catch(unlessAborted);
    if (rounds.requests.live.length === 0) break;
    await pause(Math.min(intervalSeconds, HAND_BACK_SECONDS) * 1000, end.signal);
  }
  clearTimeout(timer);
  const left = rounds.requests.live;
  if (left.length === 0) return log.info("No host is borrowed any more.");
  const names = left.slice(0, 10).map(({ name, jobId }) => (jobId ? `${name} (job ${jobId})` : name));
  const message = `Still holding ${count(left.length, "request")}: ${names.join(", ")}${left.length > 10 ? " and more" : ""}. ${advice}`;
  throw new SoamError(stopNow.aborted ? "ABORTED" : "TIMEOUT", message);
}
