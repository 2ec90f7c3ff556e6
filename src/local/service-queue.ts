import type { GridSession, GridTask } from "./session.js";

/** Holds the sessions of one service, and chooses whose task runs next. */
export class ServiceQueue {
  readonly sessions = new Set<GridSession>();
  readonly #priorityScheduling: boolean;

  constructor(priorityScheduling: boolean) {
    this.#priorityScheduling = priorityScheduling;
  }

  /** Tasks that could start now. */
  get pending(): number {
    let pending = 0;
    for (const session of this.sessions) pending += session.runnable;
    return pending;
  }

  /** Sessions share the instances in proportion to their priorities, unless the policy is strict. */
  takeTask(host: string): GridTask | undefined {
    const share = ({ running, settings }: GridSession): number => (running.size + 1) / settings.priority;
    const outranks = (one: GridSession, other: GridSession): boolean => {
      const lead = one.settings.priority - other.settings.priority;
      return this.#priorityScheduling && lead !== 0 ? lead > 0 : share(one) < share(other);
    };
    let chosen: GridSession | undefined;
    for (const session of this.sessions) {
      if (session.runnable > 0 && (!chosen || outranks(session, chosen))) chosen = session;
    }
    if (!chosen) return undefined;
    // To the back, so that equal shares take turns.
    if (this.sessions.size > 1 && this.sessions.delete(chosen)) this.sessions.add(chosen);
    return chosen.take(host);
  }
}
