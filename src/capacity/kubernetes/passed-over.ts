import { howManyFit, type Size } from "../planner/backlog.js";

/** The scheduler tries every waiting pod again within 5 minutes. */
const PROOF_SECONDS = 600;
/** What kept the pod off may pass, as when a GPU's driver is slow to install. */
const RETRY_SECONDS = 3600;

/**
 * Finds the pods that the scheduler leaves waiting beside an idle node of ours that should fit them. Whatever the
 * cause is, such a pod would otherwise keep that node borrowed for ever.
 */
export class PassedOver {
  /** By pod: since when there has been such a node. */
  #since = new Map<string, number>();

  /** `waiting` has each pod's size by its uid. Returns the uids of those that are to buy nothing for now. */
  update(waiting: Map<string, Size>, idle: Size[], now: number): Set<string> {
    const since = new Map<string, number>();
    const found = new Set<string>();
    for (const [uid, size] of waiting) {
      const start = this.#since.get(uid) ?? now;
      const waited = now - start;
      if (waited >= PROOF_SECONDS + RETRY_SECONDS) continue;
      const hasNode = idle.some((room) => howManyFit(size, room) > 0);
      if (waited >= PROOF_SECONDS) found.add(uid);
      if (hasNode || found.has(uid)) since.set(uid, start);
    }
    this.#since = since;
    return found;
  }
}
