import { count } from "../../support/log.js";
import { matcherOf } from "../../support/patterns.js";
import type { RoundTiming } from "../drain.js";
import { type ClusterMembership, type DemandSource, isBusy } from "../model.js";
import { dueToRetire } from "../planner/deadlines.js";
import { FAILURE_OF } from "../planner/history.js";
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
    });
    // What an earlier daemon planned and never sent may no longer be wanted.
    this.requests.dropPlanned();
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
      const demand = (await this.#roundLog.ask("read the demand", () => source.read(signal)))?.value;
      if (!(await this.#look(signal)))
        return dryRun ? undefined : this.#hosts.reclaimUnseen(this.#timing(), signal);
      const { hostTypes, policy, now } = this.#settings;
      const { history, memory } = store.state;
      const planned = plan({ now: now(), hostTypes, policy, hosts: this.#fleet(), demand, history, memory });
      store.state.memory = planned.memory;
      for (const { id, reason } of planned.unplaceable.slice(0, MAX_JOBS_LOGGED))
        this.#roundLog.say("warn", `unplaceable ${id}`, `No host is requested for ${id}. ${reason}`);
      for (const { id, reason } of demand?.ignored.slice(0, MAX_JOBS_LOGGED) ?? [])
        this.#roundLog.say("info", `ignored ${id}`, `No host would help ${id}. ${reason}`);
      const byName = new Map(this.requests.live.map((request) => [request.name, request]));
      for (const decision of planned.decisions) await this.#follow(decision, byName, signal);
      if (dryRun) return;
      this.requests.send(signals.submissions);
      await this.#letGo(planned.decisions, signal);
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
      if (isListed) this.#hosts.recognise();
      for (const request of this.requests.live) {
        // A job that is still queued has no host, whatever the listing would have said.
        const mayGo = request.state === "requested" || (force && request.state !== "unconfirmed");
        if (mayGo && request.state !== "ending") this.#end(request, HANDED_BACK);
      }
      if (isListed && (await this.#hosts.closeDraining(signal))) await this.#letGo([], signal);
      else await this.#hosts.reclaimUnseen(this.#timing(), signal);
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
    return this.#settings.dryRun || this.#hosts.closeDraining(signal);
  }

  #fleet(): FleetHost[] {
    const ours = this.requests.live.map((request): FleetHost => {
      const { name, type, state, since, startedAt, leaving } = request;
      const { usedCores = 0, usedGpus } = this.#hosts.memberOf(request) ?? {};
      const shown = leaving ? "ending" : state === "planned" || state === "lost" ? "unconfirmed" : state;
      return { ...type, name, type: type.name, state: shown, since, startedAt, usedCores, usedGpus };
    });
    const claimed = new Set(this.requests.live.map(({ host }) => host));
    const statics = this.#hosts.members
      .filter(({ name, state }) => state === "open" && this.#isStatic(name) && !claimed.has(name))
      .map(
        ({ name, cores, usedCores }): FleetHost => ({ name, cores, usedCores, static: true, state: "ready" }),
      );
    return [...ours, ...statics];
  }

  async #follow(decision: Decision, byName: Map<string, TrackedRequest>, signal: AbortSignal): Promise<void> {
    const { dryRun, hostTypes, log } = this.#settings;
    const { action, reason } = decision;
    if (action === "hold")
      return this.#roundLog.say("info", decision.cause, reason, { action, cause: decision.cause });
    const subject =
      action === "launch" ? `${count(decision.count, "host")} of type ${decision.type}` : decision.host;
    if (dryRun)
      return this.#roundLog.say(
        "info",
        `${action} ${subject}`,
        `Would ${action} ${subject}. ${reason}`,
        decision,
      );
    if (action === "launch") {
      log.info(decision, `Requesting ${subject}. ${reason}`);
      this.requests.add(hostTypes.find(({ name }) => name === decision.type) as OfferedType, decision.count);
      return;
    }
    const request = byName.get(decision.host) as TrackedRequest;
    if (action === "reopen") {
      this.#roundLog.say("info", `reopen ${subject}`, `Reopening ${subject}. ${reason}`, {
        action,
        request: subject,
      });
      await this.#hosts.reopen(request, signal);
    } else if (request.state === "ready") await this.#close(request, reason, signal);
    else if (action === "release" && !this.#hosts.needsReclaim(request) && this.#hosts.isDrained(request)) {
      const failure = FAILURE_OF[decision.cause];
      if (failure) this.requests.record(request, failure);
      this.#end(request, reason);
    }
  }

  /** Moves on each request that is to go whatever the demand, and then each host that must be emptied to go. */
  async #letGo(decisions: Decision[], signal: AbortSignal): Promise<void> {
    for (const request of this.requests.live) {
      const { leaving, state, name } = request;
      if (!leaving || state === "ending" || this.#hosts.needsReclaim(request)) continue;
      if (state === "ready") await this.#close(request, leaving, signal);
      else if (state === "unconfirmed")
        this.#roundLog.say("info", `await ${name}`, `Waiting to learn whether ${name} has a job.`);
      else if (this.#hosts.isDrained(request) && !this.#mayYetFinish(request)) this.#end(request, leaving);
      else if (isBusy(this.#hosts.memberOf(request))) this.#sayWaiting(request);
    }
    await this.#drain(decisions, signal);
  }

  async #drain(decisions: Decision[], signal: AbortSignal): Promise<void> {
    const timing = this.#timing();
    const released = new Map(
      decisions.flatMap((each) => (each.action === "release" ? [[each.host, each.reason]] : [])),
    );
    const reasons = new Map<TrackedRequest, string>();
    for (const request of this.requests.live.filter((each) => this.#hosts.needsReclaim(each))) {
      const left = dueToRetire(request, request.type.walltimeSeconds, timing.policy, timing.now);
      const retiring = left === undefined ? undefined : `Its walltime ends in ${left} s.`;
      const reason = request.leaving ?? released.get(request.name) ?? retiring;
      if (reason) reasons.set(request, reason);
    }
    const drained = new Set(await this.#hosts.drain([...reasons.keys()], timing, signal));
    for (const [request, reason] of reasons) {
      const member = this.#hosts.memberOf(request);
      if (drained.has(request)) this.#end(request, reason);
      else if (member?.tasks?.length !== 0) this.#sayWaiting(request);
    }
  }

  #sayWaiting({ name }: TrackedRequest): void {
    this.#roundLog.say("info", `await ${name}`, `Waiting for the work on ${name} to end.`);
  }

  #timing(): RoundTiming {
    const { now, intervalSeconds, policy } = this.#settings;
    return { now: now(), intervalSeconds, policy };
  }

  /** A host that has missed a few answers, with work still listed on it, has the usual time to come back. */
  #mayYetFinish(request: TrackedRequest): boolean {
    const { now, policy } = this.#settings;
    return isBusy(this.#hosts.memberOf(request)) && now() - request.since < policy.unavailableSeconds;
  }

  async #close(request: TrackedRequest, reason: string, signal: AbortSignal): Promise<void> {
    this.requests.say("info", request, `Closing ${request.name}. ${reason}`);
    await this.#hosts.close(request, signal);
  }

  #end(request: TrackedRequest, reason: string): void {
    this.requests.say("info", request, `Releasing ${request.name}. ${reason}`);
    this.requests.enter(request, "ending");
  }
}
