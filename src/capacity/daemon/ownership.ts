// Which members our jobs brought. Pure.
import type { MemberList } from "../fleet/members.js";
import { type ClusterMember, isBusy } from "../model.js";
import type { DaemonState, TrackedRequest } from "./state.js";

/** Whether its job may be running on a node that we cannot name. */
function mayBeAnywhere({ state, node }: TrackedRequest): boolean {
  return state === "unconfirmed" || (state === "starting" && node === undefined);
}

/** The listing must have been made before the requests were inspected, so that no job is newer than its host. */
export function sortOutMembers(
  listing: MemberList,
  { requests, otherHosts, ownHosts, spentHosts }: DaemonState,
): Pick<DaemonState, "otherHosts" | "ownHosts" | "spentHosts"> {
  const others = new Set(otherHosts);
  const own = new Set(ownHosts);
  const claimed = new Set(requests.map(({ host }) => host));
  const candidates = new Set(requests.map((request) => listing.candidateFor(request)?.name));
  const isCertain = !requests.some(mayBeAnywhere);
  const spent = new Set(spentHosts);
  const left = listing.members.filter(
    ({ name }) => own.has(name) && !claimed.has(name) && !candidates.has(name),
  );
  // A node that stays defined may be put to work again by somebody else. From then on it is theirs.
  for (const member of left)
    if (isCertain && spent.has(member.name) && member.state === "open" && isBusy(member))
      own.delete(member.name);
  const isOther = ({ name, state }: ClusterMember): boolean =>
    others.has(name) || (isCertain && state !== "unavailable" && !own.has(name) && !candidates.has(name));
  return {
    otherHosts: listing.members.filter(isOther).map(({ name }) => name),
    ownHosts: [...own].filter((name) => claimed.has(name) || (listing.named(name) && !others.has(name))),
    spentHosts: left
      .filter(({ name, state }) => own.has(name) && (spent.has(name) || state !== "open"))
      .map(({ name }) => name),
  };
}
