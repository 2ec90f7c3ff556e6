// The samples behind the charts. The server and the page keep theirs in the same way.
import { DAY, MINUTE } from "../../support/durations.js";
import type { Sample } from "../activity/queries.js";
import { samplesAfter } from "../activity/samples.js";
import type { History } from "./view.js";

export const NO_HISTORY: History = { seconds: [], minutes: [] };
export const SECONDS_KEPT_MS = 15 * MINUTE;

/** `news` replaces what `old` has from its first sample on. */
export function extended(old: History, news: History, now: number): History {
  const join = (earlier: Sample[], later: Sample[], keptMs: number): Sample[] => {
    const from = later[0]?.[0] ?? Number.POSITIVE_INFINITY;
    return samplesAfter([...earlier.filter(([at]) => at < from), ...later], now - keptMs);
  };
  return {
    seconds: join(old.seconds, news.seconds, SECONDS_KEPT_MS),
    minutes: join(old.minutes, news.minutes, DAY),
  };
}

/** The larger of two numbers, either of which may be unknown. */
export const larger = (a: number | null, b: number | null): number | null =>
  a === null || b === null ? (a ?? b) : Math.max(a, b);

/** Adds up several processes' samples. They share the grid's slots, so those are not added. */
export function summed(series: Sample[][]): Sample[] {
  if (series.length === 1) return series[0] ?? [];
  const sums = new Map<number, Sample>();
  for (const sample of series.flat()) {
    const [at, succeeded, failed, waiting, busy, slots] = sample;
    const sum = sums.get(at);
    sums.set(
      at,
      sum
        ? [at, sum[1] + succeeded, sum[2] + failed, sum[3] + waiting, sum[4] + busy, larger(sum[5], slots)]
        : sample,
    );
  }
  return [...sums.values()].sort(([a], [b]) => a - b);
}

/** Averages samples over each `stepMs`. A step with none, between two that have some, becomes an idle one. */
export function averaged(samples: Sample[], stepMs: number): Sample[] {
  const steps = new Map<number, Sample[]>();
  for (const sample of samples) {
    const at = sample[0] - (sample[0] % stepMs);
    steps.get(at)?.push(sample) ?? steps.set(at, [sample]);
  }
  const times = [...steps.keys()];
  const means: Sample[] = [];
  for (let at = times[0] ?? 1; at <= (times.at(-1) ?? 0); at += stepMs) {
    const step = steps.get(at) ?? [];
    const mean = (column: 1 | 2 | 3 | 4): number =>
      step.reduce((sum, sample) => sum + sample[column], 0) / (step.length || 1);
    means.push([at, mean(1), mean(2), mean(3), mean(4), step.at(-1)?.[5] ?? null]);
  }
  return means;
}
