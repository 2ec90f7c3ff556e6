// The folder that `package --out` writes and `deploy --from` reads.

import { createHash } from "node:crypto";
import { copyFile, mkdir, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { RUNNER_SESSION_TYPE } from "../dispatch/runner-client.js";
import { invalid, messageOf, type SoamError } from "../errors.js";
import { packageStem } from "../profile/names.js";
import { readProfile } from "../profile/read.js";
import type { Setting } from "../profile/settings.js";
import { sha256Of } from "../support/files.js";
import { quoteForShell } from "../support/programs.js";
import { readTextFile } from "../support/text-file.js";
import { withAddedService } from "./added-service.js";
import { adminScripts } from "./admin-scripts.js";
import { lockPrefix } from "./change-lock.js";
import type { RegisteredProfile } from "./earlier-deploy.js";
import { checkHostSettings } from "./host-settings.js";
import { ARCHIVE_ENDING } from "./package.js";
import { promote } from "./promote.js";
import { requireHostsPython } from "./python-libraries.js";
import { type Release, requirePackageNamed, requireServiceSettings, setsConsumer } from "./release.js";
import type { Manifest } from "./stored-formats.js";
import { setting } from "./templates.js";

const FORMAT_VERSION = 1;
const MANIFEST = "manifest.json";
const PROFILE = "profile.xml";
const BEFORE = "application-before.xml";
const AFTER = "application-after.xml";
const SUMS = "SHA256SUMS";

const sumOf = (text: string): string => createHash("sha256").update(text).digest("hex");

/** Replaces what an earlier run wrote there, and nothing else. `base` is the profile that an addition goes into. */
export async function writeRelease(
  release: Release,
  folder: string,
  base: string | undefined,
): Promise<Manifest> {
  const { xml, package: made, isUsersProfile, namesConsumer, isAddition } = release;
  const { application, consumer } = readProfile(xml);
  if (isAddition !== (base !== undefined))
    throw invalid(
      `--add-service and --into go together. Save the application's profile with: soamview app ${quoteForShell(application)} -p`,
    );
  const into = base === undefined ? undefined : readProfile(base, "--into");
  if (into && into.application !== application)
    throw invalid(`The profile of --into is ${into.application}'s. Give ${application}'s.`);
  const archive = made ? made.name + ARCHIVE_ENDING.exec(made.archive)?.[0] : null;
  const texts = new Map([[PROFILE, xml]]);
  if (base !== undefined)
    texts.set(BEFORE, base).set(AFTER, withAddedService(base, xml, RUNNER_SESSION_TYPE));
  const scripts = await adminScripts({
    APP: application,
    CONSUMER: into?.consumer ?? consumer,
    PACKAGE: made?.name ?? "",
    ARCHIVE: archive ?? "",
    PROFILE: isAddition ? AFTER : PROFILE,
    BASE: isAddition ? BEFORE : "",
    LOCK: lockPrefix(application),
    STEM: isAddition || isUsersProfile ? "" : packageStem(application),
  });
  for (const [name, text] of scripts) texts.set(name, text);
  const sha256 = Object.fromEntries([...texts].map(([name, text]) => [name, sumOf(text)]));
  if (made) sha256[archive as string] = await sha256Of(made.archive);
  const manifest: Manifest = {
    version: FORMAT_VERSION,
    application,
    package: made?.name ?? null,
    archive,
    profile: PROFILE,
    isUsersProfile,
    namesConsumer,
    isAddition,
    sha256,
  };
  const manifestText = `${JSON.stringify(manifest, null, 2)}\n`;
  const sums = Object.entries({ ...sha256, [MANIFEST]: sumOf(manifestText) }).map(
    ([name, sum]) => `${sum}  ${name}\n`,
  );

  const outdated = await earlierFiles(folder, application, [...texts.keys(), SUMS]);
  try {
    await mkdir(folder, { recursive: true });
    if (made) await copyFile(made.archive, join(folder, archive as string));
    for (const [name, text] of texts.set(SUMS, sums.join("")).set(MANIFEST, manifestText))
      await writeFile(join(folder, name), text, { mode: name.endsWith(".sh") ? 0o777 : 0o666 });
    for (const name of outdated) if (!(name in sha256)) await rm(join(folder, name), { force: true });
  } catch (cause) {
    throw invalid(`Cannot write to ${folder}: ${messageOf(cause)}. Choose another folder with --out.`);
  }
  return manifest;
}

/** What an earlier run wrote there. Throws if one of `wanted` would replace somebody's work. */
async function earlierFiles(folder: string, application: string, wanted: string[]): Promise<string[]> {
  const present = await readdir(folder).catch((): string[] => []);
  const earlier = present.includes(MANIFEST) ? await readManifest(folder) : undefined;
  const refusal = (name: string): SoamError =>
    invalid(
      `${folder} has a ${name} that was edited, or is another application's. Move it, or choose another folder.`,
    );
  if (earlier && earlier.application !== application) throw refusal(PROFILE);
  for (const name of wanted.filter((each) => present.includes(each) && !(earlier && each === SUMS)))
    if (earlier?.sha256[name] !== (await sha256Of(join(folder, name)))) throw refusal(name);
  // An installed release's back-out.sh must not be replaced, since it belongs with the backup.
  const backup = earlier && present.find((name) => name.startsWith("backup-"));
  if (backup)
    throw invalid(
      `${folder} has been installed from, and keeps ${backup} for backing out. Choose another folder.`,
    );
  return [earlier?.archive, BEFORE, AFTER].filter((name): name is string =>
    Boolean(name && earlier?.sha256[name]),
  );
}

/** Settings change only the profile. The files are copied into `scratch` first, so what is checked is what goes. */
export async function readRelease(
  folder: string,
  application: string,
  { settings, hostSettings }: Record<"settings" | "hostSettings", Setting[]>,
  scratch: string,
  registeredConsumer: string | undefined,
  registered: RegisteredProfile | undefined,
): Promise<Release> {
  const manifest = await readManifest(folder);
  if (manifest.application !== application)
    throw invalid(
      `${folder} holds ${manifest.application}. Run: soam-bridge deploy ${quoteForShell(manifest.application)} --from ${quoteForShell(folder)}`,
    );
  const take = async (name: string): Promise<string> => {
    const copy = join(scratch, name);
    await copyFile(join(folder, name), copy).catch((cause: unknown) => {
      throw invalid(`Cannot read ${join(folder, name)}: ${messageOf(cause)}. Copy the whole folder.`);
    });
    if ((await sha256Of(copy)) === manifest.sha256[name]) return copy;
    throw invalid(
      `${join(folder, name)} has changed since it was packaged. Copy the folder again, in binary mode. To change the profile, pass --set.`,
    );
  };
  const profile = await take(manifest.profile);
  const { package: name, archive, isUsersProfile, namesConsumer, isAddition } = manifest;
  if (isAddition) requireServiceSettings(settings);
  const staying =
    registeredConsumer && !namesConsumer
      ? [setting("consumer", registeredConsumer, "the registered consumer")]
      : [];
  if (hostSettings.some(({ source }) => source === "--python"))
    requireHostsPython(readProfile(await readFile(profile, "utf8")));
  const made = name && archive ? { name, archive: await take(archive) } : undefined;
  const promoted = await promote(
    { profile, package: made, isUsersProfile, isAddition },
    [...staying, ...hostSettings, ...settings],
    registered,
  );
  const promotedProfile = readProfile(promoted.xml);
  requirePackageNamed(promotedProfile, made);
  checkHostSettings(promotedProfile, hostSettings);
  return {
    ...promoted,
    leftOut: [],
    package: made,
    isUsersProfile,
    namesConsumer: namesConsumer || setsConsumer(settings),
    isAddition,
  };
}

async function readManifest(folder: string): Promise<Manifest> {
  const file = join(folder, MANIFEST);
  const next = "Use a folder that soam-bridge package wrote.";
  const text = await readTextFile(file, "manifest").catch((error: Error) => {
    throw invalid(`Cannot read the manifest ${file}: ${messageOf(error.cause)}. ${next}`);
  });
  let stored: { version?: unknown; sha256?: unknown } | null;
  try {
    stored = JSON.parse(text);
  } catch (cause) {
    throw invalid(`${file} is not JSON (${messageOf(cause)}). ${next}`);
  }
  // Other programs' manifests have versions too, but no sha256.
  if (typeof stored?.version === "number" && stored.version > FORMAT_VERSION && stored.sha256)
    throw invalid(
      `${file} has format ${stored.version}, and this soam-bridge reads ${FORMAT_VERSION}. Upgrade soam-bridge.`,
    );
  const { manifestSchema } = await import("./stored-formats.js");
  const { data: manifest, error } = manifestSchema.safeParse(stored);
  if (manifest?.version === FORMAT_VERSION) return manifest;
  const field = error ? error.issues[0]?.path.join(".") : "version";
  throw invalid(`${file} is damaged${field && ` at ${field}`}, or is not soam-bridge's. ${next}`);
}
