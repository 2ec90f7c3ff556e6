// Tells the jobs that some host could run from those that none ever could.
import { count } from "../../support/log.js";
import type { PendingJob } from "../model.js";
import { howManyFit, type Size, type SizeGroup } from "./backlog.js";
import type { Fleet } from "./fleet.js";
import type { Policy } from "./policy.js";
import type { CapacityPlan } from "./types.js";

/** A job that spans hosts is packed core by core, with its memory and GPUs shared out evenly. */
export function groupsOf({ cores, gpus, memoryMiB, count, spansHosts }: PendingJob): SizeGroup[] {
  if (!spansHosts) return [{ cores: cores || 1, gpus, memoryMiB, count }];
  const parts = Math.ceil(cores) || 1;
  const withExtraGpu = gpus % parts;
  const group = (extraGpus: number, many: number): SizeGroup => ({
    cores: 1,
    gpus: Math.floor(gpus / parts) + extraGpus,
    memoryMiB: Math.floor(memoryMiB / parts),
    count: many * count,
  });
  return withExtraGpu > 0 ? [group(1, withExtraGpu), group(0, parts - withExtraGpu)] : [group(0, parts)];
}

function describe({ cores, gpus, memoryMiB }: Size): string {
  const parts = [count(cores, "core")];
  if (gpus > 0) parts.push(count(gpus, "GPU"));
  if (memoryMiB > 0 && Number.isFinite(memoryMiB)) parts.push(`${Math.ceil(memoryMiB)} MiB`);
  return parts.join(", ");
}

/** Hosts of one size are counted together. */
function tally(sizes: Size[]): SizeGroup[] {
  const groups = new Map<string, SizeGroup>();
  for (const { cores, gpus, memoryMiB } of sizes) {
    const key = `${cores} ${gpus} ${memoryMiB}`;
    groups.set(key, { cores, gpus, memoryMiB, count: (groups.get(key)?.count ?? 0) + 1 });
  }
  return [...groups.values()];
}

/** Leaves out each size that another one covers. */
function largest(sizes: Size[]): Size[] {
  const kept: Size[] = [];
  for (const size of sizes.toSorted(
    (a, b) => b.cores - a.cores || b.gpus - a.gpus || Math.sign(b.memoryMiB - a.memoryMiB) || 0,
  ))
    if (!kept.some(({ gpus, memoryMiB }) => gpus >= size.gpus && memoryMiB >= size.memoryMiB))
      kept.push(size);
  return kept;
}

/** Tells whether a job could run on the fleet at its maximum. A type that is barred for now counts. */
class LargestFleet {
  readonly #types: SizeGroup[];
  readonly #statics: SizeGroup[];
  readonly #largest: Size[];
  readonly #policy: Policy;
  readonly #most: Size;

  constructor({ offers, statics, ours }: Fleet, policy: Policy) {
    this.#policy = policy;
    this.#types = [
      ...offers.map(({ size, type }) => ({ ...size, count: type.maxHosts ?? policy.maxHosts })),
      ...tally(ours.filter(({ offer }) => !offer).map(({ size }) => size)),
    ];
    this.#statics = tally(statics.map(({ size }) => size));
    this.#largest = largest([...this.#types, ...this.#statics].filter(({ cores }) => cores > 0));
    const most = (part: keyof Size): number =>
      this.#largest.reduce((top, size) => Math.max(top, size[part]), 0);
    this.#most = { cores: most("cores"), gpus: most("gpus"), memoryMiB: most("memoryMiB") };
  }

  /** Why the job could never run, if so. */
  obstacle(job: PendingJob): string | undefined {
    const groups = groupsOf({ ...job, count: 1 });
    if (!groups.every((group) => this.#largest.some((size) => howManyFit(group, size) > 0)))
      return `It needs ${describe(job)}${job.spansHosts ? "" : " on one host"}, and ${this.#lack(groups[0] as SizeGroup)}.`;
    if (!job.spansHosts) return undefined;
    // The parts with more GPUs must find room, and then so must all the parts together.
    let wanted = 0;
    for (const group of groups) {
      wanted += group.count;
      const room = this.#roomFor(group, wanted);
      if (room < wanted)
        return `It needs ${describe(job)}, and at its maximum the fleet has room for ${room} of ${wanted} such cores.`;
    }
    return undefined;
  }

  #lack(need: Size): string {
    const { cores, gpus, memoryMiB } = this.#most;
    const reserve = this.#policy.reservedCores > 0 ? ` after the ${this.#policy.reservedCores} reserved` : "";
    if (need.cores > cores) return `no host type has more than ${count(cores, "core")}${reserve}`;
    if (need.gpus > gpus)
      return `no host type has ${gpus === 0 ? "a GPU" : `more than ${count(gpus, "GPU")}`}`;
    if (need.memoryMiB > memoryMiB) return `no host type has more than ${memoryMiB} MiB`;
    return "no host type has all of that";
  }

  /** Stops counting once it has `enough`. */
  #roomFor(part: Size, enough: number): number {
    let hostsLeft = this.#policy.maxHosts;
    if (this.#types.some((type) => Math.min(hostsLeft, type.count) * howManyFit(part, type) >= enough))
      return enough;
    let room = 0;
    for (const type of this.#types.toSorted((a, b) => howManyFit(part, b) - howManyFit(part, a))) {
      const hosts = Math.min(hostsLeft, type.count);
      room += hosts * howManyFit(part, type);
      hostsLeft -= hosts;
    }
    for (const hosts of this.#statics) {
      if (room >= enough) break;
      room += hosts.count * howManyFit(part, hosts);
    }
    return room;
  }
}

export function sortOutJobs(
  pending: PendingJob[],
  fleet: Fleet,
  policy: Policy,
): { placeable: PendingJob[]; unplaceable: CapacityPlan["unplaceable"] } {
  const largestFleet = new LargestFleet(fleet, policy);
  const placeable: PendingJob[] = [];
  const unplaceable: CapacityPlan["unplaceable"] = [];
  for (const job of pending) {
    if (job.count <= 0) continue;
    const reason = largestFleet.obstacle(job);
    if (reason) unplaceable.push({ id: job.id, reason });
    else placeable.push(job);
  }
  return { placeable, unplaceable };
}
