import { closeSync } from "node:fs";
import { shellStatus } from "../support/programs.js";

/** One signal can come twice, when a parent that shares the process group also forwards it. */
const DUPLICATE_MS = 250;

let first: { name: NodeJS.Signals; at: number } | undefined;

/** Turns the first SIGINT, SIGTERM or SIGHUP into `stop`, and a later one into `stopNow`. */
export function watchSignals(): { stop: AbortSignal; stopNow: AbortSignal } {
  const stop = new AbortController();
  const stopNow = new AbortController();
  for (const name of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.on(name, () => {
      first ??= { name, at: performance.now() };
      stop.abort(name);
      if (name !== first.name || performance.now() - first.at > DUPLICATE_MS) stopNow.abort();
    });
  }
  process.once("SIGHUP", () => process.once("exit", closeTerminal));
  return { stop: stop.signal, stopNow: stopNow.signal };
}

/** For a command that prints until it is stopped: fires on a signal, or once a reader such as `head` has left. */
export function untilReaderLeaves(): AbortSignal {
  const left = new AbortController();
  watchSignals().stop.addEventListener("abort", () => left.abort());
  process.stdout.on("error", () => left.abort());
  return left.signal;
}

/** Node aborts on exit if it cannot restore a terminal, as when that has hung up. */
function closeTerminal(): void {
  for (const descriptor of [0, 1, 2]) closeSync(descriptor);
}

/** The status by which a shell knows that a signal ended the command. */
export function interruptedStatus(): number | undefined {
  return first && shellStatus(null, first.name);
}
