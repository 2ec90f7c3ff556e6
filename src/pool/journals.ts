import { stat } from "node:fs/promises";
import { Journal, journalPath } from "../checkpoint/journal.js";
import { SoamError } from "../errors.js";
import { ignore, type WaitOptions, waitFor } from "../support/waits.js";

/** The journals that this process has open, and the pools that use each. */
const users = new Map<Journal, Set<Journals>>();
let lastChange: Promise<unknown> = Promise.resolve();

/** One at a time, or two maps that start together would both open the file, and one would find it locked. */
function inTurn<T>(change: () => Promise<T>): Promise<T> {
  const changed = lastChange.then(change);
  lastChange = changed.catch(ignore);
  return changed;
}

/** By the file and not its name, since it may have several, or have been deleted since. */
async function findOpen(path: string): Promise<Journal | undefined> {
  const file = await stat(path, { bigint: true }).catch(ignore);
  return file ? [...users.keys()].find((journal) => journal.isFile(file)) : undefined;
}

/** A pool's journals. Each stays open until its last pool closes, so that all their maps are one run. */
export class Journals {
  readonly #closed = new AbortController();
  #isUsed = false;

  open(checkpoint: string, wait: WaitOptions): Promise<Journal> {
    const path = journalPath(checkpoint);
    const { signal } = this.#closed;
    this.#isUsed = true;
    const opening = inTurn(async () => {
      try {
        signal.throwIfAborted();
        const journal = (await findOpen(path)) ?? (await Journal.open(path, { signal }));
        users.set(journal, (users.get(journal) ?? new Set<Journals>()).add(this));
        return journal;
      } catch (error) {
        throw signal.aborted ? new SoamError("CLOSED", "The pool is closed. Connect again.") : error;
      }
    });
    return waitFor(opening, "the checkpoint", wait);
  }

  async close(onFailure: (error: unknown) => void): Promise<void> {
    this.#closed.abort();
    if (!this.#isUsed) return;
    await inTurn(async () => {
      for (const [journal, pools] of users) {
        if (!pools.delete(this) || pools.size > 0) continue;
        users.delete(journal);
        await journal.close().catch(onFailure);
      }
    });
  }
}
