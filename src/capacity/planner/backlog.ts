// Packs waiting jobs onto hosts, whole and largest first.

/** What a job needs or a host offers. A host whose memory is unknown has `Infinity`. */
export interface Size {
  cores: number;
  gpus: number;
  memoryMiB: number;
}

/** A number of jobs, or of hosts, that have one size. */
export interface SizeGroup extends Size {
  count: number;
}

/** The work that one host would take. */
export interface HostLoad {
  cores: number;
  gpus: number;
  taken: [group: number, count: number][];
}

/** Kubernetes' pods ask for thousandths of a core, which floating point would otherwise not add up. */
const inThousandths = (cores: number): number => Math.round(cores * 1000);
const less = (cores: number, taken: number): number => inThousandths(cores - taken) / 1000;

export function howManyFit(job: Size, room: Size): number {
  return Math.floor(
    Math.min(
      inThousandths(room.cores) / inThousandths(job.cores),
      job.gpus > 0 ? room.gpus / job.gpus : Number.POSITIVE_INFINITY,
      job.memoryMiB > 0 ? room.memoryMiB / job.memoryMiB : Number.POSITIVE_INFINITY,
    ),
  );
}

const largestFirst = (a: Size, b: Size): number =>
  b.gpus - a.gpus || b.cores - a.cores || b.memoryMiB - a.memoryMiB;

/**
 * Holds the jobs that have no place yet, and finds those that fit a host.
 *
 * The groups are the leaves of a binary tree, in which each node has the least cores, GPUs and memory that any job below it
 * needs. So the next job that fits is found without a scan, even if no two jobs are alike.
 */
export class Backlog {
  readonly #groups: SizeGroup[] = [];
  readonly #leaves: number;
  /** Three numbers for each node. The root is node 1. */
  readonly #least: Float64Array;
  #cores = 0;

  constructor(groups: SizeGroup[]) {
    for (const { cores, gpus, memoryMiB, count } of groups.toSorted(largestFirst)) {
      const group = { cores, gpus, memoryMiB, count };
      const last = this.#groups.at(-1);
      if (last && largestFirst(last, group) === 0) last.count += count;
      else if (count > 0) this.#groups.push(group);
      this.#cores = less(this.#cores, -cores * count);
    }
    this.#leaves = 2 ** Math.ceil(Math.log2(this.#groups.length + 1));
    this.#least = new Float64Array(6 * this.#leaves).fill(Number.POSITIVE_INFINITY);
    for (const [index, { cores, gpus, memoryMiB }] of this.#groups.entries())
      this.#least.set([cores, gpus, memoryMiB], 3 * (this.#leaves + index));
    for (let node = this.#leaves - 1; node >= 1; node--) this.#refresh(node);
  }

  /** The cores of the jobs that have no place yet. */
  get cores(): number {
    return this.#cores;
  }

  /** A new backlog, of the jobs that have no place yet and these. */
  plus(groups: SizeGroup[]): Backlog {
    return new Backlog([...this.#groups, ...groups]);
  }

  /** What an empty host of this size would take. It changes nothing. */
  loadFor(size: Size): HostLoad {
    const room = { cores: size.cores, gpus: size.gpus, memoryMiB: size.memoryMiB };
    const taken: HostLoad["taken"] = [];
    for (let index = this.#nextFit(0, room); index >= 0; index = this.#nextFit(index + 1, room)) {
      const group = this.#groups[index] as SizeGroup;
      const count = Math.min(group.count, howManyFit(group, room));
      room.cores = less(room.cores, count * group.cores);
      room.gpus -= count * group.gpus;
      room.memoryMiB -= count * group.memoryMiB;
      taken.push([index, count]);
    }
    return { cores: less(size.cores, room.cores), gpus: size.gpus - room.gpus, taken };
  }

  fits(size: Size): boolean {
    return this.#nextFit(0, size) >= 0;
  }

  place({ taken, cores }: HostLoad): void {
    this.#cores = less(this.#cores, cores);
    for (const [index, count] of taken) {
      const group = this.#groups[index] as SizeGroup;
      group.count -= count;
      if (group.count > 0) continue;
      const leaf = this.#leaves + index;
      this.#least.fill(Number.POSITIVE_INFINITY, 3 * leaf, 3 * leaf + 3);
      for (let node = leaf >> 1; node >= 1; node >>= 1) this.#refresh(node);
    }
  }

  #refresh(node: number): void {
    const least = this.#least;
    for (let part = 0; part < 3; part++)
      least[3 * node + part] = Math.min(
        least[6 * node + part] as number,
        least[6 * node + 3 + part] as number,
      );
  }

  /** The first group from `start` on of which a job fits, or -1. */
  #nextFit(start: number, { cores, gpus, memoryMiB }: Size): number {
    if (cores <= 0) return -1;
    const least = this.#least;
    let node = this.#leaves + start;
    for (;;) {
      const mayFit =
        (least[3 * node] as number) <= cores &&
        (least[3 * node + 1] as number) <= gpus &&
        (least[3 * node + 2] as number) <= memoryMiB;
      if (mayFit && node >= this.#leaves) return node - this.#leaves;
      if (mayFit) node *= 2;
      else {
        // On to the subtree that comes next on the right.
        while (node & 1) node >>= 1;
        if (node === 0) return -1;
        node++;
      }
    }
  }
}

export interface Supply {
  size: Size;
  /** How many such hosts there are to take. */
  left: number;
}

/** GPUs are served first, and a host's GPUs are left unused only if no other host would do. Then most cores win. */
function isBetter(load: HostLoad, size: Size, best: HostLoad, bestSize: Size): boolean {
  if (load.gpus !== best.gpus) return load.gpus > best.gpus;
  if (load.gpus === 0 && size.gpus > 0 !== bestSize.gpus > 0) return size.gpus === 0;
  return load.cores > best.cores;
}

/** Fills up to `limit` hosts, each time the one that serves most. A tie goes to the earlier supply. */
export function fillBest<S extends Supply>(
  backlog: Backlog,
  supplies: S[],
  limit = Number.POSITIVE_INFINITY,
): { supply: S; load: HostLoad }[] {
  const filled: { supply: S; load: HostLoad }[] = [];
  while (filled.length < limit) {
    let best: { supply: S; load: HostLoad } | undefined;
    for (const supply of supplies) {
      if (supply.left <= 0) continue;
      const { size } = supply;
      // Not worth packing, if even a full host would not win.
      if (
        best &&
        size.gpus === 0 &&
        !isBetter({ cores: size.cores, gpus: 0, taken: [] }, size, best.load, best.supply.size)
      )
        continue;
      const load = backlog.loadFor(size);
      if (load.cores > 0 && (!best || isBetter(load, size, best.load, best.supply.size)))
        best = { supply, load };
    }
    if (!best) break;
    backlog.place(best.load);
    best.supply.left--;
    filled.push(best);
  }
  return filled;
}
