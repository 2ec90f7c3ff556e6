import type { Observer } from "../dispatch/events.js";
import { messageOf } from "../errors.js";
import { type Log, oncePerMinute } from "../support/log.js";
import { isPasswordRefusal } from "../symphony/credentials.js";

/** Puts the dispatcher's events into words, for the bridge's log. */
export function logEvents(log: Log, nestedDepth: number): Observer {
  const isNews = oncePerMinute();
  let rejection: unknown;
  return (event) => {
    switch (event.type) {
      case "task-ended": {
        const { task, attempt, usage, status, error } = event;
        const { host, instance } = attempt ?? {};
        if (error) log.warn({ task: task.id }, `A task failed: ${error.message}`);
        else if (usage)
          log.debug({ task: task.id, host, instance, runMs: usage.runMs, status }, `A task ran on ${host}`);
        break;
      }
      case "host-failed":
        if (event.reason && isNews(`host ${event.host}`))
          log.warn({ host: event.host }, `A task must go elsewhere. ${event.reason}`);
        break;
      case "limit": {
        const { limit, slots, sample } = event;
        log.debug({ concurrency: limit, slots, ...sample }, `Concurrency is now ${limit}`);
        break;
      }
      case "lane-lost":
        log.warn(`Lost the session on the grid, so making another. ${messageOf(event.reason)}`);
        break;
      case "lane-opened":
        if (event.isRecovery) log.info("The grid is usable again");
        break;
      case "lane-retired": {
        const { sessionId, abandoned } = event;
        if (abandoned > 0 && isNews("retired"))
          log.info(
            `Session ${sessionId} has tasks that nobody wants. It closes, and ends them, once it has no others`,
          );
        break;
      }
      case "lane-refused":
        if (!isPasswordRefusal(event.error)) {
          if (isNews(messageOf(event.error)))
            log.warn(`The grid is unusable, and is tried again from time to time. ${messageOf(event.error)}`);
        } else if (rejection !== event.error) {
          rejection = event.error;
          log.error(
            `${messageOf(event.error)}\nNo more logons are tried, so that the account is not locked. Put the new password in the --password-file, or start the bridge again.`,
          );
        }
        break;
      case "parents-block": {
        const advice =
          nestedDepth < event.depth
            ? `--nested-depth ${event.depth}`
            : "a --base-concurrency that the grid grants in full, as --nested-depth needs";
        if (isNews("nesting"))
          log.warn(
            `Parent tasks hold every slot while a child task waits, so they may wait for ever. Start the bridge with ${advice}.`,
          );
      }
    }
  };
}
