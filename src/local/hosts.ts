// The local grid's compute hosts and their resource groups.
import { DEFAULT_COMPUTE_GROUP } from "../profile/model.js";
import type { Deferred } from "../support/waits.js";
import type { Instance } from "./allocation.js";
import type { HostSize } from "./settings.js";

export const GPU_GROUP = "GpuHosts";

/** A compute host keeps count of the slots that its instances hold. */
export class GridHost implements HostSize {
  readonly name: string;
  slots = 0;
  gpus = 0;
  /** The instances that hold slots. */
  readonly instances = new Set<Instance>();
  /** A service has no more instances here, with or without a slot, than the host has slots. */
  readonly standby = new Set<Instance>();
  /** It grants no more slots. Those that it has granted go on taking tasks until they are given back. */
  closed = false;
  /** Only for a host that joined the running grid: resolved when it leaves. */
  readonly left: Deferred<void> | undefined;

  constructor(name: string, left?: Deferred<void>) {
    this.name = name;
    this.left = left;
  }

  get used(): number {
    return slotsOf(this.instances);
  }

  /** Below 0 while a host that has shrunk waits for its reclaims. */
  get free(): number {
    return this.slots - this.used;
  }

  isIn(group: string): boolean {
    return group === DEFAULT_COMPUTE_GROUP || (group === GPU_GROUP && this.gpus > 0);
  }
}

/** The slots that these instances hold, or those of them that pass the test. */
export function slotsOf(instances: Iterable<Instance>, test?: (instance: Instance) => boolean): number {
  let slots = 0;
  for (const instance of instances) if (!test || test(instance)) slots += instance.demand.slotsPerTask;
  return slots;
}
