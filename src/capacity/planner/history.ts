// Backs off from a host type that keeps failing.
import type { Policy } from "./policy.js";
import type { ReleaseCause, TypeEvent } from "./types.js";

/** The releases that count against a host's type. */
export const FAILURE_OF: Partial<Record<ReleaseCause, TypeEvent["outcome"]>> = {
  "queue-timeout": "no-capacity",
  "start-timeout": "failed-start",
};

/** The failures that still count: the recent ones since their type's latest success. */
function countedFailures(history: TypeEvent[], policy: Policy, now: number): TypeEvent[] {
  const oldest = now - Math.max(policy.forgetFailuresSeconds, policy.backOffSeconds);
  const cleared = new Set<string>();
  const counts = new Map<string, number>();
  const kept: TypeEvent[] = [];
  for (const event of history.toSorted((a, b) => a.at - b.at).reverse()) {
    if (event.outcome === "started") cleared.add(event.type);
    if (event.at < oldest || cleared.has(event.type)) continue;
    const counter = `${event.outcome} ${event.type}`;
    const seen = (counts.get(counter) ?? 0) + 1;
    counts.set(counter, seen);
    if (seen <= policy.backOffAfterFailures) kept.push(event);
  }
  return kept.reverse();
}

/** Returns the history with this event added. Events that can no longer matter are dropped, which bounds it. */
export function recordEvent(history: TypeEvent[], event: TypeEvent, policy: Policy): TypeEvent[] {
  return countedFailures([...history, event], policy, event.at);
}

/** Why each type that may not be launched now is barred. */
export function barredTypes(history: TypeEvent[], policy: Policy, now: number): Map<string, string> {
  const failures = countedFailures(history, policy, now);
  const barred = new Map<string, string>();
  for (const [type, latest] of new Map(failures.map((event) => [event.type, event]))) {
    const left = latest.at + policy.backOffSeconds - now;
    const reached = (outcome: TypeEvent["outcome"]): boolean =>
      failures.filter((event) => event.type === type && event.outcome === outcome).length >=
      policy.backOffAfterFailures;
    const fault = reached("failed-start") ? "failed to start" : reached("no-capacity") && "had no capacity";
    if (!fault || left < 0) continue;
    const times = policy.backOffAfterFailures === 1 ? "" : ` ${policy.backOffAfterFailures} times`;
    const why = latest.reason ? ` (${latest.reason})` : "";
    barred.set(type, `${type} ${fault}${times}, and is left alone for ${Math.ceil(left)} s more${why}`);
  }
  return barred;
}
