// The drain machine: what becomes of a borrowed host, given what is seen of it and what the planner wants. It has no I/O.
import { type ClusterMember, isBusy, isDrained } from "../model.js";
import { dueToRetire } from "../planner/deadlines.js";
import type { Decision } from "../planner/types.js";
import { isEmptied, type Lifetime, type RoundTiming } from "./emptying.js";
import { isClosed, type Life, type LifeState } from "./states.js";

export type HostDecision = Extract<Decision, { host: string }>;

/** What is known of one host in one round. */
export interface Facts {
  name: string;
  /** Absent unless it is listed. */
  member: ClusterMember | undefined;
  lifetime: Lifetime;
  timing: RoundTiming;
  /** Whether its system goes on giving work to a closed host. */
  needsReclaim: boolean;
}

export type Change =
  | { cause: "joined" | "closed" | "answered" | "silent" | "reopened"; to: LifeState }
  /** It is open again, and must go all the same. */
  | { cause: "overruled"; to: "closing"; reason: string };

/** Why it cannot stay, whatever the demand, and whoever reopens it. */
function whyMustGo({ leaving }: Life, { name, lifetime, timing }: Facts): string | undefined {
  const { startedAt, walltimeSeconds } = lifetime;
  const left = dueToRetire({ name, startedAt }, walltimeSeconds, timing.policy, timing.now);
  return leaving ?? (left === undefined ? undefined : `Its walltime ends in ${left} s.`);
}

/** What a listing means for a host. Undefined if it is as expected. */
export function observe(host: Life, facts: Facts): Change | undefined {
  const { state } = host;
  const seen = facts.member?.state ?? "unavailable";
  if (seen === "unavailable")
    return state === "ready" || isClosed(host) ? { cause: "silent", to: "unavailable" } : undefined;
  const asFound = seen === "open" ? "ready" : "withdrawn";
  switch (state) {
    case "starting":
      return { cause: "joined", to: asFound };
    case "unavailable":
      return { cause: "answered", to: asFound };
    case "ready":
      return seen === "closed" ? { cause: "closed", to: "withdrawn" } : undefined;
    case "closing":
      return seen === "closed" ? { cause: "closed", to: "draining" } : undefined;
    case "draining":
    case "withdrawn": {
      if (seen === "closed") return undefined;
      const reason = whyMustGo(host, facts);
      return reason ? { cause: "overruled", to: "closing", reason } : { cause: "reopened", to: "ready" };
    }
    case "ending":
      return seen === "open"
        ? { cause: "overruled", to: "closing", reason: "It is being given back." }
        : undefined;
    default:
      return undefined;
  }
}

/** Why it is to go now, if it is. */
export function whyGo(host: Life, facts: Facts, decision: HostDecision | undefined): string | undefined {
  if (host.state === "ending" || decision?.action === "reopen") return undefined;
  if (host.state === "withdrawn") return host.leaving ?? "It was found closed.";
  return host.leaving ?? decision?.reason ?? (isClosed(host) ? whyMustGo(host, facts) : undefined);
}

/** Whether a host that is to go can do so now, at no cost to a task that could still finish. */
export function mayGo(host: Life, { member, lifetime, timing, needsReclaim }: Facts): boolean {
  if (host.state === "unconfirmed" || host.state === "planned") return false;
  if (member && needsReclaim && isClosed(host)) return isEmptied(host.drain ?? {}, member, lifetime, timing);
  // One that has missed a few answers, with work still listed on it, has the usual time to come back.
  const mayComeBack = isBusy(member) && timing.now - host.since < timing.policy.unavailableSeconds;
  return isDrained(member) && !mayComeBack;
}
