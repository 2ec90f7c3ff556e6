import type { Profile, Service } from "../profile/model.js";
import type { ServiceInstance } from "./instance.js";
import { ServiceQueue } from "./service-queue.js";
import type { GridSession, TaskNeeds } from "./session.js";

const FIRST_BACK_OFF_MS = 100;
const LONGEST_BACK_OFF_MS = 10_000;

export type Instance = ServiceInstance<Demand>;

/** A host that an instance might run on. */
interface Candidate {
  name: string;
  slots: number;
  isIn(group: string): boolean;
}

/** Holds those sessions of a service whose tasks need the same, and the instances that hold slots for them. */
export class Demand implements TaskNeeds {
  readonly allocation: Allocation;
  readonly slotsPerTask: number;
  readonly resourceGroups: string[];
  readonly queue: ServiceQueue;
  readonly instances = new Set<Instance>();

  constructor(allocation: Allocation, { slotsPerTask, resourceGroups }: TaskNeeds) {
    this.allocation = allocation;
    this.slotsPerTask = slotsPerTask;
    this.resourceGroups = resourceGroups;
    this.queue = new ServiceQueue(allocation.profile.priorityScheduling);
  }

  get heldSlots(): number {
    return this.instances.size * this.slotsPerTask;
  }

  /** The slots that it holds, less those of instances that are ending. */
  get keptSlots(): number {
    return this.count("starting", "idle", "busy") * this.slotsPerTask;
  }

  /** How many more instances would find a task. */
  get shortfall(): number {
    const { pending } = this.queue;
    return pending && Math.max(0, pending - this.count("starting", "idle"));
  }

  count(...states: Instance["state"][]): number {
    let count = 0;
    for (const instance of this.instances) if (states.includes(instance.state)) count++;
    return count;
  }

  /** Whether a task could run there, once the host had room. */
  suits(host: Candidate): boolean {
    const { resourceGroups, allocation } = this;
    return (
      host.slots >= this.slotsPerTask &&
      allocation.mayUse(host) &&
      (resourceGroups.length === 0 || resourceGroups.some((group) => host.isIn(group)))
    );
  }

  mayStartOn(host: Candidate): boolean {
    return this.suits(host) && !this.allocation.isBackingOff(host.name);
  }

  wakeForPending(): void {
    let waiting = this.queue.pending;
    for (const instance of this.instances) {
      if (waiting === 0) return;
      if (instance.wake()) waiting--;
    }
  }

  /** Moves the instance to the back, so that the one that has been idle longest is woken first. */
  onIdle(instance: Instance): void {
    this.instances.delete(instance);
    this.instances.add(instance);
  }
}

/** Holds the demands and instances of one service, and knows which hosts it may use. */
export class Allocation {
  readonly profile: Profile;
  readonly service: Service;
  /** For sessions with no ratio or filter. An instance that keeps a slot without work waits here. */
  readonly ordinary: Demand;
  readonly demands = new Set<Demand>();
  /** The instances that hold no slot, in the order that they gave theirs back. */
  readonly standby = new Set<Instance>();
  readonly blockedHosts = new Set<string>();
  /** Why the latest instance did not start, unless one has started since. */
  startFailure: string | undefined;
  /** By host: how often in a row an instance has not started there, and the pause before the next try. */
  readonly #failing = new Map<string, { failures: number; pause?: NodeJS.Timeout | undefined }>();
  readonly #resourceGroups: string[];

  /** `resourceGroups` confine all its instances, unless there are none. */
  constructor(profile: Profile, service: Service, resourceGroups: string[]) {
    this.profile = profile;
    this.service = service;
    this.#resourceGroups = resourceGroups;
    this.ordinary = this.demandFor({ slotsPerTask: 1, resourceGroups: [] });
  }

  demandFor(needs: TaskNeeds): Demand {
    const demand =
      [...this.demands].find(
        ({ slotsPerTask, resourceGroups }) =>
          slotsPerTask === needs.slotsPerTask && resourceGroups.join() === needs.resourceGroups.join(),
      ) ?? new Demand(this, needs);
    this.demands.add(demand);
    return demand;
  }

  get sessions(): GridSession[] {
    return [...this.demands].flatMap(({ queue }) => [...queue.sessions]);
  }

  get everyInstance(): Instance[] {
    return [...[...this.demands].flatMap(({ instances }) => [...instances]), ...this.standby];
  }

  /** Whether it has fewer instances than the profile starts ahead of any work. */
  get wantsPreStart(): boolean {
    return this.#preStarted > 0 && this.everyInstance.length - this.standby.size < this.#preStarted;
  }

  get #preStarted(): number {
    return this.service.isDefault ? this.profile.preStartedInstances : 0;
  }

  /** The idle instances whose slots the low-water mark gives back. Pre-started slots are retained. */
  get surplus(): Instance[] {
    const { lowWaterMark } = this.profile;
    const { ordinary } = this;
    if (lowWaterMark === 0 || ordinary.instances.size === 0 || ordinary.queue.pending > 0) return [];
    const retained = Math.max(this.#preStarted, Math.floor(this.#count("busy") / lowWaterMark));
    const idle = [...ordinary.instances].filter(({ state }) => state === "idle");
    return idle.slice(0, Math.max(0, this.#count("starting", "idle", "busy") - retained));
  }

  #count(...states: Instance["state"][]): number {
    let count = 0;
    for (const demand of this.demands) count += demand.count(...states);
    return count;
  }

  mayUse(host: Candidate): boolean {
    const groups = this.#resourceGroups;
    return (
      !this.blockedHosts.has(host.name) && (groups.length === 0 || groups.some((group) => host.isIn(group)))
    );
  }

  isBackingOff(host: string): boolean {
    return this.#failing.get(host)?.pause !== undefined;
  }

  onStarted(host: string): void {
    this.#failing.delete(host);
    this.startFailure = undefined;
  }

  /** Keeps a service that cannot start from spinning, and lets other hosts have its work meanwhile. */
  backOff(host: string, then: () => void): void {
    const failing = this.#failing.get(host) ?? { failures: 0 };
    this.#failing.set(host, failing);
    failing.pause ??= setTimeout(
      () => {
        failing.pause = undefined;
        then();
      },
      Math.min(FIRST_BACK_OFF_MS * 2 ** failing.failures++, LONGEST_BACK_OFF_MS),
    ).unref();
  }
}
