// The hosts that our jobs bring: seeing them join, and draining them before they go back.
import { drainHosts, dueBeforeWalltime, type Lifetime, type RoundTiming } from "../drain.js";
import { type ClusterMember, type ClusterMembership, isDrained } from "../model.js";
import { MemberList, sortOutMembers } from "./ownership.js";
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
}

function lifetimeOf({ startedAt, type }: TrackedRequest): Lifetime {
  return { startedAt, walltimeSeconds: type.walltimeSeconds };
}

/** Follows the hosts of our jobs, and closes, empties and removes them. */
export class BorrowedHosts {
  readonly #settings: BorrowedHostsSettings;
  readonly #state: DaemonState;
  /** The latest listing. */
  #listing = new MemberList([]);
  /** Some systems go on listing a host that has been removed. */
  #removed = new Set<string>();

  constructor(settings: BorrowedHostsSettings) {
    this.#settings = settings;
    this.#state = settings.store.state;
    settings.requests.onEnd = ({ request }) => {
      // It may have joined and ended between two looks.
      const member = request.host === undefined ? this.#listing.candidateFor(request) : undefined;
      if (member && member.state !== "unavailable" && !settings.isStatic(member.name))
        this.#state.ownHosts.push(member.name);
    };
  }

  get members(): ClusterMember[] {
    return this.#listing.members;
  }

  memberOf({ host }: TrackedRequest): ClusterMember | undefined {
    return this.#listing.named(host);
  }

  async list(signal: AbortSignal): Promise<boolean> {
    const { roundLog, membership } = this.#settings;
    const listed = await roundLog.ask("list the hosts", () => membership.list(signal));
    if (listed) this.#listing = new MemberList(listed.value);
    return listed !== undefined;
  }

  /** Brings each request up to date with the listing. It asks nothing of any system. */
  recognise(): void {
    const { requests, roundLog, isStatic } = this.#settings;
    const others = new Set(this.#state.otherHosts);
    const claimed = new Set(requests.live.map(({ host }) => host));
    for (const request of requests.live) {
      const member = request.state === "starting" ? this.#listing.candidateFor(request) : undefined;
      if (!member || member.state === "unavailable") this.#follow(request);
      else if (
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
    Object.assign(this.#state, sortOutMembers(this.#listing, { ...this.#state, otherHosts: [...others] }));
  }

  /** Closes any host that is draining and still open, as after a crash, and then looks again. */
  async closeDraining(signal: AbortSignal): Promise<boolean> {
    const open = this.#settings.requests.live.filter(
      (request) => request.state === "draining" && this.memberOf(request)?.state === "open",
    );
    if (open.length === 0) return true;
    this.#settings.store.save();
    for (const request of open) await this.#change("close", request.host, signal);
    return this.list(signal);
  }

  /** The state is saved first, so that after a crash it is known who closed the host. */
  async close(request: TrackedRequest, signal: AbortSignal): Promise<void> {
    this.#settings.requests.enter(request, "draining");
    this.#settings.store.save();
    await this.#change("close", request.host, signal);
  }

  async reopen(request: TrackedRequest, signal: AbortSignal): Promise<void> {
    if (await this.#change("open", request.host, signal)) this.#settings.requests.enter(request, "ready");
  }

  /** Whether it is closed on a system that goes on giving it work, so that only `drain` can say when it may go. */
  needsReclaim(request: TrackedRequest): boolean {
    const { state = "unavailable" } = this.memberOf(request) ?? {};
    const canReclaim = this.#settings.membership.reclaim !== undefined;
    return canReclaim && request.state === "draining" && state !== "unavailable";
  }

  /** Takes one step in emptying these hosts, and returns those that may now go. */
  drain(leaving: TrackedRequest[], timing: RoundTiming, signal: AbortSignal): Promise<TrackedRequest[]> {
    return drainHosts(leaving, {
      timing,
      lifetimeOf,
      memberOf: (request) => this.memberOf(request),
      reclaim: (request, reason) => this.#reclaim(request, reason, signal),
      lookAgain: () => this.list(signal),
    });
  }

  /** Reclaims hosts near their walltime when listing fails. It skips those past it, which may be someone else's. */
  async reclaimUnseen(timing: RoundTiming, signal: AbortSignal): Promise<void> {
    const { requests, membership } = this.#settings;
    for (const request of membership.reclaim ? requests.live : []) {
      const due = dueBeforeWalltime(lifetimeOf(request), timing);
      const hasJoined = request.state === "ready" || request.state === "draining";
      if (!hasJoined || !due?.reclaim || due.left === 0 || request.drain?.reclaimedAt !== undefined) continue;
      requests.enter(request, "draining");
      if (await this.#reclaim(request, `Its walltime ends in ${due.left} s.`, signal))
        request.drain = { reclaimedAt: timing.now };
    }
  }

  isDrained(request: TrackedRequest): boolean {
    return isDrained(this.memberOf(request));
  }

  /** Removes and cancels all that are ending. A host that cannot be removed is closed, so its job goes all the same. */
  async finishReleases(signal: AbortSignal): Promise<void> {
    const { requests, roundLog, store } = this.#settings;
    store.save();
    for (const request of requests.live.filter(({ state }) => state === "ending")) {
      if (this.memberOf(request)) await this.#change("remove", request.host, signal);
      await roundLog.attempt(`cancel the job of ${request.name}`, () => requests.cancel(request, signal));
    }
  }

  /** Removes the members that our ended jobs have left behind. */
  async removeLeftovers(signal: AbortSignal): Promise<void> {
    const expected = new Set(
      this.#settings.requests.live.map((each) => this.#listing.candidateFor(each)?.name),
    );
    const removed = new Set<string>();
    for (const name of this.#state.ownHosts) {
      if (this.#listing.named(name)?.state !== "unavailable" || expected.has(name)) continue;
      if (this.#removed.has(name) || (await this.#change("remove", name, signal))) removed.add(name);
    }
    this.#removed = removed;
  }

  #reclaim(request: TrackedRequest, reason: string, signal: AbortSignal): Promise<boolean> {
    const { name, host, jobId } = request;
    const { roundLog, store } = this.#settings;
    store.save();
    const text = `Reclaiming the slots of ${name}. ${reason}`;
    roundLog.say("info", `reclaim ${name}`, text, { request: name, job: jobId, host });
    return this.#change("reclaim", host, signal);
  }

  #claim(request: TrackedRequest, member: ClusterMember): void {
    const { requests } = this.#settings;
    request.host = member.name;
    requests.record(request, "started");
    // It may still be closed from when an earlier job of ours had its node. If it is needed, it is reopened.
    const wasOurs = member.state === "closed" && this.#state.ownHosts.includes(member.name);
    this.#state.ownHosts.push(member.name);
    requests.enter(request, wasOurs ? "draining" : "ready");
    requests.say(
      "info",
      request,
      `${request.name} has joined${member.name === request.name ? "" : ` as ${member.name}`}.`,
    );
    this.#follow(request);
  }

  #follow(request: TrackedRequest): void {
    const { requests } = this.#settings;
    if (request.host === undefined || request.state === "ending") return;
    const state = this.memberOf(request)?.state ?? "unavailable";
    if (state === "unavailable") {
      if (request.state !== state) requests.say("warn", request, `${request.host} has stopped answering.`);
      requests.enter(request, state);
    } else if (request.state !== "draining") {
      if (state === "closed") request.leaving ??= "It was found closed.";
      requests.enter(request, state === "closed" ? "draining" : "ready");
    }
  }

  async #change(
    action: "close" | "reclaim" | "open" | "remove",
    host: string | undefined,
    signal: AbortSignal,
  ): Promise<boolean> {
    const { roundLog, membership } = this.#settings;
    if (host === undefined) return false;
    const done = await roundLog.attempt(`${action} ${host}`, async () => membership[action]?.(host, signal));
    return done !== undefined;
  }
}
