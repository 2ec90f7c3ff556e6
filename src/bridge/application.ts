// What the bridge learns from the application's profile, where Symphony's commands let it.

import { chooseService } from "../dispatch/choose-service.js";
import { hasCode, SoamError } from "../errors.js";
import { coldStartWarning } from "../profile/cold-starts.js";
import type { Profile, Service } from "../profile/model.js";
import type { Log } from "../support/log.js";
import { quoteForShell } from "../support/programs.js";
import { didYouMean } from "../support/suggest.js";
import { requireEnabled } from "../symphony/applications.js";
import type { Commands } from "../symphony/commands.js";
import { editionOf } from "../symphony/install.js";
import { groupsOf, parseGroupSlots } from "../symphony/inventory.js";

export interface ApplicationQuery {
  application: string;
  session: { type?: string | undefined; serviceName?: string | undefined };
  log: Log;
}

export async function lookUpApplication(
  commands: Commands,
  { application, session, log }: ApplicationQuery,
): Promise<{ profile: Profile; service: Service | undefined } | undefined> {
  const registered = await requireEnabled(commands, application).catch((error: unknown) => {
    // The API has a logon of its own, so a site may never have given this account one for the commands.
    if (!hasCode(error, "COMMAND_FAILED", "TIMEOUT")) throw error;
    log.warn(`Going on without ${application}'s profile. ${error.message}`);
  });
  if (!registered) return undefined;
  const { profile } = registered;
  checkSessionType(profile, session.type, log);
  const cold = coldStartWarning(profile, editionOf(commands.install));
  if (cold) log.warn(cold);
  const ofType = profile.sessionTypes.find(({ name }) => name === session.type)?.serviceName;
  return { profile, service: chooseService(profile, session.serviceName, ofType) };
}

/** A mistyped group would otherwise show only when the first task needs a GPU. */
export async function checkGpuGroup(
  commands: Commands,
  profile: Profile | undefined,
  { gpuGroup, log }: { gpuGroup: string | undefined; log: Log },
): Promise<void> {
  if (gpuGroup === undefined) return;
  const listed = commands.find("egosh") ? await commands.attempt("egosh", ["rg"]) : undefined;
  const stdout = listed?.status === 0 ? listed.stdout : "";
  const names = stdout.split("\n").map((line) => line.trim().split(/\s+/)[0] as string);
  const groups = names.filter((name) => parseGroupSlots(stdout, name) !== null);
  if (groups.length > 0 && !names.includes(gpuGroup)) {
    const hint = didYouMean(gpuGroup, groups) || ` It has: ${groups.join(", ")}.`;
    throw new SoamError(
      "INVALID_ARGUMENT",
      `The grid has no resource group ${gpuGroup}.${hint} Mend --gpu-group.`,
    );
  }
  if (!profile || profile.resourceGroups.includes(gpuGroup)) return;
  const setting = quoteForShell(`resourceGroup=${[...groupsOf(profile.resourceGroups), gpuGroup].join(" ")}`);
  log.warn(
    `${gpuGroup} is not among ${profile.application}'s resource groups, so Symphony may refuse tasks with GPUs. If it does, deploy with --set ${setting}`,
  );
}

function checkSessionType({ application, sessionTypes }: Profile, type: string | undefined, log: Log): void {
  if (sessionTypes.find(({ name }) => name === type)?.abortSessionIfTaskFail)
    log.warn(
      `With the abortSessionIfTaskFail of ${type}, a task that kills its Python makes every other start again. Set it to false.`,
    );
  const names = sessionTypes.map(({ name }) => name);
  if (!type || names.includes(type)) return;
  const hint = didYouMean(type, names) || ` It has: ${names.join(", ") || "none"}.`;
  throw new SoamError(
    "INVALID_ARGUMENT",
    `${application} has no session type ${type}.${hint} Choose one with --session-type.`,
  );
}
