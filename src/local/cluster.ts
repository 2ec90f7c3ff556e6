import { DEFAULT_COMPUTE_GROUP } from "../profile/model.js";
import { deferred } from "../support/waits.js";
import { ownHostName } from "./home.js";
import { GPU_GROUP, GridHost } from "./hosts.js";
import type { GridSize, HostSize } from "./settings.js";

const MAX_JOINED_HOSTS = 256;
const HOST_NAME = /^[a-z\d][\w.-]{0,62}$/i;
const OWN_HOST_NAME = /^local-(\d+|management)$/;

/** Keeps the list of compute hosts as they come, go, close and change size. */
export class Cluster {
  readonly hosts: GridHost[] = [];
  /** The groups that tasks can run in. One stays when its last host goes, as on Symphony. */
  readonly groups = new Set([DEFAULT_COMPUTE_GROUP]);
  readonly #onChange: () => void;
  #size: GridSize;

  constructor({ hosts, slots, gpus, gpuHosts }: GridSize, onChange: () => void) {
    this.#onChange = onChange;
    this.#size = { hosts, slots, gpus, gpuHosts };
    this.resize(this.#size);
  }

  /** That of the hosts that the grid has of its own, as opposed to those that joined it. */
  get size(): GridSize {
    return this.#size;
  }

  /** Hosts that joined stay as they are. Instances on hosts or slots that go away are reclaimed. */
  resize(size: GridSize): void {
    const { hosts, slots, gpus = 0, gpuHosts = hosts } = size;
    this.#size = size;
    for (const host of this.#ownHosts.slice(hosts)) this.remove(host);
    for (let index = this.#ownHosts.length; index < hosts; index++)
      this.hosts.splice(index, 0, new GridHost(ownHostName(index)));
    for (const [index, host] of this.#ownHosts.entries())
      this.#setSize(host, { slots, gpus: index >= hosts - gpuHosts ? gpus : 0 });
  }

  /** Adds a host until it is removed. */
  join(name: string, size: HostSize): GridHost {
    if (!HOST_NAME.test(name) || OWN_HOST_NAME.test(name)) {
      throw new Error(
        `A host cannot be named ${JSON.stringify(name)}. Use up to 63 letters, digits, ".", "_" and "-", unlike the grid's own names.`,
      );
    }
    if (this.hosts.some((host) => host.name === name))
      throw new Error(`The grid already has a host named ${name}. Choose another name.`);
    if (this.hosts.length - this.#ownHosts.length >= MAX_JOINED_HOSTS)
      throw new Error(`At most ${MAX_JOINED_HOSTS} hosts can join the local grid.`);
    const host = new GridHost(name, deferred());
    this.hosts.push(host);
    this.#setSize(host, size);
    return host;
  }

  remove(host: GridHost): void {
    if (!this.hosts.includes(host)) return;
    this.hosts.splice(this.hosts.indexOf(host), 1);
    this.#setSize(host, { slots: 0, gpus: 0 });
    host.left?.resolve();
  }

  close(host: GridHost, reclaim: boolean): void {
    host.closed = true;
    if (reclaim) for (const instance of host.instances) instance.reclaim();
    this.#onChange();
  }

  open(host: GridHost): void {
    host.closed = false;
    this.#onChange();
  }

  get #ownHosts(): GridHost[] {
    return this.hosts.filter((host) => !host.left);
  }

  #setSize(host: GridHost, { slots, gpus }: HostSize): void {
    if (host.slots === slots && host.gpus === gpus) return;
    host.slots = slots;
    host.gpus = gpus;
    if (gpus > 0) this.groups.add(GPU_GROUP);
    const staying = [...host.instances].filter(({ state }) => state !== "retiring");
    const busyFirst = staying.sort((a, b) => Number(b.state === "busy") - Number(a.state === "busy"));
    let room = slots;
    for (const instance of busyFirst) {
      if (instance.demand.slotsPerTask > room) instance.reclaim();
      else room -= instance.demand.slotsPerTask;
    }
    // Their variables give the size that the host had when they started.
    for (const instance of [...host.instances, ...host.standby]) instance.retireWhenFree();
    this.#onChange();
  }
}
