// Finds the waiting work a place on the hosts that we have or have asked for.
import type { PendingJob } from "../model.js";
import { Backlog, fillBest, howManyFit, type SizeGroup } from "./backlog.js";
import { type Fleet, type Offer, openOffers, type SizedHost } from "./fleet.js";
import { groupsOf } from "./placeable.js";
import type { Policy } from "./policy.js";
import type { HostState } from "./types.js";

/** The sooner a host could take work, the sooner it is counted on. */
const BY_READINESS: HostState[][] = [["ready"], ["draining"], ["starting"], ["requested", "unconfirmed"]];

function fillEach(backlog: Backlog, hosts: SizedHost[]): SizedHost[] {
  return hosts.filter(({ size }) => {
    const load = backlog.loadFor(size);
    backlog.place(load);
    return load.cores > 0;
  });
}

/** Chooses as a launch does, so that the next round finds the same use for the hosts that this one asks for. */
function fillByType(backlog: Backlog, hosts: SizedHost[], offers: Offer[]): SizedHost[] {
  const supplies = offers.map((offer) => {
    const newestFirst = hosts.filter((host) => host.offer === offer).reverse();
    return { size: offer.size, left: newestFirst.length, newestFirst };
  });
  return fillBest(backlog, supplies).map(({ supply }) => supply.newestFirst.pop() as SizedHost);
}

function fillOurs(backlog: Backlog, hosts: SizedHost[], offers: Offer[]): SizedHost[] {
  return BY_READINESS.flatMap((states) => {
    const idle = hosts.filter(({ busy, state }) => !busy && states.includes(state));
    const unlisted = idle.filter(({ offer }) => !offer);
    return [...fillEach(backlog, unlisted), ...fillByType(backlog, idle, offers)];
  });
}

const spansCores = ({ spansHosts, gpus }: PendingJob): boolean => spansHosts && gpus === 0;

/** The small hosts that must give way to larger ones, if the widest job that spans hosts is ever to start. */
function tooSmallToSpan(jobs: PendingJob[], fleet: Fleet, policy: Policy): Set<SizedHost> {
  let widest: PendingJob | undefined;
  for (const job of jobs) if (spansCores(job) && job.cores > (widest?.cores ?? 1)) widest = job;
  if (!widest) return new Set();
  const part = groupsOf(widest)[0] as SizeGroup;
  const room = ({ size }: SizedHost | Offer): number => howManyFit(part, size);
  const [best] = openOffers(fleet)
    .filter(({ size }) => size.gpus === 0)
    .sort((a, b) => room(b) - room(a));
  if (!best) return new Set();

  const launches = Math.max(0, Math.min(policy.maxHosts - fleet.ours.length, best.left));
  const present = [...fleet.statics, ...fleet.ours].reduce((sum, host) => sum + room(host), 0);
  let short = widest.cores - present - launches * room(best);
  const small = fleet.ours.filter((host) => room(host) < room(best)).sort((a, b) => room(a) - room(b));
  const replaced = new Set<SizedHost>();
  for (const host of small.slice(0, best.left - launches)) {
    if (short <= 0) break;
    replaced.add(host);
    short -= room(best) - room(host);
  }
  return short <= 0 ? replaced : new Set();
}

/** Places jobs on idle hosts only. `backlog` is the work left over, and `needed` has our hosts that got some. */
export function placeOnFleet(
  jobs: PendingJob[],
  fleet: Fleet,
  candidates: SizedHost[],
  policy: Policy,
): { backlog: Backlog; needed: Set<SizedHost> } {
  const tooSmall = tooSmallToSpan(jobs, fleet, policy);
  const isLater = (job: PendingJob): boolean => tooSmall.size > 0 && spansCores(job);
  // Small hosts first run what else they can, or that work would buy them again.
  const first = new Backlog(jobs.filter((job) => !isLater(job)).flatMap(groupsOf));
  const small = fillOurs(
    first,
    candidates.filter((host) => tooSmall.has(host)),
    fleet.offers,
  );
  const backlog = tooSmall.size > 0 ? first.plus(jobs.filter(isLater).flatMap(groupsOf)) : first;
  fillEach(
    backlog,
    fleet.statics.filter(({ busy, state }) => !busy && state === "ready"),
  );
  const others = fillOurs(
    backlog,
    candidates.filter((host) => !tooSmall.has(host)),
    fleet.offers,
  );
  return { backlog, needed: new Set([...small, ...others]) };
}
