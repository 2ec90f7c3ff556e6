import { ORDINARY, type RunRequest, type TurnedAway } from "../protocol/envelope.js";
import { waitFor } from "../support/waits.js";
import { type Grant, type HostAccount, UnfitError } from "./account/account.js";
import { type Allotment, ONE_CORE, type Supervisor } from "./engine.js";

/** What a run holds of its host. Runs that it lends to share that, and the last of them to end gives it back. */
export class Holding {
  readonly gpus: readonly string[];
  readonly #parts: (Grant | Holding)[];
  #users = 1;

  constructor(parts: (Grant | Holding)[]) {
    this.gpus = parts.length === 1 ? (parts[0] as Grant).gpus : parts.flatMap(({ gpus }) => gpus);
    this.#parts = parts;
  }

  share(): Holding {
    this.#users++;
    return this;
  }

  setWaiting(isWaiting: boolean): void {
    for (const part of this.#parts) part.setWaiting(isWaiting);
  }

  release(): void {
    if (--this.#users === 0) for (const part of this.#parts) part.release();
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

/** A lent run has its lender's cores and GPUs, and takes only the GPUs that it then lacks. It never waits for them. */
export async function placeLent(
  account: HostAccount,
  { needs = ORDINARY, hasSlots }: RunRequest,
  { signal }: Supervisor,
  lenders: Holding[],
): Promise<Placed> {
  if (needs.cores > account.cores && !hasSlots) return "unfit";
  const lent = lenders.reduce((best, each) => (each.gpus.length >= best.gpus.length ? each : best)).share();
  const gpus = needs.gpus - lent.gpus.length;
  if (gpus <= 0) return lent;
  try {
    const offers = await waitFor(account.offers(), "the host's GPUs", { signal });
    if (needs.gpus > offers.gpus) return "unfit";
    // With `hasSlots`, the one core that every claim must have is not waited for.
    const more = await account.take({ cores: 1, gpus }, { signal, hasSlots: true, waits: false });
    return more ? new Holding([lent.share(), more]) : "busy";
  } finally {
    lent.release();
  }
}

export function allotmentOf({ needs, scaler }: RunRequest, { gpus }: Holding): Allotment {
  const cores = needs?.cores ?? scaler?.cores ?? 1;
  return cores === 1 && !needs?.gpus ? ONE_CORE : { cores, gpus: gpus.slice(0, needs?.gpus ?? 0) };
}

function holdingOf(grant: Grant | undefined): Placed {
  return grant ? new Holding([grant]) : "busy";
}

function unfit(error: unknown): Placed {
  if (error instanceof UnfitError) return "unfit";
  throw error;
}
