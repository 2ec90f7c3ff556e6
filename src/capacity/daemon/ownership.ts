// Which members our jobs brought. Pure.
import { shortHostName } from "../../symphony/hosts.js";
import type { Member } from "../model.js";
import type { Request, State } from "./state.js";

/** The members of one listing. */
export class Roster {
  readonly members: Member[];
  readonly #byName: Map<string, Member>;
  readonly #byShortName = new Map<string, Member | undefined>();

  constructor(members: Member[]) {
    this.members = members;
    this.#byName = new Map(members.map((member) => [member.name, member]));
    for (const member of members) {
      const short = shortHostName(member.name);
      this.#byShortName.set(short, this.#byShortName.has(short) ? undefined : member);
    }
  }

  named(name: string | undefined): Member | undefined {
    return name === undefined ? undefined : this.#byName.get(name);
  }

  /** Named like the request, or else like its job's node. One system may know that by its full name. */
  candidateFor({ name, node }: Pick<Request, "name"> & Partial<Request>): Member | undefined {
    const exact = this.named(name) ?? this.named(node);
    if (exact || node === undefined) return exact;
    const member = this.#byShortName.get(shortHostName(node));
    const areBothFull = node.includes(".") && member?.name.includes(".");
    return areBothFull && member?.name.toLowerCase() !== node.toLowerCase() ? undefined : member;
  }
}

/** Whether its job may be running on a node that we cannot name. */
function mayBeAnywhere({ state, node }: Request): boolean {
  return state === "unconfirmed" || (state === "starting" && node === undefined);
}

/** The roster must have been listed before the requests were inspected, so that no job is newer than its host. */
export function sortOutMembers(
  roster: Roster,
  { requests, otherHosts, ownHosts }: State,
): Pick<State, "otherHosts" | "ownHosts"> {
  const [others, own] = [new Set(otherHosts), new Set(ownHosts)];
  const claimed = new Set(requests.map(({ host }) => host));
  const candidates = new Set(requests.map((request) => roster.candidateFor(request)?.name));
  const isCertain = !requests.some(mayBeAnywhere);
  const isOther = ({ name, state }: Member): boolean =>
    others.has(name) || (isCertain && state !== "unavailable" && !own.has(name) && !candidates.has(name));
  return {
    otherHosts: roster.members.filter(isOther).map(({ name }) => name),
    ownHosts: [...own].filter((name) => claimed.has(name) || (roster.named(name) && !others.has(name))),
  };
}
