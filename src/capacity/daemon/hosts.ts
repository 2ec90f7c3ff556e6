// The hosts that our jobs bring: telling them from other members, and giving their jobs back.
import type { RoundTiming } from "../fleet/emptying.js";
import { Fleet } from "../fleet/fleet.js";
import type { ClusterMember, ClusterMembership } from "../model.js";
import { sortOutMembers } from "./ownership.js";
import type { Requests } from "./requests.js";
import type { RoundLog } from "./round-log.js";
import type { DaemonState, TrackedRequest } from "./state.js";
import type { StateStore } from "./store.js";

export interface BorrowedHostsSettings {
  requests: Requests;
  membership: ClusterMembership;
  store: StateStore<DaemonState>;
  roundLog: RoundLog;
  isStatic(member: string): boolean;
  timing(): RoundTiming;
}

/** Matches our jobs with the members that they bring. Its `fleet` closes and empties those. */
export class BorrowedHosts {
  readonly fleet: Fleet<TrackedRequest>;
  readonly #settings: BorrowedHostsSettings;
  readonly #state: DaemonState;
  /** Some systems go on listing a host that has been removed. */
  #removed = new Set<string>();

  constructor(settings: BorrowedHostsSettings) {
    const { requests, roundLog, membership, store, timing } = settings;
    this.#settings = settings;
    this.#state = store.state;
    this.fleet = new Fleet<TrackedRequest>({
      membership,
      store,
      timing,
      hosts: () => requests.live,
      nameOf: ({ name }) => name,
      find: ({ host }, listing) => listing.named(host),
      lifetimeOf: ({ startedAt, type }) => ({ startedAt, walltimeSeconds: type.walltimeSeconds }),
      record: (request, outcome) => requests.record(request, outcome),
      giveBack: async (request, reason) => {
        this.release(request, reason);
        return true;
      },
      say: (level, topic, { name, jobId, host }, text) =>
        roundLog.say(level, topic, text, { request: name, job: jobId, host }),
      attempt: async (what, work) => (await roundLog.attempt(what, work)) !== undefined,
    });
    settings.requests.onEnd = ({ request }) => {
      // It may have joined and ended between two looks.
      const member = request.host === undefined ? this.fleet.listing.candidateFor(request) : undefined;
      if (member && member.state !== "unavailable" && !settings.isStatic(member.name))
        this.#state.ownHosts.push(member.name);
    };
  }

  async list(signal: AbortSignal): Promise<boolean> {
    return (await this.#settings.roundLog.ask("list the hosts", () => this.fleet.list(signal))) !== undefined;
  }

  /** Brings each request up to date with the listing. It asks nothing of any system. */
  recognise(): void {
    const { requests, roundLog, isStatic } = this.#settings;
    const { listing } = this.fleet;
    const others = new Set(this.#state.otherHosts);
    const claimed = new Set(requests.live.map(({ host }) => host));
    for (const request of requests.live) {
      const member = request.state === "starting" ? listing.candidateFor(request) : undefined;
      if (!member || member.state === "unavailable") continue;
      if (
        member.name !== request.name &&
        (others.has(member.name) || isStatic(member.name) || claimed.has(member.name))
      ) {
        const text = `${request.name} runs on ${member.name}, which was a host already, so it adds none. Ask the batch system for whole nodes that are not hosts.`;
        roundLog.say("warn", `taken ${request.name}`, text);
      } else {
        claimed.add(member.name);
        others.delete(member.name);
        this.#claim(request, member);
      }
    }
    this.fleet.observe();
    Object.assign(this.#state, sortOutMembers(listing, { ...this.#state, otherHosts: [...others] }));
  }

  /** `finishReleases` then does the work. */
  release(request: TrackedRequest, reason: string): void {
    const { requests } = this.#settings;
    requests.say("info", request, `Releasing ${request.name}. ${reason}`);
    requests.enter(request, "ending");
  }

  /** Removes and cancels all that are ending. A host that cannot be removed is closed, so its job goes all the same. */
  async finishReleases(signal: AbortSignal): Promise<void> {
    const { requests, roundLog, store } = this.#settings;
    store.save();
    for (const request of requests.live.filter(({ state }) => state === "ending")) {
      await this.fleet.change("remove", this.fleet.memberOf(request)?.name, signal);
      await roundLog.attempt(`cancel the job of ${request.name}`, () => requests.cancel(request, signal));
    }
  }

  /** Removes the members that our ended jobs have left behind. */
  async removeLeftovers(signal: AbortSignal): Promise<void> {
    const expected = new Set(
      this.#settings.requests.live.map((each) => this.fleet.listing.candidateFor(each)?.name),
    );
    const removed = new Set<string>();
    for (const name of this.#state.ownHosts) {
      if (this.fleet.listing.named(name)?.state !== "unavailable" || expected.has(name)) continue;
      if (this.#removed.has(name) || (await this.fleet.change("remove", name, signal))) removed.add(name);
    }
    this.#removed = removed;
  }

  #claim(request: TrackedRequest, member: ClusterMember): void {
    request.host = member.name;
    // It may still be closed from when an earlier job of ours had its node. If it is needed, it is reopened.
    const wasOurs = member.state === "closed" && this.#state.ownHosts.includes(member.name);
    this.#state.ownHosts.push(member.name);
    if (wasOurs) this.fleet.adoptClosed(request);
  }
}
