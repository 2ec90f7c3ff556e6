import type { Demand, Instance } from "./allocation.js";
import { type GridHost, slotsOf } from "./hosts.js";

/** Whether it holds a slot that its own sessions have no work for. */
export function isSpare({ state, demand }: Instance): boolean {
  return state === "idle" && demand.queue.pending === 0;
}

/** When the longest-running task on the host began. */
function oldestStart({ instances }: GridHost): number {
  return Math.min(...[...instances].map(({ taskStarted }) => taskStarted ?? Number.MAX_SAFE_INTEGER));
}

/**
 * Sets hosts aside for tasks that need several slots, which would otherwise never find them free together. A reserved
 * host grants nothing to others, and they give up its slots as their tasks end, until there is room.
 */
export class Reservations {
  readonly #byHost = new Map<GridHost, { demand: Demand; since: number }>();

  get isEmpty(): boolean {
    return this.#byHost.size === 0;
  }

  holderOf(host: GridHost): Demand | undefined {
    return this.#byHost.get(host)?.demand;
  }

  isOpenTo(demand: Demand, host: GridHost): boolean {
    return (this.holderOf(host) ?? demand) === demand;
  }

  /** How many slots the host's holder still lacks there, once those of instances that are ending are free. */
  lackOn(host: GridHost): number {
    const wanted = this.holderOf(host)?.slotsPerTask ?? 0;
    return wanted - host.free - slotsOf(host.instances, ({ state }) => state === "retiring");
  }

  /** A grant uses up the reservation of its host. A demand's first grant ends its wait everywhere. */
  onGranted(demand: Demand, host: GridHost): void {
    for (const each of demand.instances.size === 1 ? this.#hostsOf(demand) : [host])
      this.#byHost.delete(each);
  }

  /** Drops the reservations that no task could use any more. */
  prune(hosts: GridHost[]): void {
    for (const [host, { demand }] of [...this.#byHost].reverse()) {
      const isUsable = hosts.includes(host) && !host.closed && demand.mayStartOn(host);
      const allowed = demand.shortfall + Number(demand.shortfall > 0 && demand.instances.size === 0);
      if (!isUsable || this.#hostsOf(demand).length > allowed) this.#byHost.delete(host);
    }
  }

  /** `wanting` are the demands that got no free slots, in the order of their turns. */
  reserve(wanting: Demand[], hosts: GridHost[]): void {
    const isWaitingWide = (demand: Demand): boolean =>
      demand.slotsPerTask > 1 && hosts.some((host) => !host.closed && demand.mayStartOn(host));
    if (!wanting.some(isWaitingWide)) return;
    for (const demand of wanting) {
      // A one-slot demand needs a reservation only so that wide ones cannot pass a host back and forth without it.
      if (demand.slotsPerTask === 1 && (demand.instances.size > 0 || this.#hostsOf(demand).length > 0))
        continue;
      for (let host = this.#choose(demand, hosts); host; host = this.#choose(demand, hosts)) {
        this.#byHost.set(host, { demand, since: Date.now() });
        if (demand.slotsPerTask === 1) break;
      }
    }
  }

  #hostsOf(demand: Demand): GridHost[] {
    return [...this.#byHost.keys()].filter((host) => this.holderOf(host) === demand);
  }

  /** The host that is likely to have room soonest, of those that the demand has a right to. */
  #choose(demand: Demand, hosts: GridHost[]): GridHost | undefined {
    const reserved = this.#hostsOf(demand);
    const share = demand.keptSlots + reserved.length * demand.slotsPerTask;
    const isOwed = (instance: Instance): boolean =>
      instance.state === "retiring" ||
      isSpare(instance) ||
      (instance.demand !== demand &&
        (share === 0 || this.#shareOf(instance.demand) - share > demand.slotsPerTask));
    const hasRight = (host: GridHost): boolean =>
      reserved.length < demand.shortfall &&
      host.free + slotsOf(host.instances, isOwed) >= demand.slotsPerTask;
    // One long task must not hold it up while another host gets through all of its own. The first is kept, or
    // moving from host to host could go on for ever.
    const isAlone = demand.instances.size === 0 && reserved.length === 1;
    const first = isAlone ? this.#byHost.get(reserved[0] as GridHost) : undefined;
    const hasOvertaken = (host: GridHost): boolean =>
      first !== undefined &&
      host.instances.size > 0 &&
      [...host.instances].every(({ taskStarted = 0 }) => taskStarted > first.since);
    const room = (host: GridHost): number =>
      host.free + slotsOf(host.instances, (instance) => instance.state === "retiring" || isSpare(instance));
    return hosts
      .filter((host) => !host.closed && !this.#byHost.has(host) && demand.mayStartOn(host))
      .filter((host) => hasRight(host) || hasOvertaken(host))
      .sort((a, b) => room(b) - room(a) || oldestStart(b) - oldestStart(a))[0];
  }

  /** The slots that a demand is left with once the reserved hosts have been given up. */
  #shareOf(demand: Demand): number {
    let share = demand.keptSlots;
    for (const [host, { demand: holder }] of this.#byHost) {
      if (holder === demand) continue;
      const there = slotsOf(host.instances, (each) => each.demand === demand && each.state !== "retiring");
      share -= Math.min(there, Math.max(0, holder.slotsPerTask - host.free));
    }
    return share;
  }
}
