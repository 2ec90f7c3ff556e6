/** The highest value that a figure has had lately. Pure: it is told the time. */
export class RecentPeak {
  readonly #windowMs: number;
  /** The oldest first. Each is higher than all that follow it. */
  readonly #peaks: { value: number; at: number }[] = [];

  constructor(windowMs: number) {
    this.#windowMs = windowMs;
  }

  /** Notes the present value, and returns the peak. */
  note(value: number, now: number): number {
    const peaks = this.#peaks;
    while ((peaks.at(-1)?.value ?? Number.POSITIVE_INFINITY) <= value) peaks.pop();
    peaks.push({ value, at: now });
    while (now - (peaks[0]?.at ?? now) > this.#windowMs) peaks.shift();
    return peaks[0]?.value ?? value;
  }
}
