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
  readonly instances = new Set<Instance>();
  readonly blockedHosts = new Set<string>();
  #startFailures = 0;
  #backOff: NodeJS.Timeout | undefined;

  constructor(profile: Profile, service: Service) {
    this.profile = profile;
    this.service = service;
  }

  get pending(): number {
    let pending = 0;
    for (const session of this.sessions) pending += session.pending;
    return pending;
  }

  /** How many more instances would find a task. */
  get shortfall(): number {
    return this.#backOff ? 0 : Math.max(0, this.pending - this.count("starting", "idle"));
  }

  count(...states: Instance["state"][]): number {
    let count = 0;
    for (const instance of this.instances) if (states.includes(instance.state)) count++;
    return count;
  }

  /** Sessions share the instances in proportion to their priorities. */
  takeTask(): GridTask | undefined {
    const share = (session: GridSession): number =>
      (session.counts.running + 1) / session.settings.type.priority;
    let chosen: GridSession | undefined;
    for (const session of this.sessions) {
      if (session.pending > 0 && (!chosen || share(session) < share(chosen))) chosen = session;
    }
    if (!chosen) return undefined;
    // To the back, so that equal shares take turns.
    this.sessions.delete(chosen);
    this.sessions.add(chosen);
    return chosen.take();
  }

  wakeForPending(): void {
    let waiting = this.pending;
    for (const instance of this.instances) {
      if (waiting === 0) return;
      if (instance.wake()) waiting--;
    }
  }

  onStarted(): void {
    this.#startFailures = 0;
  }

  /** Keeps a service that cannot start from spinning. */
  backOff(then: () => void): void {
    this.#backOff ??= setTimeout(
      () => {
        this.#backOff = undefined;
        then();
      },
      Math.min(FIRST_BACK_OFF_MS * 2 ** this.#startFailures++, LONGEST_BACK_OFF_MS),
    ).unref();
  }
}
