import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { SoamError } from "../errors.js";
import { digestFiles, sha256Of, shipped } from "../support/files.js";
import { type BuildOptions, buildCached } from "./compiler.js";
import type { Install } from "./install.js";
import { hasPrebuiltShim, prebuiltShimFor } from "./prebuilt.js";
import { ABI_VERSION, sdkNameOf, stampSource } from "./stamp.js";

export const SHIM_FILE = "libsoambridge.so";

/** The shim to load and to deploy: one that was compiled elsewhere, or else one built here. */
export async function shimFor(install: Install, options: BuildOptions = {}): Promise<string> {
  return hasPrebuiltShim() ? prebuiltShimFor(install) : buildShim(install, options);
}

export function requireSdkFiles({ sdk }: Install): { include: string; sdkSource: string } {
  const include = join(sdk, "include");
  const sdkSource = join(sdk, "src", "SoamSrc.cpp");
  const missing = [join(include, "soam.h"), sdkSource].find((file) => !existsSync(file));
  if (!missing) return { include, sdkSource };
  const message = `${missing} is missing. Install Symphony's C++ SDK, which comes with Developer Edition.`;
  throw new SoamError("NO_INSTALL", message);
}

/** Returns the path of the shim for an install, compiling it on first use. */
export async function buildShim(install: Install, options: BuildOptions = {}): Promise<string> {
  const { include, sdkSource } = requireSdkFiles(install);
  const source = shipped("native/shim");
  const { version, platform } = install;
  const [name, library] = await Promise.all([sdkNameOf(install.library), sha256Of(install.library)]);
  const entry = await buildCached(
    {
      name: "shim",
      description: "the native shim",
      // By content, not by path: copies of one SDK share a shim, and the shim holds no path of theirs.
      inputs: await Promise.all([digestFiles(source), digestFiles(include), digestFiles(dirname(sdkSource))]),
      files: { "stamp.cpp": stampSource({ abi: ABI_VERSION, name, version, platform, library }) },
      stages: (folder) => [
        [
          ["-isystem", include, "-c", join(source, "soam_bridge.cpp"), "-o", join(folder, "shim.o")],
          ["-isystem", include, "-c", sdkSource, "-o", join(folder, "sdk.o")],
        ],
        [
          [
            ...["-shared", "-o", join(folder, SHIM_FILE), join(folder, "shim.o"), join(folder, "sdk.o")],
            join(folder, "stamp.cpp"),
            // A library that lacks one of its calls must fail on loading, and not in the middle of a task.
            "-Wl,-z,now",
            // Node exports its own copies of C++ library templates, which must not replace the shim's.
            "-Wl,-Bsymbolic-functions",
            // Its threads may outlive the last JavaScript reference, so it must never be unloaded.
            ...["-Wl,-z,nodelete", "-Wl,-z,defs", `-L${dirname(install.library)}`, "-lsoambase"],
          ],
        ],
      ],
    },
    options,
  );
  return join(entry, SHIM_FILE);
}
