// The local grid's applications and their sessions.
import { readFileSync } from "node:fs";
import { dirname } from "node:path";
import { checkProfile } from "../profile/check.js";
import { refuseErrors } from "../profile/findings.js";
import { BUILT_IN_SESSION_TYPE, type Profile } from "../profile/model.js";
import { parseXml } from "../profile/parse.js";
import { readProfile } from "../profile/read.js";
import { shipped } from "../support/files.js";
import type { Log } from "../support/log.js";
import type { Edition } from "../symphony/install.js";
import { Consumers } from "./consumers.js";
import { localInstall } from "./home.js";
import type { ServicePool } from "./pool.js";
import { hasQuirk } from "./quirks.js";
import { PlannedPool } from "./resource-plan.js";
import { GridSession, type SessionSettings } from "./session.js";
import { Slots } from "./slots.js";
import { Store } from "./store.js";

export interface GridSettings {
  home: string;
  hosts: number;
  slots: number;
  /** Added to each acknowledgement of a task. */
  latencyMs: number;
  /** The leaves of the consumer tree. Without them any consumer is accepted, as on Developer Edition. */
  consumers?: string[] | undefined;
  /** Versions of Python to have soamapi for, besides the usual ones. */
  pythonApis?: string[] | undefined;
  /** A grid by default. */
  edition?: Edition | undefined;
}

export interface Application {
  readonly xml: string;
  readonly profile: Profile;
  enabled: boolean;
  /** One for each service, while enabled. */
  pools: ServicePool[];
  /** Of sessions that have ended, since it was enabled. */
  doneTasks: number;
  /** The latest sessions to have ended. */
  history: GridSession[];
}

/** What a client asks for. An empty text or a priority of 0 leaves the default. */
export interface SessionWishes
  extends Partial<Pick<SessionSettings, "tag" | "priority" | "maxServices" | "compression" | "commonData">> {
  name: string;
  type?: string;
  service?: string;
}

export const SYMPING_APPLICATION = "symping7.3.2";

const STOP_MS = 3000;
const MAX_ENDED_SESSIONS = 100;

export class Grid {
  readonly settings: GridSettings;
  readonly store: Store;
  readonly slots: Slots;
  readonly consumers: Consumers;
  readonly applications = new Map<string, Application>();
  loggedOn = false;
  #lastSessionId = 0;
  #stopping = false;

  constructor(settings: GridSettings, log: Log) {
    this.settings = settings;
    this.store = new Store(settings.home);
    this.slots = new Slots(settings, localInstall(settings.home), this.store, log);
    this.consumers = new Consumers(this.store, settings.consumers, () =>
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

  sessionsOf({ pools }: Application): GridSession[] {
    return pools
      .flatMap((pool) => [...pool.sessions])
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

  createSession(name: string, wishes: SessionWishes): GridSession {
    const application = this.enabledApplication(name);
    const { sessionTypes } = application.profile;
    const type = wishes.type ? sessionTypes.find((each) => each.name === wishes.type) : BUILT_IN_SESSION_TYPE;
    if (!type) throw new Error(`The profile of ${name} defines no session type ${wishes.type}.`);
    const serviceName = wishes.service || type.serviceName;
    const pool = application.pools.find(({ service }) =>
      serviceName ? service.name === serviceName : service.isDefault,
    );
    if (!pool) throw new Error(`${name} has no service ${serviceName}.`);

    const onChange = (): void => {
      if (session.state === "open") pool.wakeForPending();
      else for (const instance of pool.everyInstance) instance.onSessionStopped(session);
      if (session.ended && pool.sessions.delete(session)) {
        application.doneTasks += session.counts.done;
        application.history = [...application.history, session].slice(-MAX_ENDED_SESSIONS);
      }
      this.slots.rebalance();
    };
    const session = new GridSession({
      ...{ tag: "", maxServices: 0, compression: false, commonData: undefined, ...wishes },
      ...(hasQuirk("enters-always") && { commonData: wishes.commonData ?? Buffer.alloc(0) }),
      ...{ id: String(++this.#lastSessionId), type, priority: wishes.priority || type.priority, onChange },
    });
    pool.sessions.add(session);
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
    // Otherwise pre-started instances would be replaced as they go.
    this.slots.pools.clear();
    for (const application of this.applications.values()) {
      for (const session of this.sessionsOf(application))
        session.abort({ text: "The local grid is stopping." });
    }
    await Promise.all(this.slots.instances.map((instance) => instance.retire(STOP_MS)));
  }

  #add(xml: string, profile: Profile, enable: boolean): Application {
    const replaced = this.applications.get(profile.application);
    if (replaced) this.#disable(replaced, "registered again");
    const application: Application = { xml, profile, enabled: false, pools: [], doneTasks: 0, history: [] };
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
    application.pools = profile.services.map(
      (service) =>
        new PlannedPool(followed, { ...service, env: { LD_LIBRARY_PATH, ...service.env } }, () =>
          this.store.spreadsInstances ? this.slots.hosts : undefined,
        ),
    );
    for (const pool of application.pools) this.slots.pools.add(pool);
    this.slots.rebalance();
  }

  #disable(application: Application, how: string): void {
    const fault = { text: `The application ${application.profile.application} was ${how}.` };
    for (const session of this.sessionsOf(application)) session.abort(fault);
    for (const pool of application.pools) {
      this.slots.pools.delete(pool);
      for (const instance of pool.everyInstance) void instance.retire();
    }
    application.enabled = false;
    application.pools = [];
  }

  #save(): void {
    this.store.saveApplications(
      [...this.applications.values()].filter(({ profile }) => profile.application !== SYMPING_APPLICATION),
    );
  }
}
