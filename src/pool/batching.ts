// Runs a stream of calls in batches that are sized from how long earlier ones took.
import { Yallist } from "yallist";
import { hasCode } from "../errors.js";
import { checkWait, type Deferred, deferred, waitFor } from "../support/waits.js";

export type Outcome<T> = PromiseSettledResult<T> & { index: number };

export interface BatchSettings {
  /** Throws if the item cannot travel. */
  encode(item: unknown, index: number): Buffer;
  /** Settles the first of the inputs, and perhaps not all. */
  run(
    inputs: Buffer[],
    signal: AbortSignal,
  ): Promise<{ settled: PromiseSettledResult<unknown>[]; runMs: number }>;
  /** How many batches may be on the grid, or done but not yet read. */
  concurrency: number;
  signal: AbortSignal | undefined;
}

interface Item {
  index: number;
  input: Buffer;
  /** It was in a batch that the grid failed, and may have been the cause. */
  alone?: true;
}

const TARGET_BATCH_MS = 50;
const MAX_BATCH_ITEMS = 2000;
const MAX_BATCH_BYTES = 4 * 2 ** 20;
const MAX_BYTES_IN_FLIGHT = 256 * 2 ** 20;
/** A third of a second of a client's top rate. More would only sit in memory. */
const MAX_ITEMS_IN_FLIGHT = 65_536;
/** How long a batch that is not full waits for a slow source. */
const LINGER_MS = 2;

/** Believes bad news at once, and good news by halves. */
export function nextEstimate(itemMs: number | undefined, measuredMs: number): number {
  return itemMs === undefined ? measuredMs : Math.max(measuredMs, (itemMs + measuredMs) / 2);
}

export function batchSize(itemMs: number | undefined): number {
  return itemMs === undefined
    ? 1
    : Math.max(1, Math.min(MAX_BATCH_ITEMS, Math.floor(TARGET_BATCH_MS / itemMs)));
}

/** Yields each batch's outcomes as it ends. The source is read no faster than they are. */
export async function* runInBatches(
  items: Iterable<unknown> | AsyncIterable<unknown>,
  settings: BatchSettings,
): AsyncGenerator<Outcome<unknown>[], void> {
  const pipeline = new Pipeline(settings);
  try {
    checkWait("the calls", settings);
    void pipeline.feed(items);
    for (let outcomes = await pipeline.next(); outcomes; outcomes = await pipeline.next()) yield outcomes;
  } finally {
    pipeline.stop();
  }
}

class Pipeline {
  readonly #settings: BatchSettings;
  readonly #stopped = new AbortController();
  readonly #waiting = new Yallist<Item>();
  readonly #unread = new Yallist<Outcome<unknown>[]>();
  #waitingBytes = 0;
  readonly #inFlight = { batches: 0, items: 0, bytes: 0 };
  #itemMs: number | undefined;
  #sourceEnded = false;
  /** The source's error waits for the items before it. Any other ends the run at once. */
  #failure: { error: unknown; now: boolean } | undefined;
  #linger: NodeJS.Timeout | undefined;
  #changed: Deferred<void> | undefined;

  constructor(settings: BatchSettings) {
    this.#settings = settings;
  }

  async feed(items: Iterable<unknown> | AsyncIterable<unknown>): Promise<void> {
    let index = 0;
    try {
      for await (const item of items) {
        if (this.#stopped.signal.aborted) return;
        this.#accept(item, index++);
        while ((this.#hasFullBatch() || !this.#hasRoom()) && !this.#stopped.signal.aborted)
          await this.#change();
      }
    } catch (error) {
      this.#failure ??= { error, now: false };
    }
    this.#sourceEnded = true;
    this.#advance();
  }

  /** Undefined at the end. */
  async next(): Promise<Outcome<unknown>[] | undefined> {
    for (;;) {
      checkWait("the calls", this.#settings);
      const outcomes = this.#unread.shift();
      if (outcomes) {
        this.#advance();
        return outcomes;
      }
      const drained = this.#sourceEnded && this.#waiting.length + this.#inFlight.batches === 0;
      if (this.#failure && (drained || this.#failure.now)) throw this.#failure.error;
      if (drained) return undefined;
      await waitFor(this.#change(), "the calls", this.#settings);
    }
  }

  stop(): void {
    this.#stopped.abort();
    clearTimeout(this.#linger);
    this.#advance();
  }

  #change(): Promise<void> {
    this.#changed ??= deferred();
    return this.#changed.promise;
  }

  #accept(item: unknown, index: number): void {
    try {
      const input = this.#settings.encode(item, index);
      this.#waiting.push({ index, input });
      this.#waitingBytes += input.length;
      this.#dispatch(false);
    } catch (reason) {
      this.#unread.push([{ index, status: "rejected", reason }]);
      this.#advance();
    }
  }

  #hasFullBatch(): boolean {
    return this.#waiting.length >= batchSize(this.#itemMs) || this.#waitingBytes >= MAX_BATCH_BYTES;
  }

  #hasRoom(): boolean {
    const { batches, items, bytes } = this.#inFlight;
    const isLight = items < MAX_ITEMS_IN_FLIGHT && bytes < MAX_BYTES_IN_FLIGHT;
    return isLight && batches + this.#unread.length < this.#settings.concurrency;
  }

  #advance(): void {
    this.#dispatch(false);
    this.#changed?.resolve();
    this.#changed = undefined;
  }

  #dispatch(lingered: boolean): void {
    while (this.#waiting.length > 0 && this.#hasRoom() && !this.#stopped.signal.aborted) {
      if (lingered || this.#sourceEnded || this.#hasFullBatch()) void this.#send(this.#takeBatch());
      else {
        this.#linger ??= setTimeout(() => {
          this.#linger = undefined;
          this.#dispatch(true);
        }, LINGER_MS);
        return;
      }
    }
  }

  #takeBatch(): Item[] {
    const batch: Item[] = [];
    const size = batchSize(this.#itemMs);
    for (
      let bytes = 0, next = this.#waiting.head?.value;
      next && batch.length < size;
      next = this.#waiting.head?.value
    ) {
      bytes += next.input.length;
      if (batch[0] && (next.alone || batch[0].alone || bytes > MAX_BATCH_BYTES)) break;
      batch.push(this.#waiting.shift() as Item);
      this.#waitingBytes -= next.input.length;
    }
    return batch;
  }

  async #send(batch: Item[]): Promise<void> {
    const bytes = batch.reduce((sum, { input }) => sum + input.length, 0);
    this.#inFlight.batches++;
    this.#inFlight.items += batch.length;
    this.#inFlight.bytes += bytes;
    try {
      const { settled, runMs } = await this.#settings.run(
        batch.map(({ input }) => input),
        this.#stopped.signal,
      );
      this.#itemMs = nextEstimate(this.#itemMs, runMs / settled.length);
      this.#unread.push(settled.map((result, at) => ({ index: (batch[at] as Item).index, ...result })));
      this.#putBack(batch.slice(settled.length));
    } catch (reason) {
      if (!hasCode(reason, "TASK_FAILED", "LIMIT_EXCEEDED")) this.#failure = { error: reason, now: true };
      else if (batch.length > 1) this.#putBack(batch.map((item) => ({ ...item, alone: true })));
      else this.#unread.push([{ index: (batch[0] as Item).index, status: "rejected", reason }]);
    }
    this.#inFlight.batches--;
    this.#inFlight.items -= batch.length;
    this.#inFlight.bytes -= bytes;
    this.#advance();
  }

  #putBack(items: Item[]): void {
    for (const item of items.reverse()) {
      this.#waiting.unshift(item);
      this.#waitingBytes += item.input.length;
    }
  }
}
