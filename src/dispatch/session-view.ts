import { hasCode, messageOf } from "../errors.js";
import { retryLimitOf } from "../profile/model.js";
import type { Log } from "../support/log.js";
import { ignore, waitFor } from "../support/waits.js";
import { findApplication, listOpenSessions, type OpenSession } from "../symphony/applications.js";
import type { Commands } from "../symphony/commands.js";
import { PasswordLockout } from "../symphony/credentials.js";
import { findInventory, groupsOf, type Host } from "../symphony/inventory.js";
import { listTasks, type TaskLists } from "../symphony/tasks.js";
import type { Sample } from "./core/steering.js";
import type { Survey } from "./core/stimuli.js";
import type { GridView } from "./dispatcher.js";

const RETRY_MS = 15_000;
/** Tasks wait for a survey, so one that takes longer is done without. */
const SURVEY_TIMEOUT_MS = 15_000;

/** What a view is of. */
export interface Viewed {
  application: string;
  sessionType: string | undefined;
  gpuGroup: string | undefined;
}

/** Reads what Symphony's commands say of our sessions and hosts, and does without for a while when that fails. */
export class SessionView implements GridView {
  readonly #openCommands: () => Promise<Commands>;
  readonly #viewed: Viewed;
  readonly #log: Log;
  readonly #lockout = new PasswordLockout();
  #commands: Commands | undefined;
  #retryAt = 0;
  #hasWarnedOfListing = false;

  /** `openCommands` is called again after each failure, since the logon or the password may have changed. */
  constructor(openCommands: () => Promise<Commands>, viewed: Viewed, log: Log) {
    this.#openCommands = openCommands;
    this.#viewed = viewed;
    this.#log = log;
  }

  async sample(sessionIds: string[]): Promise<Sample | undefined> {
    try {
      return await this.#withCommands(async (commands) => {
        const isOurs = ({ id }: OpenSession): boolean => sessionIds.includes(id);
        const open = await listOpenSessions(commands, this.#viewed.application, "open");
        // A suspended session is only among all of them, which may be a long list.
        const sessions = open.some(isOurs)
          ? open
          : await listOpenSessions(commands, this.#viewed.application, "all");
        const sample = sampleOf(
          sessions.filter(isOurs),
          sessions.filter((each) => !isOurs(each)),
        );
        this.#retryAt = 0;
        return sample && sessions !== open ? { ...sample, isSuspended: true } : sample;
      });
    } catch (error) {
      if (hasCode(error, "ABORTED")) return undefined;
      if (this.#retryAt === 0)
        this.#log.warn(`Going by round trips, since the grid's counts cannot be read. ${messageOf(error)}`);
      this.#retryAt = performance.now() + RETRY_MS;
      return undefined;
    }
  }

  async list(sessionId: string, most: number): Promise<TaskLists | undefined> {
    try {
      return await this.#withCommands((commands) =>
        listTasks(commands, this.#viewed.application, sessionId, most),
      );
    } catch (error) {
      if (hasCode(error, "ABORTED") || this.#hasWarnedOfListing) return undefined;
      this.#hasWarnedOfListing = true;
      this.#log.warn(
        `Cannot tell which tasks are running, so others may wait behind cancelled ones until those end. ${messageOf(error)}`,
      );
      return undefined;
    }
  }

  async survey(): Promise<Survey> {
    const { application, sessionType, gpuGroup } = this.#viewed;
    const found: Survey = {};
    const read = async (commands: Commands): Promise<void> => {
      const profile = (await findApplication(commands, application))?.profile;
      found.retryLimit = retryLimitOf(profile, sessionType);
      const hostsOf = async (groups: string[]): Promise<Host[] | undefined> =>
        (await findInventory(commands, groups, () => undefined))?.hosts;
      if (profile) found.hosts = await hostsOf(groupsOf(profile.resourceGroups));
      if (gpuGroup) found.gpuHosts = await hostsOf([gpuGroup]);
    };
    await waitFor(this.#withCommands(read), "the survey", { timeoutMs: SURVEY_TIMEOUT_MS }).catch(ignore);
    return { ...found };
  }

  async #withCommands<T>(use: (commands: Commands) => Promise<T>): Promise<T | undefined> {
    if (performance.now() < this.#retryAt) return undefined;
    const commands = this.#commands ?? (await this.#openCommands());
    const credentials = commands.settings.logon ?? {};
    if (!this.#lockout.allows(credentials)) return undefined;
    try {
      const found = await use(commands);
      this.#commands = commands;
      return found;
    } catch (error) {
      this.#commands = undefined;
      this.#lockout.noteFailure(credentials, error);
      throw error;
    }
  }
}

function sampleOf(ours: OpenSession[], others: OpenSession[]): Sample | undefined {
  if (ours.length === 0) return undefined;
  if (ours.some(({ running, pending }) => running === null || pending === null))
    throw new Error("soamview session has no RUN and PEND columns where expected.");
  const sum = (sessions: OpenSession[], column: "running" | "pending"): number =>
    sessions.reduce((total, session) => total + (session[column] ?? 0), 0);
  return {
    running: sum(ours, "running"),
    pending: sum(ours, "pending"),
    othersPending: sum(others, "pending"),
    othersRunning: sum(others, "running"),
  };
}
