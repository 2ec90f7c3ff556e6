import { CallGroup, type Census } from "./call-group.js";

/** A label or a client for each task would otherwise make a group for each. */
export const MAX_GROUPS = 2000;
const MAX_SHOWN = 50;
const OTHERS = "(others)";

/** The groups of calls by client, or by function. */
export class CallGroups {
  readonly #byName = new Map<string | null, CallGroup>();

  groupOf(name: string | null): CallGroup {
    const known = this.#byName.get(name);
    if (known) return known;
    if (this.#byName.size >= MAX_GROUPS && name !== OTHERS) return this.groupOf(OTHERS);
    const group = new CallGroup(name);
    this.#byName.set(name, group);
    return group;
  }

  /** Makes room for new names, by forgetting the idle groups that are oldest. */
  prune(): void {
    const excess = this.#byName.size - MAX_GROUPS / 2;
    if (excess <= 0) return;
    const idle = [...this.#byName.values()].filter(({ unfinished }) => unfinished === 0);
    for (const { name } of idle.sort((a, b) => a.changedAt - b.changedAt).slice(0, excess))
      this.#byName.delete(name);
  }

  /** Those with unfinished calls first, in a steady order, and then the most recent. */
  shown(censuses: Map<CallGroup, Census>): CallGroup[] {
    const isBusy = (group: CallGroup): boolean => group.unfinished > 0 || censuses.has(group);
    const hasEnded = ({ outcomes }: CallGroup): boolean => Object.values(outcomes).some(Boolean);
    const all = [...this.#byName.values()];
    const idle = all.filter((group) => !isBusy(group) && hasEnded(group));
    return [...all.filter(isBusy), ...idle.sort((a, b) => b.changedAt - a.changedAt)].slice(0, MAX_SHOWN);
  }
}
