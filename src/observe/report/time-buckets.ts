// Sums tasks over time in fixed memory, without knowing beforehand how long the log lasts or in what order it comes.
import { HOUR, MINUTE, SECOND } from "../../support/durations.js";

export const MOST_TICKS = 300;

/** Each divides the next, so ticks merge exactly. After the last they double. */
const STEPS = [
  ...[10, 50, 100, 500],
  ...[1, 5, 15, 30].map((seconds) => seconds * SECOND),
  ...[1, 5, 15, 30].map((minutes) => minutes * MINUTE),
  ...[1, 3, 6, 12, 24].map((hours) => hours * HOUR),
];

// A run is kept as its two edges, so a long one costs no more than a short one. For each tick that holds an edge,
// a track has: the runs begun less those ended, the busy time that those edges add within the tick, and its marks.
const NET = 0;
const BUSY = 1;
const MARKS = 2;
const FIELDS = 3;

/** One series of runs, such as those of one host. */
export type Track = Float64Array;

export interface Reading {
  busyMs: number;
  marks: number;
}

function add(track: Track, at: number, amount: number): void {
  track[at] = (track[at] ?? 0) + amount;
}

/** Sums runs into ticks of `stepMs`, which grow as needed. Only a tick in which a run begins or ends takes room. */
export class TimeBuckets {
  stepMs = STEPS[0] as number;
  #offsets = new Map<number, number>();
  readonly #tracks: Track[] = [];

  newTrack(): Track {
    // A run can add two ticks before the ticks are made longer.
    const track = new Float64Array((MOST_TICKS + 2) * FIELDS);
    this.#tracks.push(track);
    return track;
  }

  /** Marks are counted where the run ends. */
  addRun(track: Track, start: number, end: number, marks: number): void {
    this.#addEdge(track, start, 1);
    const offset = this.#addEdge(track, end, -1);
    add(track, offset + MARKS, marks);
    while (this.#offsets.size > MOST_TICKS) this.coarsen();
  }

  #addEdge(track: Track, time: number, sign: number): number {
    const tick = Math.floor(time / this.stepMs);
    const offset = this.#offsetOf(tick);
    add(track, offset + NET, sign);
    add(track, offset + BUSY, sign * ((tick + 1) * this.stepMs - time));
    return offset;
  }

  #offsetOf(tick: number): number {
    let offset = this.#offsets.get(tick);
    if (offset === undefined) {
      offset = this.#offsets.size * FIELDS;
      this.#offsets.set(tick, offset);
    }
    return offset;
  }

  coarsen(): void {
    const oldStep = this.stepMs;
    const oldOffsets = this.#offsets;
    this.stepMs = STEPS.find((step) => step > oldStep) ?? 2 * oldStep;
    this.#offsets = new Map();
    const moves = [...oldOffsets].map(([oldTick, from]) => {
      const tick = Math.floor((oldTick * oldStep) / this.stepMs);
      return { from, to: this.#offsetOf(tick), laterMs: (tick + 1) * this.stepMs - (oldTick + 1) * oldStep };
    });
    const old = new Float64Array((MOST_TICKS + 2) * FIELDS);
    for (const track of this.#tracks) {
      old.set(track);
      track.fill(0);
      for (const { from, to, laterMs } of moves) {
        if (!old[from + NET] && !old[from + BUSY] && !old[from + MARKS]) continue;
        for (let field = 0; field < FIELDS; field++) add(track, to + field, old[from + field] ?? 0);
        add(track, to + BUSY, (old[from + NET] ?? 0) * laterMs);
      }
    }
  }

  /** The first and last tick of each period in which one of these tracks has a run going. */
  busyPeriods(tracks: Track[]): { first: number; last: number }[] {
    const periods: { first: number; last: number }[] = [];
    let running = 0;
    let first = 0;
    for (const [tick, offset] of [...this.#offsets].sort(([a], [b]) => a - b)) {
      if (running === 0) first = tick;
      for (const track of tracks) running += track[offset + NET] ?? 0;
      if (running === 0) periods.push({ first, last: tick });
    }
    return periods;
  }

  /** Sums a track over ranges of ticks, which must be in order and leave out only idle time. */
  read(track: Track, ranges: { first: number; width: number }[]): Reading[] {
    let running = 0;
    return ranges.map(({ first, width }) => {
      const reading = { busyMs: 0, marks: 0 };
      for (let tick = first; tick < first + width; tick++) {
        reading.busyMs += running * this.stepMs;
        const offset = this.#offsets.get(tick);
        if (offset === undefined) continue;
        reading.busyMs += track[offset + BUSY] ?? 0;
        reading.marks += track[offset + MARKS] ?? 0;
        running += track[offset + NET] ?? 0;
      }
      return reading;
    });
  }
}
