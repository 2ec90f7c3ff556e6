import { LRUCache } from "lru-cache";
import { upTo } from "../support/lru.js";
import { CORES, GPU } from "./capabilities.js";
import { keyOf } from "./identity.js";
import type { Incoming } from "./messages.js";

const MAX_REMEMBERED = 200_000;

export interface UnassignedGroup {
  cores: number;
  gpus: number;
  count: number;
}

/** The tasks that ask for cores or GPUs, and that no worker has. The monitor tells of each once, so earlier ones are missed. */
export class UnassignedTasks {
  readonly #needs = new LRUCache<string, Omit<UnassignedGroup, "count">>(upTo(MAX_REMEMBERED));

  note({ taskId, isUnassigned, capabilities }: Extract<Incoming, { type: "taskState" }>): void {
    // One that is only named has the value -1.
    const [cores = 1, gpus = 0] = [CORES, GPU].map((wanted) => {
      const value = capabilities.find(({ name }) => name === wanted)?.value;
      return value !== undefined && value < 0 ? 1 : value;
    });
    if (isUnassigned && (cores > 1 || gpus > 0)) this.#needs.set(keyOf(taskId), { cores, gpus });
    else if (this.#needs.size > 0) this.#needs.delete(keyOf(taskId));
  }

  /** `inactive` is how many tasks the scheduler says that no worker has. */
  groups(inactive: number): UnassignedGroup[] {
    // So news that was missed is not held against later tasks.
    if (inactive === 0) this.#needs.clear();
    const groups = new Map<string, UnassignedGroup>();
    let left = inactive;
    for (const needs of this.#needs.values()) {
      if (left-- === 0) break;
      const key = `${needs.cores} ${needs.gpus}`;
      groups.set(key, { ...needs, count: (groups.get(key)?.count ?? 0) + 1 });
    }
    return [...groups.values()];
  }
}
