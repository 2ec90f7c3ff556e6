// Builds and reads native/account-filter, which keeps other accounts out of Scaler's servers.
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { hasCode } from "../errors.js";
import { digestFiles, shipped } from "../support/files.js";
import { type BuildOptions, buildCached } from "../symphony/compiler.js";

export const ACCOUNT_FILTER_FILE = "libsoambridge-account-filter.so";
export const PREBUILT_ACCOUNT_FILTER = "prebuilt/account-filter";
export const OR_ALLOW_OTHERS = "If you trust every account on this host, give --allow-other-accounts.";
const OR_USE_RELEASE =
  "Or install the archive that scripts/release builds on another machine, which has it compiled: see docs/guides/install.md.";

/** What the filter did with one connection. */
export interface Verdict {
  isAdmitted: boolean;
  port: number;
  /** Undefined if the peer had closed its socket already, or could not be found. */
  uid: number | undefined;
}

/** Returns the folder that holds the filter. A release has it compiled already. */
export async function buildAccountFilter(options: BuildOptions): Promise<string> {
  const prebuilt = shipped(PREBUILT_ACCOUNT_FILTER);
  if (existsSync(prebuilt)) return prebuilt;
  const source = shipped("native/account-filter");
  return buildCached(
    {
      name: "account-filter",
      description: "the filter that keeps other accounts out of Scaler",
      inputs: [await digestFiles(source)],
      files: {},
      stages: (folder) => [
        [
          [
            // Were it to load the system's libstdc++, a Python that brings a newer one could not use that.
            ...["-shared", "-fno-exceptions", "-Wl,--as-needed"],
            ...[join(source, "account_filter.cpp"), "-o", join(folder, ACCOUNT_FILTER_FILE)],
          ],
        ],
      ],
    },
    options,
  ).catch((error: unknown) => {
    if (hasCode(error, "BUILD_FAILED")) error.message += `\n${OR_USE_RELEASE}\n${OR_ALLOW_OTHERS}`;
    throw error;
  });
}

/** The folder goes on the search path, since a path in LD_PRELOAD cannot hold a blank. */
export function withAccountFilter(folder: string, env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const ahead = (first: string, rest: string | undefined): string =>
    rest ? first + delimiter + rest : first;
  return {
    ...env,
    LD_LIBRARY_PATH: ahead(folder, env.LD_LIBRARY_PATH),
    LD_PRELOAD: ahead(ACCOUNT_FILTER_FILE, env.LD_PRELOAD),
  };
}

/** Undefined for a line of the server's own. One of those may be unfinished when a verdict is written. */
export function readVerdict(line: string): Verdict | undefined {
  const [, what, port, uid] = /account-filter (admitted|refused) (\d+) (-1|\d+)$/.exec(line) ?? [];
  if (!what) return undefined;
  return { isAdmitted: what === "admitted", port: Number(port), uid: uid === "-1" ? undefined : Number(uid) };
}
