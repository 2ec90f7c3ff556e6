import { type Deferred, deferred, waitFor } from "../support/waits.js";

/** Why each part of the bridge cannot work, if it cannot. */
export interface Troubles {
  /** There is no session. */
  session?: string | undefined;
  /** The grid can run nothing, so the bridge must not hold tasks. */
  grid?: string | undefined;
  /** It is not a member of the cluster. */
  scaler?: string | undefined;
  stopping?: string | undefined;
  /** The scheduler has asked for no worker, so being out of the cluster is no fault. */
  unwanted?: boolean;
}

export class Health {
  readonly #troubles: Troubles = { session: "starting", scaler: "starting" };
  #changed: Deferred<void> = deferred();

  get troubles(): Readonly<Troubles> {
    return this.#troubles;
  }

  /** The first of them, or nothing while tasks can run. */
  get trouble(): string | undefined {
    const { stopping, grid, session, scaler, unwanted } = this.#troubles;
    return stopping ?? grid ?? session ?? (unwanted ? undefined : scaler);
  }

  report(change: Troubles): void {
    Object.assign(this.#troubles, change);
    this.#changed.resolve();
    this.#changed = deferred();
  }

  async until(holds: (troubles: Troubles) => unknown, signal: AbortSignal): Promise<void> {
    while (!holds(this.#troubles)) await waitFor(this.#changed.promise, "the grid", { signal });
  }
}
