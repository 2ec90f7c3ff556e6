import { isDeepStrictEqual } from "node:util";
import type { Needs } from "../../protocol/envelope.js";
import { meets, type NeedsClass } from "./needs-class.js";
import type { CoreState } from "./state.js";
import type { Survey } from "./stimuli.js";
import type { Task } from "./task.js";

const SURVEY_MS = 5000;
/** A search for a host disturbs other tasks, so unless a new host is listed there is only one this often. */
const SEARCH_AGAIN_MS = 60_000;

/** Holds back the tasks that no host of the grid can run, for as long as one that could may be borrowed. */
export class AwaitedHosts<Job> {
  readonly #state: CoreState<Job>;
  #obtainable: Needs[] = [];

  constructor(state: CoreState<Job>) {
    this.#state = state;
  }

  canObtain(needs: Needs): boolean {
    return this.#obtainable.some((host) => meets(host, needs));
  }

  /** Returns whether its tasks wait, or else must fail. */
  hold(needsClass: NeedsClass<Task<Job>>): boolean {
    const { step } = this.#state;
    if (!this.canObtain(needsClass.needs)) return false;
    if (!this.isHeld(needsClass)) step.report({ type: "host-awaited", needs: needsClass.needs });
    needsClass.heldUntil = step.now + SEARCH_AGAIN_MS;
    return true;
  }

  isHeld({ heldUntil }: NeedsClass<Task<Job>>): boolean {
    return this.#state.step.now < heldUntil;
  }

  onObtainable(hosts: Needs[]): void {
    if (isDeepStrictEqual(hosts, this.#obtainable)) return;
    this.#obtainable = hosts;
    for (const each of this.#state.table.classes.values())
      if (this.canObtain(each.needs)) each.failure = undefined;
      else each.heldUntil = 0;
  }

  onTick(): void {
    const { table, hosts } = this.#state;
    for (const each of table.classes.values())
      if (each.size > 0 && this.isHeld(each)) hosts.wantSurvey(SURVEY_MS);
  }

  /** Call it before the survey replaces the last. */
  onSurvey(survey: Survey): void {
    const { table, hosts } = this.#state;
    if (this.#obtainable.length === 0 || !hosts.survey?.hosts) return;
    const namesIn = (each: Survey): string[] =>
      [...(each.hosts ?? []), ...(each.gpuHosts ?? [])].map(({ name }) => name);
    const before = new Set(namesIn(hosts.survey));
    const added = namesIn(survey).filter((name) => !before.has(name));
    if (added.length === 0) return;
    // A node may be borrowed again with more than it had.
    for (const name of added) hosts.seen.delete(name);
    for (const each of table.classes.values()) each.heldUntil = 0;
  }
}
