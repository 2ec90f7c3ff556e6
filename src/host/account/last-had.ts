import { existsSync } from "node:fs";
import type { ClaimFiles, StoredClaim } from "./claim-files.js";
import { type Claim, hasGpu, type Share } from "./rules.js";

const POLL_MS = 40;

/** Tells an instance when a GPU that it last had is granted to another, however briefly. */
export class LastHad {
  readonly #files: ClaimFiles;
  readonly #onLost: (gpus: string[]) => void;
  /** The file of each GPU's note, by the GPU's name. */
  readonly #notes = new Map<string, string>();
  #poller: NodeJS.Timeout | undefined;

  constructor(files: ClaimFiles, onLost: (gpus: string[]) => void) {
    this.#files = files;
    this.#onLost = onLost;
  }

  /** Call it once a share is certain. */
  granted(claim: Claim, { gpus }: Share, all: Map<string, StoredClaim>): void {
    if (gpus.length === 0) return;
    for (const [file, other] of all) {
      if (other.kind !== "last-had" || this.#files.isOwn(file)) continue;
      if (gpus.some((gpu) => hasGpu(other, gpu, claim.stock))) this.#files.remove(file);
    }
    // A GPU that has come back is not lost.
    for (const { name } of gpus) this.#forget(name);
  }

  /** Call it before the share is given up, so that the next holder finds the notes. */
  releasing(claim: Claim, { gpus }: Share): void {
    for (const gpu of gpus) {
      let file = "";
      try {
        file = this.#files.add({ ...claim, kind: "last-had", share: { cores: [], gpus: [gpu] } });
      } catch {
        // With no note it counts as lost, which frees its memory early.
      }
      this.#notes.set(gpu.name, file);
      this.#poller ??= setInterval(() => this.#poll(), POLL_MS).unref();
    }
  }

  forgetAll(): void {
    for (const name of this.#notes.keys()) this.#forget(name);
  }

  #forget(name: string): void {
    const file = this.#notes.get(name);
    if (file) this.#files.remove(file);
    this.#notes.delete(name);
    if (this.#notes.size > 0) return;
    clearInterval(this.#poller);
    this.#poller = undefined;
  }

  #poll(): void {
    const lost = [...this.#notes].filter(([, file]) => !existsSync(file)).map(([name]) => name);
    for (const name of lost) this.#forget(name);
    if (lost.length > 0) this.#onLost(lost);
  }
}
