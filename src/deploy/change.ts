// Replaces an application's profile, and puts the previous one back if the new one does not work.

import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { chooseService } from "../dispatch/choose-service.js";
import { hasCode, messageOf, SoamError } from "../errors.js";
import { digestOfProfile, profileDifference } from "../profile/compare.js";
import { readProfile } from "../profile/read.js";
import { VARIABLE_PREFIX } from "../protocol/host-variables.js";
import { removeStartLogs } from "../protocol/start-logs.js";
import { count, type Log } from "../support/log.js";
import { quoteForShell } from "../support/programs.js";
import { ignore } from "../support/waits.js";
import { findApplication, listOpenSessions, type RegisteredApplication } from "../symphony/applications.js";
import { type CommandLine, type Commands, unlessCommandFailed } from "../symphony/commands.js";
import { requireUsableConsumer } from "../symphony/consumers.js";
import { addPackageCommand, listPackages, removePackageCommand } from "../symphony/packages.js";
import { LostRaceError, withChangeLock } from "./change-lock.js";
import { RECORD_VARIABLE } from "./deploy-record.js";
import {
  asEarlier,
  type EarlierProfile,
  type History,
  historyFile,
  readHistory,
  writeHistory,
} from "./history.js";
import type { ServicePackage } from "./package.js";
import { runTestTask, type TestOptions, type TestResult } from "./test-task.js";

export interface ChangeOptions extends TestOptions {
  /** Allows ending open sessions, and replacing what soam-bridge did not register. */
  force: boolean;
  dryRun: boolean;
  scratch: string;
}

export interface Change {
  xml: string;
  enabled: boolean;
  /** False when going back to a profile that the site registered itself. */
  ours: boolean;
  /** Undefined if there is none to add. */
  package: ServicePackage | undefined;
  previous: RegisteredApplication | undefined;
  history: History;
  /** What rollback can go back to once this has worked. */
  earlier: EarlierProfile[];
  /** Why this needs --force, whatever sessions are open. */
  objection: string | undefined;
}

/** What `--dry-run` finds. */
export interface Plan {
  commands: string[];
  difference: string[];
  /** Why it would be refused without --force or --reset. */
  refusal: string | null;
}

/** What `deploy --json` and `rollback --json` print. */
export interface Deployment {
  application: string;
  consumer: string;
  package: string | null;
  /** False if exactly this was deployed already. */
  changed: boolean;
  test: TestResult | null;
  /** Only from `deploy`: the earlier settings that it kept, and the private files that it did not package. */
  kept?: string[];
  leftOut?: string[];
  /** Only with `--dry-run`. */
  plan?: Plan;
}

/** What a change has done so far, by which undoing it tells its own work from others'. */
interface Traces {
  hasTriedToRegister?: boolean;
  registered?: History["registered"] | undefined;
  testSession?: string;
}

export function describeProfile(
  xml: string,
  service?: string,
): Pick<Deployment, "application" | "consumer" | "package"> {
  const profile = readProfile(xml);
  return {
    application: profile.application,
    consumer: profile.consumer,
    package: chooseService(profile, service)?.packageName ?? null,
  };
}

/** Why the application's work would be ended, if it has any. */
export async function workInTheWay(
  commands: Commands,
  current: RegisteredApplication | undefined,
  except?: string,
): Promise<string | undefined> {
  if (!current) return undefined;
  const name = current.profile.application;
  // A disabled application may have saved its sessions, or may have nothing that answers for them.
  const listing = listOpenSessions(commands, name);
  const open = await (current.enabled ? listing : listing.catch(unlessCommandFailed));
  const sessions = open?.filter(({ id }) => id !== except).length ?? 0;
  return sessions > 0
    ? `${name} has ${count(sessions, "open session")}, which this would end. Stop its clients, or pass --force.`
    : undefined;
}

/** A home that cannot be written to must not stop a deploy. */
export async function keepHistory(
  commands: Commands,
  application: string,
  history: History,
  log: Log,
): Promise<void> {
  await writeHistory(historyFile(commands.install, application), history).catch((error: unknown) =>
    log.warn(
      `rollback will not know of this change: ${messageOf(error)}. Set SOAM_BRIDGE_STATE to a folder of yours.`,
    ),
  );
}

export async function makeChange(
  commands: Commands,
  change: Change,
  options: ChangeOptions,
): Promise<Deployment> {
  const { xml, enabled, package: added, previous, history } = change;
  const { force, scratch, log } = options;
  const described = describeProfile(xml, options.service);
  const { application, consumer } = described;
  if (enabled && !(previous?.enabled && previous.profile.consumer === consumer))
    await requireUsableConsumer(commands, consumer, application);
  const adding = added && addPackageCommand(added.name, added.archive, consumer);
  const registering = await registerCommand(join(scratch, "new-profile.xml"), change, previous !== undefined);
  const refusal = force ? undefined : (change.objection ?? (await workInTheWay(commands, previous)));
  if (options.dryRun) {
    const shown = await Promise.all(
      [...(adding ? [adding] : []), registering].map((line) => commands.show(line)),
    );
    const plan = {
      commands: shown,
      difference: profileDifference(previous?.xml, xml).filter(
        (line) => !line.includes(`[${RECORD_VARIABLE}]`),
      ),
      refusal: refusal ?? null,
    };
    return { ...described, changed: true, test: null, plan };
  }
  if (refusal) throw new SoamError("REFUSED", refusal);

  const isAdded = added !== undefined && (await addPackage(commands, added, consumer));
  if (isAdded) log.info(`Added the package ${added.name} to ${consumer}`);
  const traces: Traces = {};
  const register = async (): Promise<void> => {
    await requireUnchanged(commands, application, previous);
    // A client may have come during the transfer.
    const late = force ? undefined : await workInTheWay(commands, previous);
    if (late) throw new SoamError("REFUSED", late);
    traces.hasTriedToRegister = true;
    // First, so that the previous profile outlasts a crash of this process.
    if (previous)
      await keepHistory(
        commands,
        application,
        { earlier: [...history.earlier, asEarlier(previous, history)], registered: null },
        log,
      );
    await removeStartLogs(commands.install, readProfile(xml));
    const said = await run(commands, registering).catch(async (error: unknown) => {
      if (!previous && hasCode(error, "COMMAND_FAILED"))
        await requireUnchanged(commands, application, previous);
      throw error;
    });
    const current = await findApplication(commands, application);
    if (current && !looksLike(current, xml)) throw changedMeanwhile(application);
    traces.registered = current && {
      sent: digestOfProfile(xml),
      seen: digestOfProfile(current.xml),
      ours: change.ours,
    };
    if (!current || (enabled && !current.enabled)) throw stayedDisabled(application, consumer, said);
  };
  try {
    // Without -f, soamreg itself refuses the second of two first deploys.
    await (previous ? withChangeLock(commands, previous.profile, log, register) : register());
    log.info(`Registered ${application}`);
    const test = enabled
      ? await runTestTask(commands.install, readProfile(xml), options, (id) => {
          traces.testSession = id;
        })
      : null;
    if (test && (await registeredDigest(commands, application)) !== traces.registered?.seen)
      throw changedMeanwhile(application);
    await keepHistory(
      commands,
      application,
      { earlier: change.earlier, registered: traces.registered ?? null },
      log,
    );
    return { ...described, changed: true, test };
  } catch (cause) {
    // The winner of a race may be about to register the very same package.
    const isRemovable = isAdded && !(cause instanceof LostRaceError && cause.isUnderWay);
    const done = { ...change, package: isRemovable ? added : undefined };
    const undone = await undo(commands.uninterruptible(), done, options, traces, cause).catch(
      (error: unknown) =>
        `Undoing the change failed too: ${messageOf(error)}\nSee: soam-bridge status ${quoteForShell(application)}`,
    );
    throw new SoamError(
      cause instanceof SoamError ? cause.code : "COMMAND_FAILED",
      `${messageOf(cause)}\n${undone}`,
      { cause },
    );
  }
}

/** False if another deploy has added the same package meanwhile. */
async function addPackage(
  commands: Commands,
  { name, archive }: ServicePackage,
  consumer: string,
): Promise<boolean> {
  try {
    await run(commands, addPackageCommand(name, archive, consumer));
    return true;
  } catch (error) {
    if (!hasCode(error, "COMMAND_FAILED")) throw error;
    if ((await listPackages(commands, consumer).catch(ignore))?.includes(name)) return false;
    throw error;
  }
}

export async function requireUnchanged(
  commands: Commands,
  application: string,
  previous: RegisteredApplication | undefined,
): Promise<void> {
  if (!isSame(await findApplication(commands, application), previous)) throw changedMeanwhile(application);
}

function changedMeanwhile(application: string): SoamError {
  return new LostRaceError(
    `Somebody else has changed ${application} meanwhile, and this change lost to theirs. Look at it, and run this again.`,
    false,
  );
}

async function registeredDigest(commands: Commands, application: string): Promise<string> {
  return digestOfProfile(await commands.run("soamview", ["app", application, "-p"]));
}

/** A grid may give a profile back with changes of its own, but not to its packages or to our variables. */
function looksLike({ profile }: RegisteredApplication, xml: string): boolean {
  return readProfile(xml).services.every(({ name, packageName, env }) => {
    const twin = profile.services.find((each) => each.name === name);
    const ours = Object.keys(env).filter(
      (each) => each.startsWith(VARIABLE_PREFIX) && !env[each]?.includes("${"),
    );
    return (
      twin !== undefined &&
      twin.packageName === packageName &&
      ours.every((each) => twin.env[each] === env[each])
    );
  });
}

function isSame(one: RegisteredApplication | undefined, other: RegisteredApplication | undefined): boolean {
  return one?.xml === other?.xml && one?.enabled === other?.enabled;
}

export function run(commands: Commands, [name, ...args]: CommandLine): Promise<string> {
  return commands.run(name, args);
}

async function registerCommand(
  file: string,
  { xml, enabled }: { xml: string; enabled: boolean },
  replaces: boolean,
): Promise<CommandLine> {
  await writeFile(file, xml);
  return ["soamreg", file, ...(replaces ? ["-f"] : []), ...(enabled ? [] : ["-d"])];
}

function stayedDisabled(application: string, consumer: string, said: string): SoamError {
  return new SoamError(
    "REFUSED",
    `${application} was registered but stayed disabled. ${consumer} may have another enabled application, or lack ` +
      `the resource groups ComputeHosts and ManagementHosts. Choose another with --consumer.\nsoamreg said: ${said.trim().slice(0, 1000)}`,
  );
}

/** Returns a sentence on the state that the application is left in. */
async function undo(
  commands: Commands,
  change: Change,
  { force, scratch, log }: ChangeOptions,
  { hasTriedToRegister, testSession, registered }: Traces,
  cause: unknown,
): Promise<string> {
  const { previous, package: added } = change;
  const { application, consumer } = describeProfile(change.xml);
  const current = await findApplication(commands, application);
  const isUnchanged = !hasTriedToRegister || isSame(current, previous);
  if (!isUnchanged) {
    const isOurs = registered
      ? registered.seen === (current && digestOfProfile(current.xml))
      : !(cause instanceof LostRaceError) && (!current || looksLike(current, change.xml));
    if (!isOurs) {
      // A change from this machine has kept its own history.
      const { registered: theirs } = await readHistory(historyFile(commands.install, application));
      if (registered && !theirs)
        await keepHistory(commands, application, { earlier: change.earlier, registered }, log);
      return cause instanceof LostRaceError
        ? `${application} is left as it is now.`
        : `Somebody else has changed ${application} meanwhile, and this change lost to theirs, so it is left as it is now.`;
    }
    if (!force && (await workInTheWay(commands, current, testSession))) {
      const next = `soam-bridge ${previous ? "rollback" : "undeploy"} ${quoteForShell(application)} --force`;
      return `A client has opened a session meanwhile, so the new profile stays. To end that session and go back: ${next}`;
    }
    await run(
      commands,
      previous
        ? await registerCommand(join(scratch, "previous-profile.xml"), previous, true)
        : ["soamunreg", application, "-f"],
    );
  }
  if (previous && hasTriedToRegister) await keepHistory(commands, application, change.history, log);
  if (!isUnchanged) await removeStartLogs(commands.install, readProfile(change.xml));
  const isInUse =
    !hasTriedToRegister && current?.profile.services.some(({ packageName }) => packageName === added?.name);
  if (added && !isInUse) await run(commands, removePackageCommand(added.name, consumer)).catch(ignore);
  if (isUnchanged) return "Nothing was registered.";
  return previous
    ? `${application} has its previous profile again.`
    : `${application} was unregistered again.`;
}
