import type { LoggedTask } from "../read-log/logged-task.js";
import { type Name, nameWithin } from "./names.js";
import { CallTimes } from "./run-times.js";

export const MOST_GROUPS = 1000;

/** The tasks of one function, of one client, or with the same needs. */
export interface Group {
  name: Name;
  calls: number;
  failed: number;
  times: CallTimes;
  /** Run time, times what was asked for. */
  coreMs: number;
  gpuMs: number;
  /** The part of its run time whose records have no cores and GPUs. */
  unsizedMs: number;
}

/** Sums tasks by a name, in bounded memory. */
export class Groups {
  readonly #groups = new Map<Name, Group>();

  add(given: string | null, task: LoggedTask, failed: number): void {
    const name = nameWithin(this.#groups, given, MOST_GROUPS);
    let group = this.#groups.get(name);
    if (!group) {
      group = { name, calls: 0, failed: 0, times: new CallTimes(), coreMs: 0, gpuMs: 0, unsizedMs: 0 };
      this.#groups.set(name, group);
    }
    const { cores, gpus, calls } = task;
    const runMs = task.runMs ?? 0;
    group.calls += calls;
    group.failed += failed;
    group.times.add(task);
    group.coreMs += runMs * (cores ?? 0);
    group.gpuMs += runMs * (gpus ?? 0);
    if (cores === null) group.unsizedMs += runMs;
  }

  /** The one that ran longest first. */
  list(): Group[] {
    return [...this.#groups.values()].sort((a, b) => b.times.totalMs - a.times.totalMs || b.calls - a.calls);
  }
}
