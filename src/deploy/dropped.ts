// What a deploy would take away from the registered one.
import { readProfile } from "../profile/read.js";
import type { RegisteredApplication } from "../symphony/applications.js";
import type { Commands } from "../symphony/commands.js";
import type { ChangeOptions } from "./change.js";
import type { DeployedService } from "./earlier-deploy.js";
import { covers, flatten, isSetByDeploy, variableKey } from "./kept-settings.js";
import { listDeployedPackage } from "./list-package.js";
import { judgeSessions } from "./open-sessions.js";
import { inferParts, usesLauncher } from "./package-parts.js";
import type { Release } from "./release.js";

/** The refusal, if the release lacks any of the parts that the earlier deploy `had`. */
export function droppedParts({ xml, parts }: Release, had: string[]): string | undefined {
  const dropped = had.filter((part) => !parts.includes(part));
  if (dropped.length === 0) return undefined;
  return (
    `This would drop what ${readProfile(xml).application} was deployed with: ${dropped.join(", ")}. Give ` +
    `${dropped.length > 1 ? "them" : "it"} again, or pass --reset, which also starts the settings from their defaults.`
  );
}

/** Why the release may not replace the earlier deploy without --reset, if it may not. */
export async function refusalToDrop(
  commands: Commands,
  release: Release,
  previous: RegisteredApplication | undefined,
  options: ChangeOptions,
): Promise<string | undefined> {
  const { earlier } = release;
  if (!earlier) return undefined;
  const { service, record } = earlier;
  if (record) return droppedParts(release, record.parts);
  const isSamePackage = readProfile(release.xml).services.some(
    ({ packageName }) => packageName === service.packageName,
  );
  if (isSamePackage) return undefined;
  // The user's own profile may name a package that is in the grid already.
  if (!usesLauncher(service))
    return release.isUsersProfile ? undefined : droppedParts(release, inferParts(service));

  // Listing the package takes a task, which would only queue behind the clients' tasks.
  const busy = options.force ? undefined : (await judgeSessions(commands, previous)).refusal;
  if (busy) return busy;
  const profile = readProfile(earlier.xml);
  const names = previous?.enabled
    ? await listDeployedPackage(commands.install, profile, service, options)
    : undefined;
  const refusal = droppedParts(release, inferParts(service, names));
  if (refusal || names || options.force) return refusal;
  return (
    `An earlier soam-bridge deployed ${profile.application}, and its service cannot say whether its package has a ` +
    "--setup-script or an --include, which this would drop. If you have given all that it needs, pass --force this once, " +
    "which keeps its settings. Or pass --reset, which starts from the defaults."
  );
}

/** The keys whose values change although the deploy did not name them, as when a profile of the user's replaces them. */
export function replacedKeys(
  { service, flat }: DeployedService,
  { xml, givenKeys, isAddition }: Release,
): string[] {
  const next = flatten(xml, readProfile(xml).services.find(({ isDefault }) => isDefault)?.name, isAddition);
  const isChoice = (key: string): boolean => key === variableKey("PYTHON") || key === variableKey("ALLOW");
  return [...flat]
    .filter(
      ([key, value]) => value !== null && next.get(key) !== value && (isChoice(key) || !isSetByDeploy(key)),
    )
    .filter(([, value]) => !(service.packageName && value?.includes(service.packageName)))
    .map(([key]) => key)
    .filter((key) => !givenKeys.some((given) => covers(given, key)));
}
