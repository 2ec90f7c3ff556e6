// Shims that were compiled elsewhere: the one that $SOAM_BRIDGE_SHIM names, and those that a release holds.
import { existsSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { SoamError } from "../errors.js";
import { listFiles, shipped } from "../support/files.js";
import { type Install, installAt, installIfAny } from "./install.js";
import { BUILD_ADVICE, describeSdk, fits, readStamp, requireFit, sdkNameOf, targetOf } from "./stamp.js";

/** Only a release has this folder. */
export const PREBUILT_SHIMS = "prebuilt/shims";

const USE_ADVICE = "Then set SOAM_BRIDGE_SHIM to that file, or give it to scripts/release --shim.";

export function hasPrebuiltShim(): boolean {
  return Boolean(process.env.SOAM_BRIDGE_SHIM) || existsSync(shipped(PREBUILT_SHIMS));
}

/** Throws if no shim fits. It never compiles one, since under change control only the approved binary may run. */
export async function prebuiltShimFor(install: Install): Promise<string> {
  const named = process.env.SOAM_BRIDGE_SHIM;
  const target = await targetOf(install);
  if (named) {
    await requireFit(named, target, USE_ADVICE);
    return named;
  }
  const held: string[] = [];
  for (const file of await listFiles(shipped(PREBUILT_SHIMS))) {
    const shim = join(shipped(PREBUILT_SHIMS), file);
    const stamp = await readStamp(shim);
    if (fits(stamp, target.sdk)) return shim;
    held.push(describeSdk(stamp));
  }
  throw new SoamError(
    "NO_INSTALL",
    `This release has a shim for ${held.join(", and one for ")}, but ${target.owner} ${describeSdk(target.sdk)}.\n` +
      `${BUILD_ADVICE}\n${USE_ADVICE}`,
  );
}

/**
 * Checks a named shim against the libsoambase that it will get, and returns that library if it must be loaded
 * first. The search path decides, since on a compute host the profile sets it, and $SOAM_HOME may hold several
 * versions.
 */
export async function libraryFor(shim: string): Promise<string | undefined> {
  const library = (process.env.LD_LIBRARY_PATH ?? "")
    .split(delimiter)
    .filter(Boolean)
    .map((folder) => resolve(folder, "libsoambase.so"))
    .find((file) => existsSync(file));
  if (library) {
    const [, home, version, platform] = /^(.*)\/(\d+\.[^/]+)\/([^/]+)\/lib64\/[^/]+$/.exec(library) ?? [];
    const target =
      home && version && platform
        ? await targetOf(installAt(home, version, platform))
        : { sdk: { name: await sdkNameOf(library) }, owner: `${library} is from` };
    await requireFit(shim, target, USE_ADVICE);
    return undefined;
  }
  await readStamp(shim);
  // Without an install, the system's own search path may still have the library.
  const install = installIfAny();
  if (install) await requireFit(shim, await targetOf(install), USE_ADVICE);
  return install?.library;
}
