// The requestor plug-in: our demand drives a site's own providers.
import { messageOf } from "../../errors.js";
import { count, type Log } from "../../support/log.js";
import { matcherOf } from "../../support/patterns.js";
import type { Workload } from "../daemon/assemble.js";
import type { Config } from "../daemon/config.js";
import { MemberList } from "../daemon/ownership.js";
import type { StateStore } from "../daemon/store.js";
import { drainHosts, type Lifetime } from "../drain.js";
import { type ClusterMember, type Demand, isBusy, isDrained } from "../model.js";
import { dueToRetire } from "../planner/deadlines.js";
import { FAILURE_OF, recordEvent } from "../planner/history.js";
import { plan } from "../planner/plan.js";
import type { OfferedType } from "../planner/policy.js";
import type { Decision, FleetHost, TypeEvent } from "../planner/types.js";
import type { RequestorInput } from "./contract.js";
import { hostsToCome, settleOrders } from "./orders.js";
import { type Grant, keyOf, type RequestorState } from "./requestor-state.js";
import { type HostFactoryTemplate, nearestType, templatesToOrder } from "./templates.js";

export interface RequestorSettings extends Workload {
  config: Config;
  store: StateStore<RequestorState>;
  log: Log;
  now: number;
  signal: AbortSignal;
}

/** Answers one call from HostFactory to the requestor plug-in. */
export class Requestor {
  readonly #settings: RequestorSettings;
  readonly #state: RequestorState;
  readonly #input: RequestorInput;
  readonly #isStatic: (name: string) => boolean;
  readonly #types = new Map<Grant, OfferedType>();
  #listing = new MemberList([]);

  constructor(settings: RequestorSettings, input: RequestorInput) {
    this.#settings = settings;
    this.#state = settings.store.state;
    this.#input = input;
    this.#isStatic = matcherOf(settings.config.staticHosts);
  }

  /** Asks only for hosts beyond those that are granted, under way, or asked for and not yet shown. */
  async getDemandRequests(): Promise<{ demand_hosts: (HostFactoryTemplate & { ninstances: number })[] }> {
    const { config, store, log, now } = this.#settings;
    const templates = templatesToOrder(config);
    const demand = await this.#look();
    for (const type of settleOrders(this.#state, this.#input, config, now)) {
      log.warn(
        { type },
        `HostFactory has not granted all the ${type} hosts that were asked for. See its log.`,
      );
      this.#record(type, "no-capacity");
    }
    const launches = this.#plan(demand).filter((decision) => decision.action === "launch");
    for (const decision of launches) {
      const { type, count: hosts, reason } = decision;
      log.info(decision, `Asking for ${count(hosts, "host")} of type ${type}. ${reason}`);
      this.#state.ordered = this.#state.ordered.concat(
        Array.from({ length: hosts }, () => ({ type, at: now })),
      );
    }
    store.save();
    return {
      demand_hosts: launches.map((each) => ({
        ...(templates.get(each.type) as HostFactoryTemplate),
        ninstances: each.count,
      })),
    };
  }

  /** One call closes a host. A later one names it, once it has been seen closed and idle, and has been removed. */
  async getReturnRequests(): Promise<{ return_hosts: { hostname: string }[] }> {
    const demand = await this.#look();
    const grants = new Map(this.#state.grants.map((grant) => [grant.hostname, grant]));
    const released = new Map<string, string>();
    for (const decision of this.#plan(demand)) {
      if ("host" in decision) await this.#follow(decision, grants.get(decision.host) as Grant);
      if (decision.action === "release") released.set(decision.host, decision.reason);
    }
    await this.#drain(released);
    this.#settings.store.save();
    // A host is named for as long as it is listed, in case an answer was lost.
    const ending = this.#state.grants.filter(({ state }) => state === "ending");
    return { return_hosts: ending.map(({ hostname }) => ({ hostname })) };
  }

  async #look(): Promise<Demand> {
    const { demand: source, membership, signal } = this.#settings;
    // The demand comes first: work that starts meanwhile then shows as a busy host, and keeps it.
    const demand = await source.read(signal);
    this.#listing = new MemberList(await membership.list(signal));
    this.#updateGrants();
    // As after a crash, or a close that failed.
    const open = this.#state.grants.filter(
      (each) => each.state === "draining" && this.#memberOf(each)?.state === "open",
    );
    for (const grant of open) await this.#change("close", grant);
    if (open.length > 0) this.#listing = new MemberList(await membership.list(signal));
    return demand;
  }

  #memberOf({ hostname }: Grant): ClusterMember | undefined {
    return this.#listing.candidateFor({ name: hostname, node: hostname });
  }

  #typeOf(grant: Grant): OfferedType {
    return this.#types.get(grant) as OfferedType;
  }

  #lifetimeOf(grant: Grant): Lifetime {
    return {
      startedAt: grant.launchtime || grant.listedAt,
      walltimeSeconds: this.#typeOf(grant).walltimeSeconds,
    };
  }

  #updateGrants(): void {
    const { config, now } = this.#settings;
    const known = new Map(this.#state.grants.map((grant) => [keyOf(grant), grant]));
    const listed = new Map(this.#input.allocated_hosts?.map((host) => [host.hostname, host]));
    this.#state.grants = [];
    for (const host of listed.values()) {
      const { hostname, launchtime } = host;
      const grant: Grant = known.get(keyOf(host)) ?? {
        hostname,
        launchtime: launchtime ?? undefined,
        state: "starting",
        since: now,
      };
      if (this.#isStatic(hostname) || this.#isStatic(this.#memberOf(grant)?.name ?? hostname)) continue;
      grant.listedAt ??= grant.since;
      this.#state.grants.push(grant);
      this.#types.set(grant, nearestType(config.hostTypes, host));
      this.#observe(grant);
    }
  }

  #observe(grant: Grant): void {
    const member = this.#memberOf(grant);
    if (!member || member.state === "unavailable") {
      if (grant.state === "ready" || grant.state === "draining") this.#enter(grant, "unavailable");
    } else if (grant.state === "ending") {
      if (isBusy(member)) this.#enter(grant, "draining");
    } else if (grant.state !== "draining" || (grant.foundClosed && member.state === "open")) {
      if (grant.state === "starting") this.#record(this.#typeOf(grant).name, "started");
      grant.foundClosed = member.state === "closed";
      this.#enter(grant, grant.foundClosed ? "draining" : "ready");
    }
  }

  #plan(demand: Demand): Decision[] {
    const { config, now, log } = this.#settings;
    const { grants, history, memory } = this.#state;
    const granted = grants.map((grant): FleetHost => {
      const { hostname: name, state, since, foundClosed } = grant;
      const { usedCores = 0, usedGpus } = this.#memberOf(grant) ?? {};
      const seen = foundClosed && state === "draining" ? "ending" : state;
      return {
        name,
        type: this.#typeOf(grant).name,
        state: seen,
        since,
        ...this.#lifetimeOf(grant),
        usedCores,
        usedGpus,
      };
    });
    const statics = this.#listing.members
      .filter(({ name, state }) => state === "open" && this.#isStatic(name))
      .map(
        ({ name, cores, usedCores }): FleetHost => ({ name, cores, usedCores, static: true, state: "ready" }),
      );
    const { hostTypes, policy } = config;
    const planned = plan({
      now,
      hostTypes,
      policy,
      hosts: [...granted, ...hostsToCome(this.#state), ...statics],
      demand,
      history,
      memory,
    });
    this.#state.memory = planned.memory;
    for (const decision of planned.decisions)
      if (decision.action === "hold") log.debug(decision, decision.reason);
    for (const { id, reason } of planned.unplaceable)
      log.debug({ id }, `No host is asked for ${id}. ${reason}`);
    return planned.decisions;
  }

  async #follow(decision: Extract<Decision, { host: string }>, grant: Grant): Promise<void> {
    const { log, store } = this.#settings;
    if (decision.action === "reopen") {
      log.info(decision, `Reopening ${grant.hostname}. ${decision.reason}`);
      if (await this.#change("open", grant)) this.#enter(grant, "ready");
    } else if (grant.state === "ready") {
      log.info(decision, `Closing ${grant.hostname}. ${decision.reason}`);
      // Saved first, so that after a crash it is known who closed the host.
      this.#enter(grant, "draining");
      store.save();
      await this.#change("close", grant);
    } else if (
      decision.action === "release" &&
      grant.state !== "draining" &&
      isDrained(this.#memberOf(grant))
    ) {
      const failure = FAILURE_OF[decision.cause];
      if ((await this.#giveBack(grant, decision.reason)) && failure)
        this.#record(this.#typeOf(grant).name, failure);
    }
  }

  /** Moves on each closed host that is to go. `released` has the planner's reasons, by host. */
  async #drain(released: Map<string, string>): Promise<void> {
    const { config, membership, signal, log, now } = this.#settings;
    const { policy, intervalSeconds } = config;
    const reasons = new Map<Grant, string>();
    for (const grant of this.#state.grants.filter(({ state }) => state === "draining")) {
      const { startedAt, walltimeSeconds } = this.#lifetimeOf(grant);
      const left = dueToRetire({ name: grant.hostname, startedAt }, walltimeSeconds, policy, now);
      const retiring = left === undefined ? undefined : `Its walltime ends in ${left} s.`;
      const reason = grant.foundClosed ? "It was found closed." : (released.get(grant.hostname) ?? retiring);
      if (reason) reasons.set(grant, reason);
    }
    const leaving = [...reasons.keys()];
    const drained = !membership.reclaim
      ? leaving.filter((grant) => isDrained(this.#memberOf(grant)))
      : await drainHosts(leaving, {
          timing: { now, intervalSeconds, policy },
          memberOf: (grant) => this.#memberOf(grant),
          lifetimeOf: (grant) => this.#lifetimeOf(grant),
          reclaim: (grant, reason) => {
            log.info({ host: grant.hostname }, `Reclaiming the slots of ${grant.hostname}. ${reason}`);
            return this.#change("reclaim", grant);
          },
          lookAgain: () => this.#lookAgain(signal),
        });
    for (const grant of drained) await this.#giveBack(grant, reasons.get(grant) as string);
  }

  /** A failure must not lose the answer, which may name other hosts. */
  async #lookAgain(signal: AbortSignal): Promise<boolean> {
    const { membership, log } = this.#settings;
    try {
      this.#listing = new MemberList(await membership.list(signal));
      return true;
    } catch (error) {
      log.warn(`Cannot list the hosts again: ${messageOf(error)}`);
      return false;
    }
  }

  async #giveBack(grant: Grant, reason: string): Promise<boolean> {
    if (this.#memberOf(grant) && !(await this.#change("remove", grant))) return false;
    this.#settings.log.info({ host: grant.hostname }, `Returning ${grant.hostname}. ${reason}`);
    this.#enter(grant, "ending");
    this.#settings.store.save();
    return true;
  }

  /** One host that fails is tried again in the next call, and does not hold up the others. */
  async #change(action: "close" | "reclaim" | "open" | "remove", grant: Grant): Promise<boolean> {
    const { membership, signal, log } = this.#settings;
    const name = this.#memberOf(grant)?.name;
    if (name === undefined || signal.aborted) return false;
    try {
      await membership[action]?.(name, signal);
      return true;
    } catch (error) {
      log.warn({ host: name }, `Cannot ${action} ${name}: ${messageOf(error)}`);
      return false;
    }
  }

  #enter(grant: Grant, state: Grant["state"]): void {
    if (grant.state !== state) Object.assign(grant, { state, since: this.#settings.now, drain: undefined });
  }

  #record(type: string, outcome: TypeEvent["outcome"]): void {
    const { config, now } = this.#settings;
    this.#state.history = recordEvent(this.#state.history, { type, outcome, at: now }, config.policy);
  }
}
