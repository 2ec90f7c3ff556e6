// Demand from an application's pending tasks, and Symphony as the system that borrowed hosts join.
import { hasCode, messageOf, SoamError } from "../../errors.js";
import type { Log } from "../../support/log.js";
import { listApplications, requireApplication, viewApplication } from "../../symphony/applications.js";
import type { Commands } from "../../symphony/commands.js";
import {
  changeResource,
  listResources,
  locateRunningTasks,
  shortHostName,
  tryClosingNoHost,
} from "../../symphony/hosts.js";
import type { EgoResource } from "../../symphony/inventory.js";
import type { ClusterMember, ClusterMembership, DemandSource } from "../model.js";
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

const CLOSING_ADVICE =
  "Log on as a cluster administrator with: egosh user logon. Until then no host can be given back before its " +
  "walltime, and the tasks that it then has may use up a retry.";

/** Lists, closes and removes Symphony's hosts. `application` is the one that they are borrowed for. */
export class SymphonyMembership implements ClusterMembership {
  readonly #commands: Commands;
  readonly #application: string;
  readonly #coresPerTask: number;
  readonly #log: Log;
  #hasWarned = false;

  constructor(commands: Commands, application: string, coresPerTask: number, log: Log) {
    this.#commands = commands;
    this.#application = application;
    this.#coresPerTask = coresPerTask;
    this.#log = log;
  }

  async list(signal: AbortSignal): Promise<ClusterMember[]> {
    const commands = this.#commands.until(signal);
    let survey = await this.#survey(commands);
    // A host may have joined between two commands, or a task have been put back.
    if (!survey.tasks) survey = await this.#survey(commands);
    const { resources, tasks } = survey;
    const areAllBusy = !tasks && (await this.#mayUseAnyHost(commands));
    return resources.map(({ name, ok, closed, cpus }) => {
      const running = tasks && (tasks.get(shortHostName(name)) ?? []);
      return {
        name,
        // One that is still joining can be "ok" with no figures.
        state: closed ? "closed" : ok && cpus !== null ? "open" : "unavailable",
        cores: cpus ?? 0,
        usedCores: areAllBusy ? cpus || 1 : (running?.length ?? 0) * this.#coresPerTask,
        tasks: running,
      };
    });
  }

  async checkPermission(signal: AbortSignal): Promise<void> {
    const unclear = (why: string): void =>
      this.#log.warn(
        `Cannot tell whether this logon may close hosts, which only a cluster administrator may. ${why} ` +
          "If it may not, each refusal is logged. To be sure, log on as one with: egosh user logon",
      );
    try {
      const { answer, said } = await tryClosingNoHost(this.#commands.until(signal));
      const asked = `Asked to close a host that does not exist, egosh said: ${JSON.stringify(said)}.`;
      if (answer === "refused") this.#log.warn(`This logon may not close hosts. ${asked} ${CLOSING_ADVICE}`);
      else if (answer === "unclear") unclear(asked);
      else
        this.#log.info(
          `This logon can probably close hosts, though only closing a real one proves it. ${asked}`,
        );
    } catch (error) {
      if (!hasCode(error, "ABORTED")) unclear(messageOf(error));
    }
  }

  close(host: string, signal: AbortSignal): Promise<void> {
    return changeResource(this.#commands.until(signal), ["close"], host);
  }

  reclaim(host: string, signal: AbortSignal): Promise<void> {
    return changeResource(this.#commands.until(signal), ["close", "-reclaim"], host);
  }

  open(host: string, signal: AbortSignal): Promise<void> {
    return changeResource(this.#commands.until(signal), ["open"], host);
  }

  async remove(host: string, signal: AbortSignal): Promise<void> {
    // A host that is forced out, or has stopped answering, still has its slots.
    await this.reclaim(host, signal);
    await changeResource(this.#commands.until(signal), ["remove"], host);
  }

  /** For when tasks cannot be located. Other applications do not count, since a shared grid always runs something. */
  async #mayUseAnyHost(commands: Commands): Promise<boolean> {
    const warning =
      `soamview did not show where all tasks run. Whenever that is so, every host counts as busy while ${this.#application} ` +
      "has tasks, and one that is to go is reclaimed only after drain_seconds.";
    this.#log[this.#hasWarned ? "debug" : "warn"](warning);
    this.#hasWarned = true;
    const view = await viewApplication(commands, this.#application);
    return view?.enabled === true && (view.tasks.pending !== 0 || view.tasks.running !== 0);
  }

  /** `tasks` has every application's by host, since any may use ours. It is absent if some task's host is unknown. */
  async #survey(commands: Commands): Promise<{ resources: EgoResource[]; tasks?: Map<string, string[]> }> {
    const resources = await listResources(commands);
    const hosts = new Set(resources.map(({ name }) => shortHostName(name)));
    const tasks = new Map([...hosts].map((host): [string, string[]] => [host, []]));
    for (const { application, enabled } of await listApplications(commands)) {
      const located = enabled ? await locateRunningTasks(commands, application, hosts) : [];
      if (!located) return { resources };
      for (const { id, host } of located) tasks.get(host)?.push(id);
    }
    return { resources, tasks };
  }
}
