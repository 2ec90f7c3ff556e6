const TARGET_BATCH_MS = 50;
const MAX_BATCH_ITEMS = 2000;
export const MAX_BATCH_BYTES = 4 * 2 ** 20;
/** The most that a stream keeps in memory of results that are unread. */
export const MAX_UNREAD_BYTES = 64 * 2 ** 20;
/** Until a result has shown its size, a stream has this many batches on the grid. */
const FIRST_WINDOW = 16;
/** A stream's window doubles each time that its reader has waited this long. */
export const DOUBLING_MS = 1000;

/** Follows a rise at once, and a fall by halves, so that an estimate errs on the high side. */
export function nextEstimate(estimate: number | undefined, measured: number): number {
  return estimate === undefined ? measured : Math.max(measured, (estimate + measured) / 2);
}

/** Decides, from the calls that have ended, how many items go in a batch and how many batches on the grid. */
export class Pacing {
  batchSize = 1;
  #itemMs: number | undefined;
  #itemBytes: number | undefined;
  #waitedMs = 0;

  onBatchEnded(items: number, runMs: number, resultBytes: number): void {
    this.#itemMs = nextEstimate(this.#itemMs, runMs / items);
    this.#itemBytes = nextEstimate(this.#itemBytes, resultBytes / items);
    const fitting = Math.min(TARGET_BATCH_MS / this.#itemMs, MAX_BATCH_BYTES / this.#itemBytes);
    this.batchSize = Math.max(1, Math.min(MAX_BATCH_ITEMS, Math.floor(fitting)));
  }

  /** A reader that waits shows that the grid is what holds it up, so a large grid still fills. */
  onReaderWaited(milliseconds: number): void {
    this.#waitedMs += milliseconds;
  }

  onReaderBehind(): void {
    this.#waitedMs = 0;
  }

  /** How many batches a stream may have on the grid or unread, so that their results are likely to fit in memory. */
  get window(): number {
    const fitting =
      this.#itemBytes === undefined ? FIRST_WINDOW : MAX_UNREAD_BYTES / (this.#itemBytes * this.batchSize);
    return Math.max(fitting, 2) * 2 ** Math.floor(this.#waitedMs / DOUBLING_MS);
  }
}
