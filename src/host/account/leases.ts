// Writing a claim for each ordinary task would slow the shortest. So an instance keeps one claim, a lease, for as
// long as such tasks follow each other closely.
import { attempt, type ClaimFiles, type StoredClaim } from "./claim-files.js";

/**
 * A lease goes after one or two of these with no task, and becomes a task's own claim if one task lasts as long.
 * A shorter tick would have Scaler's tasks, which come some 20 ms apart, each write a file.
 */
const LEASE_TICK_MS = 200;

export interface Lease {
  file: string;
  claim: StoredClaim;
  isBusy: boolean;
  /** Whether a task has started on it since the last tick. */
  isFresh: boolean;
}

/** Counts an instance's ordinary tasks in the account, at almost no cost to each. */
export class Leases {
  readonly #files: ClaimFiles;
  readonly #cores: number;
  readonly #leases = new Set<Lease>();
  #ticker: NodeJS.Timeout | undefined;

  constructor(files: ClaimFiles, cores: number) {
    this.#files = files;
    this.#cores = cores;
  }

  /** Gives nothing if the task must take its turn beside wide ones. */
  take(hasSlots: boolean): Lease | undefined {
    // The lease is written before the last look, so either this sees a wide task or that sees this.
    const lease = this.#idle() ?? (this.#mustQueue(hasSlots) ? undefined : this.#add());
    if (!lease || this.#mustQueue(hasSlots)) return undefined;
    lease.isBusy = true;
    lease.isFresh = true;
    return lease;
  }

  release(lease: Lease): void {
    lease.isBusy = false;
    if (lease.claim.kind === "task") this.#drop(lease);
  }

  dropAll(): void {
    for (const lease of this.#leases) this.#drop(lease);
  }

  dropIdle(): void {
    for (const lease of this.#leases) if (!lease.isBusy) this.#drop(lease);
  }

  #mustQueue(hasSlots: boolean): boolean {
    return !hasSlots && this.#files.mayHaveWide();
  }

  #idle(): Lease | undefined {
    for (const lease of this.#leases) if (!lease.isBusy) return lease;
    return undefined;
  }

  #add(): Lease {
    const claim: StoredClaim = {
      kind: "lease",
      id: this.#files.newId(),
      needs: { cores: 1, gpus: 0 },
      stock: { cores: this.#cores, gpus: [] },
      hasSlots: false,
      turn: 0,
      share: { cores: [], gpus: [] },
    };
    const lease = { file: this.#files.add(claim), claim, isBusy: false, isFresh: false };
    this.#leases.add(lease);
    this.#ticker ??= setInterval(() => this.#tick(), LEASE_TICK_MS).unref();
    return lease;
  }

  #drop(lease: Lease): void {
    this.#leases.delete(lease);
    this.#files.remove(lease.file);
  }

  #tick(): void {
    for (const lease of this.#leases) {
      if (lease.isFresh) lease.isFresh = false;
      else if (lease.isBusy) this.#giveToTask(lease);
      else this.#drop(lease);
    }
    if (this.#leases.size > 0) return;
    clearInterval(this.#ticker);
    this.#ticker = undefined;
  }

  #giveToTask(lease: Lease): void {
    const { file } = lease;
    this.#leases.delete(lease);
    lease.claim = { ...lease.claim, kind: "task" };
    // If this fails, the lease's file still counts the core.
    attempt(() => {
      lease.file = this.#files.add(lease.claim);
      this.#files.remove(file);
    });
  }
}
