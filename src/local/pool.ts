import type { Profile, Service } from "../profile/model.js";
import type { Instance } from "./instance.js";
import type { GridSession, GridTask } from "./session.js";

const FIRST_BACK_OFF_MS = 100;
const LONGEST_BACK_OFF_MS = 10_000;

/** One service of an enabled application: the sessions that want it, and the instances that run it. */
export class ServicePool {
  readonly profile: Profile;
  readonly service: Service;
  readonly sessions = new Set<GridSession>();
  /** Those that hold a slot. */
  readonly instances = new Set<Instance>();
  /** Those that hold none, in the order that they gave theirs back. */
  readonly standby = new Set<Instance>();
  readonly blockedHosts = new Set<string>();
  /** Why the latest instance did not start, unless one has started since. */
  startFailure: string | undefined;
  /** By host: how often in a row an instance has not started there, and the pause before the next try. */
  readonly #failing = new Map<string, { failures: number; pause?: NodeJS.Timeout | undefined }>();

  constructor(profile: Profile, service: Service) {
    this.profile = profile;
    this.service = service;
  }

  get everyInstance(): Instance[] {
    return [...this.instances, ...this.standby];
  }

  /** Tasks that could start now. */
  get pending(): number {
    let pending = 0;
    for (const session of this.sessions) pending += session.runnable;
    return pending;
  }

  /** Whether it has fewer instances than the profile starts ahead of any work. */
  get wantsPreStart(): boolean {
    return this.instances.size < this.#preStarted;
  }

  get #preStarted(): number {
    return this.service.isDefault ? this.profile.preStartedInstances : 0;
  }

  /** The idle instances whose slots the low-water mark gives back. Pre-started slots are retained. */
  get surplus(): Instance[] {
    const { lowWaterMark } = this.profile;
    if (lowWaterMark === 0 || this.instances.size === 0 || this.pending > 0) return [];
    const retained = Math.max(this.#preStarted, Math.floor(this.count("busy") / lowWaterMark));
    const idle = [...this.instances].filter(({ state }) => state === "idle");
    return idle.slice(0, Math.max(0, this.count("starting", "idle", "busy") - retained));
  }

  /** How many more instances would find a task. */
  get shortfall(): number {
    return Math.max(0, this.pending - this.count("starting", "idle"));
  }

  count(...states: Instance["state"][]): number {
    let count = 0;
    for (const instance of this.instances) if (states.includes(instance.state)) count++;
    return count;
  }

  /** Sessions share the instances in proportion to their priorities, unless the policy is strict. */
  takeTask(host: string): GridTask | undefined {
    const share = ({ running, settings }: GridSession): number => (running.size + 1) / settings.priority;
    const outranks = (one: GridSession, other: GridSession): boolean => {
      const lead = one.settings.priority - other.settings.priority;
      return this.profile.priorityScheduling && lead !== 0 ? lead > 0 : share(one) < share(other);
    };
    let chosen: GridSession | undefined;
    for (const session of this.sessions) {
      if (session.runnable > 0 && (!chosen || outranks(session, chosen))) chosen = session;
    }
    if (!chosen) return undefined;
    // To the back, so that equal shares take turns.
    if (this.sessions.size > 1 && this.sessions.delete(chosen)) this.sessions.add(chosen);
    return chosen.take(host);
  }

  wakeForPending(): void {
    let waiting = this.pending;
    for (const instance of this.instances) {
      if (waiting === 0) return;
      if (instance.wake()) waiting--;
    }
  }

  /** The one that has been idle longest is woken first. */
  onIdle(instance: Instance): void {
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
