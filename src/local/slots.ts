import { randomUUID } from "node:crypto";
import type { Allocation, Demand, Instance } from "./allocation.js";
import { Cluster } from "./cluster.js";
import type { GridHost } from "./hosts.js";
import { ServiceInstance } from "./instance.js";
import type { InstanceLauncher } from "./launcher.js";
import { isSpare, Reservations } from "./reservations.js";
import type { TaskNeeds } from "./session.js";
import type { GridSize } from "./settings.js";

function unseat(instance: Instance, host: GridHost): void {
  for (const holder of [instance.demand, host]) holder.instances.delete(instance);
  for (const holder of [instance.demand.allocation, host]) holder.standby.delete(instance);
}

/** Gives the instance the slots of one of the demand's tasks, in place of any that it holds. */
function seat(instance: Instance, demand: Demand, host: GridHost): void {
  unseat(instance, host);
  instance.demand = demand;
  for (const holder of [demand, host]) holder.instances.add(instance);
  instance.setStandby(false);
}

/** Takes an idle instance's slots. It lives on only if its profile has standby services. */
function release(instance: Instance, host: GridHost): void {
  const { allocation } = instance.demand;
  if (!allocation.profile.standby) {
    void instance.retire();
    return;
  }
  unseat(instance, host);
  for (const holder of [allocation, host]) holder.standby.add(instance);
  instance.setStandby(true);
}

/** Shares the hosts' slots between the services' demands, and puts an instance in those that it grants. */
export class Slots {
  readonly cluster: Cluster;
  readonly #allocations = new Set<Allocation>();
  /** Those of every allocation, in the order of their turns. */
  readonly #demands = new Set<Demand>();
  readonly #reservations = new Reservations();
  readonly #launcher: InstanceLauncher;
  readonly #spreadsInstances: () => boolean;
  readonly #byToken = new Map<string, Instance>();
  #scheduled = false;

  constructor(size: GridSize, launcher: InstanceLauncher, spreadsInstances: () => boolean) {
    this.#launcher = launcher;
    this.#spreadsInstances = spreadsInstances;
    this.cluster = new Cluster(size, this.rebalance);
  }

  get instances(): Instance[] {
    return [...this.#byToken.values()];
  }

  instanceFor(token: string): Instance | undefined {
    return this.#byToken.get(token);
  }

  add(allocation: Allocation): void {
    this.#allocations.add(allocation);
    this.#demands.add(allocation.ordinary);
    this.rebalance();
  }

  /** It gets no more slots. */
  remove(allocation: Allocation): void {
    this.#allocations.delete(allocation);
    for (const demand of allocation.demands) this.#demands.delete(demand);
  }

  /** It is forgotten again unless it is given a session at once. */
  demandFor(allocation: Allocation, needs: TaskNeeds): Demand {
    const demand = allocation.demandFor(needs);
    this.#demands.add(demand);
    return demand;
  }

  /** Call after anything that may change who wants or holds a slot. */
  readonly rebalance = (): void => {
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(() => {
      this.#scheduled = false;
      const { hosts } = this.cluster;
      for (const allocation of this.#allocations) this.#giveBack(allocation);
      if (!this.#reservations.isEmpty) this.#reservations.prune(hosts);
      while (this.#grantOne());
      this.#evictIdle();
      if (this.#demands.size > this.#allocations.size) this.#makeRoom();
    });
  };

  #hostOf(instance: Instance): GridHost | undefined {
    return this.cluster.hosts.find(({ instances }) => instances.has(instance));
  }

  #giveBack(allocation: Allocation): void {
    const { demands, ordinary } = allocation;
    if (demands.size > 1) for (const demand of demands) if (demand !== ordinary) this.#shrink(demand);
    for (const instance of allocation.surplus) {
      const host = this.#hostOf(instance);
      if (host) release(instance, host);
    }
    if (allocation.blockedHosts.size === 0) return;
    for (const instance of allocation.standby)
      if (instance.state === "standby" && allocation.blockedHosts.has(instance.host)) void instance.retire();
  }

  /** Without work an instance keeps one slot at most, and without sessions or instances a demand is forgotten. */
  #shrink(demand: Demand): void {
    const { allocation, instances, queue } = demand;
    for (const instance of instances) {
      const host = isSpare(instance) && this.#hostOf(instance);
      if (host) seat(instance, allocation.ordinary, host);
    }
    if (instances.size > 0 || queue.sessions.size > 0) return;
    allocation.demands.delete(demand);
    this.#demands.delete(demand);
  }

  /** The demands that need more instances, the smallest first. */
  #wantingSlots(): Demand[] {
    return [...this.#demands]
      .filter(({ shortfall }) => shortfall > 0)
      .sort((a, b) => a.heldSlots - b.heldSlots);
  }

  #grantOne(): boolean {
    // Like Symphony's default policy, this fills one host before it uses the next.
    const free = this.cluster.hosts.filter((host) => !host.closed && host.free > 0);
    if (free.length === 0 && this.#demands.size === this.#allocations.size) return false;
    const preStarting = [...this.#demands].filter(
      (demand) => demand === demand.allocation.ordinary && demand.allocation.wantsPreStart,
    );
    for (const demand of [...this.#wantingSlots(), ...preStarting]) {
      const host = this.#reuseIdle(demand) ?? this.#grant(demand, free);
      if (!host) continue;
      this.#reservations.onGranted(demand, host);
      // To the back, so that demands with equal claims take turns.
      this.#demands.delete(demand);
      this.#demands.add(demand);
      return true;
    }
    return false;
  }

  #mayHave(demand: Demand, host: GridHost): boolean {
    return !host.closed && demand.suits(host) && this.#reservations.isOpenTo(demand, host);
  }

  /** An instance that its service keeps without work serves any of its sessions, given the other slots. */
  #reuseIdle(demand: Demand): GridHost | undefined {
    const { ordinary } = demand.allocation;
    if (demand === ordinary) return undefined;
    for (const instance of ordinary.instances) {
      const host = isSpare(instance) && this.#hostOf(instance);
      if (!host || !this.#mayHave(demand, host) || host.free + 1 < demand.slotsPerTask) continue;
      seat(instance, demand, host);
      return host;
    }
    return undefined;
  }

  /** The instance that has stood by longest gets slots on its own host. Only if none can is a new one started. */
  #grant(demand: Demand, free: GridHost[]): GridHost | undefined {
    const roomy = free.filter((host) => host.free >= demand.slotsPerTask && this.#mayHave(demand, host));
    if (roomy.length === 0) return undefined;
    for (const instance of demand.allocation.standby) {
      const host = roomy.find(({ standby }) => standby.has(instance));
      if (!host || instance.state !== "standby") continue;
      seat(instance, demand, host);
      return host;
    }
    const host = roomy.find((each) => this.#mayStartOn(demand, each));
    if (host) this.#startInstance(demand, host);
    return host;
  }

  /** While the resource plan spreads instances, each starts on a host with the most free slots. */
  #mayStartOn(demand: Demand, host: GridHost): boolean {
    if (!demand.mayStartOn(host) || !this.#reservations.isOpenTo(demand, host)) return false;
    if (host.closed || !this.#spreadsInstances()) return true;
    const free = Math.max(0, host.free);
    return this.cluster.hosts.every(
      (other) => other.free <= free || !this.#mayHave(demand, other) || !demand.mayStartOn(other),
    );
  }

  /** A slot that its application retains without work is reclaimed when another service wants it. */
  #evictIdle(): void {
    if (![...this.#demands].some(({ queue, instances }) => instances.size > 0 && queue.pending === 0)) return;
    for (const demand of this.#wantingSlots()) {
      if (demand.slotsPerTask > 1) continue;
      const usable = this.cluster.hosts
        .filter((host) => !host.closed && this.#mayStartOn(demand, host))
        .flatMap(({ instances }) => [...instances]);
      const wanted = demand.shortfall - usable.filter(({ state }) => state === "retiring").length;
      for (const instance of usable.filter(isSpare).slice(0, Math.max(wanted, 0))) void instance.retire();
    }
  }

  /** Reserves hosts for the wide tasks that wait, and takes the slots there that have no work. */
  #makeRoom(): void {
    const { hosts } = this.cluster;
    this.#reservations.reserve(this.#wantingSlots(), hosts);
    for (const host of hosts) {
      const holder = this.#reservations.holderOf(host);
      if (!holder) continue;
      const spare = [...host.instances].filter(isSpare);
      // One of the holder's own service is left, to run the task.
      const reused = spare.find(({ demand }) => demand === holder.allocation.ordinary);
      for (const instance of spare) {
        if (instance === reused || this.#reservations.lackOn(host) <= (reused ? 1 : 0)) continue;
        release(instance, host);
        this.rebalance();
      }
    }
  }

  #onTaskEnded(instance: Instance, host: GridHost): void {
    const { demand } = instance;
    if (!this.#reservations.isEmpty) this.rebalance();
    if (host.closed || instance.state === "retiring" || demand.queue.pending === 0) return;
    if (!this.#reservations.isOpenTo(demand, host)) {
      if (this.#reservations.lackOn(host) > 0) release(instance, host);
      return;
    }
    const owed = this.#owedTo(demand, host);
    if (owed?.allocation === demand.allocation) release(instance, host);
    else if (owed) void instance.retire();
  }

  /** Another demand that should have a slot that this one holds on the host. Wide ones reserve theirs instead. */
  #owedTo(demand: Demand, host: GridHost): Demand | undefined {
    for (const other of this.#demands) {
      if (
        other === demand ||
        other.slotsPerTask > 1 ||
        other.shortfall === 0 ||
        !this.#mayStartOn(other, host)
      )
        continue;
      const kept = demand.keptSlots;
      const theirs = other.heldSlots + demand.heldSlots - kept;
      if (theirs === 0 || kept - theirs > demand.slotsPerTask) return other;
    }
    return undefined;
  }

  #startInstance(demand: Demand, host: GridHost): void {
    const { allocation } = demand;
    const { profile, service, blockedHosts } = allocation;
    const token = randomUUID();
    const logFile = this.#launcher.newLogFile(profile.application, host.name);
    const size = { slots: host.slots, gpus: host.gpus };
    const start = { profile, service, host: host.name, size, token, logFile };
    const instance: Instance = new ServiceInstance({
      service,
      demand,
      blockedHosts,
      host: host.name,
      prepare: () => this.#launcher.prepare(start),
      onStarted: () => allocation.onStarted(host.name),
      onTaskEnded: () => this.#onTaskEnded(instance, host),
      onIdle: () => {
        if (instance.state === "idle") instance.demand.onIdle(instance);
        this.rebalance();
      },
      onStartFailure: (fault) => {
        allocation.backOff(host.name, this.rebalance);
        void this.#launcher.reportFailure(start, fault).then((report) => {
          allocation.startFailure = report;
        });
      },
    });
    this.#byToken.set(token, instance);
    seat(instance, demand, host);
    void instance.ended.then(() => {
      this.#byToken.delete(token);
      const heldSlot = host.instances.has(instance);
      unseat(instance, host);
      // The slot is still the application's, so closing its host does not keep a restart from it.
      if (heldSlot && host.closed && !instance.wasDismissed && this.#mayRestart(instance.demand, host))
        this.#startInstance(instance.demand, host);
      instance.demand.wakeForPending();
      this.rebalance();
    });
  }

  #mayRestart(demand: Demand, host: GridHost): boolean {
    return (
      this.#demands.has(demand) &&
      demand.shortfall > 0 &&
      demand.mayStartOn(host) &&
      host.free >= demand.slotsPerTask
    );
  }
}
