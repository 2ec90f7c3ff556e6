import { shortHostName } from "../../symphony/hosts.js";
import type { ClusterMember } from "../model.js";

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
  candidateFor({ name, node }: { name: string; node?: string | undefined }): ClusterMember | undefined {
    const exact = this.named(name) ?? this.named(node);
    if (exact || node === undefined) return exact;
    const member = this.#byShortName.get(shortHostName(node));
    const areBothFull = node.includes(".") && member?.name.includes(".");
    return areBothFull && member?.name.toLowerCase() !== node.toLowerCase() ? undefined : member;
  }
}
