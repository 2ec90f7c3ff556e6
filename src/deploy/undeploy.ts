import { messageOf, SoamError } from "../errors.js";
import type { Profile } from "../profile/model.js";
import { isPackageOf } from "../profile/names.js";
import { applicationsUnder, requireApplication } from "../symphony/applications.js";
import { type CommandLine, type Commands, unlessCommandFailed } from "../symphony/commands.js";
import { listPackages, removePackageCommand } from "../symphony/packages.js";
import { type ChangeOptions, keepHistory, type Plan, run, workInTheWay } from "./change.js";
import { asEarlier, historyFile, isOurs, readHistory } from "./history.js";
import { removeStartLogs } from "./start-logs.js";

/** What `undeploy --json` prints. */
export interface Removal {
  application: string;
  consumer: string;
  /** Those that were removed. */
  packages: string[];
  plan?: Plan;
}

export async function undeploy(
  commands: Commands,
  application: string,
  {
    force,
    dryRun,
    keepPackages,
    log,
  }: Pick<ChangeOptions, "force" | "dryRun" | "log"> & { keepPackages: boolean },
): Promise<Removal> {
  const current = await requireApplication(commands, application);
  const history = await readHistory(historyFile(commands.install, application));
  const { consumer } = current.profile;
  const packages = keepPackages ? [] : await unsharedPackages(commands, current.profile);
  const unregistering: CommandLine = ["soamunreg", application, "-f"];
  const removals = packages.map((name) => removePackageCommand(name, consumer));
  const foreign = isOurs(current, history)
    ? undefined
    : `${application} was not deployed by soam-bridge. To remove it all the same, pass --force.`;
  const refusal = force ? undefined : (foreign ?? (await workInTheWay(commands, current)));
  if (dryRun) {
    const shown = await Promise.all([unregistering, ...removals].map((line) => commands.show(line)));
    return {
      application,
      consumer,
      packages,
      plan: { commands: shown, difference: [], refusal: refusal ?? null },
    };
  }
  if (refusal) throw new SoamError("REFUSED", refusal);

  await run(commands, unregistering);
  await removeStartLogs(commands.install, current.profile);
  // rollback can bring back any profile whose package stays.
  const earlier = [...history.earlier, asEarlier(current, history)].filter(
    ({ xml }) => !packages.some((name) => xml.includes(name)),
  );
  await keepHistory(commands, application, { earlier, registered: null }, log);
  for (const [index, removal] of removals.entries()) {
    await run(commands, removal).catch((cause: unknown) => {
      const left = `${application} is unregistered, but ${consumer} still has ${packages.slice(index).join(", ")}.`;
      throw new SoamError(
        "COMMAND_FAILED",
        `${messageOf(cause)}\n${left} Remove those with soamdeploy remove.`,
        { cause },
      );
    });
  }
  return { application, consumer, packages };
}

/** Those that deploy made for it, less any that another application names. */
async function unsharedPackages(
  commands: Commands,
  { application, consumer, services }: Profile,
): Promise<string[]> {
  const listed = await listPackages(commands, consumer).catch((error: Error) => {
    if (!services.some(({ packageName }) => isPackageOf(application, packageName)))
      return unlessCommandFailed(error);
    error.message += "\nNothing was changed. To unregister it all the same, pass --keep-packages.";
    throw error;
  });
  const ours = listed?.filter((name) => isPackageOf(application, name)) ?? [];
  const others = ours.length > 0 ? await applicationsUnder(commands, consumer, application) : [];
  return ours.filter(
    (name) => !others.some(({ profile }) => profile.services.some(({ packageName }) => packageName === name)),
  );
}
