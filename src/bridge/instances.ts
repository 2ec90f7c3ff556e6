import { LRUCache } from "lru-cache";
import type { Usage } from "../protocol/envelope.js";
import type { Processor } from "../scaler/messages.js";

/** The scheduler puts each one in every status report. */
const MAX_PROCESSORS = 256;

/** Remembers the instances that ran the latest tasks, for `scaler_top`. Symphony says nothing of a task until it ends. */
export class Instances {
  readonly #latest = new LRUCache<string, Omit<Processor, "hasTask">>({ max: MAX_PROCESSORS });

  note(host: string, instance: string, usage: Usage): void {
    const { runMs, cpuMs, residentBytes = usage.peakMemoryBytes } = usage;
    const cpuPercent = runMs > 0 ? (100 * cpuMs) / runMs : 0;
    this.#latest.set(`${host}/${instance}`, { pid: Number(instance) >>> 0, cpuPercent, residentBytes });
  }

  /** Each as its last task left it. The first `busy` are shown with a task. */
  processors(most: number, busy: number): Processor[] {
    return [...this.#latest.values()].slice(0, most).map((instance, index) => {
      const hasTask = index < busy;
      return { ...instance, hasTask, cpuPercent: hasTask ? instance.cpuPercent : 0 };
    });
  }
}
