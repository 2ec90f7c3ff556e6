// Who gets which of a host's cores and GPUs: the lowest free indices, all or nothing, first come first served.
import type { Needs } from "../../protocol/envelope.js";
import { type Gpu, mayBeSameGpu } from "./gpu-names.js";

/** What a host has, as one instance sees it. */
export interface Stock {
  cores: number;
  gpus: Gpu[];
}

export interface Share {
  /** Empty for an ordinary task that started while nothing was wide. It counts as having the lowest free core. */
  cores: number[];
  gpus: Gpu[];
}

/** One task's place in the account. */
export interface Claim {
  id: string;
  needs: Needs;
  stock: Stock;
  /** The grid has reserved its cores. */
  hasSlots: boolean;
  /** Lower ones came first. */
  turn: number;
  /** Absent while it waits. */
  share?: Share;
  /** It waits for tasks of its own, which may need its cores. It keeps its GPUs. */
  isWaiting?: boolean;
}

export function isWide({ cores, gpus }: Needs): boolean {
  return cores > 1 || gpus > 0;
}

export function canEverFit(needs: Needs, offers: Needs, hasSlots: boolean): boolean {
  return (hasSlots || needs.cores <= offers.cores) && needs.gpus <= offers.gpus;
}

export function nextTurn(claims: Claim[]): number {
  return claims.reduce((last, { turn, share }) => (share ? last : Math.max(last, turn)), 0) + 1;
}

function holdersAmong(claims: Claim[]): Claim[] {
  return claims.flatMap((claim) => {
    const { needs, share, isWaiting } = claim;
    if (!share) return [];
    return isWaiting ? { ...claim, needs: { ...needs, cores: 0 }, share: { ...share, cores: [] } } : claim;
  });
}

function coresInUse(holders: Claim[]): number {
  return holders.reduce((sum, { needs }) => sum + needs.cores, 0);
}

/** Where a host has more slots than cores, or the grid has reserved them, the indices go on past its last core. */
function lowestCores(count: number, holders: Claim[]): number[] {
  const taken = new Set(holders.flatMap(({ share }) => share?.cores ?? []));
  const unnumbered = coresInUse(holders.filter(({ share }) => share?.cores.length === 0));
  const free: number[] = [];
  for (let core = 0; free.length < unnumbered + count; core++) if (!taken.has(core)) free.push(core);
  return free.slice(unnumbered);
}

/** Whether the other claim's share may have this GPU of `stock`. */
export function hasGpu(other: Claim, gpu: Gpu, stock: Stock): boolean {
  return (other.share?.gpus ?? []).some((held) => mayBeSameGpu(held, gpu, [stock.gpus, other.stock.gpus]));
}

function lowestGpus({ needs, stock }: Claim, holders: Claim[]): Gpu[] {
  if (needs.gpus === 0) return [];
  return stock.gpus.filter((gpu) => !holders.some((other) => hasGpu(other, gpu, stock))).slice(0, needs.gpus);
}

/** While nothing is wide, the site's slots alone say how many ordinary tasks run. */
function waitsForCores(claim: Claim, others: Claim[]): boolean {
  return !claim.hasSlots && [claim, ...others].some(({ needs }) => isWide(needs));
}

/** The share that a claim may take now, leaving to those before it what they are about to take. */
export function shareFor(claim: Claim, others: Claim[]): Share | undefined {
  const holders = holdersAmong(others);
  const queue = [...others.filter(({ share }) => !share), claim].sort(
    (a, b) => a.turn - b.turn || (a.id < b.id ? -1 : 1),
  );
  const mustCount = waitsForCores({ ...claim, hasSlots: false }, others);
  // A GPU's holder that waits for its children would never end if they stood behind a task that wants that GPU.
  const mayPassGpuQueue = holders.some(({ isWaiting, needs }) => isWaiting && needs.gpus > 0);
  // Whoever passes a task, by having slots, leaves it the GPUs that it waits for.
  const passed: Claim[] = [];
  let isBlocked = false;
  for (const next of queue) {
    const gpus = lowestGpus(next, [...holders, ...passed]);
    const hasGpus = gpus.length === next.needs.gpus;
    const hasCores = !isBlocked && coresInUse(holders) + next.needs.cores <= next.stock.cores;
    if (hasGpus && (hasCores || next.hasSlots || !mustCount)) {
      const share = { cores: lowestCores(next.needs.cores, holders), gpus };
      if (next === claim) return share;
      holders.push({ ...next, share });
    } else {
      if (next === claim) break;
      passed.push({ ...next, share: { cores: [], gpus: hasGpus ? gpus : next.stock.gpus } });
      if (hasGpus || !mayPassGpuQueue) isBlocked = true;
    }
  }
  return undefined;
}

/** Whether a share that was just taken clashes with any that others took at the same moment. */
export function clashes(claim: Claim, { cores, gpus }: Share, others: Claim[]): boolean {
  const holders = holdersAmong(others);
  if (gpus.some((gpu) => holders.some((other) => hasGpu(other, gpu, claim.stock)))) return true;
  if (!waitsForCores(claim, others)) return false;
  const mine = new Set(cores);
  return (
    coresInUse(holders) + claim.needs.cores > claim.stock.cores ||
    holders.some(({ share }) => share?.cores.some((core) => mine.has(core)))
  );
}
