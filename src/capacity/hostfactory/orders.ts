// The hosts that the requestor has asked for, and has yet to be granted.
import { SoamError } from "../../errors.js";
import type { Config } from "../daemon/config.js";
import { MAX_HOSTS } from "../planner/policy.js";
import type { FleetHost } from "../planner/types.js";
import type { RequestorInput } from "./contract.js";
import { keyOf, type RequestorState } from "./requestor-state.js";
import { nearestType } from "./templates.js";

const total = (counts: Iterable<[string, number]>): number =>
  [...counts].reduce((sum, [, each]) => sum + each, 0);

function underWayIn(input: RequestorInput, { hostTypes }: Config): Map<string, number> {
  const underWay = new Map<string, number>();
  for (const request of [
    ...(input.demand_requests_inprogress ?? []),
    ...(input.demand_requests_pending ?? []),
  ]) {
    const { name } = nearestType(hostTypes, request);
    underWay.set(name, (underWay.get(name) ?? 0) + request.ninstances);
  }
  if (total(underWay) <= MAX_HOSTS) return underWay;
  throw new SoamError(
    "LIMIT_EXCEEDED",
    `The input has over ${MAX_HOSTS} hosts under way, which is the limit.`,
  );
}

/**
 * Strikes off the orders that HostFactory now shows. It does not say which answer a request came from, so they are matched
 * by number. Returns the types of which some hosts were never shown, or were dropped before they were granted.
 */
export function settleOrders(
  state: RequestorState,
  input: RequestorInput,
  config: Config,
  now: number,
): Set<string> {
  const { shown } = state;
  const underWay = underWayIn(input, config);
  const before = new Set(shown.granted);
  const granted = state.grants.map(keyOf);
  const arrived = granted.filter((key) => !before.has(key)).length + total(underWay) - total(shown.underWay);
  const awaited = state.ordered.slice(Math.max(0, arrived));
  const isLate = ({ at }: { at: number }): boolean => now - at >= config.unconfirmedSeconds;
  const dropped = shown.underWay.filter(([type, hosts]) => arrived < 0 && (underWay.get(type) ?? 0) < hosts);
  state.ordered = awaited.filter((order) => !isLate(order));
  state.shown = { granted, underWay: [...underWay] };
  return new Set([...awaited.filter(isLate).map(({ type }) => type), ...dropped.map(([type]) => type)]);
}

/** The hosts on order. They are `unconfirmed`, which the planner never releases: a requestor cannot cancel them. */
export function hostsToCome({ shown, ordered }: RequestorState): FleetHost[] {
  const underWay = shown.underWay.flatMap(([type, hosts]) => Array<string>(hosts).fill(type));
  return [...underWay, ...ordered.map(({ type }) => type)].map((type, index) => ({
    name: `request ${index}`,
    type,
    state: "unconfirmed",
    usedCores: 0,
  }));
}
