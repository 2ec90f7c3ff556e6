// Checks, in the order that they depend on each other, all that must hold before a task can run.
import { dirname } from "node:path";
import { hasCode, SoamError } from "../errors.js";
import { Hub } from "../soam/hub.js";
import { sha256Of } from "../support/files.js";
import { listApplications } from "../symphony/applications.js";
import { type CommandSettings, Commands, LOGON_ADVICE } from "../symphony/commands.js";
import { type BuildOptions, describeCompiler } from "../symphony/compiler.js";
import { findInstall, type Install } from "../symphony/install.js";
import { hasPrebuiltShim } from "../symphony/prebuilt.js";
import { shimFor } from "../symphony/shim.js";
import { describeSdk, readStamp } from "../symphony/stamp.js";
import { type ApplicationOptions, examineApplication } from "./application.js";
import type { Checklist } from "./checklist.js";

export interface DoctorOptions extends ApplicationOptions {
  application: string | undefined;
  commands: CommandSettings;
  build: BuildOptions;
}

const NEEDED_COMMANDS = ["soamview", "soamreg", "soamunreg", "soamdeploy"];

export async function examine(checklist: Checklist, options: DoctorOptions): Promise<void> {
  const { application } = options;
  const later = application === undefined ? [] : ["application", "hosts"];
  const install = await checklist.attempt("install", findInstall, (found) =>
    describeInstall(checklist, found),
  );
  if (!install)
    return checklist.skip("It needs an install.", "commands", "compiler", "shim", "logon", ...later);
  const commands = new Commands(install, options.commands);
  await checklist.attempt(
    "commands",
    () => requireCommands(commands),
    () => `${NEEDED_COMMANDS.join(", ")} are there.`,
  );
  const hasShim = await examineShim(checklist, install, options.build);

  const isLoggedOn = await checklist.attempt("logon", () => describeLogon(commands));
  if (!isLoggedOn) return checklist.skip("It needs a logon.", ...later);
  if (application !== undefined) await examineApplication(checklist, commands, application, hasShim, options);
}

function describeInstall(
  checklist: Checklist,
  { home, version, platform, bin, library }: Install,
): string | undefined {
  const { BINARY_TYPE } = process.env;
  const found = `Version ${version} for ${platform} is in ${home}.`;
  if (!BINARY_TYPE || BINARY_TYPE === platform) return found;
  const cause =
    BINARY_TYPE === "fail"
      ? "as Symphony's profile script sets it on a kernel newer than 5.x"
      : "which names no folder of it";
  checklist.add({
    check: "install",
    status: "failed",
    detail:
      `${found} But BINARY_TYPE is "${BINARY_TYPE}", ${cause}, so the search paths that it set are wrong. After sourcing it, run:\n` +
      `export BINARY_TYPE=${platform} PATH="${bin}:$PATH" LD_LIBRARY_PATH="${dirname(library)}:$LD_LIBRARY_PATH"`,
  });
  return undefined;
}

function requireCommands(commands: Commands): void {
  const missing = NEEDED_COMMANDS.filter((name) => !commands.find(name));
  if (missing.length === 0) return;
  const message = `Not on PATH or in ${commands.install.bin}: ${missing.join(", ")}. Source profile.platform, on a host with more than the client package.`;
  throw new SoamError("COMMAND_FAILED", message);
}

async function examineShim(checklist: Checklist, install: Install, build: BuildOptions): Promise<boolean> {
  if (hasPrebuiltShim()) checklist.skip("The shim is compiled already.", "compiler");
  else if (!(await checklist.attempt("compiler", () => describeCompiler(build)))) {
    checklist.skip(
      "It needs a compiler, or SOAM_BRIDGE_SHIM set to one that was compiled elsewhere.",
      "shim",
    );
    return false;
  }
  const load = async (): Promise<string> => {
    const shim = await shimFor(install, build);
    await Hub.shared();
    const stamp = await readStamp(shim);
    const isSameBuild = stamp.library === (await sha256Of(install.library));
    const note = isSameBuild ? "" : " This host has another build of that libsoambase, as after a fix pack.";
    return `${shim} loads. It was compiled against ${describeSdk(stamp)}.${note}`;
  };
  return (await checklist.attempt("shim", load)) !== undefined;
}

async function describeLogon(commands: Commands): Promise<string> {
  await listApplications(commands).catch((cause: unknown) => {
    // How Symphony words a missing logon is not published, so it is the first guess for any other refusal.
    if (hasCode(cause, "COMMAND_FAILED") && !cause.reason) cause.message += `\n${LOGON_ADVICE}`;
    throw cause;
  });
  return (await commands.needsPassword())
    ? "There is no logon, and the grid takes the password on the command line."
    : "The grid answers, with no password on the command line.";
}
