// The requestor plug-in: our demand drives a site's own providers.
import { messageOf } from "../../errors.js";
import { count, type Log } from "../../support/log.js";
import { matcherOf } from "../../support/patterns.js";
import type { Workload } from "../daemon/assemble.js";
import type { Config } from "../daemon/config.js";
import type { StateStore } from "../daemon/store.js";
import { Fleet } from "../fleet/fleet.js";
import { enter } from "../fleet/states.js";
import type { Demand } from "../model.js";
import { recordEvent } from "../planner/history.js";
import { plan } from "../planner/plan.js";
import type { OfferedType } from "../planner/policy.js";
import type { Decision, TypeEvent } from "../planner/types.js";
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
  readonly #fleet: Fleet<Grant>;

  constructor(settings: RequestorSettings, input: RequestorInput) {
    this.#settings = settings;
    this.#state = settings.store.state;
    this.#input = input;
    this.#isStatic = matcherOf(settings.config.staticHosts);
    const { config, membership, store, log, now } = settings;
    this.#fleet = new Fleet<Grant>({
      membership,
      store,
      timing: () => ({ now, intervalSeconds: config.intervalSeconds, policy: config.policy }),
      hosts: () => this.#state.grants,
      nameOf: ({ hostname }) => hostname,
      find: ({ hostname }, listing) => listing.candidateFor({ name: hostname, node: hostname }),
      lifetimeOf: (grant) => ({
        startedAt: grant.launchtime || grant.listedAt,
        walltimeSeconds: this.#typeOf(grant).walltimeSeconds,
      }),
      record: (grant, outcome) => this.#record(this.#typeOf(grant).name, outcome),
      giveBack: (grant, reason) => this.#giveBack(grant, reason),
      say: (level, _, { hostname }, text) => log[level]({ host: hostname }, text),
      attempt: (what, work) => this.#attempt(what, work),
    });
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
    await this.#fleet.advance(this.#plan(demand), this.#settings.signal);
    this.#settings.store.save();
    // A host is named for as long as it is listed, in case an answer was lost.
    const ending = this.#state.grants.filter(({ state }) => state === "ending");
    return { return_hosts: ending.map(({ hostname }) => ({ hostname })) };
  }

  async #look(): Promise<Demand> {
    const { demand: source, signal } = this.#settings;
    // The demand comes first: work that starts meanwhile then shows as a busy host, and keeps it.
    const demand = await source.read(signal);
    await this.#fleet.list(signal);
    this.#updateGrants();
    this.#fleet.observe();
    await this.#fleet.finishClosing(signal);
    return demand;
  }

  #typeOf(grant: Grant): OfferedType {
    return this.#types.get(grant) as OfferedType;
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
      if (this.#isStatic(hostname) || this.#isStatic(this.#fleet.memberOf(grant)?.name ?? hostname)) continue;
      grant.listedAt ??= grant.since;
      this.#state.grants.push(grant);
      this.#types.set(grant, nearestType(config.hostTypes, host));
    }
  }

  #plan(demand: Demand): Decision[] {
    const { config, now, log } = this.#settings;
    const { grants, history, memory } = this.#state;
    const granted = grants.map((grant) => ({
      ...this.#fleet.forPlanner(grant),
      type: this.#typeOf(grant).name,
    }));
    const statics = this.#fleet.statics(this.#isStatic);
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

  async #giveBack(grant: Grant, reason: string): Promise<boolean> {
    const { log, store, now, signal } = this.#settings;
    const member = this.#fleet.memberOf(grant);
    if (member && !(await this.#fleet.change("remove", member.name, signal))) return false;
    log.info({ host: grant.hostname }, `Returning ${grant.hostname}. ${reason}`);
    enter(grant, "ending", now);
    store.save();
    return true;
  }

  /** Not even running out of time may lose the answer, which may name other hosts. The next call tries again. */
  async #attempt(what: string, work: () => Promise<unknown>): Promise<boolean> {
    const { signal, log } = this.#settings;
    if (signal.aborted) return false;
    try {
      await work();
      return true;
    } catch (error) {
      log.warn(`Cannot ${what}. ${messageOf(error)}`);
      return false;
    }
  }

  #record(type: string, outcome: TypeEvent["outcome"]): void {
    const { config, now } = this.#settings;
    this.#state.history = recordEvent(this.#state.history, { type, outcome, at: now }, config.policy);
  }
}
