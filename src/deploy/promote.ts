// The profile with which a packaged release is deployed: its own, with the settings that are given or kept.
import { readFile } from "node:fs/promises";
import { readProfile } from "../profile/read.js";
import type { Setting } from "../profile/settings.js";
import { HOST_ENV } from "../protocol/host-variables.js";
import { EMPTY_RECORD, recordSetting } from "./deploy-record.js";
import {
  type DeployedService,
  defaultsOf,
  findDeployed,
  keepSettings,
  listKept,
  namedNode,
  type RegisteredProfile,
  recordedKeys,
} from "./earlier-deploy.js";
import { covers, differingKeys, flatKey, settingsFor, variableKey } from "./kept-settings.js";
import { keepOtherElements } from "./other-elements.js";
import { inferParts, usesLauncher } from "./package-parts.js";
import type { Release } from "./release.js";
import { LIBRARY_PATH_KEY, LINKS_FOLDER, withLinksFolder } from "./shared-libraries.js";
import { contentsOfArchive } from "./start-command.js";
import { makeProfile } from "./templates.js";

type Packaged = Pick<Release, "package" | "isUsersProfile" | "isAddition"> & { profile: string };

const NODE_KEYS = [variableKey("NODE"), variableKey("NODE_FALLBACK")];

/** A release's own settings win over kept ones, except over those that were given with `--from`. */
export async function promote(
  release: Packaged,
  given: Setting[],
  registered: RegisteredProfile | undefined,
): Promise<Pick<Release, "xml" | "parts" | "earlier" | "kept" | "givenKeys">> {
  const { profile: file, isUsersProfile, isAddition } = release;
  const text = await readFile(file, "utf8");
  const { application, services } = readProfile(text);
  const added = isAddition ? services[0]?.name : undefined;
  const packaged = findDeployed({ xml: text, isOurs: true }, added);
  const earlier = findDeployed(registered, added);
  const own = packaged?.record ?? EMPTY_RECORD;
  const parts = packaged?.record?.parts ?? (await partsOfArchive(release, packaged));
  const ownKeys = [
    ...own.settings,
    ...(packaged && earlier && !isUsersProfile
      ? differingKeys(packaged.flat, await defaultsOf(packaged))
      : []),
  ];

  const kept = await keepSettings(earlier, given, isUsersProfile ? text : undefined);
  if (earlier && namedNode(earlier.service) && packaged?.service.env[HOST_ENV.NODE_FALLBACK]) {
    const others = kept.settings.filter((each) => !NODE_KEYS.includes(flatKey(each)));
    kept.settings = [...others, ...settingsFor(NODE_KEYS, earlier.flat)];
  }
  kept.settings = kept.settings.filter((each) => {
    const key = flatKey(each);
    const isAmong = (keys: string[]): boolean =>
      keys.some((pattern) => covers(pattern, key) || covers(key, pattern));
    if (isAmong(own.overrides) || !appliesTo(key, packaged)) return false;
    return isAmong(kept.record.overrides) || !isAmong(ownKeys);
  });

  const keys = recordedKeys(given);
  const record = recordSetting({
    parts,
    settings: [...own.settings, ...kept.record.settings],
    overrides: [...own.overrides, ...kept.record.overrides, ...keys],
  });
  const hasSettings = keys.length > 0 || kept.settings.length > 0;
  const hasLinks = packaged?.service.env.LD_LIBRARY_PATH?.includes(LINKS_FOLDER);
  const edits = [...kept.settings, ...kept.given, ...(packaged && hasSettings ? [record] : [])].map((each) =>
    hasLinks && flatKey(each) === LIBRARY_PATH_KEY ? withLinksFolder(each) : each,
  );
  const edited =
    edits.length > 0 ? (await makeProfile(application, { kind: "plain", file }, edits)).xml : text;
  const { xml, names } =
    earlier && !isUsersProfile
      ? keepOtherElements(earlier.xml, edited, isAddition)
      : { xml: edited, names: [] };
  return { xml, parts, earlier, kept: [...listKept(earlier, kept, xml), ...names], givenKeys: keys };
}

/** A Python or a Node of the hosts' is no use to a release that brings its own, or needs none. */
function appliesTo(key: string, packaged: DeployedService | undefined): boolean {
  const program = NODE_KEYS.includes(key) ? variableKey("NODE") : key === variableKey("PYTHON") && key;
  if (!program) return true;
  const path = packaged?.flat.get(program);
  return typeof path === "string" && !path.startsWith(`\${SOAM_DEPLOY_DIR}`);
}

/** For a release that has no record. */
async function partsOfArchive(
  { package: made, isUsersProfile }: Packaged,
  packaged: DeployedService | undefined,
): Promise<string[]> {
  const parts = isUsersProfile ? ["--profile"] : [];
  if (!made || !packaged) return parts;
  const contents = usesLauncher(packaged.service)
    ? await contentsOfArchive(made.archive, made.name)
    : undefined;
  const names = [...(contents?.keys() ?? [])].filter((path) => !path.includes("/"));
  return [...parts, ...inferParts(packaged.service, names)];
}
