import { mkdtemp, readdir, rename } from "node:fs/promises";
import { dirname, join } from "node:path";

/**
 * Moves what tasks wrote to relative paths out of a throwaway grid, which would take it with it.
 * Gives a sentence for the user, if there was anything.
 */
export async function keepTaskFiles(home: string, application: string): Promise<string | undefined> {
  const work = join(home, "work");
  const isStartLog = (name: string): boolean => /^(.*)_[\da-f]{16}\..*\.log$/.exec(name)?.[1] === application;
  const names = (await readdir(work).catch(() => [])).filter((name) => !isStartLog(name)).sort();
  if (names.length === 0) return undefined;
  const kept = await mkdtemp(join(dirname(home), "soam-bridge-task-files-"));
  for (const name of names) await rename(join(work, name), join(kept, name));
  const what = JSON.stringify(names[0]) + (names.length > 1 ? ` and ${names.length - 1} more` : "");
  return `Tasks wrote ${what} in the compute host's own folder, and that is now in ${kept}. On a real grid it would stay on the host, so return the data, or write to a shared folder.`;
}
