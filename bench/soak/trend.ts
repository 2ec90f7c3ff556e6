// Whether the bridge's last life stayed flat. No I/O happens here.

export interface Sample {
  /** How many tasks have ended since this bridge started. */
  tasks: number;
  /** JavaScript's heap and buffers, after a full collection. */
  liveMiB: number;
  residentMiB: number;
  descriptors: number;
  threads: number;
}

export interface Trend {
  name: string;
  allowed: number;
  /** Missing if the life was too short to tell. */
  levels?: { early: number; late: number; isFlat: boolean };
}

/** The bridge keeps its last 20,000 results, so until then its memory rightly grows. */
const CACHES_FULL_AT = 25_000;
const FEWEST_SAMPLES = 12;

const MEASURES: { name: string; of: keyof Sample; from: number; allowed: number }[] = [
  { name: "live memory (MiB)", of: "liveMiB", from: CACHES_FULL_AT, allowed: 2 },
  { name: "resident memory (MiB)", of: "residentMiB", from: CACHES_FULL_AT, allowed: 16 },
  { name: "descriptors", of: "descriptors", from: 0, allowed: 2 },
  { name: "threads", of: "threads", from: 0, allowed: 2 },
];

/** The lower quartile. A leak raises it, but a passing burst or a link that is down does not move it. */
function level(values: number[]): number {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 4)] as number;
}

/** Compares the first third of the samples that count with the last third. */
export function judgeTrends(samples: Sample[]): Trend[] {
  return MEASURES.map(({ name, of, from, allowed }) => {
    const values = samples.filter(({ tasks }) => tasks >= from).map((sample) => sample[of]);
    if (values.length < FEWEST_SAMPLES) return { name, allowed };
    const third = Math.floor(values.length / 3);
    const early = level(values.slice(0, third));
    const late = level(values.slice(-third));
    return { name, allowed, levels: { early, late, isFlat: late - early <= allowed } };
  });
}
