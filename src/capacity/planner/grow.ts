// Chooses the hosts to ask for.
import { count } from "../../support/log.js";
import { type Backlog, fillBest } from "./backlog.js";
import { type Fleet, type Offer, openOffers } from "./fleet.js";
import type { Policy } from "./policy.js";
import type { Decision } from "./types.js";

export interface Growth {
  decisions: Decision[];
  launched: number;
  /** How many more hosts it would have asked for, were it not at the maximum. */
  blocked: number;
}

function whyNoMore(
  backlog: Backlog,
  fleet: Fleet,
  open: Offer[],
  launched: number,
  policy: Policy,
): Decision {
  const rest = `Work for ${count(backlog.cores, "core")} has no host`;
  const suitable = fleet.offers.filter(({ size }) => backlog.fits(size));
  if (suitable.length === 0)
    return {
      action: "hold",
      cause: "no-type",
      reason: `${rest}, and fits only hosts that are already there.`,
    };
  if (fleet.ours.length + launched >= policy.maxHosts) {
    const reason = `${rest}, but the fleet is at its maximum of ${count(policy.maxHosts, "host")}.`;
    return { action: "hold", cause: "maximum", reason };
  }
  if (open.some(({ left, size }) => left > 0 && backlog.fits(size))) {
    const reason = `${rest} yet, since a round launches at most ${count(policy.batchSize, "host")}.`;
    return { action: "hold", cause: "batch-size", reason };
  }
  return typesClosed(rest, suitable);
}

function typesClosed(lack: string, offers: Offer[]): Decision {
  const causes = offers.map(
    ({ barred, type }) => barred ?? `${type.name} is at its maximum of ${type.maxHosts}`,
  );
  const cause = offers.some(({ barred }) => barred) ? "back-off" : "maximum";
  return { action: "hold", cause, reason: `${lack}, but ${causes.join("; ")}.` };
}

/** `backlog` is the work that has no place. `staying` counts our hosts that are not on their way out. */
export function grow(
  backlog: Backlog,
  fleet: Fleet,
  policy: Policy,
  { waited, staying }: { waited: number; staying: number },
): Growth {
  const open = openOffers(fleet);
  const limit = Math.max(0, Math.min(policy.batchSize, policy.maxHosts - fleet.ours.length));
  const overdue = waited >= policy.scaleUpAfterSeconds;
  const launches = new Map<Offer, { hosts: number; cores: number; forMinimum: number }>();
  const add = (offer: Offer, hosts: number, cores: number): void => {
    const sum = launches.get(offer) ?? { hosts: 0, cores: 0, forMinimum: 0 };
    const forMinimum = sum.forMinimum + (cores === 0 ? hosts : 0);
    launches.set(offer, { hosts: sum.hosts + hosts, cores: sum.cores + cores, forMinimum });
  };

  // The minimum does not wait, but its hosts may as well suit the work that does.
  const belowMinimum = Math.max(0, Math.min(policy.minHosts - staying, limit));
  const filled = fillBest(backlog, open, overdue ? limit : belowMinimum);
  for (const { supply, load } of filled) add(supply, 1, load.cores);
  let launched = filled.length;
  for (const offer of open) {
    const hosts = Math.min(belowMinimum - launched, offer.left);
    if (hosts <= 0) continue;
    add(offer, hosts, 0);
    offer.left -= hosts;
    launched += hosts;
  }

  const decisions = [...launches].map(([{ type }, { hosts, cores, forMinimum }]): Decision => {
    const reasons = [
      cores > 0 && `Work for ${count(cores, "core")} waits, with no idle or requested host to take it.`,
      forMinimum > 0 && `The fleet is below its minimum of ${count(policy.minHosts, "host")}.`,
    ];
    return { action: "launch", type: type.name, count: hosts, reason: reasons.filter(Boolean).join(" ") };
  });
  if (launched < belowMinimum) {
    const usable = fleet.offers.filter(({ size }) => size.cores > 0);
    decisions.push(typesClosed("The fleet is below its minimum", usable));
  }
  if (backlog.cores === 0) return { decisions, launched, blocked: 0 };
  if (!overdue) {
    const reason = `Work has waited ${Math.floor(waited)} s, and the fleet grows after ${policy.scaleUpAfterSeconds} s.`;
    return {
      decisions: [...decisions, { action: "hold", cause: "scale-up-wait", reason }],
      launched,
      blocked: 0,
    };
  }
  decisions.push(whyNoMore(backlog, fleet, open, launched, policy));
  return { decisions, launched, blocked: limit === 0 ? fillBest(backlog, open, policy.batchSize).length : 0 };
}
