import { randomUUID } from "node:crypto";
import { type Deferred, deferred } from "../support/waits.js";
import type { Allocation } from "./allocation.js";
import { ownHostName } from "./home.js";
import { ServiceInstance } from "./instance.js";
import type { InstanceLauncher } from "./launcher.js";

export interface GridHost {
  readonly name: string;
  slots: number;
  /** The instances that hold a slot. */
  readonly instances: Set<ServiceInstance>;
  /** A service has no more instances here, with or without a slot, than the host has slots. */
  readonly standby: Set<ServiceInstance>;
  /** It grants no more slots. Those that it has granted go on taking tasks until they are given back. */
  closed: boolean;
  /** Only for a host that joined the running grid: resolved when it leaves. */
  readonly left?: Deferred<void>;
}

const MAX_JOINED_HOSTS = 256;
const HOST_NAME = /^[a-z\d][\w.-]{0,62}$/i;
const OWN_HOST_NAME = /^local-(\d+|management)$/;

function setStandby(
  instance: ServiceInstance,
  allocation: Allocation,
  host: GridHost,
  isStandby: boolean,
): void {
  for (const { instances, standby } of [allocation, host]) {
    (isStandby ? instances : standby).delete(instance);
    (isStandby ? standby : instances).add(instance);
  }
  instance.setStandby(isStandby);
}

/** Shares the hosts' slots between services, and puts an instance in each slot that it grants. */
export class Slots {
  readonly hosts: GridHost[] = [];
  readonly allocations = new Set<Allocation>();
  readonly #launcher: InstanceLauncher;
  readonly #spreadsInstances: () => boolean;
  readonly #byToken = new Map<string, ServiceInstance>();
  #scheduled = false;

  constructor(
    size: { hosts: number; slots: number },
    launcher: InstanceLauncher,
    spreadsInstances: () => boolean,
  ) {
    this.#launcher = launcher;
    this.#spreadsInstances = spreadsInstances;
    this.resize(size);
  }

  /** The hosts that the grid has of its own, as opposed to those that joined it. */
  get ownHosts(): GridHost[] {
    return this.hosts.filter((host) => !host.left);
  }

  /** Hosts that joined stay as they are. Instances on hosts or slots that go away are reclaimed. */
  resize({ hosts, slots }: { hosts: number; slots: number }): void {
    for (let index = this.ownHosts.length; index < hosts; index++) {
      const name = ownHostName(index);
      this.hosts.splice(index, 0, { name, slots, instances: new Set(), standby: new Set(), closed: false });
    }
    for (const [index, host] of this.ownHosts.entries()) {
      if (index < hosts) this.#setSlots(host, slots);
      else this.remove(host);
    }
  }

  /** Adds a host until it is removed. */
  join(name: string, slots: number): Required<GridHost> {
    if (!HOST_NAME.test(name) || OWN_HOST_NAME.test(name)) {
      throw new Error(
        `A host cannot be named ${JSON.stringify(name)}. Use up to 63 letters, digits, ".", "_" and "-", unlike the grid's own names.`,
      );
    }
    if (this.hosts.some((host) => host.name === name))
      throw new Error(`The grid already has a host named ${name}. Choose another name.`);
    if (this.hosts.length - this.ownHosts.length >= MAX_JOINED_HOSTS)
      throw new Error(`At most ${MAX_JOINED_HOSTS} hosts can join the local grid.`);
    const host = {
      name,
      slots,
      instances: new Set<ServiceInstance>(),
      standby: new Set<ServiceInstance>(),
      closed: false,
      left: deferred(),
    };
    this.hosts.push(host);
    this.rebalance();
    return host;
  }

  remove(host: GridHost): void {
    if (!this.hosts.includes(host)) return;
    this.hosts.splice(this.hosts.indexOf(host), 1);
    this.#setSlots(host, 0);
    host.left?.resolve();
  }

  close(host: GridHost, reclaim: boolean): void {
    host.closed = true;
    if (!reclaim) return;
    for (const instance of host.instances) instance.reclaim();
  }

  open(host: GridHost): void {
    host.closed = false;
    this.rebalance();
  }

  #setSlots(host: GridHost, slots: number): void {
    host.slots = slots;
    const staying = [...host.instances].filter(({ state }) => state !== "retiring");
    const busyFirst = staying.sort((a, b) => Number(b.state === "busy") - Number(a.state === "busy"));
    for (const instance of busyFirst.slice(slots)) instance.reclaim();
    for (const instance of host.standby) {
      const alike = [...host.instances, ...host.standby].filter(
        ({ queue, state }) => queue === instance.queue && state !== "retiring",
      );
      if (alike.length > slots) void instance.retire();
    }
    this.rebalance();
  }

  get instances(): ServiceInstance[] {
    return [...this.#byToken.values()];
  }

  instanceFor(token: string): ServiceInstance | undefined {
    return this.#byToken.get(token);
  }

  /** Call after anything that may change who wants or holds a slot. */
  readonly rebalance = (): void => {
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(() => {
      this.#scheduled = false;
      for (const allocation of this.allocations) this.#giveBack(allocation);
      while (this.#grantOne());
      this.#evictIdle();
    });
  };

  #giveBack(allocation: Allocation): void {
    for (const instance of allocation.surplus) {
      const host = this.hosts.find(({ instances }) => instances.has(instance));
      if (host && allocation.profile.standby) setStandby(instance, allocation, host, true);
      else void instance.retire();
    }
    if (allocation.blockedHosts.size === 0) return;
    for (const instance of allocation.standby)
      if (instance.state === "standby" && allocation.blockedHosts.has(instance.host)) void instance.retire();
  }

  /** The allocations that need more instances, the smallest first. */
  #wantingSlots(): Allocation[] {
    return [...this.allocations]
      .filter((allocation) => allocation.shortfall > 0)
      .sort((a, b) => a.instances.size - b.instances.size);
  }

  #grantOne(): boolean {
    // Like Symphony's default policy, this fills one host before it uses the next.
    const free = this.hosts.filter((host) => !host.closed && host.instances.size < host.slots);
    if (free.length === 0) return false;
    for (const allocation of [
      ...this.#wantingSlots(),
      ...[...this.allocations].filter((each) => each.wantsPreStart),
    ]) {
      if (!this.#grant(allocation, free)) continue;
      // To the back, so that services with equal claims take turns.
      this.allocations.delete(allocation);
      this.allocations.add(allocation);
      return true;
    }
    return false;
  }

  /** The instance that has stood by longest gets a slot on its own host. Only if none can is a new one started. */
  #grant(allocation: Allocation, free: GridHost[]): boolean {
    for (const instance of allocation.standby) {
      const host = free.find(({ standby }) => standby.has(instance));
      if (!host || instance.state !== "standby" || allocation.blockedHosts.has(host.name)) continue;
      setStandby(instance, allocation, host, false);
      return true;
    }
    const host = free.find(({ name }) => this.#mayStartOn(allocation, name));
    if (host) this.#startInstance(allocation, host);
    return host !== undefined;
  }

  /** While the resource plan spreads instances, each starts on a host with the most free slots. */
  #mayStartOn(allocation: Allocation, host: string): boolean {
    if (!allocation.mayStartOn(host)) return false;
    if (!this.#spreadsInstances()) return true;
    const usable = this.hosts.filter(({ name, closed }) => !closed && allocation.mayStartOn(name));
    const own = usable.find(({ name }) => name === host);
    const free = ({ slots, instances }: GridHost): number => Math.max(0, slots - instances.size);
    return !own || usable.every((other) => free(other) <= free(own));
  }

  /** A slot that its application retains without work is reclaimed when another service wants it. */
  #evictIdle(): void {
    if (
      ![...this.allocations].some(
        (allocation) => allocation.queue.pending === 0 && allocation.instances.size > 0,
      )
    )
      return;
    for (const allocation of this.#wantingSlots()) {
      const usable = this.hosts
        .filter(({ name, closed }) => !closed && this.#mayStartOn(allocation, name))
        .flatMap(({ instances }) => [...instances]);
      const wanted = allocation.shortfall - usable.filter(({ state }) => state === "retiring").length;
      const idle = usable.filter((instance) => instance.state === "idle" && instance.queue.pending === 0);
      for (const instance of idle.slice(0, Math.max(wanted, 0))) void instance.retire();
    }
  }

  /** Whether another service should have a slot that this one holds on the host. */
  #isOwedToAnother(allocation: Allocation, host: GridHost): boolean {
    return [...this.allocations].some((other) => {
      if (other === allocation || other.shortfall === 0 || !this.#mayStartOn(other, host.name)) return false;
      const theirs = other.instances.size + allocation.count("retiring");
      return theirs === 0 || allocation.count("starting", "idle", "busy") - theirs > 1;
    });
  }

  #startInstance(allocation: Allocation, host: GridHost): void {
    const { profile, service, queue, blockedHosts } = allocation;
    const token = randomUUID();
    const logFile = this.#launcher.newLogFile(profile.application, host.name);
    const start = { profile, service, host: host.name, token, logFile };
    const instance = new ServiceInstance({
      service,
      queue,
      blockedHosts,
      host: host.name,
      prepare: () => this.#launcher.prepare(start),
      onStarted: () => allocation.onStarted(host.name),
      shouldYield: () =>
        !host.closed && allocation.queue.pending > 0 && this.#isOwedToAnother(allocation, host),
      onIdle: () => {
        if (instance.state === "idle") allocation.onIdle(instance);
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
    for (const { instances } of [allocation, host]) instances.add(instance);
    void instance.ended.then(() => {
      this.#byToken.delete(token);
      const heldSlot = host.instances.has(instance);
      for (const { instances, standby } of [allocation, host]) {
        instances.delete(instance);
        standby.delete(instance);
      }
      // The slot is still the application's, so closing its host does not keep a restart from it.
      if (heldSlot && host.closed && !instance.wasDismissed && this.#mayRestart(allocation, host))
        this.#startInstance(allocation, host);
      allocation.wakeForPending();
      this.rebalance();
    });
  }

  #mayRestart(allocation: Allocation, host: GridHost): boolean {
    return (
      this.allocations.has(allocation) &&
      allocation.shortfall > 0 &&
      this.#mayStartOn(allocation, host.name) &&
      host.instances.size < host.slots
    );
  }
}
