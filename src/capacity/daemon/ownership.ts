// Which members our jobs brought. Pure.
import type { MemberList } from "../fleet/members.js";
import type { ClusterMember } from "../model.js";
import type { DaemonState, TrackedRequest } from "./state.js";

/** Whether its job may be running on a node that we cannot name. */
function mayBeAnywhere({ state, node }: TrackedRequest): boolean {
  return state === "unconfirmed" || (state === "starting" && node === undefined);
}

/** The listing must have been made before the requests were inspected, so that no job is newer than its host. */
export function sortOutMembers(
  listing: MemberList,
  { requests, otherHosts, ownHosts }: DaemonState,
): Pick<DaemonState, "otherHosts" | "ownHosts"> {
  const others = new Set(otherHosts);
  const own = new Set(ownHosts);
  const claimed = new Set(requests.map(({ host }) => host));
  const candidates = new Set(requests.map((request) => listing.candidateFor(request)?.name));
  const isCertain = !requests.some(mayBeAnywhere);
  const isOther = ({ name, state }: ClusterMember): boolean =>
    others.has(name) || (isCertain && state !== "unavailable" && !own.has(name) && !candidates.has(name));
  return {
    otherHosts: listing.members.filter(isOther).map(({ name }) => name),
    ownHosts: [...own].filter((name) => claimed.has(name) || (listing.named(name) && !others.has(name))),
  };
}
