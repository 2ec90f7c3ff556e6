// The one setting of a resource plan that the local grid follows: whether instances are spread over hosts.
import { DEFAULT_COMPUTE_GROUP, type Profile, type Service } from "../profile/model.js";
import { parseXml } from "../profile/parse.js";
import { ServicePool } from "./pool.js";
import type { GridHost } from "./slots.js";

const SPREAD = "EqualFreeSlot";

export function spreadsInstances(xml: string): boolean {
  const tree = parseXml(xml, "resource plan")
    .root.all()
    .find(({ name, text }) => name === "ResourceGroupName" && text === DEFAULT_COMPUTE_GROUP)?.parent;
  if (!tree) throw new Error(`The resource plan has no ResourceGroupName of ${DEFAULT_COMPUTE_GROUP}.`);
  const policy = tree.all().find((element) => element.get("ParameterName") === "DistributeBy")?.text ?? "";
  if (policy && policy !== SPREAD)
    throw new Error(`The local grid cannot distribute by ${policy}. Give ${SPREAD}, or leave it empty.`);
  return policy === SPREAD;
}

/** A pool that, while the plan spreads instances, starts each on a host with the most free slots. */
export class PlannedPool extends ServicePool {
  readonly #spreadOver: () => GridHost[] | undefined;

  constructor(profile: Profile, service: Service, spreadOver: () => GridHost[] | undefined) {
    super(profile, service);
    this.#spreadOver = spreadOver;
  }

  override mayStartOn(host: string): boolean {
    if (!super.mayStartOn(host)) return false;
    const usable = this.#spreadOver()?.filter(({ name, closed }) => !closed && super.mayStartOn(name));
    const own = usable?.find(({ name }) => name === host);
    const free = ({ slots, instances }: GridHost): number => Math.max(0, slots - instances.size);
    return !usable || !own || usable.every((other) => free(other) <= free(own));
  }
}
