import type { Progress } from "./queries.js";

/** The rate is over this many of the latest seconds in which a call ended, so it suits long calls as well as short. */
const MAX_MARKS = 60;
/** Work that comes after such a pause is measured afresh. */
const IDLE_MS = 5000;
const MAX_RUN_TIMES = 63;
const MIN_RUN_TIMES = 5;

export interface Outcomes {
  succeeded: number;
  failed: number;
  canceled: number;
}

/** Of a function's recent calls. Nine in ten took no longer than `slowMs`. */
export interface RunTimes {
  medianMs: number;
  slowMs: number;
}

/** What is found of a group's calls by looking at those that are running, and at the way in. */
export interface Census {
  running: number;
  stragglers: number;
  /** Calls that are in no task yet, less those that a task no longer runs. */
  added: number;
}

export const emptyCensus = (): Census => ({ running: 0, stragglers: 0, added: 0 });

/** Counts the calls of one client, of one function, or of all. Times are by the dispatcher's clock. */
export class CallGroup {
  readonly name: string | null;
  /** Calls in tasks that have no result yet. */
  unfinished = 0;
  changedAt = Number.NEGATIVE_INFINITY;
  readonly #outcomes: Outcomes = { succeeded: 0, failed: 0, canceled: 0 };
  /** How many had ended by each time. */
  #marks: { at: number; ended: number }[] = [];
  readonly #runTimes: number[] = [];
  #runCount = 0;
  #usual: RunTimes | undefined;

  constructor(name: string | null) {
    this.name = name;
  }

  get outcomes(): Readonly<Outcomes> {
    return this.#outcomes;
  }

  get usual(): RunTimes | undefined {
    if (this.#runTimes.length < MIN_RUN_TIMES) return undefined;
    if (this.#usual) return this.#usual;
    const sorted = this.#runTimes.toSorted((a, b) => a - b);
    const at = (share: number): number => sorted[Math.floor(share * (sorted.length - 1))] as number;
    this.#usual = { medianMs: at(0.5), slowMs: at(0.9) };
    return this.#usual;
  }

  changeUnfinished(calls: number, now: number): void {
    if (this.unfinished === 0 && now - this.changedAt > IDLE_MS)
      this.#marks = [{ at: now, ended: this.#ended }];
    this.unfinished += calls;
    this.changedAt = now;
  }

  /** Its calls have been waiting since then, in another group. */
  inherit(calls: number, since: number, now: number): void {
    this.changeUnfinished(calls, since);
    this.changedAt = now;
  }

  addOutcomes({ succeeded, failed, canceled }: Outcomes, now: number): void {
    this.#outcomes.succeeded += succeeded;
    this.#outcomes.failed += failed;
    this.#outcomes.canceled += canceled;
    this.changedAt = now;
    if (now - (this.#marks.at(-1)?.at ?? Number.NEGATIVE_INFINITY) < 1000) return;
    if (this.#marks.push({ at: now, ended: this.#ended }) > MAX_MARKS) this.#marks.shift();
  }

  addRunTime(callMs: number): void {
    this.#runTimes[this.#runCount++ % MAX_RUN_TIMES] = callMs;
    this.#usual = undefined;
  }

  progress({ running, stragglers, added }: Census, now: number, clockOffsetMs: number): Progress {
    const left = Math.max(this.unfinished + added, running);
    const [first] = this.#marks;
    const ended = first ? this.#ended - first.ended : 0;
    const spanMs = first ? (left > 0 ? now : this.changedAt) - first.at : 0;
    const rate = ended > 0 && spanMs > 0 ? (1000 * ended) / spanMs : null;
    return {
      name: this.name,
      waiting: left - running,
      running,
      ...this.#outcomes,
      rate,
      // Earlier calls say nothing of when a straggler will end.
      leftMs: rate && left > stragglers ? Math.round((1000 * left) / rate) : null,
      usualMs: this.usual?.medianMs ?? null,
      changedAt: Math.round((Number.isFinite(this.changedAt) ? this.changedAt : now) + clockOffsetMs),
    };
  }

  get #ended(): number {
    return this.#outcomes.succeeded + this.#outcomes.failed;
  }
}
