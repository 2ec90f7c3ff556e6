// Whether the scheduler's rules would let a pod onto a node that has just joined. Pure.
import type { NodeSelector, Requirement, WaitingPod } from "./objects.js";
import type { PodDemandSettings, Taint } from "./settings.js";

type Labels = ReadonlyMap<string, string>;

/** What every borrowed node has. */
export interface NewNode {
  labels: Labels;
  taints: Taint[];
}

const HOSTNAME = "kubernetes.io/hostname";
/** No node can have this name, so it equals none that a pod asks for. */
const NEW_NAME = "(new)";
const ADD_LABELS = "If borrowed nodes have that, say so in demand.node_labels.";

export function newNodeOf({ nodeLabels, nodeTaints = [] }: Partial<PodDemandSettings>): NewNode {
  const labels = { "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", ...nodeLabels };
  return { labels: new Map(Object.entries({ ...labels, [HOSTNAME]: NEW_NAME })), taints: nodeTaints };
}

function meets(labels: Labels, { key, operator, values }: Requirement): boolean {
  const value = labels.get(key);
  if (value === undefined) return operator === "NotIn" || operator === "DoesNotExist";
  if (operator === "In") return values.includes(value);
  if (operator === "NotIn") return !values.includes(value);
  const number = /^[+-]?\d+$/.test(value) ? Number(value) : Number.NaN;
  if (operator === "Gt") return number > Number(values[0]);
  if (operator === "Lt") return number < Number(values[0]);
  return operator === "Exists";
}

const asRequirements = (wanted: Record<string, string>): Requirement[] =>
  Object.entries(wanted).map(([key, value]) => ({ key, operator: "In", values: [value] }));

/** Any one term is enough, but an empty term selects nothing. */
export function isSelected({ labels }: NewNode, { nodeSelectorTerms }: NodeSelector): boolean {
  const fields = new Map([["metadata.name", NEW_NAME]]);
  return nodeSelectorTerms.some(
    ({ matchExpressions, matchFields }) =>
      matchExpressions.length + matchFields.length > 0 &&
      matchExpressions.every((each) => meets(labels, each)) &&
      matchFields.every((each) => meets(fields, each)),
  );
}

function tolerates({ spec }: WaitingPod, taint: Taint): boolean {
  return spec.tolerations.some(
    ({ key, operator, value = "", effect }) =>
      (!effect || effect === taint.effect) &&
      (!key || key === taint.key) &&
      (operator === "Exists" || value === taint.value),
  );
}

/** A new node has no pods. So only pods that keep each other company, over more than one node, can use it. */
function needsOtherPods({ metadata, spec }: WaitingPod, node: NewNode): boolean {
  const own = new Map(Object.entries(metadata.labels));
  const terms = spec.affinity.podAffinity?.requiredDuringSchedulingIgnoredDuringExecution ?? [];
  return terms.some(({ topologyKey, labelSelector }) => {
    if (topologyKey === HOSTNAME || !node.labels.has(topologyKey) || !labelSelector) return true;
    const { matchLabels, matchExpressions } = labelSelector;
    return ![...asRequirements(matchLabels), ...matchExpressions].every((each) => meets(own, each));
  });
}

/** Why the pod may not run on a new node, if so. */
export function placementObstacle(pod: WaitingPod, node: NewNode): string | undefined {
  const { nodeSelector, affinity, topologySpreadConstraints } = pod.spec;
  const lacking = asRequirements(nodeSelector).find((each) => !meets(node.labels, each));
  if (lacking) return `It needs a node with the label ${lacking.key}=${lacking.values[0]}. ${ADD_LABELS}`;
  const required = affinity.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
  if (required && !isSelected(node, required))
    return `Its node affinity asks for a certain name or label. ${ADD_LABELS}`;
  const taint = node.taints.find((each) => each.effect !== "PreferNoSchedule" && !tolerates(pod, each));
  if (taint) return `It does not tolerate the taint ${taint.key}, which borrowed nodes have.`;
  const spread = topologySpreadConstraints.find(
    ({ topologyKey, whenUnsatisfiable }) =>
      whenUnsatisfiable === "DoNotSchedule" && !node.labels.has(topologyKey),
  );
  if (spread) return `It is spread over nodes with the label ${spread.topologyKey}. ${ADD_LABELS}`;
  return needsOtherPods(pod, node)
    ? "It must run beside other pods, which a new node would not have."
    : undefined;
}
