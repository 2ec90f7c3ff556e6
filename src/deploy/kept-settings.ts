// Works out which settings of the registered profile a new deploy keeps. Pure.
// They are those that earlier deploys were given, and whatever else differs from the built-in template.

import { unescape as percentDecode } from "node:querystring";
import { COLLECT_LATER_TYPE } from "../profile/model.js";
import { parseXml } from "../profile/parse.js";
import { readProfile } from "../profile/read.js";
import { formatKey, parseKey, type Setting } from "../profile/settings.js";
import { type ProfileView, viewProfile } from "../profile/view.js";
import { HOST_ENV, type HostVariable } from "../protocol/host-variables.js";
import { quoteForShell } from "../support/programs.js";
import { isAdded } from "./added-service.js";
import { RECORD_VARIABLE } from "./deploy-record.js";
import { LIBRARY_PATH_KEY, withoutLinksFolder } from "./shared-libraries.js";

/** A profile by key, in its own order. The deployed service is `service`. A section with no parts yet is null. */
export type FlatProfile = Map<string, string | null>;

export const variableKey = (name: HostVariable): string => `service.env.${HOST_ENV[name]}`;

/** Each deploy sets these from its package and its options. */
const SET_BY_DEPLOY = [
  "consumer.applicationName",
  "consumer.consumerId",
  "service.packageName",
  "service.default",
  `service.env.${RECORD_VARIABLE}`,
  ...(
    [
      "ADDED",
      "ALLOW",
      "EXTERNAL",
      "PYTHON",
      "PATH",
      "PYTHON_SERVICE",
      "NODE",
      "NODE_FALLBACK",
      "LIBRARIES",
      "LIBRARIES_PYTHON",
    ] as const
  ).map(variableKey),
];

/** Keys that the template has gained since 0.1.0. Their absence is not kept as a removal, unless the record lists one. */
const NEWER_DEFAULTS = [`sessionTypes.${COLLECT_LATER_TYPE}`];

const SHORT_KEYS = new Map([
  ["consumer", "consumer.consumerId"],
  ["resourceGroup", "consumer.resourceGroupName"],
]);

/** Flattens a profile. With `only`, just the service is included. Other added services are always left out. */
export function flatten(xml: string, service: string | undefined, only = false): FlatProfile {
  const { services = {}, ...rest } = viewProfile(parseXml(xml, "profile").root);
  const others = readProfile(xml).services.filter((each) => each.name !== service && !isAdded(each));
  const flat: FlatProfile = new Map();
  const walk = (view: ProfileView[string] | undefined, key: string[]): void => {
    if (view === undefined) return;
    if (key.length > 0) flat.set(formatKey(key), typeof view === "object" ? null : String(view));
    // As a setting, a name makes its element even if that has nothing else, or is spelt much like another.
    if (key.length === 2 && ["sessionTypes", "services"].includes(key[0] as string))
      flat.set(formatKey([...key, "name"]), key[1] as string);
    if (typeof view === "object")
      for (const [word, inner] of Object.entries(view)) walk(inner, [...key, word]);
  };
  if (!only) walk(rest, []);
  if (service !== undefined)
    walk({ ...(!only && { name: service }), ...((services as ProfileView)[service] as ProfileView) }, [
      "service",
    ]);
  if (!only) for (const { name } of others) walk((services as ProfileView)[name], ["services", name]);
  // Each deploy adds that folder if its package has one.
  const libraryPath = flat.get(LIBRARY_PATH_KEY);
  if (libraryPath) flat.set(LIBRARY_PATH_KEY, withoutLinksFolder(libraryPath));
  return flat;
}

/** A setting's key as `flatten` has it. */
export function flatKey({ key }: Pick<Setting, "key">, service?: string): string {
  const words = service && key[0] === "services" && key[1] === service ? ["service", ...key.slice(2)] : key;
  const text = formatKey(words).replace(/^service\.osTypes\.all\./, "service.");
  return SHORT_KEYS.get(text) ?? text;
}

/** Whether `key` is `pattern` or a part of it. A pattern may have `*` for a name. */
export function covers(pattern: string, key: string): boolean {
  const wanted = parseKey(pattern.replace(/^services\.\*/, key.startsWith("service.") ? "service" : "$&"));
  const words = parseKey(key);
  const bare = (word: string | undefined): string | undefined => word?.replace(/^@/, "");
  return wanted.every((word, at) => (word === "*" && at < words.length) || bare(word) === bare(words[at]));
}

/** The profile less those keys and their parts. */
export function without(profile: FlatProfile, keys: string[]): FlatProfile {
  return new Map([...profile].filter(([key]) => !keys.some((each) => covers(each, key))));
}

/** The keys in which a profile differs from the defaults. */
export function differingKeys(profile: FlatProfile, defaults: FlatProfile): string[] {
  const changed = [...profile].filter(([key, value]) => value !== null && defaults.get(key) !== value);
  return [...changed.map(([key]) => key), ...missingKeys(profile, defaults)].filter(
    (key) => !isSetByDeploy(key) && !NEWER_DEFAULTS.includes(key),
  );
}

export function isSetByDeploy(key: string): boolean {
  return SET_BY_DEPLOY.includes(key);
}

/** The outermost keys that only the defaults have. `env` and the like only group what can be removed. */
function missingKeys(profile: FlatProfile, defaults: FlatProfile): string[] {
  const missing = [...defaults.keys()].filter((key) => !profile.has(key) && !/^paging$|\.env$/.test(key));
  return missing.filter((key) => !missing.some((outer) => key.startsWith(`${outer}.`)));
}

/** The settings that give those keys the values that they have in `registered`, or remove what it lacks. */
export function settingsFor(keys: string[], registered: FlatProfile): Setting[] {
  const present = [...registered.keys()];
  const exact = new Set(keys.filter((key) => typeof registered.get(key) === "string"));
  const patterns = keys.filter((key) => !exact.has(key));
  const values = [...registered].filter(
    ([key, value]) =>
      value !== null &&
      (exact.has(key) || (!isSetByDeploy(key) && patterns.some((each) => covers(each, key)))),
  );
  const removed = [...new Set(patterns)].filter(
    (key) => !key.endsWith(".name") && !present.some((each) => covers(key, each)),
  );
  const setting = (key: string, value: string | null): Setting => ({
    key: parseKey(key),
    value,
    source: `${key}, which is kept from an earlier deploy (see --unset and --reset)`,
    mayBeAbsent: true,
  });
  return [...removed.map((key) => setting(key, null)), ...values.map(([key, value]) => setting(key, value))];
}

const OPTION_VARIABLES: HostVariable[] = [
  "PYTHON",
  "NODE",
  "ALLOW",
  "PRELOAD",
  "TASK_TIMEOUT",
  "TASK_MEMORY",
  "TASKS_PER_INTERPRETER",
];

/** The option that sets a key, where there is one. */
export function optionFor(key: string): string | undefined {
  const name = [...OPTION_VARIABLES, "ANSWER_FAILURES" as const].find((each) => key === variableKey(each));
  return name && `--${name.toLowerCase().replaceAll("_", "-")}`;
}

/**
 * A setting as the option that would give it. The values of the user's own variables are hidden, since they
 * may be secrets.
 */
export function describeSetting({ key: words, value }: Setting): string {
  const key = formatKey(words);
  const option = optionFor(key);
  if (value === null) return `--unset ${key}`;
  if (option === "--answer-failures") return option;
  if (option === "--preload") return `${option} ${quoteForShell(percentDecode(String(value)))}`;
  if (option) return `${option} ${value}${option === "--task-memory" ? "M" : ""}`;
  const isUsersVariable = words.at(-2) === "env" && !/^SOAM_BRIDGE_|_NUM_THREADS$/.test(words.at(-1) ?? "");
  return `--set ${key}=${isUsersVariable ? "…" : value}`;
}
