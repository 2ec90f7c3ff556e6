import { hasCode, messageOf } from "../../errors.js";
import { count } from "../../support/log.js";
import { matcherOf } from "../../support/patterns.js";
import type { Fleet } from "../fleet/fleet.js";
import type { ClusterMembership, DemandSource } from "../model.js";
import type { Size } from "../planner/backlog.js";
import { usable } from "../planner/fleet.js";
import { plan } from "../planner/plan.js";
import type { OfferedType } from "../planner/policy.js";
import type { Decision, FleetHost } from "../planner/types.js";
import { BorrowedHosts } from "./hosts.js";
import { type RequestSettings, Requests } from "./requests.js";
import { RoundLog } from "./round-log.js";
import type { DaemonState, TrackedRequest } from "./state.js";
import type { StateStore } from "./store.js";

export interface RoundSettings extends RequestSettings {
  hostTypes: OfferedType[];
  /** Names of members that count as capacity, in which `*` stands for any text. */
  staticHosts: string[];
  intervalSeconds: number;
  demand: DemandSource;
  membership: ClusterMembership;
  store: StateStore<DaemonState>;
  dryRun: boolean;
}

/** `round` ends a round. `submissions` ends the submissions that it leaves under way. */
export interface RoundSignals {
  round: AbortSignal;
  submissions: AbortSignal;
}

const MAX_JOBS_LOGGED = 20;
const HANDED_BACK = "Everything is being handed back.";

/** Runs the daemon's rounds. Each reads the demand and the hosts, asks the planner, and acts on its decisions. */
export class Rounds {
  readonly requests: Requests;
  readonly #settings: RoundSettings;
  readonly #roundLog: RoundLog;
  readonly #hosts: BorrowedHosts;
  readonly #fleet: Fleet<TrackedRequest>;
  readonly #isStatic: (name: string) => boolean;

  constructor(settings: RoundSettings) {
    this.#settings = settings;
    this.#roundLog = new RoundLog(settings.log);
    this.#isStatic = matcherOf(settings.staticHosts);
    this.requests = new Requests(settings);
    this.#hosts = new BorrowedHosts({
      ...settings,
      requests: this.requests,
      roundLog: this.#roundLog,
      isStatic: this.#isStatic,
      timing: () => ({
        now: settings.now(),
        intervalSeconds: settings.intervalSeconds,
        policy: settings.policy,
      }),
    });
    this.#fleet = this.#hosts.fleet;
    // What an earlier daemon planned and never sent may no longer be wanted.
    this.requests.dropPlanned();
  }

  /** Warns at once of what would otherwise show only at the first backlog. */
  checkProvider(signal: AbortSignal): void {
    const { provider, log } = this.#settings;
    try {
      provider.checkCommand?.(signal);
    } catch (error) {
      if (hasCode(error, "COMMAND_FAILED")) log.warn(`No host can be borrowed. ${messageOf(error)}`);
      else if (!signal.aborted) throw error;
    }
  }

  /** Logs whether this user may close hosts. */
  async checkPermission(signal: AbortSignal): Promise<void> {
    await this.#settings.membership.checkPermission?.(signal);
  }

  /** False if anything failed, which has been logged. */
  async next(signals: RoundSignals): Promise<boolean> {
    const { demand: source, store, dryRun } = this.#settings;
    const { round: signal } = signals;
    return this.#round(async () => {
      // The demand comes first: work that starts meanwhile then shows as a busy host, and keeps it.
      const demand = (
        await this.#roundLog.ask("read the demand", () => source.read(signal, this.#idleRoom()))
      )?.value;
      if (!(await this.#look(signal))) return dryRun ? undefined : this.#reclaimUnseen(signal);
      const { hostTypes, policy, now } = this.#settings;
      const { history, memory } = store.state;
      const planned = plan({
        now: now(),
        hostTypes,
        policy,
        hosts: this.#hostsForPlanner(),
        demand,
        history,
        memory,
      });
      store.state.memory = planned.memory;
      for (const { id, reason } of planned.unplaceable.slice(0, MAX_JOBS_LOGGED))
        this.#roundLog.say("warn", `unplaceable ${id}`, `No host is requested for ${id}. ${reason}`);
      for (const { id, reason } of demand?.ignored.slice(0, MAX_JOBS_LOGGED) ?? [])
        this.#roundLog.say("info", `ignored ${id}`, `No host would help ${id}. ${reason}`);
      for (const decision of planned.decisions) this.#follow(decision);
      if (dryRun) return;
      this.requests.send(signals.submissions);
      await this.#fleet.advance(planned.decisions, signal);
      await this.#hosts.finishReleases(signal);
      await this.#hosts.removeLeftovers(signal);
    });
  }

  /** A round that only gives back, and needs no demand. With `force`, work on a host does not keep it. */
  async handBack(signal: AbortSignal, force: boolean): Promise<boolean> {
    return this.#round(async () => {
      this.requests.dropPlanned();
      for (const request of this.requests.live) request.leaving ??= HANDED_BACK;
      const isListed = await this.#hosts.list(signal);
      if (!(await this.#inspect(signal))) return;
      // A forced release leaves hosts open, which is no reason to take them back.
      const isAllForced = force && this.requests.live.every(({ state }) => state === "ending");
      if (isListed && !isAllForced) this.#hosts.recognise();
      for (const request of this.requests.live) {
        // A job that is still queued has no host, whatever the listing would have said.
        const mayGo = request.state === "requested" || (force && request.state !== "unconfirmed");
        if (mayGo && request.state !== "ending") this.#hosts.release(request, HANDED_BACK);
      }
      if (isListed && (await this.#fleet.finishClosing(signal))) await this.#fleet.advance([], signal);
      else await this.#reclaimUnseen(signal);
      await this.#hosts.finishReleases(signal);
    });
  }

  async #round(work: () => Promise<void>): Promise<boolean> {
    this.#roundLog.nextRound();
    await this.#roundLog.attempt("finish the round", async () => {
      await work();
      this.#settings.store.save();
    });
    return !this.#roundLog.hasFailed;
  }

  async #inspect(signal: AbortSignal): Promise<boolean> {
    return (await this.#roundLog.ask("inspect the jobs", () => this.requests.inspect(signal))) !== undefined;
  }

  async #look(signal: AbortSignal): Promise<boolean> {
    if (!(await this.#hosts.list(signal)) || !(await this.#inspect(signal))) return false;
    this.#hosts.recognise();
    return this.#settings.dryRun || this.#fleet.finishClosing(signal);
  }

  #idleRoom(): Size[] {
    const { reservedCores } = this.#settings.policy;
    return this.requests.live
      .filter((request) => request.state === "ready" && this.#fleet.memberOf(request)?.usedCores === 0)
      .map(({ type }) => usable(type, reservedCores));
  }

  #hostsForPlanner(): FleetHost[] {
    const ours = this.requests.live.map(
      (request): FleetHost => ({
        ...request.type,
        ...this.#fleet.forPlanner(request),
        type: request.type.name,
      }),
    );
    return [...ours, ...this.#fleet.statics(this.#isStatic)];
  }

  /** Decisions about hosts are the fleet's to follow. */
  #follow(decision: Decision): void {
    const { dryRun, hostTypes, log } = this.#settings;
    const { action, reason } = decision;
    if (action === "hold") {
      this.#roundLog.say("info", decision.cause, reason, { action, cause: decision.cause });
      return;
    }
    const subject =
      action === "launch" ? `${count(decision.count, "host")} of type ${decision.type}` : decision.host;
    if (dryRun)
      this.#roundLog.say("info", `${action} ${subject}`, `Would ${action} ${subject}. ${reason}`, decision);
    else if (action === "launch") {
      log.info(decision, `Requesting ${subject}. ${reason}`);
      this.requests.add(hostTypes.find(({ name }) => name === decision.type) as OfferedType, decision.count);
    }
  }

  #reclaimUnseen(signal: AbortSignal): Promise<void> {
    return this.#fleet.reclaimUnseen(({ host }) => host, signal);
  }
}
