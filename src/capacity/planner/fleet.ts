// The hosts and host types of one round, with the sizes that are left for work.
import type { Size, Supply } from "./backlog.js";
import { barredTypes } from "./history.js";
import type { OfferedType } from "./policy.js";
import type { FleetHost, PlannerInput } from "./types.js";

export interface Offer extends Supply {
  type: OfferedType;
  /** Why it may not be launched now. */
  barred: string | undefined;
}

export interface SizedHost extends FleetHost {
  size: Size;
  busy: boolean;
  /** Absent for a static host, and for one whose type is no longer listed. */
  offer: Offer | undefined;
}

export interface Fleet {
  offers: Offer[];
  statics: SizedHost[];
  ours: SizedHost[];
}

export function usable(
  { cores = 0, gpus = 0, memoryMiB }: Pick<FleetHost, keyof Size>,
  reserved: number,
): Size {
  return { cores: Math.max(0, cores - reserved), gpus, memoryMiB: memoryMiB ?? Number.POSITIVE_INFINITY };
}

function staticSize(host: FleetHost, type: OfferedType | undefined, reserved: number): Size {
  const { cores = type?.cores ?? 0, gpus = type?.gpus, memoryMiB = type?.memoryMiB } = host;
  // The site chose to run work on it, so the reserve does not take all that it has.
  return usable({ cores, gpus, memoryMiB }, cores > reserved ? reserved : 0);
}

export function surveyFleet({ hostTypes, hosts, policy, history = [], now }: PlannerInput): Fleet {
  const barred = barredTypes(history, policy, now);
  const offers = hostTypes.map((type) => ({
    type,
    size: usable(type, policy.reservedCores),
    left: type.maxHosts ?? Number.POSITIVE_INFINITY,
    barred: barred.get(type.name),
  }));
  const byName = new Map(offers.map((offer) => [offer.type.name, offer]));
  const fleet: Fleet = { offers, statics: [], ours: [] };
  for (const host of hosts) {
    const offer = byName.get(host.type ?? "");
    const busy = host.usedCores > 0 || (host.usedGpus ?? 0) > 0;
    if (host.static) {
      const size = staticSize(host, offer?.type, policy.reservedCores);
      fleet.statics.push({ ...host, size, busy, offer: undefined });
    } else {
      fleet.ours.push({ ...host, size: offer?.size ?? usable(host, policy.reservedCores), busy, offer });
      if (offer) offer.left--;
    }
  }
  return fleet;
}

/** The types that may be launched now, as copies that the caller may use up. */
export function openOffers({ offers }: Fleet): Offer[] {
  return offers
    .filter(({ barred, left, size }) => !barred && left > 0 && size.cores > 0)
    .map((offer) => ({ ...offer }));
}
