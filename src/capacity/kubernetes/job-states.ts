// What a Job and its pod say of the host that they are to give. Pure.
import { excerpt } from "../batch/commands.js";
import type { BatchJob, StartFailure } from "../model.js";
import type { HostPod, Job } from "./objects.js";

/** The kubelet tries these again for ever, and the pod never fails. */
const CANNOT_START =
  /^(ErrImagePull|ImagePullBackOff|ErrImageNeverPull|InvalidImageName|ImageInspectError|RegistryUnavailable|SignatureValidationFailed|CreateContainer(Config)?Error)$/;
const REFUSED = /is forbidden|is invalid|denied the request|denied request/;
/** A quota that has just been made, and has not been counted yet. */
const PASSING = /status unknown for quota/;

export const isOverQuota = (message: string): boolean => message.includes("exceeded quota");

const hasFinished = ({ status }: HostPod): boolean =>
  status.phase === "Succeeded" || status.phase === "Failed";

export const endOf = (job: Job) =>
  job.status.conditions.find(({ type, status }) => status === "True" && /^(Complete|Failed)$/.test(type));

function describe({
  reason,
  message,
}: {
  reason?: string | undefined;
  message?: string | undefined;
}): string {
  return excerpt([reason, message].filter(Boolean).join(": "));
}

function containerStates({ status }: HostPod) {
  return [...status.initContainerStatuses, ...status.containerStatuses].map(({ state }) => state);
}

function whyFinished(pod: HostPod): string {
  const exit = containerStates(pod).find(({ terminated }) => terminated?.exitCode)?.terminated;
  const ofContainer = exit && describe({ reason: exit.reason, message: `exit code ${exit.exitCode}` });
  return describe(pod.status) || ofContainer || `its pod has ${pod.status.phase?.toLowerCase()}`;
}

function stateOfPod(jobId: string, pod: HostPod): BatchJob {
  const { metadata, spec, status } = pod;
  if (!spec.nodeName) {
    const verdict = status.conditions.find(({ type }) => type === "PodScheduled");
    return { state: "queued", jobId, waitsFor: verdict && describe(verdict) };
  }
  const stuck = containerStates(pod).find(({ waiting }) => CANNOT_START.test(waiting?.reason ?? ""))?.waiting;
  // The host is the pod. Its node is somebody else's, and has the same name only on the node's own network.
  const host = spec.hostNetwork ? spec.nodeName : (spec.hostname ?? metadata.name);
  return {
    state: "running",
    jobId,
    node: status.phase === "Pending" ? undefined : host,
    address: status.podIP,
    startedAt: status.startTime,
    failure: stuck && { reason: describe(stuck), noCapacity: false },
  };
}

/** A Job whose pod is refused does not fail. Its controller tries again for ever, and says so only in events. */
function refusalIn(events: string[]): StartFailure | undefined {
  const message = events.findLast((each) => REFUSED.test(each) && !PASSING.test(each));
  return message === undefined ? undefined : { reason: excerpt(message), noCapacity: isOverQuota(message) };
}

/** `events` are the Job's messages about pods that it could not create. */
export function stateOfJob(jobId: string, job: Job | undefined, pods: HostPod[], events: string[]): BatchJob {
  // A pod outlives its Job by its grace period, and holds its place until then.
  const live = pods.find((pod) => !hasFinished(pod));
  if (live) return stateOfPod(jobId, live);
  const [pod] = pods;
  if (pod) return { state: "ended", jobId, failed: pod.status.phase === "Failed", reason: whyFinished(pod) };
  if (!job) return { state: "absent" };
  const end = endOf(job);
  if (end) return { state: "ended", jobId, failed: end.type === "Failed", reason: describe(end) || end.type };
  return { state: "queued", jobId, failure: refusalIn(events) };
}
