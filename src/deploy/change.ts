// Replaces an application's profile, and puts the previous one back if the new one does not work.

import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { chooseService } from "../dispatch/choose-service.js";
import { DeployNotices } from "../dispatch/deploy-notices.js";
import { hasCode, messageOf, SoamError } from "../errors.js";
import { digestOfProfile, profileDifference } from "../profile/compare.js";
import type { Profile } from "../profile/model.js";
import { VARIABLE_PREFIX } from "../protocol/host-variables.js";
import { removeStartLogs } from "../protocol/start-logs.js";
import type { Log } from "../support/log.js";
import { quoteForShell } from "../support/programs.js";
import { ignore } from "../support/waits.js";
import { findApplication, type RegisteredApplication } from "../symphony/applications.js";
import type { CommandLine, Commands } from "../symphony/commands.js";
import { requireUsableConsumer } from "../symphony/consumers.js";
import { addPackageCommand, listPackages, removePackageCommand } from "../symphony/packages.js";
import { LostRaceError, withChangeLock } from "./change-lock.js";
import { RECORD_VARIABLE } from "./deploy-record.js";
import { asEarlier, historyFile, readHistory, writeHistory } from "./history.js";
import { judgeSessions, openSessionsRefusal, waitForIdleSessions } from "./open-sessions.js";
import type { ServicePackage } from "./package.js";
import type { EarlierProfile, History } from "./stored-formats.js";
import { runTestTask, type TestOptions, type TestResult } from "./test-task.js";

export interface ChangeOptions extends TestOptions {
  /** Allows ending open sessions, and replacing what soam-bridge did not register. */
  force: boolean;
  dryRun: boolean;
  scratch: string;
}

export interface Change {
  xml: string;
  /** What `xml` says. */
  profile: Profile;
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
  forceReason: string | undefined;
}

/** What `--dry-run` finds. */
export interface DryRun {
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
  plan?: DryRun;
}

/** What a change has done so far. `undo` needs it to tell this change's work from somebody else's. */
interface StepsTaken {
  hasTriedToRegister?: boolean;
  registered?: History["registered"] | undefined;
  testSession?: string;
}

export function describeProfile(
  profile: Profile,
  service?: string,
): Pick<Deployment, "application" | "consumer" | "package"> {
  return {
    application: profile.application,
    consumer: profile.consumer,
    package: chooseService(profile, service)?.packageName ?? null,
  };
}

/** Saves the history. A failure is only a warning, since a read-only home must not stop a deploy. */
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
  const { xml, profile, enabled, package: added, previous, history } = change;
  const { force, scratch, log } = options;
  const described = describeProfile(profile, options.service);
  const { application, consumer } = described;
  if (enabled && !(previous?.enabled && previous.profile.consumer === consumer))
    await requireUsableConsumer(commands, consumer, application);
  const adding = added && addPackageCommand(added.name, added.archive, consumer);
  const registering = await registerCommand(join(scratch, "new-profile.xml"), change, previous !== undefined);
  const refusal = force
    ? undefined
    : (change.forceReason ?? (await judgeSessions(commands, previous)).refusal);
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
  const steps: StepsTaken = {};
  const register = async (): Promise<void> => {
    await requireUnchanged(commands, application, previous);
    // A client may also have come during the transfer.
    const late = force ? undefined : await waitForIdleSessions(commands, previous, options);
    if (late) throw new SoamError("REFUSED", late);
    steps.hasTriedToRegister = true;
    // The history is saved before registering, so that the previous profile survives a crash of this process.
    if (previous)
      await keepHistory(
        commands,
        application,
        { earlier: [...history.earlier, asEarlier(previous, history)], registered: null },
        log,
      );
    await removeStartLogs(commands.install, profile);
    const said = await commands.runLine(registering).catch(async (error: unknown) => {
      if (!previous && hasCode(error, "COMMAND_FAILED"))
        await requireUnchanged(commands, application, previous);
      throw error;
    });
    const current = await findApplication(commands, application);
    if (current && !looksLike(current, profile)) throw changedMeanwhile(application);
    steps.registered = current && {
      sent: digestOfProfile(xml),
      seen: digestOfProfile(current.xml),
      ours: change.ours,
    };
    if (!current || (enabled && !current.enabled)) throw stayedDisabled(application, consumer, said);
  };
  // Dispatchers that make way keep their tasks until this is withdrawn, so none runs on a package that fails its test.
  const notice = new DeployNotices(commands.install, application).post("deploy");
  try {
    await notice.posted;
    // Without -f, soamreg itself refuses the second of two first deploys.
    await (previous ? withChangeLock(commands, previous.profile, log, register) : register());
    log.info(`Registered ${application}`);
    const test = enabled
      ? await runTestTask(commands.install, profile, options, (id) => {
          steps.testSession = id;
        })
      : null;
    if (test && (await registeredDigest(commands, application)) !== steps.registered?.seen)
      throw changedMeanwhile(application);
    await keepHistory(
      commands,
      application,
      { earlier: change.earlier, registered: steps.registered ?? null },
      log,
    );
    return { ...described, changed: true, test };
  } catch (cause) {
    // The winner of a race may be about to register the very same package.
    const isRemovable = isAdded && !(cause instanceof LostRaceError && cause.isUnderWay);
    const done = { ...change, package: isRemovable ? added : undefined };
    const undone = await undo(commands.uninterruptible(), done, options, steps, cause).catch(
      (error: unknown) =>
        `Undoing the change failed too: ${messageOf(error)}\nSee: soam-bridge status ${quoteForShell(application)}`,
    );
    throw new SoamError(
      cause instanceof SoamError ? cause.code : "COMMAND_FAILED",
      `${messageOf(cause)}\n${undone}`,
      { cause },
    );
  } finally {
    await notice.withdraw();
  }
}

/** False if another deploy has added the same package meanwhile. */
async function addPackage(
  commands: Commands,
  { name, archive }: ServicePackage,
  consumer: string,
): Promise<boolean> {
  try {
    await commands.runLine(addPackageCommand(name, archive, consumer));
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
function looksLike({ profile }: RegisteredApplication, sent: Profile): boolean {
  return sent.services.every(({ name, packageName, env }) => {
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
  { hasTriedToRegister, testSession, registered }: StepsTaken,
  cause: unknown,
): Promise<string> {
  const { previous, package: added } = change;
  const { application, consumer } = change.profile;
  const current = await findApplication(commands, application);
  const isUnchanged = !hasTriedToRegister || isSame(current, previous);
  if (!isUnchanged) {
    const isOurs = registered
      ? registered.seen === (current && digestOfProfile(current.xml))
      : !(cause instanceof LostRaceError) && (!current || looksLike(current, change.profile));
    if (!isOurs) {
      // If the other change came from this machine, it has saved a history that must not be overwritten.
      const { registered: theirs } = await readHistory(historyFile(commands.install, application));
      if (registered && !theirs)
        await keepHistory(commands, application, { earlier: change.earlier, registered }, log);
      return cause instanceof LostRaceError
        ? `${application} is left as it is now.`
        : `Somebody else has changed ${application} meanwhile, and this change lost to theirs, so it is left as it is now.`;
    }
    if (!force && (await openSessionsRefusal(commands, current, testSession))) {
      const next = `soam-bridge ${previous ? "rollback" : "undeploy"} ${quoteForShell(application)} --force`;
      return `A client has opened a session meanwhile, so the new profile stays. To end that session and go back: ${next}`;
    }
    await commands.runLine(
      previous
        ? await registerCommand(join(scratch, "previous-profile.xml"), previous, true)
        : ["soamunreg", application, "-f"],
    );
  }
  if (previous && hasTriedToRegister) await keepHistory(commands, application, change.history, log);
  if (!isUnchanged) await removeStartLogs(commands.install, change.profile);
  const isInUse =
    !hasTriedToRegister && current?.profile.services.some(({ packageName }) => packageName === added?.name);
  if (added && !isInUse) await commands.runLine(removePackageCommand(added.name, consumer)).catch(ignore);
  if (isUnchanged) return "Nothing was registered.";
  return previous
    ? `${application} has its previous profile again.`
    : `${application} was unregistered again.`;
}
