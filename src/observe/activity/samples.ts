import type { Sample } from "./queries.js";

/** What was seen in one interval: counts of calls that ended in it, and levels at its end. */
export interface Reading {
  lengthMs: number;
  succeeded: number;
  failed: number;
  waiting: number;
  busy: number;
  slots: number | null;
}

const rounded = (figure: number): number => Math.round(1000 * figure) / 1000;

export const samplesAfter = (samples: Sample[], time: number): Sample[] =>
  samples.slice(samples.findLastIndex(([at]) => at <= time) + 1);

/** Averages readings over steps of the clock, and keeps the latest steps. */
export class Samples {
  readonly #stepMs: number;
  readonly #most: number;
  #samples: Sample[] = [];
  #readings: Reading[] = [];
  #step: number | undefined;

  constructor(stepMs: number, most: number) {
    this.#stepMs = stepMs;
    this.#most = most;
  }

  /** A sample is made as the clock enters a new step, and is dated at the start of that. */
  add(reading: Reading, at: number): void {
    const step = Math.floor(at / this.#stepMs) * this.#stepMs;
    this.#step ??= Math.floor((at - reading.lengthMs) / this.#stepMs) * this.#stepMs;
    this.#readings.push(reading);
    if (step === this.#step) return;
    // The clock has been set back.
    if (step < this.#step) this.#samples = this.#samples.filter(([time]) => time < step);
    const sum = (figureOf: (each: Reading) => number): number =>
      this.#readings.reduce((total, each) => total + figureOf(each), 0);
    const lengthMs = sum((each) => each.lengthMs);
    const rate = (key: "succeeded" | "failed"): number =>
      rounded((1000 * sum((each) => each[key])) / lengthMs);
    const mean = (key: "waiting" | "busy"): number =>
      rounded(sum((each) => each[key] * each.lengthMs) / lengthMs);
    const sample: Sample = [
      step,
      rate("succeeded"),
      rate("failed"),
      mean("waiting"),
      mean("busy"),
      reading.slots,
    ];
    if (this.#samples.push(sample) > this.#most) this.#samples.shift();
    this.#readings = [];
    this.#step = step;
  }

  after(since: number): Sample[] {
    return samplesAfter(this.#samples, since);
  }
}
