import { existsSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { SoamError } from "../errors.js";
import { digestFiles, shipped } from "../support/files.js";
import { type BuildOptions, buildCached } from "./compiler.js";
import type { Install } from "./install.js";

export const SHIM_FILE = "libsoambridge.so";

/** The shim to load and to deploy: the one that `$SOAM_BRIDGE_SHIM` names, or else one built here. */
export async function shimFor(install: Install, options: BuildOptions): Promise<string> {
  return process.env.SOAM_BRIDGE_SHIM || buildShim(install, options);
}

export function requireSdkFiles({ sdk }: Install): { include: string; sdkSource: string } {
  const [include, sdkSource] = [join(sdk, "include"), join(sdk, "src", "SoamSrc.cpp")];
  const missing = [join(include, "soam.h"), sdkSource].find((file) => !existsSync(file));
  if (!missing) return { include, sdkSource };
  const message = `${missing} is missing. Install Symphony's C++ SDK, which comes with Developer Edition.`;
  throw new SoamError("NO_INSTALL", message);
}

/** Returns the path of the shim for an install, compiling it on first use. */
export async function buildShim(install: Install, options: BuildOptions = {}): Promise<string> {
  const { include, sdkSource } = requireSdkFiles(install);
  const source = shipped("native/shim");
  const entry = await buildCached(
    {
      name: "shim",
      description: "the native shim",
      // By content, not by path: copies of one SDK share a shim, and the shim holds no path of theirs.
      inputs: await Promise.all([
        digestFiles(source),
        digestFiles(include),
        digestFiles(dirname(sdkSource)),
        digestFiles(install.sdk, [relative(install.sdk, install.library)]),
      ]),
      stages: (folder) => [
        [
          ["-isystem", include, "-c", join(source, "soam_bridge.cpp"), "-o", join(folder, "shim.o")],
          ["-isystem", include, "-c", sdkSource, "-o", join(folder, "sdk.o")],
        ],
        [
          [
            ...["-shared", "-o", join(folder, SHIM_FILE), join(folder, "shim.o"), join(folder, "sdk.o")],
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
