// Demand from the pods that Kubernetes' scheduler has found no node for.
import { invalid } from "../../errors.js";
import { excerpt } from "../batch/commands.js";
import type { Demand, DemandSource, PendingJob } from "../model.js";
import type { Size } from "../planner/backlog.js";
import { isNotFound, type Kubectl, pathOf } from "./kubectl.js";
import { REQUEST } from "./labels.js";
import { type NewNode, newNodeOf, placementObstacle } from "./new-node.js";
import { type WaitingPod, waitingPodSchema } from "./objects.js";
import { PassedOver } from "./passed-over.js";
import { sizeOfPod } from "./quantities.js";
import type { PodDemandSettings } from "./settings.js";
import { idOf, readStorage, type Storage, volumeObstacle } from "./volumes.js";

const verdictOn = ({ status }: WaitingPod) =>
  status.conditions.find(({ type, status }) => type === "PodScheduled" && status === "False");

/** A pod that the scheduler has yet to try may well find a node. */
function isHeldUp(pod: WaitingPod): boolean {
  const isUnschedulable = verdictOn(pod)?.reason === "Unschedulable";
  return !pod.metadata.deletionTimestamp && (isUnschedulable || pod.spec.schedulingGates.length > 0);
}

function obstacleOf(
  pod: WaitingPod,
  storage: Storage,
  node: NewNode,
  isOwnJob: IsOwnJob,
): string | undefined {
  const { metadata, spec, status } = pod;
  const [gate] = spec.schedulingGates;
  const [resource] = sizeOfPod(spec).others;
  if (isOwnJob(metadata.labels[REQUEST] ?? "")) return "It is one of our own requests for a host.";
  if (gate) return `It waits for the scheduling gate ${gate.name}.`;
  if (status.nominatedNodeName) return `The scheduler is making room for it on ${status.nominatedNodeName}.`;
  if (resource) return `It needs ${resource}, which no host type has.`;
  if (spec.resourceClaims.length > 0) return "It needs a device by a resource claim, which no host type has.";
  if (verdictOn(pod)?.message?.includes("ReadWriteOncePod"))
    return "It waits for a volume that another pod has.";
  return volumeObstacle(pod, storage, node) ?? placementObstacle(pod, node);
}

function asJob(pod: WaitingPod): PendingJob {
  const { cores, gpus, memoryMiB } = sizeOfPod(pod.spec);
  const queuedAt = verdictOn(pod)?.lastTransitionTime ?? pod.metadata.creationTimestamp;
  return { id: idOf(pod), cores, gpus, memoryMiB, count: 1, spansHosts: false, queuedAt };
}

function whyPassedOver(pod: WaitingPod): string {
  return (
    `The scheduler has kept it off a borrowed node that was idle: "${excerpt(verdictOn(pod)?.message ?? "")}". ` +
    "Check the host type's size, reserved_cores, node_labels and node_taints against such a node."
  );
}

type IsOwnJob = (name: string) => boolean;

/** Reads which pods a new node would start. */
export class PodDemand implements DemandSource {
  readonly #kubectl: Kubectl;
  readonly #settings: PodDemandSettings;
  readonly #isOwnJob: IsOwnJob;
  readonly #passedOver = new PassedOver();
  #hasCheckedNamespace = false;

  constructor(kubectl: Kubectl, settings: PodDemandSettings, isOwnJob: IsOwnJob) {
    this.#kubectl = kubectl;
    this.#settings = settings;
    this.#isOwnJob = isOwnJob;
  }

  async read(signal: AbortSignal, idle: Size[] = []): Promise<Demand> {
    const { namespace, selector } = this.#settings;
    const filter = { labelSelector: selector, fieldSelector: "spec.nodeName=,status.phase=Pending" };
    const listed = await this.#kubectl.list(pathOf("pods", namespace), waitingPodSchema, filter, signal);
    if (listed.length === 0) await this.#checkNamespace(signal);
    const pods = listed.filter(isHeldUp);
    const storage = await readStorage(this.#kubectl, pods, namespace, signal);
    const node = newNodeOf(this.#settings);
    const jobs = new Map(pods.map((pod) => [pod.metadata.uid, asJob(pod)]));
    const passedOver = this.#passedOver.update(jobs, idle, Date.now() / 1000);
    const demand: Demand = { pending: [], ignored: [] };
    for (const pod of pods) {
      const job = jobs.get(pod.metadata.uid) as PendingJob;
      const reason =
        obstacleOf(pod, storage, node, this.#isOwnJob) ??
        (passedOver.has(pod.metadata.uid) && whyPassedOver(pod));
      if (reason) demand.ignored.push({ id: job.id, reason });
      else demand.pending.push(job);
    }
    return demand;
  }

  async close(): Promise<void> {}

  /** Kubernetes lists a misspelt namespace as an empty one. A logon that may not ask is given the benefit of the doubt. */
  async #checkNamespace(signal: AbortSignal): Promise<void> {
    const { namespace } = this.#settings;
    if (namespace === undefined || this.#hasCheckedNamespace) return;
    if (isNotFound(await this.#kubectl.attempt(["get", `--raw=/api/v1/namespaces/${namespace}`], signal)))
      throw invalid(`The cluster has no namespace ${namespace}. Check demand.namespace.`);
    this.#hasCheckedNamespace = true;
  }
}
