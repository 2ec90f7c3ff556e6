// Whether a pod waits for a volume. The scheduler's message cannot tell: in an empty cluster it speaks only of nodes.
import { type Kubectl, pathOf } from "./kubectl.js";
import { isSelected, type NewNode } from "./new-node.js";
import {
  type Claim,
  claimSchema,
  type StorageClass,
  storageClassSchema,
  type Volume,
  volumeSchema,
  type WaitingPod,
} from "./objects.js";

export interface Storage {
  /** By NAMESPACE/NAME. */
  claims: Map<string, Claim>;
  volumes: Map<string, Volume>;
  classes: Map<string, StorageClass>;
}

function claimsOf({ metadata, spec }: WaitingPod): string[] {
  return spec.volumes.flatMap(({ name, persistentVolumeClaim, ephemeral }) =>
    ephemeral ? `${metadata.name}-${name}` : (persistentVolumeClaim?.claimName ?? []),
  );
}

export const idOf = ({ metadata }: Claim | Volume | StorageClass | WaitingPod): string =>
  metadata.namespace ? `${metadata.namespace}/${metadata.name}` : metadata.name;

const byId = <T extends Claim | Volume | StorageClass>(objects: T[]): Map<string, T> =>
  new Map(objects.map((each) => [idOf(each), each]));

/** Asks only for what these pods make it need. */
export async function readStorage(
  kubectl: Kubectl,
  pods: WaitingPod[],
  namespace: string | undefined,
  signal: AbortSignal,
): Promise<Storage> {
  const used = new Set(
    pods.flatMap((pod) => claimsOf(pod).map((name) => `${pod.metadata.namespace}/${name}`)),
  );
  const all =
    used.size > 0
      ? await kubectl.list(pathOf("persistentvolumeclaims", namespace), claimSchema, {}, signal)
      : [];
  const claims = all.filter((claim) => used.has(idOf(claim)));
  const volumes = claims.some(({ spec }) => spec.volumeName)
    ? await kubectl.list(pathOf("persistentvolumes"), volumeSchema, {}, signal)
    : [];
  const classes = claims.some(({ spec }) => !spec.volumeName && spec.storageClassName)
    ? await kubectl.list("/apis/storage.k8s.io/v1/storageclasses", storageClassSchema, {}, signal)
    : [];
  return { claims: byId(claims), volumes: byId(volumes), classes: byId(classes) };
}

/** Whether the class makes a volume once a pod has a node, and would for a new one. */
function provisionsFor(node: NewNode, storageClass: StorageClass | undefined): boolean {
  if (storageClass?.volumeBindingMode !== "WaitForFirstConsumer") return false;
  if (storageClass.provisioner === "kubernetes.io/no-provisioner") return false;
  const nodeSelectorTerms = storageClass.allowedTopologies.map(({ matchLabelExpressions }) => ({
    matchExpressions: matchLabelExpressions.map((each) => ({ ...each, operator: "In" })),
    matchFields: [],
  }));
  return nodeSelectorTerms.length === 0 || isSelected(node, { nodeSelectorTerms });
}

function faultOf(claim: Claim | undefined, storage: Storage, node: NewNode): string | undefined {
  if (!claim) return "does not exist";
  if (claim.metadata.deletionTimestamp) return "is being deleted";
  const { volumeName, storageClassName = "" } = claim.spec;
  if (!volumeName && provisionsFor(node, storage.classes.get(storageClassName))) return undefined;
  const volume = claim.status.phase === "Bound" ? storage.volumes.get(volumeName ?? "") : undefined;
  if (!volume) return "has no volume";
  const required = volume.spec.nodeAffinity?.required;
  return required && !isSelected(node, required) ? "has a volume that only other nodes reach" : undefined;
}

export function volumeObstacle(pod: WaitingPod, storage: Storage, node: NewNode): string | undefined {
  for (const name of claimsOf(pod)) {
    const fault = faultOf(storage.claims.get(`${pod.metadata.namespace}/${name}`), storage, node);
    if (fault) return `It waits for the volume claim ${name}, which ${fault}.`;
  }
  return undefined;
}
