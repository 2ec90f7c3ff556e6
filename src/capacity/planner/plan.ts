// One round of decisions. It reads no clock and does no I/O.
import { count } from "../../support/log.js";
import { dueToRetire, timedOut } from "./deadlines.js";
import { type SizedHost, surveyFleet } from "./fleet.js";
import { grow } from "./grow.js";
import { sortOutJobs } from "./placeable.js";
import { placeOnFleet } from "./placement.js";
import { makeRoom, shrink } from "./shrink.js";
import type { CapacityPlan, Decision, PlannerInput } from "./types.js";

/** Deals with the hosts whose time is up. The others are `candidates` for work. */
function applyDeadlines(
  ours: SizedHost[],
  { policy, now, demand }: PlannerInput,
): { decisions: Decision[]; candidates: SizedHost[] } {
  const decisions: Decision[] = [];
  const candidates: SizedHost[] = [];
  for (const host of ours) {
    const timeout = timedOut(host, policy, now);
    const hasJoined = host.state === "ready" || host.state === "draining";
    const walltime = host.walltimeSeconds ?? host.offer?.type.walltimeSeconds;
    const left = hasJoined ? dueToRetire(host, walltime, policy, now) : undefined;
    if (timeout) {
      if (demand) decisions.push(timeout);
    } else if (left !== undefined) {
      const about = { host: host.name, reason: `Its walltime ends in ${left} s.` };
      if (demand && !host.busy) decisions.push({ action: "release", cause: "walltime", ...about });
      else if (host.state === "ready") decisions.push({ action: "retire", ...about });
    } else if (host.state !== "ending") candidates.push(host);
  }
  return { decisions, candidates };
}

function afterDraining(host: SizedHost, needed: boolean): Decision {
  if (host.busy)
    return { action: "reopen", host: host.name, reason: "Work reached it as it was being closed." };
  if (needed) return { action: "reopen", host: host.name, reason: "Work that it can run is waiting." };
  return { action: "release", host: host.name, cause: "drained", reason: "It is closed, and has no work." };
}

/** When each host was last of use. The clock of a host that is still to join has not started. */
function lastNeeded(
  hosts: SizedHost[],
  needed: Set<SizedHost>,
  { memory, now }: PlannerInput,
): Map<string, number> {
  const remembered = new Map(memory?.neededAt);
  return new Map(
    hosts.map((host) => {
      const known = [remembered.get(host.name), host.lastActiveAt].filter((at) => at !== undefined);
      const inUse =
        host.busy || needed.has(host) || host.state === "starting" || host.state === "unavailable";
      return [host.name, inUse || known.length === 0 ? now : Math.min(now, Math.max(...known))];
    }),
  );
}

export function plan(input: PlannerInput): CapacityPlan {
  const { now, policy, demand, memory } = input;
  const fleet = surveyFleet(input);
  const { decisions, candidates } = applyDeadlines(fleet.ours, input);
  if (!demand) {
    const reason = "The demand is unknown, so the fleet neither grows nor shrinks.";
    const neededAt = [...lastNeeded(fleet.ours, new Set(), input)];
    decisions.push({ action: "hold", cause: "unknown-demand", reason });
    return { decisions, unplaceable: [], memory: { ...memory, neededAt } };
  }

  const { placeable, unplaceable } = sortOutJobs(demand.pending, fleet, policy);
  const waitingSince = placeable.length > 0 ? Math.min(memory?.waitingSince ?? now, now) : undefined;
  const oldest = placeable.reduce((at, job) => Math.min(at, job.queuedAt ?? waitingSince ?? now), now);
  const { backlog, needed } = placeOnFleet(placeable, fleet, candidates, policy);
  const neededAt = lastNeeded(fleet.ours, needed, input);
  if (placeable.length > 0 && backlog.cores === 0) {
    const jobs = count(
      placeable.reduce((sum, job) => sum + job.count, 0),
      "waiting job",
    );
    decisions.push({
      action: "hold",
      cause: "covered",
      reason: `Hosts that are idle or on their way can take the ${jobs}.`,
    });
  }

  let staying = candidates.length;
  for (const host of candidates.filter(({ state }) => state === "draining")) {
    const decision = afterDraining(host, needed.has(host));
    if (decision.action === "release") staying--;
    decisions.push(decision);
  }

  const growth = grow(backlog, fleet, policy, { waited: now - oldest, staying });
  const spares = candidates
    .filter(
      (host) => !host.busy && !needed.has(host) && (host.state === "ready" || host.state === "requested"),
    )
    .map((host) => ({ host, seconds: now - (neededAt.get(host.name) ?? now) }));
  // Hosts that are on their way out will leave room of their own.
  const places = growth.blocked > 0 ? growth.blocked + staying - policy.maxHosts : 0;
  const sinceLatestStart = Math.max(0, now - (demand.latestStartAt ?? Number.NEGATIVE_INFINITY));
  let releases: Decision[] = [];
  if (places > 0) releases = makeRoom(spares, places, policy);
  else if (growth.launched === 0) releases = shrink(spares, policy, { sinceLatestStart, staying });
  return {
    decisions: [...growth.decisions, ...decisions, ...releases],
    unplaceable,
    memory: { waitingSince, neededAt: [...neededAt] },
  };
}
