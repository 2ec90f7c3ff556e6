import { SoamError } from "../errors.js";
import { digestOfProfile } from "../profile/compare.js";
import { readProfile } from "../profile/read.js";
import { findApplication, requireApplication } from "../symphony/applications.js";
import type { Commands } from "../symphony/commands.js";
import { type ChangeOptions, type Deployment, makeChange } from "./change.js";
import { historyFile, isOurs, readHistory } from "./history.js";

/** Registers the profile that the last deploy replaced. Its package is still there, since none is overwritten. */
export async function rollback(
  commands: Commands,
  application: string,
  options: ChangeOptions,
): Promise<Deployment> {
  const file = historyFile(commands.install, application);
  // The grid is read before the history. A deploy that ends in between is then noticed, and this cannot go
  // back two steps.
  const previous = await findApplication(commands, application);
  const history = await readHistory(file);
  const target = history.earlier.at(-1);
  if (!target) {
    if (!previous) await requireApplication(commands, application);
    throw new SoamError(
      "REFUSED",
      `No earlier profile of ${application} is kept in ${file}. If it was deployed from another account or machine, ` +
        "roll back there, or point SOAM_BRIDGE_STATE at that folder.",
    );
  }
  const { xml, enabled, ours } = target;
  const isEdited =
    previous &&
    (history.registered
      ? history.registered.seen !== digestOfProfile(previous.xml)
      : !isOurs(previous, history));
  const forceReason = isEdited
    ? `${application} was changed since it was last deployed from here, and going back would drop those changes. See them with --dry-run, or pass --force.`
    : undefined;
  return makeChange(
    commands,
    {
      xml,
      profile: readProfile(xml),
      enabled,
      ours,
      package: undefined,
      previous,
      history,
      earlier: history.earlier.slice(0, -1),
      forceReason,
    },
    options,
  );
}
