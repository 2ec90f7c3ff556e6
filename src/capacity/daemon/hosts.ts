// The hosts that our jobs bring: seeing them join, and draining them before they go back.
import { type Clock, drainHosts, dueBeforeWalltime, type Lifetime } from "../drain.js";
import { isDrained, type Member, type Membership } from "../model.js";
import type { Notices } from "./notices.js";
import { Roster, sortOutMembers } from "./ownership.js";
import type { Requests } from "./requests.js";
import type { Request, State } from "./state.js";
import type { Store } from "./store.js";

export interface HostSettings {
  requests: Requests;
  membership: Membership;
  store: Store<State>;
  notices: Notices;
  isStatic(member: string): boolean;
}

function lifetimeOf({ startedAt, type }: Request): Lifetime {
  return { startedAt, walltimeSeconds: type.walltimeSeconds };
}

/** Follows the hosts of our jobs, and closes, empties and removes them. */
export class Hosts {
  readonly #settings: HostSettings;
  readonly #state: State;
  /** The latest listing. */
  #roster = new Roster([]);
  /** Some systems go on listing a host that has been removed. */
  #swept = new Set<string>();

  constructor(settings: HostSettings) {
    this.#settings = settings;
    this.#state = settings.store.state;
    settings.requests.onEnd = ({ request }) => {
      // It may have joined and ended between two looks.
      const member = request.host === undefined ? this.#roster.candidateFor(request) : undefined;
      if (member && member.state !== "unavailable" && !settings.isStatic(member.name))
        this.#state.ownHosts.push(member.name);
    };
  }

  get members(): Member[] {
    return this.#roster.members;
  }

  memberOf({ host }: Request): Member | undefined {
    return this.#roster.named(host);
  }

  async list(signal: AbortSignal): Promise<boolean> {
    const { notices, membership } = this.#settings;
    const listed = await notices.ask("list the hosts", () => membership.list(signal));
    if (listed) this.#roster = new Roster(listed.value);
    return listed !== undefined;
  }

  /** Brings each request up to date with the listing. It asks nothing of any system. */
  recognise(): void {
    const { requests, notices, isStatic } = this.#settings;
    const others = new Set(this.#state.otherHosts);
    const claimed = new Set(requests.live.map(({ host }) => host));
    for (const request of requests.live) {
      const member = request.state === "starting" ? this.#roster.candidateFor(request) : undefined;
      if (!member || member.state === "unavailable") this.#follow(request);
      else if (
        member.name !== request.name &&
        (others.has(member.name) || isStatic(member.name) || claimed.has(member.name))
      ) {
        const text = `${request.name} runs on ${member.name}, which was a host already, so it adds none. Ask the batch system for whole nodes that are not hosts.`;
        notices.say("warn", `taken ${request.name}`, text);
      } else {
        claimed.add(member.name);
        others.delete(member.name);
        this.#claim(request, member);
      }
    }
    Object.assign(this.#state, sortOutMembers(this.#roster, { ...this.#state, otherHosts: [...others] }));
  }

  /** Closes any host that is draining and still open, as after a crash, and then looks again. */
  async closeStragglers(signal: AbortSignal): Promise<boolean> {
    const open = this.#settings.requests.live.filter(
      (request) => request.state === "draining" && this.memberOf(request)?.state === "open",
    );
    if (open.length === 0) return true;
    this.#settings.store.save();
    for (const request of open) await this.#change("close", request.host, signal);
    return this.list(signal);
  }

  /** Saved first, so that after a crash it is known who closed the host. */
  async close(request: Request, signal: AbortSignal): Promise<void> {
    this.#settings.requests.enter(request, "draining");
    this.#settings.store.save();
    await this.#change("close", request.host, signal);
  }

  async reopen(request: Request, signal: AbortSignal): Promise<void> {
    if (await this.#change("open", request.host, signal)) this.#settings.requests.enter(request, "ready");
  }

  /** Whether it is closed on a system that goes on giving it work, so that only `drain` can say when it may go. */
  needsReclaim(request: Request): boolean {
    const { state = "unavailable" } = this.memberOf(request) ?? {};
    const canReclaim = this.#settings.membership.reclaim !== undefined;
    return canReclaim && request.state === "draining" && state !== "unavailable";
  }

  /** Returns those that may now go. */
  drain(leaving: Request[], clock: Clock, signal: AbortSignal): Promise<Request[]> {
    return drainHosts(leaving, {
      clock,
      lifetimeOf,
      memberOf: (request) => this.memberOf(request),
      reclaim: (request, reason) => this.#reclaim(request, reason, signal),
      lookAgain: () => this.list(signal),
    });
  }

  /** For when nothing can be listed, since walltimes end all the same. After one, the node may be somebody else's. */
  async reclaimUnseen(clock: Clock, signal: AbortSignal): Promise<void> {
    const { requests, membership } = this.#settings;
    for (const request of membership.reclaim ? requests.live : []) {
      const due = dueBeforeWalltime(lifetimeOf(request), clock);
      const hasJoined = request.state === "ready" || request.state === "draining";
      if (!hasJoined || !due?.reclaim || due.left === 0 || request.drain?.reclaimedAt !== undefined) continue;
      requests.enter(request, "draining");
      if (await this.#reclaim(request, `Its walltime ends in ${due.left} s.`, signal))
        request.drain = { reclaimedAt: clock.now };
    }
  }

  isDrained(request: Request): boolean {
    return isDrained(this.memberOf(request));
  }

  /** Removes and cancels all that are ending. A host that cannot be removed is closed, so its job goes all the same. */
  async finishReleases(signal: AbortSignal): Promise<void> {
    const { requests, notices, store } = this.#settings;
    store.save();
    for (const request of requests.live.filter(({ state }) => state === "ending")) {
      if (this.memberOf(request)) await this.#change("remove", request.host, signal);
      await notices.attempt(`cancel the job of ${request.name}`, () => requests.cancel(request, signal));
    }
  }

  /** Has the members forgotten that our jobs have left behind. */
  async sweep(signal: AbortSignal): Promise<void> {
    const expected = new Set(
      this.#settings.requests.live.map((each) => this.#roster.candidateFor(each)?.name),
    );
    const swept = new Set<string>();
    for (const name of this.#state.ownHosts) {
      if (this.#roster.named(name)?.state !== "unavailable" || expected.has(name)) continue;
      if (this.#swept.has(name) || (await this.#change("remove", name, signal))) swept.add(name);
    }
    this.#swept = swept;
  }

  #reclaim(request: Request, reason: string, signal: AbortSignal): Promise<boolean> {
    const { name, host, jobId } = request;
    const { notices, store } = this.#settings;
    store.save();
    const text = `Reclaiming the slots of ${name}. ${reason}`;
    notices.say("info", `reclaim ${name}`, text, { request: name, job: jobId, host });
    return this.#change("reclaim", host, signal);
  }

  #claim(request: Request, member: Member): void {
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

  #follow(request: Request): void {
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
    const { notices, membership } = this.#settings;
    if (host === undefined) return false;
    const done = await notices.attempt(`${action} ${host}`, async () => membership[action]?.(host, signal));
    return done !== undefined;
  }
}
