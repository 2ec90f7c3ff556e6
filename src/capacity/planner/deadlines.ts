// What happens to a host because its time is up, whatever the demand.
import { createHash } from "node:crypto";
import type { SizedHost } from "./fleet.js";
import { type Policy, retirementLead } from "./policy.js";
import type { Decision, FleetHost, HostState, ReleaseCause } from "./types.js";

/** From 0 to 1, and the same for a name in every round. */
const shareOf = (name: string): number => createHash("sha256").update(name).digest().readUInt32BE() / 2 ** 32;

/** The seconds of walltime that a host has left, once it is due to retire. */
export function dueToRetire(
  host: Pick<FleetHost, "name" | "startedAt">,
  walltime: number | undefined,
  policy: Policy,
  now: number,
): number | undefined {
  if (walltime === undefined) return undefined;
  const left = (host.startedAt ?? now) + walltime - now;
  const { before, stagger } = retirementLead(walltime, policy);
  const due = left <= before + stagger && left <= before + stagger * shareOf(host.name);
  return due ? Math.max(0, Math.round(left)) : undefined;
}

const TIMEOUTS: Partial<Record<HostState, [keyof Policy, ReleaseCause, string]>> = {
  requested: ["queueTimeoutSeconds", "queue-timeout", "It has waited in the provider's queue for"],
  starting: ["startTimeoutSeconds", "start-timeout", "It has been starting, without joining, for"],
  unavailable: ["unavailableSeconds", "unavailable", "It has not answered for"],
};

export function timedOut(
  host: Pick<SizedHost, "name" | "state" | "since" | "busy">,
  policy: Policy,
  now: number,
): Extract<Decision, { action: "release" }> | undefined {
  const timeout = TIMEOUTS[host.state];
  if (!timeout || (host.busy && host.state !== "unavailable")) return undefined;
  const [setting, cause, words] = timeout;
  const limit = policy[setting];
  const spent = now - (host.since ?? now);
  if (limit === undefined || spent < limit) return undefined;
  const reason = `${words} ${Math.floor(spent)} s, and the limit is ${limit} s.`;
  return { action: "release", host: host.name, cause, reason };
}
