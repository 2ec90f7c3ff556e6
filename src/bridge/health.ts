import type { GridHealth } from "../dispatch/events.js";
import { type Trouble, troubleOfGrid } from "../observe/status.js";
import { Condition } from "../support/condition.js";

/** The state of each part of the bridge. */
export interface HealthState {
  grid: GridHealth;
  scheduler: "starting" | "joined" | "scheduler-absent" | "left";
  isStopping: boolean;
  /** The scheduler has asked for no worker, so being out of the cluster is no fault. */
  isUnwanted: boolean;
}

/** Why the grid can run nothing, if it cannot. The bridge must then hold no tasks. */
export function gridOutage({ grid }: HealthState): Trouble | undefined {
  if (grid.state === "stalled") return grid.cause;
  return grid.state === "unreachable" || grid.state === "password-rejected" ? grid.state : undefined;
}

/** The gravest trouble, or nothing while tasks can run. */
export function troubleOf({ grid, scheduler, isStopping, isUnwanted }: HealthState): Trouble | undefined {
  if (isStopping) return "stopping";
  return troubleOfGrid(grid) ?? (isUnwanted || scheduler === "joined" ? undefined : scheduler);
}

/** Holds the bridge's health, and lets its parts wait for one another. */
export class Health {
  #state: HealthState = {
    grid: { state: "starting" },
    scheduler: "starting",
    isStopping: false,
    isUnwanted: false,
  };
  readonly #changed = new Condition("the grid");

  get state(): Readonly<HealthState> {
    return this.#state;
  }

  report(change: Partial<HealthState>): void {
    this.#state = { ...this.#state, ...change };
    this.#changed.notify();
  }

  until(holds: (state: HealthState) => boolean, signal: AbortSignal): Promise<void> {
    return this.#changed.until(() => holds(this.#state), { signal });
  }
}
