import { chooseService } from "../dispatch/choose-service.js";
import { messageOf, SoamError } from "../errors.js";
import type { Profile } from "../profile/model.js";
import { isPackageOf } from "../profile/names.js";
import { readProfile } from "../profile/read.js";
import { removeStartLogs } from "../protocol/start-logs.js";
import { applicationsUnder, requireApplication } from "../symphony/applications.js";
import { type CommandLine, type Commands, unlessCommandFailed } from "../symphony/commands.js";
import { listPackages, removePackageCommand } from "../symphony/packages.js";
import { withoutAddedService } from "./added-service.js";
import { type ChangeOptions, type DryRun, keepHistory, makeChange, requireUnchanged } from "./change.js";
import { withChangeLock } from "./change-lock.js";
import { asEarlier, historyFile, isOurs, readHistory } from "./history.js";
import { openSessionsRefusal } from "./open-sessions.js";
import type { EarlierProfile } from "./stored-formats.js";

/** What `undeploy --json` prints. */
export interface Removal {
  application: string;
  consumer: string;
  /** The packages that were removed. */
  packages: string[];
  plan?: DryRun;
}

export async function undeploy(
  commands: Commands,
  application: string,
  {
    force,
    dryRun,
    keepPackages,
    log,
  }: Pick<ChangeOptions, "force" | "dryRun" | "log"> & { keepPackages: boolean },
): Promise<Removal> {
  const current = await requireApplication(commands, application);
  const history = await readHistory(historyFile(commands.install, application));
  const { consumer } = current.profile;
  const packages = keepPackages ? [] : await unsharedPackages(commands, current.profile);
  const unregistering: CommandLine = ["soamunreg", application, "-f"];
  const removals = packages.map((name) => removePackageCommand(name, consumer));
  const foreign = isOurs(current, history)
    ? undefined
    : `${application} was not deployed by soam-bridge. To remove it all the same, pass --force. To remove a service that was added to it, pass --service NAME.`;
  const refusal = force ? undefined : (foreign ?? (await openSessionsRefusal(commands, current)));
  if (dryRun) {
    const shown = await Promise.all([unregistering, ...removals].map((line) => commands.show(line)));
    return {
      application,
      consumer,
      packages,
      plan: { commands: shown, difference: [], refusal: refusal ?? null },
    };
  }
  if (refusal) throw new SoamError("REFUSED", refusal);

  await withChangeLock(commands, current.profile, log, async () => {
    await requireUnchanged(commands, application, current);
    const late = force ? undefined : await openSessionsRefusal(commands, current);
    if (late) throw new SoamError("REFUSED", late);
    await commands.runLine(unregistering);
  });
  await removeStartLogs(commands.install, current.profile);
  const earlier = stillUsable([...history.earlier, asEarlier(current, history)], packages);
  await keepHistory(commands, application, { earlier, registered: null }, log);
  await removePackages(commands, packages, consumer, `${application} is unregistered`);
  return { application, consumer, packages };
}

/** Takes one added service out, and leaves the application and its other services. */
export async function undeployService(
  commands: Commands,
  application: string,
  name: string,
  options: ChangeOptions & { keepPackages: boolean },
): Promise<Removal> {
  const previous = await requireApplication(commands, application);
  chooseService(previous.profile, name);
  const history = await readHistory(historyFile(commands.install, application));
  const xml = withoutAddedService(previous.xml, name);
  const profile = readProfile(xml);
  const { consumer } = profile;
  const unshared = options.keepPackages ? [] : await unsharedPackages(commands, previous.profile);
  // The other services keep their earlier packages too, for rollback.
  const services = [previous, ...history.earlier].flatMap((each) => readProfile(each.xml).services);
  const staying = new Set(profile.services.map((each) => each.name));
  const packages = unshared.filter((each) => {
    const users = services.filter(({ packageName }) => packageName === each).map((user) => user.name);
    return users.includes(name) && !users.some((user) => staying.has(user));
  });
  const earlier = stillUsable([...history.earlier, asEarlier(previous, history)], packages);
  const change = {
    xml,
    profile,
    enabled: previous.enabled,
    ours: false,
    package: undefined,
    previous,
    history,
    earlier,
    forceReason: undefined,
  };
  const { plan } = await makeChange(commands, change, options);
  if (!plan) await removePackages(commands, packages, consumer, `${name} is out of ${application}`);
  else
    for (const each of packages)
      plan.commands.push(await commands.show(removePackageCommand(each, consumer)));
  return { application, consumer, packages, ...(plan && { plan }) };
}

/** rollback can bring back any profile whose package stays. */
function stillUsable(earlier: EarlierProfile[], removed: string[]): EarlierProfile[] {
  return earlier.filter(({ xml }) => !removed.some((name) => xml.includes(name)));
}

async function removePackages(
  commands: Commands,
  packages: string[],
  consumer: string,
  done: string,
): Promise<void> {
  for (const [index, name] of packages.entries()) {
    await commands.runLine(removePackageCommand(name, consumer)).catch((cause: unknown) => {
      const left = `${done}, but ${consumer} still has ${packages.slice(index).join(", ")}.`;
      throw new SoamError(
        "COMMAND_FAILED",
        `${messageOf(cause)}\n${left} Remove those with soamdeploy remove.`,
        { cause },
      );
    });
  }
}

/** The packages that deploy made for the application, less any that another application names. */
async function unsharedPackages(
  commands: Commands,
  { application, consumer, services }: Profile,
): Promise<string[]> {
  const listed = await listPackages(commands, consumer).catch((error: Error) => {
    if (!services.some(({ packageName }) => isPackageOf(application, packageName)))
      return unlessCommandFailed(error);
    error.message += "\nNothing was changed. To unregister it all the same, pass --keep-packages.";
    throw error;
  });
  const ours = listed?.filter((name) => isPackageOf(application, name)) ?? [];
  const others = ours.length > 0 ? await applicationsUnder(commands, consumer, application) : [];
  return ours.filter(
    (name) => !others.some(({ profile }) => profile.services.some(({ packageName }) => packageName === name)),
  );
}
