// The one setting of a resource plan that the local grid follows: whether instances are spread over hosts.
import { DEFAULT_COMPUTE_GROUP } from "../profile/model.js";
import { parseXml } from "../profile/parse.js";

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
