import { describeNeeds } from "../dispatch/core/fitting.js";
import {
  type DispatchEvent,
  describeQuarantine,
  describeSuspect,
  type Observer,
} from "../dispatch/events.js";
import { messageOf } from "../errors.js";
import { type Log, oncePerMinute } from "../support/log.js";
import { isPasswordRefusal } from "../symphony/credentials.js";

const SPARE_LEVELS = 32;

type ParentsBlock = Extract<DispatchEvent, { type: "parents-block" }>;

/** Puts the dispatcher's events into words, for the bridge's log. */
export function logEvents(log: Log, nestedDepth: number): Observer {
  const isNews = oncePerMinute();
  let rejection: unknown;
  return (event) => {
    switch (event.type) {
      case "task-ended": {
        const { task, attempt, usage, status, error } = event;
        const { host, instance } = attempt ?? {};
        // One cancelled parent may have thousands of children.
        if (error?.code === "ABORTED" && !isNews("orphans")) break;
        if (error) log.warn({ task: task.id }, `A task failed: ${error.message}`);
        else if (usage)
          log.debug({ task: task.id, host, instance, runMs: usage.runMs, status }, `A task ran on ${host}`);
        break;
      }
      case "host-failed":
        if (event.reason && isNews(`host ${event.host}`))
          log.warn({ host: event.host }, `A task must go elsewhere. ${event.reason}`);
        break;
      case "host-suspected":
        log.warn({ host: event.host }, describeSuspect(event));
        break;
      case "search-ended":
        log.warn(
          `No other host could be had, so tasks go to ${event.hosts.join(", ")} again, though some have failed there.`,
        );
        break;
      case "host-quarantined": {
        const { entry } = event;
        const level = entry.isOnTrial ? "info" : "warn";
        log[level]({ host: entry.host }, describeQuarantine(entry, performance.now()));
        break;
      }
      case "host-released":
        log.info({ host: event.host }, `${event.host} is no longer in quarantine`);
        break;
      case "link-failed":
        if (isNews("link"))
          log.warn(
            { host: event.host },
            `${event.host} cannot open the live link. ${event.reason} Tasks still run, but a cancel is slower, output comes with the result, and parents keep their slots. Give a --live-address that hosts can reach, or --no-live.`,
          );
        break;
      case "host-awaited":
        if (isNews(describeNeeds(event.needs)))
          log.info(
            `No host can run a task that needs ${describeNeeds(event.needs)}, so those wait while elastic capacity borrows one. Its log says how that goes.`,
          );
        break;
      case "lane-shared":
        if (isNews("shared"))
          log.warn(
            `Tasks that need ${describeNeeds(event.needs)} get no session of their own, so the grid reserves one slot for each. ${messageOf(event.error)}`,
          );
        break;
      case "limit": {
        const { limit, slots, sample } = event;
        log.debug({ concurrency: limit, slots, ...sample }, `Concurrency is now ${limit}`);
        break;
      }
      case "lane-lost":
        log.warn(`Lost the session on the grid, so making another. ${messageOf(event.reason)}`);
        break;
      case "deploy-awaited":
        log.info("Making way for a deploy. Tasks that come meanwhile wait for it");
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
      case "parents-block":
        if (isNews("nesting"))
          log.warn(
            `Parent tasks hold every slot while a child task waits, and no live link lends it one, so they may wait for ever. ${nestingAdvice(event, nestedDepth)}`,
          );
    }
  };
}

/** A recursion shows its depth only by running, so the advice leaves room for many more levels than it has reached. */
export function nestingAdvice({ depth, slots, limit }: ParentsBlock, nestedDepth: number): string {
  const enough = Math.min(slots - 1, depth + SPARE_LEVELS);
  if (enough < depth)
    return `Without the link, this recursion needs at least ${depth + 1} slots, and the grid grants ${slots}. Use a larger grid, or ask soam-bridge doctor why there is no link.`;
  const fixed = slots < limit || nestedDepth > 0 ? ` --base-concurrency ${slots}` : "";
  return (
    `Start the bridge with --nested-depth ${enough}${fixed}, which finishes any recursion up to that depth. ` +
    `If you know the deepest child's level, give that instead, to run more at once. It is at least ${depth}.`
  );
}
