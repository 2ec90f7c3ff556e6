// An instance that cannot start takes no task, so only its host's start log can say why.

import type { Observer } from "../dispatch/events.js";
import { readStartFailures } from "../protocol/start-logs.js";
import { pause } from "../support/back-off.js";
import { type Log, oncePerMinute } from "../support/log.js";

const POLL_MS = 3000;

/** `prefix` is asked each time, since a deploy changes it. */
export async function watchHosts(
  prefix: () => string | undefined,
  observe: Observer,
  log: Log,
  signal: AbortSignal,
): Promise<void> {
  const isNews = oncePerMinute();
  let seen = new Map<string, number>();
  for (; !signal.aborted; await pause(POLL_MS, signal)) {
    const failures = await readStartFailures(prefix());
    for (const { host, reason, writtenMs } of failures) {
      if (seen.get(host) === writtenMs) continue;
      observe({ type: "host-failed", host, kind: "start" });
      if (isNews(host)) log.warn({ host }, `The service cannot start on ${host}: ${reason}`);
    }
    seen = new Map(failures.map(({ host, writtenMs }) => [host, writtenMs]));
  }
}
