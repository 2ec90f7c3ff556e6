// Which members our jobs brought. Pure.
import { shortHostName } from "../../symphony/hosts.js";
import type { ClusterMember } from "../model.js";
import type { DaemonState, TrackedRequest } from "./state.js";

/** Finds the members of one listing by their full or short names. */
export class MemberList {
  readonly members: ClusterMember[];
  readonly #byName: Map<string, ClusterMember>;
  readonly #byShortName = new Map<string, ClusterMember | undefined>();

  constructor(members: ClusterMember[]) {
    this.members = members;
    this.#byName = new Map(members.map((member) => [member.name, member]));
    for (const member of members) {
      const short = shortHostName(member.name);
      this.#byShortName.set(short, this.#byShortName.has(short) ? undefined : member);
    }
  }

  named(name: string | undefined): ClusterMember | undefined {
    return name === undefined ? undefined : this.#byName.get(name);
  }

  /** The member named like the request, or else like its job's node. Only one of the names may have a domain. */
  candidateFor({
    name,
    node,
  }: Pick<TrackedRequest, "name"> & Partial<TrackedRequest>): ClusterMember | undefined {
    const exact = this.named(name) ?? this.named(node);
    if (exact || node === undefined) return exact;
    const member = this.#byShortName.get(shortHostName(node));
    const areBothFull = node.includes(".") && member?.name.includes(".");
    return areBothFull && member?.name.toLowerCase() !== node.toLowerCase() ? undefined : member;
  }
}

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
