// What a bridge offers by name. Under `allocate=capability`, a task goes only to a worker that names all that it asks for.
import type { Capabilities, Target } from "./messages.js";

/** In a task, the value of these two is how many it needs. */
export const CORES = "cores";
export const GPU = "gpu";

/** The user's capabilities, and those that the bridge provides itself. */
export interface Offer {
  capabilities: Capabilities;
  /** Unless this is set, the scheduler keeps the tasks that need a GPU for workers that have one. */
  offersGpus?: boolean | undefined;
}

export function advertised({ capabilities, offersGpus }: Offer): Capabilities {
  const added = (offersGpus ? [CORES, GPU] : [CORES]).filter((name) =>
    capabilities.every((each) => each.name !== name),
  );
  // The scheduler warns of any other value, and then ignores it.
  return [...capabilities, ...added.map((name) => ({ name, value: -1 }))];
}

/** Adds up the targets that a manager can serve. Values must match, as with Scaler's managers, but for amounts. */
export function targetFor(targets: Target[], offered: Capabilities): number {
  const isOffered = ({ name, value }: Capabilities[number]): boolean =>
    offered.some((each) => each.name === name && (each.value === value || name === CORES || name === GPU));
  return targets.reduce(
    (sum, { workers, capabilities }) => sum + (capabilities.every(isOffered) ? workers : 0),
    0,
  );
}
