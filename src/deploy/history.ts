// The profiles that deploys have replaced. Symphony keeps only the current one, so these are kept here.

import { mkdir, readFile, stat } from "node:fs/promises";
import { dirname } from "node:path";
import { errnoOf, messageOf, SoamError } from "../errors.js";
import { digestOfProfile } from "../profile/compare.js";
import { isPackageOf } from "../profile/names.js";
import { replaceFile } from "../support/files.js";
import { applicationStatePath } from "../symphony/application-state.js";
import type { RegisteredApplication } from "../symphony/applications.js";
import type { Install } from "../symphony/install.js";
import type { EarlierProfile, History } from "./stored-formats.js";

const FORMAT_VERSION = 1;
const MAX_EARLIER = 10;

export function historyFile(install: Install, application: string): string {
  return applicationStatePath(install, application, ".json");
}

export async function readHistory(file: string): Promise<History> {
  try {
    const stored = JSON.parse(await readFile(file, "utf8"));
    if (stored?.version !== FORMAT_VERSION)
      throw new Error(`it has format ${stored?.version}, and this soam-bridge reads ${FORMAT_VERSION}`);
    const { historySchema } = await import("./stored-formats.js");
    const { data, error } = historySchema.safeParse(stored);
    if (error) throw new Error(`it is damaged at ${error.issues[0]?.path.join(".")}`);
    return data;
  } catch (cause) {
    if (errnoOf(cause) === "ENOENT" || errnoOf(cause) === "ENOTDIR") return { earlier: [], registered: null };
    const next = errnoOf(cause)
      ? "Set SOAM_BRIDGE_STATE to a folder of yours."
      : "Upgrade soam-bridge, or move the file away.";
    const message = `Cannot read the earlier profiles in ${file}: ${messageOf(cause)}. ${next}`;
    throw new SoamError("INVALID_ARGUMENT", message, { cause });
  }
}

export async function writeHistory(file: string, { earlier, registered }: History): Promise<void> {
  // A profile's variables may hold secrets. A folder that exists keeps its mode, so a team can share one.
  await mkdir(dirname(file), { recursive: true, mode: 0o700 });
  const isOpenToAll = ((await stat(dirname(file))).mode & 0o001) !== 0;
  replaceFile(
    file,
    JSON.stringify({ version: FORMAT_VERSION, earlier: earlier.slice(-MAX_EARLIER), registered }),
    { mode: isOpenToAll ? 0o660 : 0o666 },
  );
}

/** Whether soam-bridge deployed it, from here or from another machine. */
export function isOurs({ xml, profile }: RegisteredApplication, { registered }: History): boolean {
  const isAsLeft = registered?.seen === digestOfProfile(xml);
  // A service that was added beside others does not make those ours to replace.
  if (isAsLeft && (registered.ours || profile.services.length > 1)) return registered.ours;
  return profile.services.every(({ packageName }) => isPackageOf(profile.application, packageName));
}

export function asEarlier(current: RegisteredApplication, history: History): EarlierProfile {
  const { xml, enabled } = current;
  return { xml, enabled, ours: isOurs(current, history), replaced: new Date().toISOString() };
}
