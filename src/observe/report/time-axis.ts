// Lays time out in columns, and folds long idle gaps so that they do not squeeze the work into slivers.
import { MINUTE } from "../../support/durations.js";
import { MOST_TICKS, type TimeBuckets, type Track } from "./time-buckets.js";

/** `width` ticks from tick `first`, drawn from column `x`. */
export interface Stretch {
  first: number;
  width: number;
  x: number;
}

export interface TimeAxis {
  stepMs: number;
  columns: number;
  /** Between each and the next lies a fold. */
  stretches: Stretch[];
}

const FEWEST_COLUMNS = 60;
const MOST_FOLDS = 11;

function layOut(buckets: TimeBuckets, tracks: Track[], mostColumns: number): TimeAxis {
  const longestGap = Math.max(mostColumns / 4, MINUTE / buckets.stepMs);
  const stretches: Stretch[] = [];
  for (const { first, last } of buckets.busyPeriods(tracks)) {
    const open = stretches.at(-1);
    if (open && first - (open.first + open.width) <= longestGap) open.width = last + 1 - open.first;
    else stretches.push({ first, width: last + 1 - first, x: 0 });
  }
  const foldWidth = Math.ceil(stretches.reduce((sum, { width }) => sum + width, 0) / 60);
  let x = 0;
  for (const stretch of stretches) {
    stretch.x = x;
    x += stretch.width + foldWidth;
  }
  return { stepMs: buckets.stepMs, columns: x - foldWidth, stretches };
}

/** Lengthens the ticks until these tracks fit. A short log gets few columns, so that they are not mostly empty. */
export function fitAxis(buckets: TimeBuckets, tracks: Track[], tasks: number): TimeAxis {
  const mostColumns = Math.min(MOST_TICKS, Math.max(FEWEST_COLUMNS, tasks / 4));
  for (; ; buckets.coarsen()) {
    const axis = layOut(buckets, tracks, mostColumns);
    if (axis.columns <= mostColumns && axis.stretches.length <= MOST_FOLDS + 1) return axis;
  }
}

/** Cuts the axis into cells of `width` columns, none of which crosses a fold. */
export function cellsOf({ stretches }: TimeAxis, width: number): Stretch[] {
  return stretches.flatMap((stretch) =>
    Array.from({ length: Math.ceil(stretch.width / width) }, (_, index) => ({
      first: stretch.first + index * width,
      x: stretch.x + index * width,
      width: Math.min(width, stretch.width - index * width),
    })),
  );
}
