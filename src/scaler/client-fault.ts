// Some releases of Scaler's client remember what they have uploaded by id(), which Python reuses.
import type { SchedulerLink } from "./scheduler.js";
import type { Storage } from "./storage.js";

export const FAULTY_CLIENT_WARNING =
  "This scheduler is Scaler 2.2 to 2.6; it does not say which. Scaler's own client from 2.4.5 to 2.6.0 can send a task " +
  "the wrong function or argument, with no error, on any worker. If yours is one of those, upgrade Scaler to 2.7 or later, " +
  "or keep a reference to all that you submit.";

/**
 * The narrowest sign that a worker gets over either transport. Echoes name the storage's scheme from 2.2.0, and
 * storage greets with version 1 from 2.0.2 to 2.6.0.
 */
export function mayHaveFaultyClient(scheduler: SchedulerLink, storage: Storage | undefined): boolean {
  return scheduler.announcesScheme && storage?.peer.version === 1;
}
