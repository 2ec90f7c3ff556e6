// The provider plug-in: HostFactory borrows hosts from a batch system.
import { randomUUID } from "node:crypto";
import { invalid, messageOf, SoamError } from "../../errors.js";
import { didYouMean } from "../../support/suggest.js";
import { shortHostName } from "../../symphony/hosts.js";
import type { TrackedRequest } from "../daemon/state.js";
import { dueToRetire } from "../planner/deadlines.js";
import { barredTypes } from "../planner/history.js";
import { type OfferedType, type Policy, retirementLead } from "../planner/policy.js";
import type { NamedMachine } from "./contract.js";
import { type MachineSettings, Machines } from "./machines.js";
import { type Machine, type MachineOrder, newMachine, statusOf } from "./provider-state.js";

/** An id decides, if there is one: a node's name is used again by later jobs. */
function isNamedBy({ machineId, name }: NamedMachine, machine: Machine): boolean {
  if (machineId) return machineId === machine.machineId;
  const isShort = !name?.includes(".") || !machine.name.includes(".");
  return isShort
    ? shortHostName(name ?? "") === shortHostName(machine.name)
    : name?.toLowerCase() === machine.name.toLowerCase();
}

/** The grace period of a host that is due to retire. It ends before the walltime, in time to cancel the job. */
function graceOf(request: TrackedRequest, policy: Policy, now: number): number | undefined {
  const { walltimeSeconds } = request.type;
  const left = dueToRetire(request, walltimeSeconds, policy, now);
  if (left === undefined || walltimeSeconds === undefined) return undefined;
  return Math.max(0, Math.floor(left - retirementLead(walltimeSeconds, policy).reclaim));
}

/** Answers one call from HostFactory to the provider plug-in. */
export class Provider {
  readonly #settings: MachineSettings;
  readonly #machines: Machines;

  constructor(settings: MachineSettings) {
    this.#settings = settings;
    this.#machines = new Machines(settings);
  }

  /** Reads only the state, so it answers even while the batch system is down. */
  getAvailableTemplates(): object {
    const { hostTypes, policy, hostfactory } = this.#settings.config;
    const templates = hostTypes.map((type) => ({
      templateId: type.name,
      maxNumber: Math.min(type.maxHosts ?? policy.maxHosts, policy.maxHosts),
      availableNumber: this.#roomFor(type).hosts,
      requestedMachines: this.#machines.delivered
        .filter(({ machineId }) => this.#machines.requestOf(machineId)?.type.name === type.name)
        .map(({ name }) => name),
      attributes: {
        type: ["String", hostfactory.machineType],
        ncpus: ["Numeric", "1"],
        ncores: ["Numeric", String(type.cores)],
        nram: ["Numeric", String(type.memoryMiB)],
      },
    }));
    return { templates };
  }

  async requestMachines(templateId: string, wanted: number): Promise<object> {
    const { config, store, now } = this.#settings;
    const names = config.hostTypes.map(({ name }) => name);
    const type = config.hostTypes.find(({ name }) => name === templateId);
    if (!type)
      throw invalid(
        `There is no template ${JSON.stringify(templateId)}.${didYouMean(templateId, names) || ` There are ${names.join(", ")}.`}`,
      );
    await this.#machines.refresh();
    const { hosts, limit } = this.#roomFor(type);
    if (hosts === 0) throw new SoamError("REFUSED", `No machine can be requested now: ${limit}.`);
    const requests = this.#machines.add(type, Math.min(wanted, hosts));
    const order = this.#addOrder(
      "obtain",
      requests.map(({ name }) => newMachine(name)),
    );
    if (hosts < wanted) order.shortfall = `Only ${hosts} of ${wanted} were requested: ${limit}.`;
    await this.#machines.submit();
    const isRefused = order.machines.every(({ result }) => result === "fail");
    order.answered = !isRefused;
    order.unasked = { seconds: 0, at: now() };
    store.save();
    if (isRefused) throw new SoamError("REFUSED", `No job was submitted. ${order.machines[0]?.message}`);
    return { requestId: order.requestId, message: order.shortfall ?? "" };
  }

  /** Cancels the machines' jobs at once, since the requestor has already drained them. */
  async requestReturnMachines(named: NamedMachine[]): Promise<object> {
    const obtained = this.#machines.obtained;
    const byId = new Map(obtained.map((machine) => [machine.machineId, machine]));
    const machines = named.flatMap((each): Machine[] => {
      const found = each.machineId
        ? [byId.get(each.machineId) ?? []].flat()
        : obtained.filter((machine) => isNamedBy(each, machine));
      // Two machines can share a node's name. The older one, which has gone, is taken to be meant.
      const held = found.filter(({ returned }) => !returned);
      const meant = held.find(({ result }) => result === "succeed") ?? held[0] ?? found.at(-1);
      if (!meant) {
        const message = `${each.machineId || each.name} was not obtained by this provider, and is left alone.`;
        return [{ ...newMachine(each.machineId ?? "", each.name ?? ""), result: "fail", message }];
      }
      meant.returned = true;
      return [{ ...meant, result: "executing", message: "" }];
    });
    const order = this.#addOrder("return", machines);
    order.answered = true;
    this.#settings.store.save();
    return { requestId: order.requestId, message: (await this.#tryToRefresh()) ?? "" };
  }

  async getRequestStatus(ids: string[]): Promise<object> {
    const { store } = this.#settings;
    const asked = new Set(ids);
    for (const order of store.state.orders) if (asked.has(order.requestId)) order.unasked = undefined;
    store.save();
    const doubt = await this.#tryToRefresh();
    if (!doubt) await this.#machines.submit();
    const live = new Set(this.#machines.live.map(({ name }) => name));
    const byId = new Map(store.state.orders.map((order) => [order.requestId, order]));
    const unknown = {
      status: "complete_with_error",
      message: "This provider has no such request.",
      machines: [],
    };
    return {
      requests: ids.map((requestId) => {
        const order = byId.get(requestId);
        return order ? statusOf(order, live, doubt) : { requestId, ...unknown };
      }),
    };
  }

  /** The machines that the batch system has taken back, or soon will. */
  async getReturnRequests(known: NamedMachine[] | undefined): Promise<object> {
    const { config, now } = this.#settings;
    await this.#machines.refresh();
    const machines = this.#machines.delivered.map((machine) => {
      const request = this.#machines.requestOf(machine.machineId);
      return { machine, grace: request?.state === "ready" ? graceOf(request, config.policy, now()) : 0 };
    });
    // The answer has only names, and a node's name may since have passed to a machine that is to stay.
    const staying = new Set(
      machines.flatMap(({ machine, grace }) => (grace === undefined ? machine.name : [])),
    );
    const graces = new Map<string, number>();
    for (const { machine, grace = 0 } of machines)
      if (!staying.has(machine.name) && (known?.some((each) => isNamedBy(each, machine)) ?? true))
        graces.set(machine.name, Math.max(grace, graces.get(machine.name) ?? 0));
    return { requests: [...graces].map(([machine, gracePeriod]) => ({ machine, gracePeriod })) };
  }

  /** A failed query changes nothing, and is no reason for HostFactory to give up a request. */
  async #tryToRefresh(): Promise<string | undefined> {
    try {
      await this.#machines.refresh();
      return undefined;
    } catch (error) {
      const doubt = `The jobs could not be checked, so this is as they were last seen: ${messageOf(error)}`;
      this.#settings.log.warn(doubt);
      return doubt;
    }
  }

  #addOrder(kind: MachineOrder["kind"], machines: Machine[]): MachineOrder {
    const { store, now } = this.#settings;
    const requestId = `${kind === "obtain" ? "req" : "ret"}-${randomUUID()}`;
    const order: MachineOrder = { requestId, kind, at: now(), answered: false, machines };
    store.state.orders.push(order);
    return order;
  }

  #roomFor({ name, maxHosts = Number.POSITIVE_INFINITY }: OfferedType): { hosts: number; limit: string } {
    const { config, store, now } = this.#settings;
    const barred = barredTypes(store.state.history, config.policy, now()).get(name);
    if (barred) return { hosts: 0, limit: barred };
    const { live } = this.#machines;
    const inAll = config.policy.maxHosts - live.length;
    const ofType = maxHosts - live.filter(({ type }) => type.name === name).length;
    const limit =
      ofType < inAll ? `${name} has a max_hosts of ${maxHosts}` : `max_hosts is ${config.policy.maxHosts}`;
    return { hosts: Math.max(0, Math.min(inAll, ofType)), limit };
  }
}
