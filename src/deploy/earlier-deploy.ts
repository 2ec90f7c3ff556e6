// What a new deploy takes over from the one that is registered.

import { invalid, messageOf } from "../errors.js";
import type { Service } from "../profile/model.js";
import { readProfile } from "../profile/read.js";
import { PROFILE_SECTION } from "../profile/sections.js";
import { formatKey, parseKey, type Setting } from "../profile/settings.js";
import { CALL_KINDS } from "../protocol/envelope.js";
import { HOST_ENV } from "../protocol/host-variables.js";
import { editionOf, installIfAny } from "../symphony/install.js";
import { isAdded } from "./added-service.js";
import { type DeployRecord, EMPTY_RECORD, RECORD_VARIABLE, readRecord } from "./deploy-record.js";
import { checkHostSettings } from "./host-settings.js";
import {
  covers,
  describeSetting,
  differingKeys,
  type FlatProfile,
  flatKey,
  flatten,
  optionFor,
  settingsFor,
  without,
} from "./kept-settings.js";
import { usesLauncher } from "./package-parts.js";
import type { ServiceChoices } from "./service-spec.js";
import { makeProfile, setting } from "./templates.js";
import { unchosenKeys } from "./unchosen-values.js";

export interface RegisteredProfile {
  xml: string;
  /** Whether soam-bridge deployed the application itself, and so its default service. */
  isOurs: boolean;
}

/** A service as a deploy left it, in the grid or in a release's folder. */
export interface DeployedService {
  xml: string;
  service: Service;
  /** Undefined if soam-bridge 0.1.0 deployed it. */
  record: DeployRecord | undefined;
  /** Without the keys of `unchosen`. */
  flat: FlatProfile;
  /** The keys in which it differs from today's template although the user never set them. */
  unchosen: string[];
}

export interface Kept {
  /** The kept settings, which are applied before the given ones. */
  settings: Setting[];
  /** The given settings. A removal that an earlier deploy has already made is marked `mayBeAbsent`. */
  given: Setting[];
  record: DeployRecord;
  defaults?: FlatProfile;
}

/** `added` names a service that was added to the application. Undefined if no deploy made that service. */
export function findDeployed(
  registered: RegisteredProfile | undefined,
  added: string | undefined,
): DeployedService | undefined {
  if (!registered) return undefined;
  const { xml, isOurs } = registered;
  const service = readProfile(xml).services.find((each) =>
    added === undefined ? each.isDefault && !isAdded(each) : each.name === added && isAdded(each),
  );
  const record = readRecord(service?.env[RECORD_VARIABLE]);
  if (!service || !(record || isOurs || added)) return undefined;
  const flat = flatten(xml, service.name, added !== undefined);
  const unchosen = unchosenKeys(flat, record, editionOf(installIfAny()));
  return { xml, service, record, flat: without(flat, unchosen), unchosen };
}

/** The hosts' Node, if the user named it. */
export function namedNode({ env }: Service): string | undefined {
  const isNamed = !env[HOST_ENV.NODE_FALLBACK] && !env[HOST_ENV.NODE]?.endsWith("}/runtime/node");
  return isNamed ? env[HOST_ENV.NODE] : undefined;
}

/** Those of the earlier options that say how the service runs, and that `given` neither repeats nor rules out. */
export function keptChoices(given: ServiceChoices, service: Service): ServiceChoices {
  const {
    [HOST_ENV.ALLOW]: allow = "",
    [HOST_ENV.PYTHON]: python,
    [HOST_ENV.PYTHON_SERVICE]: pythonService,
  } = service.env;
  const kept: ServiceChoices = {};
  const allowed = allow.split(",");
  const isRunner = given.python || given.pythonEnv || given.module || given.allow;
  if (isRunner && !given.allow && given.runner !== "python") {
    if (allowed.includes("scaler") && python && !given.python && !given.pythonEnv) kept.python = python;
    const implied = [(given.python || given.pythonEnv || kept.python) && "scaler", given.module && "call"];
    const others = allowed.filter((kind) => kind && kind !== "scaler" && kind !== "call");
    if (others.length > 0) kept.allow = CALL_KINDS.filter((kind) => [...implied, ...others].includes(kind));
  }
  const needsNode =
    given.module || given.node || given.bundleNode || given.allow?.some((kind) => kind !== "scaler");
  if (isRunner && pythonService && !given.runner && !needsNode) return { runner: "python" };
  const usesNode = (isRunner || given.service) && given.runner !== "python";
  const node = namedNode(service);
  if (usesNode && node && !given.node && !given.bundleNode) kept.node = node;
  return kept;
}

/**
 * The built-in template as it would have been for this service. A placeholder whose value is to be kept is left at its
 * default, so that what it filled shows as a difference.
 */
export async function defaultsOf(
  { xml, service, flat, record, unchosen }: DeployedService,
  given: string[] = [],
): Promise<FlatProfile> {
  const library = /^\$\{SOAM_HOME\}\/([^/:]+)\/([^/:]+)\/lib64(?::|$)/.exec(
    service.env.LD_LIBRARY_PATH ?? "",
  );
  const values = {
    version: flat.get("soam.version") ?? library?.[1],
    platform: library?.[2],
    serviceName: service.name,
    onStartFailure: flat.get("service.control.Register.exit.actionOnSI"),
  };
  // These two follow the install, unless the user has set them.
  const followsInstall = (name: string): boolean =>
    ["version", "platform"].includes(name) && !record?.settings.includes(name);
  const filled = Object.entries(values).filter(
    ([name, value]) => value && (given.includes(name) || followsInstall(name)),
  );
  const kind = !usesLauncher(service) ? "plain" : service.env[HOST_ENV.ALLOW] ? "runner" : "node";
  const { xml: defaults } = await makeProfile(
    readProfile(xml).application,
    { kind },
    kind === "plain" ? [setting("service.startCmd", service.startCmd, "the registered profile")] : [],
    { ...Object.fromEntries(filled), ...(service.packageName && { packageName: service.packageName }) },
  );
  return without(flatten(defaults, readProfile(defaults).services[0]?.name, isAdded(service)), unchosen);
}

/**
 * `usersProfile` is the text of the profile that the new deploy starts from, if that is not the built-in one.
 * Then only what was given as a setting is kept, since any other difference may be an edit of that file.
 */
export async function keepSettings(
  earlier: DeployedService | undefined,
  given: Setting[],
  usersProfile?: string,
): Promise<Kept> {
  if (!earlier) return { settings: [], given, record: EMPTY_RECORD };
  const { service, flat, record = EMPTY_RECORD } = earlier;
  const keyOf = (each: Pick<Setting, "key">): string => flatKey(each, service.name);
  const recorded = [...record.settings, ...record.overrides].map((key) => keyOf({ key: parseKey(key) }));
  const defaults = await defaultsOf(earlier, given.map(keyOf));
  const inferred = differingKeys(flat, defaults).filter(
    (key) =>
      usersProfile === undefined ||
      (!earlier.record && optionFor(key) && !usersProfile.includes(parseKey(key).at(-1) as string)),
  );
  // Any other key of one word filled a placeholder.
  const isPart = (key: string): boolean =>
    key.includes(".") || Object.hasOwn(PROFILE_SECTION.parts ?? {}, key);
  // Giving a session type or a service its new name again would otherwise make two of that name.
  const renamed = given
    .filter(({ key, value }) => key.length === 3 && key[2] === "name" && key[1] !== value)
    .flatMap(({ key, value }) => [key[1], value].map((name) => formatKey([key[0] as string, String(name)])));
  // If a placeholder gets a new value, the parts that its old value filled are not kept.
  const fillsPlaceholder = given.some((each) => !isPart(keyOf(each)));
  const settings = settingsFor([...recorded.filter(isPart), ...inferred], flat)
    .filter((each) => !renamed.some((member) => covers(member, keyOf(each))))
    .filter((each) => !(fillsPlaceholder && each.value === defaults.get(keyOf(each))));
  const isDone = (key: string): boolean =>
    recorded.includes(key) || settings.some((each) => each.value === null && covers(keyOf(each), key));
  return {
    settings,
    given: given.map((each) =>
      each.value === null && isDone(keyOf(each)) ? { ...each, mayBeAbsent: true } : each,
    ),
    record: earlier.record ?? { ...EMPTY_RECORD, settings: inferred },
    ...(usersProfile === undefined && { defaults }),
  };
}

/** The keys to note for these settings. The consumer is always kept. */
export function recordedKeys(settings: Setting[]): string[] {
  return settings.map((each) => flatKey(each)).filter((key) => key !== "consumer.consumerId");
}

/** Lists the kept settings that count in the new profile, and refuses one of which its service would take no notice. */
export function listKept(
  earlier: DeployedService | undefined,
  { settings, given, defaults }: Kept,
  xml: string,
): string[] {
  const profile = readProfile(xml);
  const service = profile.services.find(({ isDefault }) => isDefault);
  if (!earlier || !service) return [];
  const counting = settings.filter((each) => {
    const key = flatKey(each);
    if (given.some((other) => covers(flatKey(other, service.name), key))) return false;
    return each.value !== null || (!key.endsWith("NODE_FALLBACK") && (defaults?.has(key) ?? true));
  });
  const isSameKind = [HOST_ENV.ALLOW, HOST_ENV.PYTHON_SERVICE].every(
    (name) => service.env[name] === earlier.service.env[name],
  );
  for (const each of isSameKind ? [] : counting) {
    const option = optionFor(flatKey(each));
    try {
      if (option && each.value !== null) checkHostSettings(profile, [{ ...each, source: option }]);
    } catch (error) {
      throw invalid(
        `${messageOf(error)}\nIt is kept from an earlier deploy. Drop it with --unset ${flatKey(each)}, or --reset.`,
      );
    }
  }
  return counting.map(describeSetting);
}
