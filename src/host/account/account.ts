import { availableParallelism } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { invalid, messageOf, SoamError } from "../../errors.js";
import type { Needs } from "../../protocol/envelope.js";
import { HOST_ENV } from "../../protocol/host-variables.js";
import { checkWait, ignore, waitFor } from "../../support/waits.js";
import { accountFolder, attempt, ClaimFiles, type StoredClaim } from "./claim-files.js";
import { type FoundGpus, GpuFinder } from "./find-gpus.js";
import { LastHad } from "./last-had.js";
import { Leases } from "./leases.js";
import { canEverFit, clashes, isWide, nextTurn, type Share, shareFor } from "./rules.js";

export interface AccountOptions {
  host: string;
  /** The instance's own. */
  env: NodeJS.ProcessEnv;
  /** These GPUs, which this instance last had and has released, have been granted to another. It must not throw. */
  onGpusLost?: ((gpus: string[]) => void) | undefined;
}

export interface TakeOptions {
  signal?: AbortSignal | undefined;
  /** If false, a task that would have to wait for another gets nothing. The default is true. */
  waits?: boolean | undefined;
  /** The grid has reserved the task's cores, so they are counted and never waited for. */
  hasSlots?: boolean | undefined;
}

export interface Grant {
  /** Places in the account, to which nothing is pinned. Empty for a task that needed no turn. */
  cores: number[];
  /** For CUDA_VISIBLE_DEVICES. */
  gpus: string[];
  /** While a task waits for tasks of its own, others may have its cores, or its children might never start. */
  setWaiting(isWaiting: boolean): void;
  /** It never throws, and a second call does nothing. */
  release(): void;
}

const WHAT = "the host's cores and GPUs";
const POLL_MS = 20;
const SWEEP_MS = 250;
/** A task that does not wait still polls this often, for idle leases to go or a race to be settled. */
const PATIENT_POLLS = 25;
/** How long ordinary tasks leave alone an account that could not be kept. */
const RETRY_MS = 5000;
const MAX_CORES = 100_000;

const plural = (figure: number, noun: string): string => `${figure} ${noun}${figure === 1 ? "" : "s"}`;
const describe = ({ cores, gpus }: Needs): string => `${plural(cores, "core")} and ${plural(gpus, "GPU")}`;

/** A task needs more cores or GPUs than the host has in all. */
export class UnfitError extends SoamError {
  override name = "UnfitError";
  readonly offers: Needs;

  constructor(host: string, needs: Needs, offers: Needs, gpuSource: string) {
    const why = needs.gpus > offers.gpus ? ` (${gpuSource})` : "";
    super("REFUSED", `The task needs ${describe(needs)}, and ${host} has ${describe(offers)}${why}.`);
    this.offers = offers;
  }
}

/** A task needs a GPU on a host where the account cannot be kept, so it might not have it to itself. */
export class NoAccountError extends SoamError {
  override name = "NoAccountError";

  constructor(host: string, folder: string, cause: unknown) {
    const message =
      `${host} cannot give out GPUs, since it cannot keep their account in ${folder}: ${messageOf(cause)}. ` +
      `Mend that, or set ${HOST_ENV.ACCOUNT} to a folder on the host's own disk, the same for every application.`;
    super("REFUSED", message, { cause });
  }
}

function coresOf(env: NodeJS.ProcessEnv): number {
  const text = env[HOST_ENV.CORES];
  if (!text) return availableParallelism();
  if (/^[1-9]\d*$/.test(text.trim())) return Number(text);
  throw invalid(`${HOST_ENV.CORES} is "${text}". Set it to a whole number above 0.`);
}

/** For a task that runs where the account cannot be kept. */
const UNCOUNTED: Grant = { cores: [], gpus: [], setWaiting: ignore, release: ignore };

/** One instance's way to the cores and GPUs that all of this user's instances on its host share. */
export class HostAccount {
  /** As `offers` gives it. */
  readonly cores: number;
  readonly #host: string;
  readonly #gpus: GpuFinder;
  readonly #files: ClaimFiles;
  readonly #leases: Leases;
  readonly #lastHad: LastHad;
  #sweptAt: number | undefined;
  #failedAt: number | undefined;

  /** It touches no file and starts no program. */
  constructor({ host, env, onGpusLost = ignore }: AccountOptions) {
    this.cores = coresOf(env);
    this.#host = host;
    this.#gpus = new GpuFinder(env);
    this.#files = new ClaimFiles(accountFolder(host, env));
    this.#leases = new Leases(this.#files, this.cores);
    this.#lastHad = new LastHad(this.#files, onGpusLost);
  }

  /** All that the host has. The first call may run nvidia-smi. It never rejects. */
  async offers(): Promise<Needs> {
    return { cores: this.cores, gpus: (await this.#gpus.find()).gpus.length };
  }

  /** It never throws, but rejects with an UnfitError, a NoAccountError or an AbortError. */
  take(needs: Needs, options: TakeOptions = {}): Grant | undefined | Promise<Grant | undefined> {
    const isOrdinary = needs.cores === 1 && needs.gpus === 0 && !options.signal?.aborted;
    return (isOrdinary && this.#takeLease(options.hasSlots ?? false)) || this.#takeInTurn(needs, options);
  }

  /** Gives up all that this instance holds. Without it, others do so once the process has ended. */
  close(): void {
    this.#leases.dropAll();
    this.#lastHad.forgetAll();
    this.#files.removeOwn();
  }

  #takeLease(hasSlots: boolean): Grant | undefined {
    if (this.#failedAt !== undefined && performance.now() - this.#failedAt < RETRY_MS) return UNCOUNTED;
    this.#failedAt = undefined;
    try {
      // Otherwise, on a host that never has a wide task, what killed instances left would pile up.
      if (this.#sweptAt === undefined) this.#sweep();
      const lease = this.#leases.take(hasSlots);
      return lease && this.#grant(lease.claim, { cores: [], gpus: [] }, () => this.#leases.release(lease));
    } catch {
      this.#failedAt = performance.now();
      return UNCOUNTED;
    }
  }

  async #takeInTurn(needs: Needs, options: TakeOptions): Promise<Grant | undefined> {
    const { signal, hasSlots = false } = options;
    checkWait(WHAT, { signal });
    const { cores, gpus } = needs;
    if (!(Number.isInteger(cores) && cores >= 1 && cores <= MAX_CORES && Number.isInteger(gpus) && gpus >= 0))
      throw invalid(
        `A task cannot need ${describe(needs)}. Give whole numbers, with 1 to ${MAX_CORES} cores.`,
      );
    const fitsCores = canEverFit({ cores, gpus: 0 }, { cores: this.cores, gpus: 0 }, hasSlots);
    let found: FoundGpus | Promise<FoundGpus> =
      gpus > 0 || !fitsCores ? this.#gpus.find() : { gpus: [], source: "" };
    // A needless await would let a later call take its turn first.
    if (found instanceof Promise) found = await waitFor(found, WHAT, { signal });
    const offers = { cores: this.cores, gpus: found.gpus.length };
    if (!canEverFit(needs, offers, hasSlots)) throw new UnfitError(this.#host, needs, offers, found.source);
    const stock = { cores: this.cores, gpus: found.gpus };
    const id = this.#files.newId();
    try {
      return await this.#queue(
        { kind: "task", id, needs: { cores, gpus }, stock, hasSlots, turn: 0 },
        options,
      );
    } catch (cause) {
      checkWait(WHAT, { signal });
      if (gpus > 0) throw new NoAccountError(this.#host, this.#files.folder, cause);
      if (!isWide(needs)) this.#failedAt = performance.now();
      return UNCOUNTED;
    }
  }

  async #queue(claim: StoredClaim, { signal, waits = true }: TakeOptions): Promise<Grant | undefined> {
    let ticket: string | undefined;
    let polls = 0;
    let hasSwept = false;
    try {
      for (;;) {
        this.#leases.dropIdle();
        if (this.#sweptAt === undefined || performance.now() - this.#sweptAt >= SWEEP_MS) this.#sweep();
        const others = othersThan(claim, this.#files.read());
        const isSettled = this.#isSettledFor(claim);
        if (!ticket) claim.turn = nextTurn(others);
        const grant = isSettled ? this.#tryToHold(claim, others) : undefined;
        if (grant) return grant;
        if (!waits && !hasSwept) {
          // Nobody is turned away for an instance that has just died.
          this.#sweep();
          hasSwept = true;
          continue;
        }
        const tasks = others.filter(({ kind }) => kind === "task");
        if (!waits && (polls >= PATIENT_POLLS || !shareFor(claim, tasks))) return undefined;
        if (isSettled) polls++;
        ticket ??= this.#files.add(claim);
        // Uneven, so that two who gave way to each other do not meet again.
        await sleep(POLL_MS * (0.5 + Math.random()), undefined, { signal });
      }
    } finally {
      if (ticket) this.#files.remove(ticket);
    }
  }

  #tryToHold(claim: StoredClaim, others: StoredClaim[]): Grant | undefined {
    const share = shareFor(claim, others);
    if (!share) return undefined;
    const file = this.#files.add({ ...claim, share });
    try {
      const all = this.#files.read();
      if (!clashes(claim, share, othersThan(claim, all)) && this.#isSettledFor(claim)) {
        this.#lastHad.granted(claim, share, all);
        return this.#grant(claim, share, () => {
          if (this.#files.isOwn(file)) this.#lastHad.releasing(claim, share);
          this.#files.remove(file);
        });
      }
    } catch (error) {
      this.#files.remove(file);
      throw error;
    }
    this.#files.remove(file);
    return undefined;
  }

  #grant(claim: StoredClaim, { cores, gpus }: Share, release: () => void): Grant {
    let isHeld = true;
    let note: string | undefined;
    const setWaiting = (isWaiting: boolean): void => {
      if (isWaiting && isHeld) {
        attempt(() => {
          note ??= this.#files.add({ ...claim, kind: "waiting" });
        });
      } else if (note) {
        this.#files.remove(note);
        note = undefined;
      }
    };
    return {
      cores: [...cores],
      gpus: gpus.map(({ name }) => name),
      setWaiting,
      release() {
        if (isHeld) release();
        isHeld = false;
        setWaiting(false);
      },
    };
  }

  #isSettledFor({ needs }: StoredClaim): boolean {
    return needs.gpus === 0 || this.#files.hasSettled();
  }

  #sweep(): void {
    this.#files.sweep();
    this.#sweptAt = performance.now();
  }
}

/** A task may have two files for a moment, as it starts. The one with a share counts. */
function othersThan({ id }: StoredClaim, all: Map<string, StoredClaim>): StoredClaim[] {
  const byId = new Map<string, StoredClaim>();
  const waiting = new Set<string>();
  for (const other of all.values()) {
    if (other.kind === "waiting") waiting.add(other.id);
    else if (other.id !== id && other.kind !== "last-had" && !byId.get(other.id)?.share)
      byId.set(other.id, other);
  }
  return [...byId.values()].map((other) => (waiting.has(other.id) ? { ...other, isWaiting: true } : other));
}
