import { digestOfProfile } from "../profile/compare.js";
import { isPackageOf } from "../profile/names.js";
import { readProfile } from "../profile/read.js";
import { findApplication, type RegisteredApplication } from "../symphony/applications.js";
import type { Commands } from "../symphony/commands.js";
import { requireUsableConsumer } from "../symphony/consumers.js";
import { listPackages } from "../symphony/packages.js";
import { asEarlier, type ChangeOptions, type Deployment, describeProfile, makeChange } from "./change.js";
import { type History, historyFile, readHistory } from "./history.js";
import type { Release } from "./release.js";
import { runTestTask } from "./test-task.js";

/** `prepare` is told the consumer that the application is in now. */
export async function deploy(
  commands: Commands,
  application: string,
  prepare: (consumer: string | undefined) => Promise<Release>,
  options: ChangeOptions,
): Promise<Deployment> {
  const previous = await findApplication(commands, application);
  const history = await readHistory(historyFile(commands.install, application));
  const release = await prepare(previous?.profile.consumer);
  const { xml } = release;
  const profile = readProfile(xml);
  const packages = release.package && (await listPackages(commands, profile.consumer));
  const isAdded = packages?.includes(release.package?.name ?? "");

  // A grid may give a profile back with additions of its own.
  const seen = previous && digestOfProfile(previous.xml);
  const isAsLeft = seen !== undefined && history.registered?.seen === seen;
  const isSame = [seen, isAsLeft && history.registered?.sent].includes(digestOfProfile(xml));
  if (previous?.enabled && isSame && isAdded !== false) {
    const unchanged = { ...describeProfile(xml), changed: false };
    if (options.dryRun)
      return { ...unchanged, test: null, plan: { commands: [], difference: [], refusal: null } };
    return { ...unchanged, test: await runTestTask(commands.install, profile, options) };
  }

  if (!(previous?.enabled && previous.profile.consumer === profile.consumer))
    await requireUsableConsumer(commands, profile.consumer, application);
  if (previous && history.registered && !isAsLeft)
    options.log.warn(
      `${application} was changed since it was last deployed from here. This replaces those changes, and rollback brings them back.`,
    );
  const isForeign = previous && !release.isUsersProfile && !isOurs(previous, history);
  return makeChange(
    commands,
    {
      ...{ xml, enabled: true, package: isAdded ? undefined : release.package, previous, history },
      earlier: previous && !isSame ? [...history.earlier, asEarlier(previous)] : history.earlier,
      objection: isForeign
        ? `${application} is registered with a service of its own. Choose another name, or replace it with --force.`
        : undefined,
    },
    options,
  );
}

/** Whether soam-bridge registered it, here or on another machine. */
export function isOurs({ xml, profile }: RegisteredApplication, history: History): boolean {
  if (history.registered?.seen === digestOfProfile(xml)) return true;
  return profile.services.every(({ packageName }) => isPackageOf(profile.application, packageName));
}
