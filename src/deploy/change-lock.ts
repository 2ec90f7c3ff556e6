// Lets one change at a time register an application's profile, from whichever machine.
// Symphony has no lock, so each change adds an empty package as its claim, and then lists the others' claims.
// Of two that overlap, at least one sees the other, and the later one gives way.
import { randomBytes } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { create } from "tar";
import { SoamError } from "../errors.js";
import type { Profile } from "../profile/model.js";
import { packageStem } from "../profile/names.js";
import { withScratch } from "../support/files.js";
import type { Log } from "../support/log.js";
import { ignore } from "../support/waits.js";
import { type Commands, unlessCommandFailed } from "../symphony/commands.js";
import { addPackageCommand, listPackages, removePackageCommand } from "../symphony/packages.js";

/** A claim is held only for a few commands, so one of this age was left by a process that was killed. */
const EXPIRY_SECONDS = 600;
const POLL_MS = 100;

/** Another deploy, rollback or undeploy of the application got there first. */
export class LostRaceError extends SoamError {
  /** Whether that change has yet to register its profile. */
  readonly isUnderWay: boolean;

  constructor(message: string, isUnderWay: boolean) {
    super("REFUSED", message);
    this.isUnderWay = isUnderWay;
  }
}

/** The start of a claim's name. The time in milliseconds, an underscore and a random word follow it. */
export function lockPrefix(application: string): string {
  return `${packageStem(application)}_lock_`;
}

export async function withChangeLock<T>(
  commands: Commands,
  { application, consumer }: Profile,
  log: Log,
  work: () => Promise<T>,
): Promise<T> {
  const prefix = lockPrefix(application);
  const claim = `${prefix}${Date.now()}_${randomBytes(4).toString("hex")}`;
  const remove = (name: string): Promise<unknown> =>
    commands.uninterruptible().runLine(removePackageCommand(name, consumer)).catch(ignore);

  const waitForTurn = async (): Promise<void> => {
    const deadline = performance.now() + commands.settings.timeoutMs;
    for (;;) {
      const otherClaims: string[] = [];
      for (const name of (await listPackages(commands, consumer).catch(unlessCommandFailed)) ?? []) {
        const made = name.startsWith(prefix) && /^(\d+)_\w{8}$/.exec(name.slice(prefix.length))?.[1];
        if (!made || name === claim) continue;
        if (Date.now() - Number(made) > EXPIRY_SECONDS * 1000) await remove(name);
        else otherClaims.push(name);
      }
      const [first] = otherClaims.sort();
      if (first === undefined) return;
      if (first < claim || performance.now() > deadline)
        throw new LostRaceError(
          `Somebody else is changing ${application} right now, and this change lost to theirs. Run it again. If theirs was ` +
            `killed, wait ${EXPIRY_SECONDS / 60} minutes, or run: ${await commands.show(removePackageCommand(first, consumer))}`,
          true,
        );
      await sleep(POLL_MS);
    }
  };

  try {
    const added = await withScratch("soam-bridge-lock-", async (folder) => {
      const archive = join(folder, "lock.tar.gz");
      await writeFile(join(folder, "lock"), "");
      await create({ file: archive, cwd: folder, gzip: true, portable: true }, ["lock"]);
      return commands.runLine(addPackageCommand(claim, archive, consumer)).catch(unlessCommandFailed);
    });
    // A user may be allowed to register profiles, but not to add packages.
    if (added === undefined)
      log.warn(
        `Cannot add a package to ${consumer}, so a change that somebody makes at this moment may be lost.`,
      );
    await waitForTurn();
    return await work();
  } finally {
    await remove(claim);
  }
}
