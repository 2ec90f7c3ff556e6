// What a host would otherwise compile: a shim for its Symphony, the local grid's SDK with a shim for that, and `up`'s filter.
import { cp, mkdir } from "node:fs/promises";
import { machine } from "node:os";
import { join } from "node:path";
import { shipped } from "../../dist/support/files.js";
import { findInstall } from "../../dist/symphony/install.js";
import { PREBUILT_SHIMS } from "../../dist/symphony/prebuilt.js";
import { SHIM_FILE } from "../../dist/symphony/shim.js";
import {
  describeSdk,
  fits,
  IBM_SDK,
  readStamp,
  requireFit,
  type Stamp,
  targetOf,
} from "../../dist/symphony/stamp.js";
import {
  ACCOUNT_FILTER_FILE,
  buildAccountFilter,
  PREBUILT_ACCOUNT_FILTER,
} from "../../dist/up/account-filter.js";
import { type BuildContext, runTool } from "./tools.js";

export interface GivenShim {
  file: string;
  stamp: Stamp;
}

const DEFAULT_SYMPHONY = "7.3.2";
const COPY_SDK =
  'cd "$SOAM_HOME/$SOAM_VERSION/$BINARY_TYPE" && cp lib64/libsoambase.so bin/sympingservice bin/local-command "$0"';

/** Refuses a shim that the grid which the release is for could not use. */
export async function checkGivenShim(file: string, symphony: string | undefined): Promise<GivenShim> {
  const sdk = { name: IBM_SDK, version: symphony ?? DEFAULT_SYMPHONY, platform: `linux-${machine()}` };
  const target =
    process.env.SOAM_HOME && !symphony
      ? await targetOf(findInstall())
      : { sdk, owner: "this release is for" };
  const next =
    "Then give that file to --shim. If the release is for another grid, name it with --symphony VERSION or SOAM_HOME.";
  return { file, stamp: await requireFit(file, target, next) };
}

export async function addShims(
  tree: string,
  given: GivenShim | undefined,
  context: BuildContext,
): Promise<void> {
  const add = async (folder: string, { file, stamp }: GivenShim): Promise<void> => {
    await cp(file, join(tree, PREBUILT_SHIMS, folder, SHIM_FILE), { dereference: true });
    context.say(`Added a shim for ${describeSdk(stamp)}`);
  };
  context.say("Building the local grid's SDK and shim");
  const local = await addLocalSdk(join(tree, "prebuilt/local-sdk"), context);
  const isGivenLocal = given !== undefined && fits(given.stamp, local.stamp);
  await add("local", isGivenLocal ? given : local);
  if (given && !isGivenLocal) await add("symphony", given);
  else context.say("There is no shim for Symphony in this release. To add one: --shim FILE");
}

export async function addAccountFilter(tree: string, { signal }: BuildContext): Promise<void> {
  const built = join(await buildAccountFilter({ signal }), ACCOUNT_FILTER_FILE);
  await cp(built, join(tree, PREBUILT_ACCOUNT_FILTER, ACCOUNT_FILTER_FILE));
}

/** Builds the local grid's SDK through the command line, and returns the shim for it. */
async function addLocalSdk(folder: string, context: BuildContext): Promise<GivenShim> {
  await mkdir(folder, { recursive: true });
  const command = [process.execPath, shipped("bin/soam-bridge.js")];
  const inGrid = ["/bin/sh", "-c", `(${COPY_SDK}) && exec "$@"`, folder, ...command, "native", "build"];
  const next = "A release needs a compiler for the local grid's SDK.";
  const file = (await runTool([...command, "local", "exec", "--", ...inGrid], next, context)).trim();
  return { file, stamp: await readStamp(file) };
}
