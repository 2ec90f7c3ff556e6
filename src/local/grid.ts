import { readFileSync } from "node:fs";
import { dirname } from "node:path";
import { checkProfile } from "../profile/check.js";
import { refuseErrors } from "../profile/findings.js";
import { BUILT_IN_SESSION_TYPE, DEFAULT_COMPUTE_GROUP, type Profile } from "../profile/model.js";
import { parseXml } from "../profile/parse.js";
import { readProfile } from "../profile/read.js";
import { shipped } from "../support/files.js";
import type { Log } from "../support/log.js";
import { Allocation } from "./allocation.js";
import { Consumers } from "./consumers.js";
import { localInstall } from "./home.js";
import { InstanceLauncher } from "./launcher.js";
import { hasQuirk } from "./quirks.js";
import { GridSession, type GridSessionSettings, type TaskNeeds } from "./session.js";
import type { LocalGridSettings } from "./settings.js";
import { Slots } from "./slots.js";
import { GridStore } from "./store.js";

export interface Application {
  readonly xml: string;
  readonly profile: Profile;
  enabled: boolean;
  /** One for each service, while enabled. */
  allocations: Allocation[];
  /** The tasks done by sessions that have ended since it was enabled. */
  doneTasks: number;
  /** The latest sessions to have ended. */
  history: GridSession[];
}

/** What a client asks for. An empty text or a priority of 0 leaves the default. */
export interface SessionRequest
  extends Partial<
      Pick<GridSessionSettings, "tag" | "priority" | "maxServices" | "compression" | "commonData">
    >,
    Partial<TaskNeeds> {
  name: string;
  type?: string;
  service?: string;
}

export const SYMPING_APPLICATION = "symping7.3.2";

const STOP_MS = 3000;
const MAX_ENDED_SESSIONS = 100;

/** Registers and enables the local grid's applications, and creates their sessions. */
export class Grid {
  readonly settings: LocalGridSettings;
  readonly store: GridStore;
  readonly slots: Slots;
  readonly consumers: Consumers;
  readonly applications = new Map<string, Application>();
  loggedOn = false;
  #lastSessionId = 0;
  #stopping = false;

  constructor(settings: LocalGridSettings, log: Log) {
    this.settings = settings;
    this.store = new GridStore(settings.home);
    const launcher = new InstanceLauncher(localInstall(settings.home), this.store, log);
    this.slots = new Slots(settings, launcher, () => this.store.spreadsInstances);
    this.consumers = new Consumers(this.store, settings.consumers, this.slots.cluster.groups, () =>
      [...this.applications.values()].map(({ profile }) => profile.consumer),
    );
    const symping = { xml: readFileSync(shipped("native/local-sdk/symping.xml"), "utf8"), enabled: true };
    for (const { xml, enabled } of [symping, ...this.store.applications])
      this.#add(xml, readProfile(xml), enabled);
  }

  application(name: string): Application {
    const application = this.applications.get(name);
    if (!application) throw new Error(`The application ${name} is not registered.`);
    return application;
  }

  enabledApplication(name: string): Application {
    const application = this.application(name);
    if (!application.enabled || this.#stopping) throw new Error(`The application ${name} is disabled.`);
    return application;
  }

  sessionsOf({ allocations }: Application): GridSession[] {
    return allocations
      .flatMap((allocation) => allocation.sessions)
      .sort((a, b) => Number(a.settings.id) - Number(b.settings.id));
  }

  /** Ends the work of the application that it replaces. */
  register(xml: string, enable: boolean): Application {
    refuseErrors("profile", checkProfile(parseXml(xml, "profile")));
    const profile = readProfile(xml);
    this.consumers.requireLeaf(profile.consumer);
    for (const { packageName } of profile.services) {
      if (packageName && !this.store.findPackage(packageName, profile.consumer)) {
        throw new Error(
          `The package ${packageName} is not deployed in ${profile.consumer}. Run soamdeploy add first.`,
        );
      }
    }
    const application = this.#add(
      xml,
      profile,
      (enable || hasQuirk("ignores-disabled")) && !hasQuirk("stays-disabled"),
    );
    this.#save();
    return application;
  }

  unregister(application: Application): void {
    this.#disable(application, "unregistered");
    this.applications.delete(application.profile.application);
    this.#save();
  }

  /** Enabling has no effect while the consumer has another enabled application, or lacks a resource group. */
  setEnabled(application: Application, enabled: boolean): void {
    if (enabled) this.#enable(application);
    else this.#disable(application, "disabled");
    this.#save();
  }

  createSession(name: string, requested: SessionRequest): GridSession {
    const application = this.enabledApplication(name);
    const { sessionTypes } = application.profile;
    const type = requested.type
      ? sessionTypes.find((each) => each.name === requested.type)
      : BUILT_IN_SESSION_TYPE;
    if (!type) throw new Error(`The profile of ${name} defines no session type ${requested.type}.`);
    const serviceName = requested.service || type.serviceName;
    const allocation = application.allocations.find(({ service }) =>
      serviceName ? service.name === serviceName : service.isDefault,
    );
    if (!allocation) throw new Error(`${name} has no service ${serviceName}.`);

    const { slotsPerTask = 1, resourceGroups = [] } = requested;
    const demand = this.slots.demandFor(allocation, {
      slotsPerTask: hasQuirk("ignores-slot-ratio") ? 1 : slotsPerTask,
      resourceGroups: hasQuirk("ignores-group-filter") ? [] : this.#filterOf(resourceGroups),
    });

    const onChange = (): void => {
      if (session.state === "open") demand.wakeForPending();
      else for (const instance of allocation.everyInstance) instance.onSessionStopped(session);
      if (session.ended && demand.queue.sessions.delete(session)) {
        application.doneTasks += session.counts.done;
        application.history = [...application.history, session].slice(-MAX_ENDED_SESSIONS);
      }
      this.slots.rebalance();
    };
    const session = new GridSession({
      ...{ tag: "", maxServices: 0, compression: false, commonData: undefined, ...requested },
      ...{ slotsPerTask, resourceGroups },
      ...(hasQuirk("enters-always") && { commonData: requested.commonData ?? Buffer.alloc(0) }),
      ...{ id: String(++this.#lastSessionId), type, priority: requested.priority || type.priority, onChange },
    });
    demand.queue.sessions.add(session);
    return session;
  }

  liveSession(name: string, id: string): GridSession {
    const session = this.sessionsOf(this.enabledApplication(name)).find(({ settings }) => settings.id === id);
    if (!session) throw new Error(`${name} has no open session ${id}. It may have been closed or aborted.`);
    return session;
  }

  /** Resolves once every instance has gone. What is registered stays so for the next start. */
  async stop(): Promise<void> {
    this.#stopping = true;
    for (const application of this.applications.values()) {
      // Otherwise pre-started instances would be replaced as they go.
      for (const allocation of application.allocations) this.slots.remove(allocation);
      for (const session of this.sessionsOf(application))
        session.abort({ text: "The local grid is stopping." });
    }
    await Promise.all(this.slots.instances.map((instance) => instance.retire(STOP_MS)));
  }

  /** The groups in one order, and none if they have every host, so that filters that mean the same are equal. */
  #filterOf(named: string[]): string[] {
    const { groups } = this.slots.cluster;
    const unknown = named.find((name) => !groups.has(name));
    if (unknown !== undefined) {
      const next = groups.size === 1 ? " Give the grid --gpus for GpuHosts." : "";
      throw new Error(
        `There is no resource group ${unknown} for tasks. The local grid has ${[...groups].join(" and ")}.${next}`,
      );
    }
    return named.includes(DEFAULT_COMPUTE_GROUP) ? [] : [...new Set(named)].sort();
  }

  #add(xml: string, profile: Profile, enable: boolean): Application {
    const replaced = this.applications.get(profile.application);
    if (replaced) this.#disable(replaced, "registered again");
    const application: Application = {
      xml,
      profile,
      enabled: false,
      allocations: [],
      doneTasks: 0,
      history: [],
    };
    this.applications.set(profile.application, application);
    if (enable) this.#enable(application);
    return application;
  }

  #enable(application: Application): void {
    const { profile } = application;
    if (this.consumers.missingGroups(profile.consumer).length > 0) return;
    if (
      [...this.applications.values()].some(
        (other) => other.enabled && other.profile.consumer === profile.consumer,
      )
    )
      return;
    application.enabled = true;
    application.doneTasks = 0;
    // IBM's own sample finds the SDK's libraries with no search path in its profile.
    const LD_LIBRARY_PATH = dirname(localInstall(this.settings.home).library);
    const followed: Profile = {
      ...profile,
      ...((this.settings.edition === "developer" || hasQuirk("ignores-standby")) && { standby: false }),
      ...(hasQuirk("always-releases") && { lowWaterMark: 1 }),
      ...(hasQuirk("never-releases") && { lowWaterMark: 0 }),
    };
    // A site's profile may name groups that this grid lacks, and is still to run here.
    const areKnown = profile.resourceGroups.every((name) => this.slots.cluster.groups.has(name));
    const groups = areKnown ? this.#filterOf(profile.resourceGroups) : [];
    application.allocations = profile.services.map(
      (service) => new Allocation(followed, { ...service, env: { LD_LIBRARY_PATH, ...service.env } }, groups),
    );
    for (const allocation of application.allocations) this.slots.add(allocation);
  }

  #disable(application: Application, how: string): void {
    const fault = { text: `The application ${application.profile.application} was ${how}.` };
    for (const session of this.sessionsOf(application)) session.abort(fault);
    for (const allocation of application.allocations) {
      this.slots.remove(allocation);
      for (const instance of allocation.everyInstance) void instance.retire();
    }
    application.enabled = false;
    application.allocations = [];
  }

  #save(): void {
    this.store.saveApplications(
      [...this.applications.values()].filter(({ profile }) => profile.application !== SYMPING_APPLICATION),
    );
  }
}
