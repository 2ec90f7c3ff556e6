import { messageOf, SoamError } from "../../errors.js";
import type { Log } from "../../support/log.js";
import type { Config } from "../daemon/config.js";
import { Requests } from "../daemon/requests.js";
import { holdsJobs, type TrackedRequest } from "../daemon/state.js";
import type { StateStore } from "../daemon/store.js";
import type { HostProvider, HostType } from "../model.js";
import { timedOut } from "../planner/deadlines.js";
import { FAILURE_OF } from "../planner/history.js";
import { forgetOldOrders, giveUpUnasked, type Machine, type ProviderState } from "./provider-state.js";

export interface MachineSettings {
  config: Config;
  provider: HostProvider;
  store: StateStore<ProviderState>;
  log: Log;
  now(): number;
  signal: AbortSignal;
  /** Empty if the name has none. */
  addressOf(node: string): Promise<string>;
}

function fail(machine: Machine | undefined, message: string): void {
  if (machine?.result === "executing") Object.assign(machine, { result: "fail", message });
}

/** Keeps the provider's machines in step with their batch jobs. */
export class Machines {
  readonly #settings: MachineSettings;
  readonly #state: ProviderState;
  readonly #requests: Requests;

  constructor(settings: MachineSettings) {
    const { config, store } = settings;
    this.#settings = settings;
    this.#state = store.state;
    this.#requests = new Requests({ ...config, ...settings });
    this.#requests.onEnd = ({ request, reason }) =>
      fail(
        this.obtained.find(({ machineId }) => machineId === request.name),
        `${request.name} gave no host: ${reason}`,
      );
    const system = settings.provider.place ?? config.provider?.system;
    if (holdsJobs(this.#state) && this.#state.system !== system) {
      const message = `The provider has jobs in ${this.#state.system}, but with ${config.file} it would now look in ${system}. Change it back until they have been returned.`;
      throw new SoamError("REFUSED", message);
    }
    this.#state.system = system;
  }

  get live(): TrackedRequest[] {
    return this.#requests.live;
  }

  get obtained(): Machine[] {
    return this.#state.orders.flatMap(({ kind, machines }) => (kind === "obtain" ? machines : []));
  }

  /** The machines that HostFactory has been given, and has not returned. */
  get delivered(): Machine[] {
    return this.obtained.filter(({ result, returned }) => result === "succeed" && !returned);
  }

  requestOf(machineId: string): TrackedRequest | undefined {
    return this.#state.requests.find(({ name }) => name === machineId);
  }

  add(type: HostType, count: number): TrackedRequest[] {
    return this.#requests.add(type, count);
  }

  /** What there is no time to submit stays planned, for the next call. */
  async submit(): Promise<void> {
    this.#requests.send(this.#settings.signal);
    await this.#requests.sent();
  }

  /** If the query fails, it rejects, and no job has been touched. */
  async refresh(): Promise<void> {
    const { signal, store, now } = this.#settings;
    // Only one call runs at a time, so the call that left an order unanswered has died. Nobody will ask about it.
    for (const { answered, machines } of this.#state.orders)
      for (const machine of answered ? [] : machines)
        fail(machine, "HostFactory was never told of its request.");
    giveUpUnasked(this.#state, now());
    await this.#requests.inspect(signal);
    const machines = new Map(this.obtained.map((machine) => [machine.machineId, machine]));
    await Promise.all(this.live.map((request) => this.#follow(request, machines.get(request.name))));
    this.#state.requests = this.#state.requests.filter(
      ({ state, leaving }) => !(state === "planned" && leaving),
    );
    const live = new Set(this.live.map(({ name }) => name));
    for (const { kind, machines } of this.#state.orders)
      for (const machine of machines.filter(
        ({ machineId, result }) => result === "executing" && !live.has(machineId),
      ))
        if (kind === "return") machine.result = "succeed";
        else fail(machine, `${machine.machineId} has no job.`);
    forgetOldOrders(this.#state, now());
    store.save();
    for (const request of this.live.filter(({ state }) => state === "ending"))
      await this.#requests
        .cancel(request, signal)
        .catch((error) =>
          this.#requests.say("warn", request, `Cannot cancel ${request.name} yet: ${messageOf(error)}`),
        );
  }

  /** Why its job should go, if it should. */
  #whyUnwanted(request: TrackedRequest, machine: Machine | undefined): string | undefined {
    const { config, now } = this.#settings;
    if (!machine || machine.result === "fail") return machine?.message ?? "No order has it.";
    if (machine.returned) return "HostFactory has returned it.";
    if (machine.result === "succeed")
      return request.state === "ready" ? undefined : `Its job has been moved from ${machine.name}.`;
    const { name, state, since, node } = request;
    if (state !== "requested" && (state !== "starting" || node)) return undefined;
    const timeout = timedOut({ name, state, since, busy: false }, config.policy, now());
    const failure = timeout && FAILURE_OF[timeout.cause];
    if (failure) this.#requests.record(request, failure);
    return timeout?.reason;
  }

  async #follow(request: TrackedRequest, machine: Machine | undefined): Promise<void> {
    const { state, node, startedAt } = request;
    if (state === "ending") return;
    request.leaving ??= this.#whyUnwanted(request, machine);
    if (request.leaving) {
      fail(machine, request.leaving);
      if (state === "planned" || state === "unconfirmed") return;
      this.#requests.say("info", request, `Releasing ${request.name}. ${request.leaving}`);
      this.#requests.enter(request, "ending");
    } else if (machine && state === "starting" && node) {
      const privateIpAddress = request.address ?? (await this.#settings.addressOf(node));
      Object.assign(machine, {
        result: "succeed",
        name: node,
        privateIpAddress,
        launchtime: Math.floor(startedAt ?? 0),
      });
      request.host = node;
      this.#requests.enter(request, "ready");
      this.#requests.record(request, "started");
    }
  }
}
