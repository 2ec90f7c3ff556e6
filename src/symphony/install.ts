import { existsSync, readdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { SoamError } from "../errors.js";

/** A Symphony install, or anything laid out like one. */
export interface Install {
  home: string;
  version: string;
  platform: string;
  /** Holds `include` and `src`. */
  sdk: string;
  /** The path of libsoambase. */
  library: string;
  bin: string;
}

const NEXT_STEP =
  "On a Symphony host, source profile.platform (or conf/profile.soam on Developer Edition). " +
  "To work without Symphony, run the command on the local grid: soam-bridge local exec -- COMMAND";

export function installAt(home: string, version: string, platform: string): Install {
  const sdk = join(home, version);
  const library = join(sdk, platform, "lib64", "libsoambase.so");
  return { home, version, platform, sdk, library, bin: join(sdk, platform, "bin") };
}

/** Finds the install that `$SOAM_HOME` names. Nothing else is ever used in its place. */
export function findInstall(env: NodeJS.ProcessEnv = process.env): Install {
  if (!env.SOAM_HOME) throw new SoamError("NO_INSTALL", `SOAM_HOME is not set. ${NEXT_STEP}`);
  const home = resolve(env.SOAM_HOME);
  for (const version of env.SOAM_VERSION ? [env.SOAM_VERSION] : newestFirst(home)) {
    // IBM's script sets BINARY_TYPE to "fail" on kernels that it does not know, so it is only a hint.
    const platforms = [
      env.BINARY_TYPE || "linux-x86_64",
      "linux-x86_64",
      ...newestFirst(join(home, version)),
    ];
    const found = platforms
      .map((platform) => installAt(home, version, platform))
      .find((install) => existsSync(install.library));
    if (found) return found;
  }
  const expected = `${env.SOAM_VERSION || "VERSION"}/PLATFORM/lib64/libsoambase.so`;
  throw new SoamError("NO_INSTALL", `SOAM_HOME is ${home}, which has no ${expected}. ${NEXT_STEP}`);
}

function newestFirst(folder: string): string[] {
  try {
    return readdirSync(folder).sort((a, b) => b.localeCompare(a, "en", { numeric: true }));
  } catch {
    return [];
  }
}
