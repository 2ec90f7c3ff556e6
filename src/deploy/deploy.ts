import { RUNNER_SESSION_TYPE } from "../dispatch/runner-client.js";
import { SoamError } from "../errors.js";
import { coldStartWarning } from "../profile/cold-starts.js";
import { digestOfProfile } from "../profile/compare.js";
import type { Profile } from "../profile/model.js";
import { readProfile } from "../profile/read.js";
import { findApplication } from "../symphony/applications.js";
import { type Commands, unlessCommandFailed } from "../symphony/commands.js";
import { editionOf } from "../symphony/install.js";
import { listPackages } from "../symphony/packages.js";
import { isAdded, withAddedService } from "./added-service.js";
import { type ChangeOptions, type Deployment, describeProfile, makeChange } from "./change.js";
import { refusalToDrop, replacedKeys } from "./dropped.js";
import type { RegisteredProfile } from "./earlier-deploy.js";
import { asEarlier, historyFile, isOurs, readHistory } from "./history.js";
import { keepWarm } from "./keep-warm.js";
import { openSessionsRefusal } from "./open-sessions.js";
import { requirePythonApi } from "./python-api.js";
import type { Release } from "./release.js";
import { runTestTask } from "./test-task.js";

/** Deploys the release that `prepare` makes. `prepare` is told how the application is registered now. */
export async function deploy(
  commands: Commands,
  application: string,
  prepare: (registered: RegisteredProfile | undefined) => Promise<Release>,
  given: ChangeOptions,
): Promise<Deployment> {
  const previous = await findApplication(commands, application);
  const history = await readHistory(historyFile(commands.install, application));
  const registered = previous && { xml: previous.xml, isOurs: isOurs(previous, history) };
  const release = await prepare(registered);
  const { isAddition, earlier, kept, leftOut } = release;
  if (isAddition && !previous?.enabled) {
    const state = previous ? "disabled" : "not registered";
    throw new SoamError(
      "REFUSED",
      `${application} is ${state}, and --add-service needs an application that is enabled. See: soam-bridge status`,
    );
  }
  const edition = editionOf(commands.install);
  const xml =
    isAddition && previous
      ? withAddedService(previous.xml, release.xml, RUNNER_SESSION_TYPE)
      : keepWarm(release, edition);
  const packaged = readProfile(release.xml);
  const profile = xml === release.xml ? packaged : readProfile(xml);
  const options = isAddition ? { ...given, service: packaged.services[0]?.name } : given;
  await requirePythonApi(commands.install, packaged);
  const cold = (isAddition || release.isUsersProfile) && coldStartWarning(profile, edition);
  if (cold) options.log.warn(cold);
  const packages =
    release.package && (await listPackages(commands, profile.consumer).catch(unlessCommandFailed));
  const hasPackage = packages?.includes(release.package?.name ?? "");

  // A grid may give a profile back with additions of its own.
  const seen = previous && digestOfProfile(previous.xml);
  const isAsLeft = seen !== undefined && history.registered?.seen === seen;
  const isSame = [seen, isAsLeft && history.registered?.sent].includes(digestOfProfile(xml));
  if (previous?.enabled && isSame && hasPackage !== false) {
    const unchanged = { ...describeProfile(profile, options.service), changed: false, kept, leftOut };
    if (options.dryRun)
      return { ...unchanged, test: null, plan: { commands: [], difference: [], refusal: null } };
    // A test task would only queue behind the clients' own.
    const isInUse = await openSessionsRefusal(commands, previous).catch(unlessCommandFailed);
    const test = isInUse
      ? null
      : await runTestTask(commands.install, profile, options).catch((error: Error) => {
          error.message += `\n${application} was already deployed, and nothing was changed.`;
          throw error;
        });
    return { ...unchanged, test };
  }

  const needsReset = await refusalToDrop(commands, release, previous, options);
  if (needsReset && !options.dryRun) throw new SoamError("REFUSED", needsReset);
  const replaced = earlier ? replacedKeys(earlier, release) : [];
  if (replaced.length > 0)
    options.log.warn(
      `The new profile has its own values for ${replaced.join(", ")}. rollback brings the registered ones back.`,
    );
  else if (previous && history.registered && !isAsLeft && !isAddition && !earlier)
    options.log.warn(
      `${application} was changed since it was last deployed from here. This replaces those changes, and rollback brings them back.`,
    );
  if (previous && previous.profile.consumer !== profile.consumer)
    options.log.warn(
      `${application} moves from ${previous.profile.consumer} to ${profile.consumer}. Its earlier packages stay there.`,
    );
  const deployment = await makeChange(
    commands,
    {
      xml,
      profile,
      enabled: true,
      ours: !isAddition,
      package: hasPackage ? undefined : release.package,
      previous,
      history,
      earlier: previous && !isSame ? [...history.earlier, asEarlier(previous, history)] : history.earlier,
      forceReason:
        previous && reasonForForce(previous.profile, Boolean(registered?.isOurs), release, profile),
    },
    options,
  );
  if (deployment.plan && needsReset) deployment.plan.refusal = needsReset;
  return { ...deployment, kept, leftOut };
}

/** Why replacing the registered profile needs --force, if it does. */
function reasonForForce(
  previous: Profile,
  isPreviousOurs: boolean,
  release: Release,
  next: Profile,
): string | undefined {
  const { application } = next;
  if (!isPreviousOurs && !release.isAddition && !release.isUsersProfile)
    return `${application} is registered with a service of its own. Choose another name, keep it with --add-service, or replace it with --force.`;
  const dropped = previous.services.find(
    (service) =>
      isAdded(service) && !next.services.some((each) => each.name === service.name && isAdded(each)),
  );
  return (
    dropped &&
    `This would drop ${dropped.name}, which was added to ${application}. Update that with --add-service, or pass --force.`
  );
}
