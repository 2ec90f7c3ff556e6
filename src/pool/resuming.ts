// Runs only the items of a map that its journal has no result for, and records theirs.
import { setImmediate } from "node:timers/promises";
import type { Claim, Journal } from "../checkpoint/journal.js";
import { Condition } from "../support/condition.js";
import { checkWait, ignore } from "../support/waits.js";
import { type BatchSettings, runInBatches } from "./batching.js";
import { fingerprint } from "./fingerprint.js";
import type { Outcome } from "./types.js";

/** The source is read no further while this much has come from the journal, and waits for the reader. */
const MAX_RESUMED_ITEMS = 2000;
const MAX_RESUMED_BYTES = 4 * 2 ** 20;

export interface Checkpoint {
  journal: Journal;
  /** Stands for all that a result depends on, other than its item. */
  identity: Buffer;
  /** Told how many of the outcomes that are about to be yielded came from the journal. */
  onResumed(count: number): void;
  /** Told that some results could not be recorded. They are still yielded. */
  onFailure(error: unknown): void;
}

type Items = Iterable<unknown> | AsyncIterable<unknown>;
/** An item that the journal has no result for. It gives its input, or throws why it has none. */
type Missing = () => Buffer;

/** Like `runInBatches`. Resumed items never reach that, since it would size its batches by their speed. */
export async function* resumeInBatches(
  items: Items,
  settings: BatchSettings,
  checkpoint: Checkpoint,
): AsyncGenerator<Outcome<unknown>[], void> {
  const resumption = new Resumption(items, settings, checkpoint);
  try {
    for (let outcomes = await resumption.next(); outcomes; outcomes = await resumption.next()) yield outcomes;
  } finally {
    await resumption.stop();
  }
}

class Resumption {
  readonly #settings: BatchSettings;
  readonly #checkpoint: Checkpoint;
  readonly #stopped = new AbortController();
  readonly #changed = new Condition("the calls");
  readonly #batches: AsyncGenerator<Outcome<unknown>[], void>;
  readonly #claims = new WeakMap<Buffer, Claim>();
  /** The index of each unfinished item among all, by its index among those that are missing. */
  readonly #indexes = new Map<number, number>();
  #resumed: { index: number; output: Buffer }[] = [];
  #resumedBytes = 0;
  /** Resumed items wait for the event loop's next turn. Otherwise they would come one by one, and never let it run. */
  #waking: Promise<void> | undefined;
  /** The next of `#batches`, from when it is asked for until it is read. */
  #computed: { next: Promise<IteratorResult<Outcome<unknown>[], void>>; hasCome: boolean } | undefined;

  constructor(items: Items, settings: BatchSettings, checkpoint: Checkpoint) {
    this.#settings = settings;
    this.#checkpoint = checkpoint;
    this.#batches = runInBatches(this.#missing(items), {
      ...settings,
      encode: (missing) => (missing as Missing)(),
      run: (inputs, ...rest) => this.#run(inputs, ...rest),
      signal: this.#stopped.signal,
    });
  }

  /** Undefined at the end. */
  async next(): Promise<Outcome<unknown>[] | undefined> {
    for (;;) {
      checkWait("the calls", this.#settings);
      this.#computed ??= this.#askForBatch();
      if (this.#resumed.length > 0) {
        if (!this.#waking) return this.#takeResumed();
      } else if (this.#computed.hasCome) {
        const { done, value } = await this.#computed.next;
        this.#computed = undefined;
        return done ? undefined : value.map((outcome) => this.#renumber(outcome));
      }
      await this.#changed.wait({ signal: this.#settings.signal });
    }
  }

  async stop(): Promise<void> {
    this.#stopped.abort();
    this.#changed.notify();
    await this.#batches.return();
  }

  async *#missing(items: Items): AsyncGenerator<Missing, void> {
    const { signal } = this.#stopped;
    let index = 0;
    let count = 0;
    for await (const item of items) {
      if (signal.aborted) return;
      const missing = this.#lookUp(item, index);
      if (missing) {
        this.#indexes.set(count++, index);
        yield missing;
      }
      index++;
      while (this.#resumed.length >= MAX_RESUMED_ITEMS || this.#resumedBytes >= MAX_RESUMED_BYTES) {
        if (signal.aborted) return;
        await this.#changed.wait();
      }
    }
  }

  /** Undefined if the journal has the item's result. */
  #lookUp(item: unknown, index: number): Missing | undefined {
    const { journal, identity } = this.#checkpoint;
    let input: Buffer;
    let argument: Buffer;
    try {
      input = this.#settings.encode(item, index);
      argument = fingerprint(input);
    } catch (error) {
      return () => {
        throw error;
      };
    }
    const claim = journal.claim([identity, argument]);
    if (!claim.output) {
      this.#claims.set(input, claim);
      return () => input;
    }
    this.#resumed.push({ index, output: claim.output });
    this.#resumedBytes += claim.output.length;
    this.#waking ??= setImmediate().then(() => {
      this.#waking = undefined;
      this.#changed.notify();
    });
    return undefined;
  }

  async #run(...[inputs, ...rest]: Parameters<BatchSettings["run"]>): ReturnType<BatchSettings["run"]> {
    const { journal, onFailure } = this.#checkpoint;
    const ran = await this.#settings.run(inputs, ...rest);
    try {
      for (const [at, { ok, fault, output }] of ran.results.entries())
        if (ok && !fault) journal.record(this.#claims.get(inputs[at] as Buffer) as Claim, output);
      journal.flush();
    } catch (error) {
      onFailure(error);
    }
    return ran;
  }

  #askForBatch() {
    const computed = { next: this.#batches.next(), hasCome: false };
    void computed.next.catch(ignore).then(() => {
      computed.hasCome = true;
      this.#changed.notify();
    });
    return computed;
  }

  #takeResumed(): Outcome<unknown>[] {
    const resumed = this.#resumed;
    this.#resumed = [];
    this.#resumedBytes = 0;
    this.#changed.notify();
    this.#checkpoint.onResumed(resumed.length);
    return resumed.map(({ index, output }) => ({
      index,
      ...this.#settings.decode({ ok: true, output }, ""),
    }));
  }

  #renumber(outcome: Outcome<unknown>): Outcome<unknown> {
    const index = this.#indexes.get(outcome.index) as number;
    this.#indexes.delete(outcome.index);
    return { ...outcome, index };
  }
}
