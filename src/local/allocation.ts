import type { Profile, Service } from "../profile/model.js";
import type { ServiceInstance } from "./instance.js";
import { ServiceQueue } from "./service-queue.js";

const FIRST_BACK_OFF_MS = 100;
const LONGEST_BACK_OFF_MS = 10_000;

/** Holds the instances of one service, and says how many more or fewer its queue needs. */
export class Allocation {
  readonly profile: Profile;
  readonly service: Service;
  readonly queue: ServiceQueue;
  /** The instances that hold a slot. */
  readonly instances = new Set<ServiceInstance>();
  /** The instances that hold no slot, in the order that they gave theirs back. */
  readonly standby = new Set<ServiceInstance>();
  readonly blockedHosts = new Set<string>();
  /** Why the latest instance did not start, unless one has started since. */
  startFailure: string | undefined;
  /** By host: how often in a row an instance has not started there, and the pause before the next try. */
  readonly #failing = new Map<string, { failures: number; pause?: NodeJS.Timeout | undefined }>();

  constructor(profile: Profile, service: Service) {
    this.profile = profile;
    this.service = service;
    this.queue = new ServiceQueue(profile.priorityScheduling);
  }

  get everyInstance(): ServiceInstance[] {
    return [...this.instances, ...this.standby];
  }

  /** Whether it has fewer instances than the profile starts ahead of any work. */
  get wantsPreStart(): boolean {
    return this.instances.size < this.#preStarted;
  }

  get #preStarted(): number {
    return this.service.isDefault ? this.profile.preStartedInstances : 0;
  }

  /** The idle instances whose slots the low-water mark gives back. Pre-started slots are retained. */
  get surplus(): ServiceInstance[] {
    const { lowWaterMark } = this.profile;
    if (lowWaterMark === 0 || this.instances.size === 0 || this.queue.pending > 0) return [];
    const retained = Math.max(this.#preStarted, Math.floor(this.count("busy") / lowWaterMark));
    const idle = [...this.instances].filter(({ state }) => state === "idle");
    return idle.slice(0, Math.max(0, this.count("starting", "idle", "busy") - retained));
  }

  /** How many more instances would find a task. */
  get shortfall(): number {
    return Math.max(0, this.queue.pending - this.count("starting", "idle"));
  }

  count(...states: ServiceInstance["state"][]): number {
    let count = 0;
    for (const instance of this.instances) if (states.includes(instance.state)) count++;
    return count;
  }

  wakeForPending(): void {
    let waiting = this.queue.pending;
    for (const instance of this.instances) {
      if (waiting === 0) return;
      if (instance.wake()) waiting--;
    }
  }

  /** Moves the instance to the back, so that the one that has been idle longest is woken first. */
  onIdle(instance: ServiceInstance): void {
    this.instances.delete(instance);
    this.instances.add(instance);
  }

  mayStartOn(host: string): boolean {
    return !this.blockedHosts.has(host) && !this.#failing.get(host)?.pause;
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
