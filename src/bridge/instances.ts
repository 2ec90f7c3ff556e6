import { LRUCache } from "lru-cache";
import { type Attempt, isOnGrid, type Report, type Task } from "../dispatch/core/task.js";
import type { Observer } from "../dispatch/events.js";
import type { Usage } from "../protocol/envelope.js";
import { keyOf } from "../scaler/identity.js";
import type { Load, Processor, Task as ScalerTask } from "../scaler/messages.js";

/** The scheduler copies each one into every status report, on the thread that schedules tasks. */
export const MAX_PROCESSORS = 256;

const pidOf = (instance: string | undefined): number => Number(instance) >>> 0;

/** Shows service instances as the processors of Scaler's workers, for its GUI and `scaler_top`. */
export class Instances {
  /** The tasks that hosts have reported, the earliest first, each with its key. */
  readonly #running = new Map<Task, string>();
  /** The other instances, each as its last task left it. */
  readonly #latest = new LRUCache<string, Omit<Processor, "hasTask">>({ max: MAX_PROCESSORS });

  readonly observe: Observer = (event) => {
    if (event.type === "transition") {
      if (!isOnGrid(event.to)) this.#running.delete(event.task);
    } else if (event.type === "task-started" && isOnGrid(event.task.state)) {
      const { task } = event;
      const { host, instance } = task.attempts.at(-1) as Attempt;
      this.#running.set(task, keyOf((task.job as ScalerTask).id));
      this.#latest.delete(`${host}/${instance}`);
    } else if (event.type === "task-ended" && event.usage) {
      const { host = "", instance = "" } = event.attempt ?? {};
      this.note(host, instance, event.usage);
    }
  };

  note(host: string, instance: string, usage: Usage): void {
    const { runMs, cpuMs, residentBytes = usage.peakMemoryBytes } = usage;
    const cpuPercent = runMs > 0 ? (100 * cpuMs) / runMs : 0;
    this.#latest.set(`${host}/${instance}`, { pid: pidOf(instance), cpuPercent, residentBytes });
  }

  /**
   * The tasks that have run longest, and then other instances, up to `slots` in all. A task on the grid that no host
   * has reported may be on any of those, so as many are shown as busy, with no task named.
   */
  load(slots: number, onGrid: number, now: number): Pick<Load, "running" | "processors"> {
    const running: Load["running"] = [];
    for (const [task, key] of this.#running) {
      if (running.length === MAX_PROCESSORS) break;
      running.push([key, processorOf(task, now)]);
    }
    const room = Math.max(Math.min(slots, MAX_PROCESSORS) - running.length, 0);
    const processors = [...this.#latest.values()].slice(0, room).map((instance, index) => {
      const hasTask = index < onGrid - this.#running.size;
      return { ...instance, hasTask, cpuPercent: hasTask ? instance.cpuPercent : 0 };
    });
    return { running, processors };
  }
}

function processorOf({ attempts, job }: Task, now: number): Processor {
  const { instance, report } = attempts.at(-1) as Attempt;
  const { since, cpu, residentBytes = 0, isWaiting, awaits } = report as Report;
  return {
    pid: pidOf(instance),
    hasTask: true,
    cpuPercent: cpu?.percent ?? 0,
    residentBytes,
    taskId: (job as ScalerTask).id,
    taskAgeMs: now - since,
    isSuspended: isWaiting,
    isStarting: awaits !== undefined,
  };
}
