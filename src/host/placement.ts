import type { Needs, RunRequest, TurnedAway } from "../protocol/envelope.js";
import { isSameHost } from "../protocol/host-names.js";
import { type Grant, type HostAccount, UnfitError } from "./account/account.js";
import { type Allotment, ONE_CORE, type Supervisor } from "./engine.js";

const ORDINARY: Needs = { cores: 1, gpus: 0 };

export function namesHost(names: string[] | undefined, host: string): boolean {
  return names?.some((name) => isSameHost(name, host)) === true;
}

/** A grant that lent runs may share with the run that took it. The last of them to end gives it back. */
export class Holding {
  readonly gpus: readonly string[];
  readonly #grant: Grant;
  #users = 1;

  constructor(grant: Grant) {
    this.gpus = grant.gpus;
    this.#grant = grant;
  }

  share(): Holding {
    this.#users++;
    return this;
  }

  release(): void {
    if (--this.#users === 0) this.#grant.release();
  }
}

export type Placed = Holding | Extract<TurnedAway, "unfit" | "busy">;

/** Takes what the grid's own task needs. It gives no promise for an ordinary task that need not wait. */
export function place(
  account: HostAccount,
  { needs = ORDINARY, hasSlots, triesElsewhere }: RunRequest,
  { signal }: Supervisor,
): Placed | Promise<Placed> {
  const taken = account.take(needs, { signal, hasSlots, waits: !triesElsewhere });
  return taken instanceof Promise ? taken.then(holdingOf, unfit) : holdingOf(taken);
}

/** A lent run has its lender's cores, and the GPUs of a run that waits if those are enough. It never waits for any. */
export async function placeLent(
  account: HostAccount,
  { needs = ORDINARY, hasSlots }: RunRequest,
  { signal }: Supervisor,
  lenders: Holding[],
): Promise<Placed> {
  if (needs.cores > account.cores && !hasSlots) return "unfit";
  const enough = lenders.findLast(({ gpus }) => gpus.length >= needs.gpus);
  if (enough) return enough.share();
  // With `hasSlots`, the one core that every claim must have is not waited for.
  const taken = account.take({ cores: 1, gpus: needs.gpus }, { signal, hasSlots: true, waits: false });
  return Promise.resolve(taken).then(holdingOf, unfit);
}

export function allotmentOf({ needs, scaler }: RunRequest, { gpus }: Holding): Allotment {
  const cores = needs?.cores ?? scaler?.cores ?? 1;
  return cores === 1 && !needs?.gpus ? ONE_CORE : { cores, gpus: gpus.slice(0, needs?.gpus ?? 0) };
}

function holdingOf(grant: Grant | undefined): Placed {
  return grant ? new Holding(grant) : "busy";
}

function unfit(error: unknown): Placed {
  if (error instanceof UnfitError) return "unfit";
  throw error;
}
