// Drives the drain machine against a cluster, for both the daemon and the HostFactory requestor.
import type { Log } from "../../support/log.js";
import { type ClusterMember, type ClusterMembership, isBusy } from "../model.js";
import { FAILURE_OF } from "../planner/history.js";
import type { Decision, FleetHost, PlannerMemory, TypeEvent } from "../planner/types.js";
import { dueBeforeWalltime, type Lifetime, type RoundTiming, remember, whyReclaim } from "./emptying.js";
import { type Change, type Facts, type HostDecision, mayGo, observe, whyGo } from "./machine.js";
import { MemberList } from "./members.js";
import { enter, isClosed, type Life, type LifeState, stateForPlanner } from "./states.js";

/** What differs between the daemon and the requestor. */
export interface FleetOwner<Host extends Life> {
  membership: ClusterMembership;
  store: { state: { memory: PlannerMemory }; save(): void };
  hosts(): Host[];
  /** As the planner and the log know it. */
  nameOf(host: Host): string;
  find(host: Host, listing: MemberList): ClusterMember | undefined;
  lifetimeOf(host: Host): Lifetime;
  timing(): RoundTiming;
  /** Counts toward its type's back-off, or clears that. */
  record(host: Host, outcome: TypeEvent["outcome"]): void;
  /** Gives back a host that is empty, which leaves it `ending`. False if it must be tried again. */
  giveBack(host: Host, reason: string, signal: AbortSignal): Promise<boolean>;
  /** `topic` is the same for as long as the message is no news. */
  say(level: keyof Log, topic: string, host: Host, text: string): void;
  /** Logs a failure, and returns false for it. `what` completes "Cannot ...". */
  attempt(what: string, work: () => Promise<unknown>): Promise<boolean>;
}

type Action = "close" | "reclaim" | "dismiss" | "open" | "remove";

/** Follows borrowed hosts in the cluster that they join, and closes, empties and reopens them. */
export class Fleet<Host extends Life> {
  /** The latest. */
  listing = new MemberList([]);
  readonly #owner: FleetOwner<Host>;

  constructor(owner: FleetOwner<Host>) {
    this.#owner = owner;
  }

  /** Rejects if the query fails. */
  async list(signal: AbortSignal): Promise<void> {
    this.listing = new MemberList(await this.#owner.membership.list(signal));
  }

  memberOf(host: Host): ClusterMember | undefined {
    const member = this.#owner.find(host, this.listing);
    const isOnlyNoted = this.#owner.membership.cannotClose && (isClosed(host) || host.state === "ending");
    return member?.state === "open" && isOnlyNoted ? { ...member, state: "closed" } : member;
  }

  /** All but its type and size. */
  forPlanner(host: Host): FleetHost {
    const { usedCores = 0, usedGpus } = this.memberOf(host) ?? {};
    const { nameOf, lifetimeOf } = this.#owner;
    const state = stateForPlanner(host);
    return { name: nameOf(host), state, since: host.since, ...lifetimeOf(host), usedCores, usedGpus };
  }

  /** The open members that count as capacity, and that are not ours. */
  statics(isStatic: (name: string) => boolean): FleetHost[] {
    const ours = new Set(this.#owner.hosts().map((host) => this.memberOf(host)?.name));
    return this.listing.members
      .filter(({ name, state }) => state === "open" && isStatic(name) && !ours.has(name))
      .map(({ name, cores, usedCores }) => ({ name, cores, usedCores, static: true, state: "ready" }));
  }

  /** Brings each host up to date with the listing. It asks nothing of any system. */
  observe(): void {
    for (const host of this.#owner.hosts()) {
      const change = observe(host, this.#factsOf(host));
      if (!change) continue;
      this.#enter(host, change.to);
      this.#report(host, change);
    }
  }

  /** For a host that has joined closed, where the close is known to have been ours. */
  adoptClosed(host: Host): void {
    this.#enter(host, "draining");
    this.#report(host, { cause: "joined", to: "draining" });
  }

  /** Closes the hosts that are still `closing`, as after a crash, and looks again. False if that look failed. */
  async finishClosing(signal: AbortSignal): Promise<boolean> {
    const open = this.#owner.hosts().filter(({ state }) => state === "closing");
    for (const host of open) await this.#close(host, signal);
    return open.length === 0 || this.#lookAgain(signal);
  }

  /** Follows the planner's decisions about hosts, and takes one step with each host that is to go. */
  async advance(decisions: Decision[], signal: AbortSignal): Promise<void> {
    const { hosts, nameOf } = this.#owner;
    const decided = new Map(decisions.flatMap((each) => ("host" in each ? [[each.host, each]] : [])));
    const going = new Map<Host, string>();
    let hasEmptied = false;
    for (const host of hosts()) {
      const decision = decided.get(nameOf(host));
      if (decision?.action === "reopen") await this.#reopen(host, decision.reason, signal);
      const reason = whyGo(host, this.#factsOf(host), decision);
      if (reason === undefined) continue;
      const wasOpen = host.state === "ready";
      if (wasOpen) {
        this.#say("info", "close", host, (name) => `Closing ${name}. ${reason}`);
        await this.#close(host, signal);
      } else going.set(host, reason);
      // It cannot be undone, so it waits for the round in which the host might have been reopened.
      if (!wasOpen && (await this.#dismiss(host, reason, signal))) hasEmptied = true;
      if (isClosed(host) && (await this.#empty(host, signal))) {
        hasEmptied = true;
        going.set(host, reason);
      }
    }
    // A task may have landed since the listing.
    const isCurrent = !hasEmptied || (await this.#lookAgain(signal));
    for (const [host, reason] of going)
      if (isCurrent || !isClosed(host)) await this.#letGo(host, reason, decided.get(nameOf(host)), signal);
  }

  /** Reclaims hosts near their walltime when listing fails. It skips those past it, which may be someone else's. */
  async reclaimUnseen(memberName: (host: Host) => string | undefined, signal: AbortSignal): Promise<void> {
    const { membership, hosts, lifetimeOf, timing } = this.#owner;
    for (const host of membership.reclaim ? hosts() : []) {
      const due = dueBeforeWalltime(lifetimeOf(host), timing());
      const hasJoined = host.state === "ready" || isClosed(host);
      if (!hasJoined || !due?.reclaim || due.left === 0 || host.drain?.reclaimedAt !== undefined) continue;
      if (host.state === "ready") this.#enter(host, "closing");
      if (await this.#reclaim(host, memberName(host), `Its walltime ends in ${due.left} s.`, signal))
        host.drain = { reclaimedAt: timing().now };
    }
  }

  /** False if it failed, which has been logged. */
  async change(action: Action, member: string | undefined, signal: AbortSignal): Promise<boolean> {
    const { attempt, membership } = this.#owner;
    return (
      member !== undefined && attempt(`${action} ${member}`, async () => membership[action]?.(member, signal))
    );
  }

  #factsOf(host: Host): Facts {
    const { nameOf, lifetimeOf, timing, membership } = this.#owner;
    return {
      name: nameOf(host),
      member: this.memberOf(host),
      lifetime: lifetimeOf(host),
      timing: timing(),
      needsReclaim: membership.reclaim !== undefined,
    };
  }

  #report(host: Host, change: Change): void {
    const { record, store, nameOf } = this.#owner;
    const { cause, to } = change;
    const member = this.memberOf(host)?.name;
    const say = (level: keyof Log, text: string): void =>
      this.#say(level, cause, host, (name) => `${name} ${text}`);
    if (cause === "joined") {
      record(host, "started");
      say("info", `has joined${member === nameOf(host) ? "" : ` as ${member}`}.`);
    } else if (cause === "silent") say(host.leaving ? "debug" : "warn", "has stopped answering.");
    else if (cause === "overruled") {
      host.leaving ??= change.reason;
      say("warn", `is open, but cannot stay, so it is closed again. ${change.reason}`);
    } else if (cause === "reopened") {
      // Otherwise it would be closed again at once, for the time that it had been idle before.
      const { memory } = store.state;
      memory.neededAt = memory.neededAt.filter(([name]) => name !== nameOf(host));
      say("info", "has been reopened by somebody else. It is back in use, and its idle time starts again.");
    }
    if (to === "withdrawn")
      say("info", "has been closed by somebody else. It goes once it is empty, unless they reopen it.");
  }

  async #close(host: Host, signal: AbortSignal): Promise<void> {
    this.#enter(host, "closing");
    host.drain = undefined;
    this.#owner.store.save();
    if (await this.change("close", this.memberOf(host)?.name, signal)) this.#enter(host, "draining");
  }

  async #reopen(host: Host, reason: string, signal: AbortSignal): Promise<void> {
    this.#say("info", "reopen", host, (name) => `Reopening ${name}. ${reason}`);
    if (await this.change("open", this.memberOf(host)?.name, signal)) this.#enter(host, "ready");
  }

  /** Returns whether it did. It is repeated each round, for any worker that has joined since. */
  async #dismiss(host: Host, reason: string, signal: AbortSignal): Promise<boolean> {
    const { membership, store } = this.#owner;
    const member = this.memberOf(host);
    if (!membership.dismiss || !member || !isClosed(host)) return false;
    host.leaving ??= reason;
    store.save();
    this.#say("info", "dismiss", host, (name) => `Telling ${name} to start no more tasks. ${reason}`);
    return this.change("dismiss", member.name, signal);
  }

  /** Takes a step toward emptying a closed host that would otherwise go on taking work. Returns whether it did. */
  async #empty(host: Host, signal: AbortSignal): Promise<boolean> {
    const { member, lifetime, timing, needsReclaim } = this.#factsOf(host);
    if (!member || !needsReclaim) return false;
    if (this.#owner.membership.reclaimsOnlyAtWalltime && !dueBeforeWalltime(lifetime, timing)?.reclaim)
      return false;
    // Unless it was listed as closed, it is only now being closed.
    const before = (member.state === "closed" && host.drain) || {};
    const reason = whyReclaim(before, member, lifetime, timing);
    const drain = remember(before, member, timing.now);
    host.drain = drain;
    if (reason === undefined || !(await this.#reclaim(host, member.name, reason, signal))) return false;
    drain.reclaimedAt ??= timing.now;
    return true;
  }

  #reclaim(host: Host, member: string | undefined, reason: string, signal: AbortSignal): Promise<boolean> {
    this.#owner.store.save();
    this.#say("info", "reclaim", host, (name) => `Reclaiming the slots of ${name}. ${reason}`);
    return this.change("reclaim", member, signal);
  }

  async #letGo(
    host: Host,
    reason: string,
    decision: HostDecision | undefined,
    signal: AbortSignal,
  ): Promise<void> {
    const { giveBack, record } = this.#owner;
    const facts = this.#factsOf(host);
    if (mayGo(host, facts)) {
      const failure = decision?.action === "release" && FAILURE_OF[decision.cause];
      if ((await giveBack(host, reason, signal)) && failure) record(host, failure);
    } else if (host.state === "unconfirmed")
      this.#say("info", "await", host, (name) => `Waiting to learn whether ${name} has a job.`);
    else if (isBusy(facts.member) || (facts.needsReclaim && !facts.member?.tasks))
      this.#say("info", "await", host, (name) => `Waiting for the work on ${name} to end.`);
  }

  #lookAgain(signal: AbortSignal): Promise<boolean> {
    return this.#owner.attempt("list the hosts", () => this.list(signal));
  }

  #enter(host: Host, state: LifeState): void {
    enter(host, state, this.#owner.timing().now);
  }

  #say(level: keyof Log, topic: string, host: Host, text: (name: string) => string): void {
    const name = this.#owner.nameOf(host);
    this.#owner.say(level, `${topic} ${name}`, host, text(name));
  }
}
