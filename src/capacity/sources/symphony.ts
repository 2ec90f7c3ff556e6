// Demand from an application's pending tasks, and Symphony as the system that borrowed hosts join.
import { SoamError } from "../../errors.js";
import type { Log } from "../../support/log.js";
import { listApplications, requireApplication, viewApplication } from "../../symphony/applications.js";
import type { Commands } from "../../symphony/commands.js";
import { changeResource, listResources, locateRunningTasks, shortHostName } from "../../symphony/hosts.js";
import type { EgoResource } from "../../symphony/inventory.js";
import type { DemandSource, Member, Membership } from "../model.js";
import { backlogOf, type TaskSize } from "./backlog.js";

export interface TaskCounts {
  pending: number;
  running: number;
}

export async function countTasks(commands: Commands, application: string): Promise<TaskCounts> {
  const { enabled, tasks } =
    (await viewApplication(commands, application)) ?? (await requireApplication(commands, application));
  const { pending, running } = tasks;
  if (pending !== null && running !== null) return { pending, running };
  if (!enabled) return { pending: 0, running: 0 };
  throw new SoamError(
    "COMMAND_FAILED",
    `soamview gave no counts of pending and running tasks for ${application}. Check that this user may see them.`,
  );
}

export function symphonyDemand(commands: Commands, application: string, size: TaskSize): DemandSource {
  return {
    read: async (signal) =>
      backlogOf(application, (await countTasks(commands.until(signal), application)).pending, size),
    close: async () => {},
  };
}

export class SymphonyMembership implements Membership {
  readonly #commands: Commands;
  readonly #coresPerTask: number;
  readonly #log: Log;
  #hasWarned = false;

  constructor(commands: Commands, coresPerTask: number, log: Log) {
    this.#commands = commands;
    this.#coresPerTask = coresPerTask;
    this.#log = log;
  }

  async list(signal: AbortSignal): Promise<Member[]> {
    const commands = this.#commands.until(signal);
    let survey = await this.#survey(commands);
    // A host may have joined between two commands, or a task have been put back.
    if (!survey.tasks) survey = await this.#survey(commands);
    const { resources, tasks } = survey;
    if (!tasks) {
      const warning =
        "soamview did not show where all tasks run. Whenever that is so, every host counts as busy.";
      this.#log[this.#hasWarned ? "debug" : "warn"](warning);
      this.#hasWarned = true;
    }
    return resources.map(({ name, ok, closed, cpus }) => ({
      name,
      // One that is still joining can be "ok" with no figures.
      state: closed ? "closed" : ok && cpus !== null ? "open" : "unavailable",
      cores: cpus ?? 0,
      usedCores: tasks ? (tasks.get(shortHostName(name)) ?? 0) * this.#coresPerTask : cpus || 1,
    }));
  }

  close(host: string, signal: AbortSignal): Promise<void> {
    return changeResource(this.#commands.until(signal), ["close"], host);
  }

  open(host: string, signal: AbortSignal): Promise<void> {
    return changeResource(this.#commands.until(signal), ["open"], host);
  }

  async remove(host: string, signal: AbortSignal): Promise<void> {
    // Instances that have no task may still hold its slots.
    await changeResource(this.#commands.until(signal), ["close", "-reclaim"], host);
    await changeResource(this.#commands.until(signal), ["remove"], host);
  }

  /** `tasks` counts every application's by host, since any may use ours. It is absent if some task's host is unknown. */
  async #survey(commands: Commands): Promise<{ resources: EgoResource[]; tasks?: Map<string, number> }> {
    const resources = await listResources(commands);
    const hosts = new Set(resources.map(({ name }) => shortHostName(name)));
    const tasks = new Map<string, number>();
    for (const { application, enabled } of await listApplications(commands)) {
      const located = enabled ? await locateRunningTasks(commands, application, hosts) : [];
      if (!located) return { resources };
      for (const host of located) tasks.set(host, (tasks.get(host) ?? 0) + 1);
    }
    return { resources, tasks };
  }
}
