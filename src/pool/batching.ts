// Runs a stream of calls in batches that are sized from how long earlier ones took.
import { Yallist } from "yallist";
import type { History } from "../dispatch/failures.js";
import type { Ran } from "../dispatch/replies.js";
import { hasCode } from "../errors.js";
import type { Executed } from "../protocol/envelope.js";
import { Condition } from "../support/condition.js";
import { checkWait } from "../support/waits.js";
import { DOUBLING_MS, MAX_BATCH_BYTES, MAX_UNREAD_BYTES, Pacing } from "./pacing.js";
import type { Outcome } from "./types.js";
import { UnreadResults } from "./unread.js";

export interface BatchSettings {
  /** Throws if the item cannot travel. */
  encode(item: unknown, index: number): Buffer;
  /** Runs the first of the inputs, and perhaps not all. */
  run(inputs: Buffer[], signal: AbortSignal, history: History | undefined): Promise<Ran>;
  decode(result: Executed, host: string): PromiseSettledResult<unknown>;
  /** How many batches may be on the grid, or done but not yet read. */
  concurrency: number;
  /** Whether the reader may be slow. One that only collects the results never is. */
  isStream: boolean;
  signal: AbortSignal | undefined;
}

interface Item {
  index: number;
  input: Buffer;
  /** It was in a batch that the grid failed, and may have been the cause. */
  alone?: true;
  history?: History;
}

/** Gives a batch's outcomes, from its outputs. */
type Decode = (outputs: Buffer[]) => Outcome<unknown>[];

const MAX_BYTES_IN_FLIGHT = 256 * 2 ** 20;
/** A third of a second of a client's top rate. More would only sit in memory. */
const MAX_ITEMS_IN_FLIGHT = 65_536;
/** How long a batch that is not full waits for a slow source. */
const LINGER_MS = 2;
const NOTHING = Buffer.alloc(0);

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
  readonly #unread: UnreadResults<Decode>;
  readonly #pacing = new Pacing();
  readonly #changed = new Condition("the calls");
  #waitingBytes = 0;
  readonly #inFlight = { batches: 0, items: 0, bytes: 0 };
  #sourceEnded = false;
  /** The source's error waits for the items before it. Any other ends the run at once. */
  #failure: { error: unknown; now: boolean } | undefined;
  #linger: NodeJS.Timeout | undefined;
  readonly #widening: NodeJS.Timeout | undefined;

  constructor(settings: BatchSettings) {
    this.#settings = settings;
    this.#unread = new UnreadResults(settings.isStream ? MAX_UNREAD_BYTES : Number.POSITIVE_INFINITY);
    const widen = (): void => {
      if (this.#inFlight.batches >= this.#pacing.window) this.#pacing.onWaited();
      this.#advance();
    };
    if (settings.isStream) this.#widening = setInterval(widen, DOUBLING_MS).unref();
  }

  async feed(items: Iterable<unknown> | AsyncIterable<unknown>): Promise<void> {
    let index = 0;
    try {
      for await (const item of items) {
        if (this.#stopped.signal.aborted) return;
        this.#accept(item, index++);
        while ((this.#hasFullBatch() || !this.#hasRoom()) && !this.#stopped.signal.aborted)
          await this.#changed.wait();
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
      const batch = this.#unread.shift();
      if (batch) {
        this.#advance();
        return batch.value(batch.outputs);
      }
      const drained = this.#sourceEnded && this.#waiting.length + this.#inFlight.batches === 0;
      if (this.#failure && (drained || this.#failure.now)) throw this.#failure.error;
      if (drained) return undefined;
      await this.#changed.wait({ signal: this.#settings.signal });
    }
  }

  stop(): void {
    this.#stopped.abort();
    clearTimeout(this.#linger);
    clearInterval(this.#widening);
    this.#unread.closeFile();
    this.#advance();
  }

  #accept(item: unknown, index: number): void {
    try {
      const input = this.#settings.encode(item, index);
      this.#waiting.push({ index, input });
      this.#waitingBytes += input.length;
      this.#dispatch(false);
    } catch (reason) {
      this.#reject(index, reason);
      this.#advance();
    }
  }

  #reject(index: number, reason: unknown): void {
    this.#unread.push(() => [{ index, status: "rejected", reason }], []);
  }

  #hasFullBatch(): boolean {
    return this.#waiting.length >= this.#pacing.batchSize || this.#waitingBytes >= MAX_BATCH_BYTES;
  }

  #hasRoom(): boolean {
    const { concurrency, isStream } = this.#settings;
    const { batches, items, bytes } = this.#inFlight;
    const unfinished = batches + this.#unread.length;
    if (isStream && (unfinished >= this.#pacing.window || this.#unread.bytes >= MAX_UNREAD_BYTES))
      return false;
    return items < MAX_ITEMS_IN_FLIGHT && bytes < MAX_BYTES_IN_FLIGHT && unfinished < concurrency;
  }

  #advance(): void {
    this.#dispatch(false);
    this.#changed.notify();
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
    const size = this.#pacing.batchSize;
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
      const ran = await this.#settings.run(
        batch.map(({ input }) => input),
        this.#stopped.signal,
        batch[0]?.history,
      );
      if (!this.#stopped.signal.aborted) this.#keepResults(batch, ran);
      const rest = batch.slice(ran.results.length);
      if (rest[0] && ran.nextHistory) rest[0] = { ...rest[0], alone: true, history: ran.nextHistory };
      this.#putBack(rest);
    } catch (reason) {
      if (!hasCode(reason, "TASK_FAILED", "LIMIT_EXCEEDED")) this.#failure = { error: reason, now: true };
      else if (batch.length > 1) this.#putBack(batch.map((item) => ({ ...item, alone: true })));
      else this.#reject((batch[0] as Item).index, reason);
    }
    this.#inFlight.batches--;
    this.#inFlight.items -= batch.length;
    this.#inFlight.bytes -= bytes;
    this.#advance();
  }

  #keepResults(batch: Item[], { results, host, instance, runMs }: Ran): void {
    const outputs = results.map(({ output }) => output);
    const unreadBefore = this.#unread.bytes;
    // The queue alone holds the outputs, since it may move them to disk.
    for (const result of results) result.output = NOTHING;
    const indexes = batch.map(({ index }) => index);
    this.#unread.push(decoderOf(indexes, results, host, this.#settings), outputs);
    this.#pacing.onBatchEnded(
      `${host}/${instance}`,
      results.length,
      runMs,
      this.#unread.bytes - unreadBefore,
    );
    // The rest come back after each such failure, so a large batch would travel once for each of its items.
    if (results.at(-1)?.mayBeHost && results.length < batch.length)
      this.#pacing.batchSize = Math.min(this.#pacing.batchSize, results.length);
    clearInterval(this.#widening);
  }

  #putBack(items: Item[]): void {
    for (const item of items.reverse()) {
      this.#waiting.unshift(item);
      this.#waitingBytes += item.input.length;
    }
  }
}

function decoderOf(indexes: number[], results: Executed[], host: string, { decode }: BatchSettings): Decode {
  return (outputs) =>
    results.map((result, at) => {
      result.output = outputs[at] as Buffer;
      return { index: indexes[at] as number, ...decode(result, host) };
    });
}
