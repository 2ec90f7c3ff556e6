// The folder that `package --out` writes and `deploy --from` reads.
import { createHash } from "node:crypto";
import { copyFile, mkdir, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { messageOf, SoamError } from "../errors.js";
import { isPackageName } from "../profile/names.js";
import { readProfile } from "../profile/read.js";
import type { Setting } from "../profile/settings.js";
import { sha256Of } from "../support/files.js";
import { quoteForShell } from "../support/programs.js";
import { readTextFile } from "../support/text-file.js";
import { ARCHIVE_ENDING } from "./package.js";
import { type Release, requirePackageNamed } from "./release.js";
import { makeProfile, setting } from "./templates.js";

export interface Manifest {
  version: number;
  application: string;
  /** Null, like `archive`, for a profile alone. */
  package: string | null;
  archive: string | null;
  profile: string;
  isUsersProfile: boolean;
  namesConsumer: boolean;
  /** By file name. */
  sha256: Record<string, string>;
}

const FORMAT_VERSION = 1;
const MANIFEST = "manifest.json";
const PROFILE = "profile.xml";

/** Replaces what an earlier run wrote there, and nothing else. */
export async function writeRelease(
  { xml, package: made, isUsersProfile, namesConsumer }: Release,
  folder: string,
): Promise<Manifest> {
  const { application } = readProfile(xml);
  const archive = made ? made.name + ARCHIVE_ENDING.exec(made.archive)?.[0] : null;
  const present = await readdir(folder).catch((): string[] => []);
  const earlier = present.includes(MANIFEST) ? await readManifest(folder) : undefined;
  const isUntouched =
    earlier?.application === application &&
    earlier.sha256[PROFILE] === (await sha256Of(join(folder, PROFILE)).catch(() => earlier.sha256[PROFILE]));
  if ((earlier || present.includes(PROFILE)) && !isUntouched)
    throw invalid(
      `${folder} has a ${PROFILE} that was edited, or is another application's. Move it, or choose another folder.`,
    );

  const manifest: Manifest = {
    ...{
      version: FORMAT_VERSION,
      application,
      package: made?.name ?? null,
      archive,
      profile: PROFILE,
      isUsersProfile,
      namesConsumer,
    },
    sha256: {
      [PROFILE]: createHash("sha256").update(xml).digest("hex"),
      ...(made && { [archive as string]: await sha256Of(made.archive) }),
    },
  };
  try {
    await mkdir(folder, { recursive: true });
    if (made) await copyFile(made.archive, join(folder, archive as string));
    await writeFile(join(folder, PROFILE), xml);
    await writeFile(join(folder, MANIFEST), `${JSON.stringify(manifest, null, 2)}\n`);
    if (earlier?.archive && earlier.archive !== archive)
      await rm(join(folder, earlier.archive), { force: true });
  } catch (cause) {
    throw invalid(`Cannot write to ${folder}: ${messageOf(cause)}. Choose another folder with --out.`);
  }
  return manifest;
}

/** Settings change only the profile. The files are copied into `scratch` first, so what is checked is what goes. */
export async function readRelease(
  folder: string,
  application: string,
  settings: Setting[],
  scratch: string,
  registeredConsumer: string | undefined,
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
  const { package: name, archive, isUsersProfile, namesConsumer } = manifest;
  const staying =
    registeredConsumer && !namesConsumer
      ? [setting("consumer", registeredConsumer, "the registered consumer")]
      : [];
  const edits = [...staying, ...settings];
  const xml =
    edits.length > 0
      ? (await makeProfile(application, { kind: "plain", file: profile }, edits)).xml
      : await readFile(profile, "utf8");
  const made = name && archive ? { name, archive: await take(archive) } : undefined;
  requirePackageNamed(xml, made);
  return { xml, package: made, isUsersProfile, namesConsumer };
}

async function readManifest(folder: string): Promise<Manifest> {
  const file = join(folder, MANIFEST);
  const next = "Use a folder that soam-bridge package wrote.";
  const text = await readTextFile(file, "manifest").catch((cause: Error) => {
    throw invalid(cause.message.replace("Check the path.", next));
  });
  let manifest: Partial<Manifest> | undefined;
  try {
    manifest = JSON.parse(text);
  } catch (cause) {
    throw invalid(`${file} is not JSON (${messageOf(cause)}). ${next}`);
  }
  const { version, application, package: name, archive, profile, sha256 } = manifest ?? {};
  if (typeof version === "number" && version > FORMAT_VERSION && sha256)
    throw invalid(
      `${file} has format ${version}, and this soam-bridge reads ${FORMAT_VERSION}. Upgrade soam-bridge.`,
    );
  const isListed = (each: unknown): boolean =>
    typeof each === "string" && /^[\w.]*\w$/.test(each) && typeof sha256?.[each] === "string";
  const hasPackage = typeof name === "string" && isPackageName(name) && isListed(archive);
  if (
    version === FORMAT_VERSION &&
    typeof application === "string" &&
    isListed(profile) &&
    (hasPackage || (name === null && archive === null))
  )
    return manifest as Manifest;
  throw invalid(`${file} is damaged, or is not soam-bridge's. ${next}`);
}

function invalid(message: string): SoamError {
  return new SoamError("INVALID_ARGUMENT", message);
}
