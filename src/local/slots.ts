// Shares the hosts' slots between services, and puts an instance in each slot that it grants.
import { randomUUID } from "node:crypto";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { Log } from "../support/log.js";
import { type Deferred, deferred } from "../support/waits.js";
import type { Install } from "../symphony/install.js";
import { ownHostName } from "./home.js";
import { Instance } from "./instance.js";
import { launchOf } from "./launch.js";
import type { ServicePool } from "./pool.js";
import type { Fault } from "./session.js";
import type { Store } from "./store.js";

export interface GridHost {
  readonly name: string;
  slots: number;
  /** Those that hold a slot. */
  readonly instances: Set<Instance>;
  /** A service has no more instances here, with or without a slot, than the host has slots. */
  readonly standby: Set<Instance>;
  /** It grants no more slots. Those that it has granted go on taking tasks until they are given back. */
  closed: boolean;
  /** Only for a host that joined the running grid: resolved when it leaves. */
  readonly left?: Deferred<void>;
}

const MAX_JOINED_HOSTS = 256;
const HOST_NAME = /^[a-z\d][\w.-]{0,62}$/i;
const OWN_HOST_NAME = /^local-(\d+|management)$/;

function setStandby(instance: Instance, host: GridHost, isStandby: boolean): void {
  for (const { instances, standby } of [instance.pool, host]) {
    (isStandby ? instances : standby).delete(instance);
    (isStandby ? standby : instances).add(instance);
  }
  instance.setStandby(isStandby);
}

/** The grid's hosts, and which instance has each of their slots. */
export class Slots {
  readonly hosts: GridHost[] = [];
  readonly pools = new Set<ServicePool>();
  readonly #install: Install;
  readonly #store: Store;
  readonly #log: Log;
  readonly #byToken = new Map<string, Instance>();
  #started = 0;
  #scheduled = false;

  constructor(size: { hosts: number; slots: number }, install: Install, store: Store, log: Log) {
    this.#install = install;
    this.#store = store;
    this.#log = log;
    this.resize(size);
  }

  /** Those that the grid has of its own, as opposed to those that joined it. */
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
      instances: new Set<Instance>(),
      standby: new Set<Instance>(),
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
        ({ pool, state }) => pool === instance.pool && state !== "retiring",
      );
      if (alike.length > slots) void instance.retire();
    }
    this.rebalance();
  }

  get instances(): Instance[] {
    return [...this.#byToken.values()];
  }

  instanceFor(token: string): Instance | undefined {
    return this.#byToken.get(token);
  }

  /** Call after anything that may change who wants or holds a slot. */
  readonly rebalance = (): void => {
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(() => {
      this.#scheduled = false;
      for (const pool of this.pools) this.#giveBack(pool);
      while (this.#grantOne());
      this.#evictIdle();
    });
  };

  #giveBack(pool: ServicePool): void {
    for (const instance of pool.surplus) {
      const host = this.hosts.find(({ instances }) => instances.has(instance));
      if (host && pool.profile.standby) setStandby(instance, host, true);
      else void instance.retire();
    }
    if (pool.blockedHosts.size === 0) return;
    for (const instance of pool.standby)
      if (instance.state === "standby" && pool.blockedHosts.has(instance.host)) void instance.retire();
  }

  #hungry(): ServicePool[] {
    return [...this.pools]
      .filter((pool) => pool.shortfall > 0)
      .sort((a, b) => a.instances.size - b.instances.size);
  }

  #grantOne(): boolean {
    // Like Symphony's default policy, this fills one host before it uses the next.
    const free = this.hosts.filter((host) => !host.closed && host.instances.size < host.slots);
    if (free.length === 0) return false;
    for (const pool of [...this.#hungry(), ...[...this.pools].filter((each) => each.wantsPreStart)]) {
      if (!this.#grant(pool, free)) continue;
      // To the back, so that services with equal claims take turns.
      this.pools.delete(pool);
      this.pools.add(pool);
      return true;
    }
    return false;
  }

  /** The instance that has stood by longest gets a slot on its own host. Only if none can is a new one started. */
  #grant(pool: ServicePool, free: GridHost[]): boolean {
    for (const instance of pool.standby) {
      const host = free.find(({ standby }) => standby.has(instance));
      if (!host || instance.state !== "standby" || pool.blockedHosts.has(host.name)) continue;
      setStandby(instance, host, false);
      return true;
    }
    const host = free.find(({ name }) => pool.mayStartOn(name));
    if (host) this.#startInstance(pool, host);
    return host !== undefined;
  }

  /** A slot that its application retains without work is reclaimed when another service wants it. */
  #evictIdle(): void {
    if (![...this.pools].some((pool) => pool.pending === 0 && pool.instances.size > 0)) return;
    for (const pool of this.#hungry()) {
      const usable = this.hosts
        .filter(({ name, closed }) => !closed && pool.mayStartOn(name))
        .flatMap(({ instances }) => [...instances]);
      const wanted = pool.shortfall - usable.filter(({ state }) => state === "retiring").length;
      const idle = usable.filter((instance) => instance.state === "idle" && instance.pool.pending === 0);
      for (const instance of idle.slice(0, Math.max(wanted, 0))) void instance.retire();
    }
  }

  #hasBetterClaim(pool: ServicePool, host: GridHost): boolean {
    return [...this.pools].some((other) => {
      if (other === pool || other.shortfall === 0 || !other.mayStartOn(host.name)) return false;
      const theirs = other.instances.size + pool.count("retiring");
      return theirs === 0 || pool.count("starting", "idle", "busy") - theirs > 1;
    });
  }

  #startInstance(pool: ServicePool, host: GridHost): void {
    const { profile, service } = pool;
    const token = randomUUID();
    const logs = join(this.#install.home, "logs");
    const logFile = join(logs, `${profile.application}.${host.name}.${++this.#started}.log`);
    const instance = new Instance({
      pool,
      host: host.name,
      prepare: async () => {
        const deployDirectory = await this.#unpack(pool, host);
        const placement = { install: this.#install, host: host.name, deployDirectory, token, logFile };
        return {
          launch: launchOf(service, placement, process.env),
          context: [service.name, profile.application, profile.consumer, deployDirectory, logs],
        };
      },
      shouldYield: () => !host.closed && pool.pending > 0 && this.#hasBetterClaim(pool, host),
      onIdle: () => {
        if (instance.state === "idle") pool.onIdle(instance);
        this.rebalance();
      },
      onStartFailure: (fault) => {
        pool.backOff(host.name, this.rebalance);
        void this.#reportStartFailure(pool, fault, logFile);
      },
    });
    this.#byToken.set(token, instance);
    for (const { instances } of [pool, host]) instances.add(instance);
    void instance.ended.then(() => {
      this.#byToken.delete(token);
      const heldSlot = host.instances.has(instance);
      for (const { instances, standby } of [pool, host]) {
        instances.delete(instance);
        standby.delete(instance);
      }
      // The slot is still the application's, so closing its host does not keep a restart from it.
      if (heldSlot && host.closed && !instance.wasDismissed && this.#mayRestart(pool, host))
        this.#startInstance(pool, host);
      pool.wakeForPending();
      this.rebalance();
    });
  }

  #mayRestart(pool: ServicePool, host: GridHost): boolean {
    return (
      this.pools.has(pool) &&
      pool.shortfall > 0 &&
      pool.mayStartOn(host.name) &&
      host.instances.size < host.slots
    );
  }

  async #unpack({ profile, service }: ServicePool, host: GridHost): Promise<string> {
    if (!service.packageName) return "";
    const stored = this.#store.findPackage(service.packageName, profile.consumer);
    if (!stored) throw new Error(`the package ${service.packageName} is no longer deployed.`);
    return this.#store.unpack(stored, host.name);
  }

  /** A throwaway grid takes its log files with it, so their last words are shown here. */
  async #reportStartFailure(pool: ServicePool, { text, thrown }: Fault, logFile: string): Promise<void> {
    const logged = (await readFile(logFile, "utf8").catch(() => "")).trim().slice(-1000);
    const hint = /status 0 during Register/.test(text) && "Does it call run()?";
    pool.startFailure = [`${pool.profile.application}: ${text}`, hint, thrown?.text, logged]
      .filter(Boolean)
      .join("\n");
    this.#log.warn(pool.startFailure);
  }
}
