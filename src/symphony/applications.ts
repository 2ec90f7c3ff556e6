import { SoamError } from "../errors.js";
import type { Profile } from "../profile/model.js";
import { readProfile } from "../profile/read.js";
import { quoteForShell } from "../support/programs.js";
import { type Commands, commandFailure } from "./commands.js";

export interface RegisteredApplication {
  enabled: boolean;
  /** As `soamreg` would take it back. */
  xml: string;
  profile: Profile;
}

const NO_SUCH_APPLICATION = 81;
const TRANSFER_TIMEOUT_MS = 600_000;

export async function findApplication(
  commands: Commands,
  name: string,
): Promise<RegisteredApplication | undefined> {
  const args = ["app", name, "-l"];
  const view = await commands.attempt("soamview", args);
  if (view.status === NO_SUCH_APPLICATION || /^\s*No applications found/.test(view.stdout)) return undefined;
  if (view.status !== 0) throw commandFailure("soamview", args, view);
  const xml = await commands.run("soamview", ["app", name, "-p"]);
  return { enabled: !/^\s*Status\s*:\s*disabled/im.test(view.stdout), xml, profile: readProfile(xml) };
}

export async function requireApplication(commands: Commands, name: string): Promise<RegisteredApplication> {
  const application = await findApplication(commands, name);
  if (application) return application;
  throw new SoamError(
    "CONNECT_FAILED",
    `The application ${name} is not registered on this grid. List those that are with "soamview app", ` +
      `or create it: soam-bridge deploy ${quoteForShell(name)} --python PATH`,
  );
}

export async function requireEnabled(commands: Commands, name: string): Promise<RegisteredApplication> {
  const application = await requireApplication(commands, name);
  if (application.enabled) return application;
  const next = `Enable it: soamcontrol app enable ${quoteForShell(name)}`;
  throw new SoamError("CONNECT_FAILED", `The application ${name} is disabled. ${next}`);
}

/** Suspended ones count too. */
export async function countOpenSessions(commands: Commands, application: string): Promise<number> {
  const args = ["session", application, "-s", "all"];
  const view = await commands.attempt("soamview", args);
  if (/^\s*No\b/m.test(`${view.stdout}\n${view.stderr}`)) return 0;
  // Output that cannot be read must not pass for an idle application.
  if (view.status !== 0 || !/^\s*SESSION\s/m.test(view.stdout)) throw commandFailure("soamview", args, view);
  return view.stdout.match(/^\s*\d+\s+(?!clos|abor|\s)/gim)?.length ?? 0;
}

/** Returns false if the package was there already. It is never overwritten. */
export async function addPackage(
  commands: Commands,
  name: string,
  archive: string,
  consumer: string,
): Promise<boolean> {
  // What this does for a consumer with no packages is not known, so only `add` decides on failure.
  const { status, stdout } = await commands.attempt("soamdeploy", ["view", "-c", consumer]);
  if (status === 0 && stdout.split("\n").some((row) => row.trim().split(/\s+/)[0] === name)) return false;
  await commands.run("soamdeploy", ["add", name, "-p", archive, "-c", consumer], TRANSFER_TIMEOUT_MS);
  return true;
}
