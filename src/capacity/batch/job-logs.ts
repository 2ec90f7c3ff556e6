import { lstat, readdir, unlink } from "node:fs/promises";
import { join } from "node:path";
import { ignore } from "../../support/waits.js";

const KEPT_MS = 30 * 86_400_000;
const JOB_LOG = /-[\da-f]{10}\.log$/;

/** Deletes old job logs. It never rejects, so that a failure here cannot stop a submission. */
export async function pruneJobLogs(folder: string): Promise<void> {
  for (const name of await readdir(folder).catch(() => [])) {
    if (!JOB_LOG.test(name)) continue;
    const file = join(folder, name);
    await lstat(file)
      .then(({ mtimeMs }) => (Date.now() - mtimeMs > KEPT_MS ? unlink(file) : undefined))
      .catch(ignore);
  }
}
