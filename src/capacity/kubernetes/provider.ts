import { messageOf } from "../../errors.js";
import { describeFailure, operand } from "../batch/commands.js";
import { parseJson, shaped } from "../batch/reading.js";
import { type JobContext, placeholders } from "../batch/script/job-script.js";
import type { AnyProviderSettings } from "../batch/settings.js";
import { notSent } from "../batch/submissions.js";
import type { BatchJob, HostProvider, HostRequest, JobSubmission, RequestHandle } from "../model.js";
import { hostTypeSchema } from "../planner/policy.js";
import { endOf, isOverQuota, stateOfJob } from "./job-states.js";
import { Kubectl, pathOf } from "./kubectl.js";
import { DAEMON, HOST_TYPE, OWNER, ownerLabel, REQUEST } from "./labels.js";
import { jobManifest } from "./manifest.js";
import { eventSchema, type HostPod, hostPodSchema, type Job, jobSchema } from "./objects.js";
import { fillManifest, readManifestTemplate } from "./template.js";

interface Options {
  script: HostProvider["script"];
  namespace: string;
  /** What all our Jobs and their pods have. */
  labels: Record<string, string>;
}

/** The server turned the Job down, or was never reached. After any other failure, it may have been made. */
const NOT_MADE =
  /^Error from server \((Forbidden|Invalid|BadRequest|NotFound|TooManyRequests)\)|^The Job .* is invalid|denied (the )?request|must be logged in|connection to the server .* was refused|^error: context .* does not exist|context was not found|getting credentials/m;

/** Borrows each host as a Kubernetes Job with one pod. */
class JobProvider implements HostProvider {
  readonly script: HostProvider["script"];
  readonly place: string;
  readonly #kubectl: Kubectl;
  readonly #namespace: string;
  readonly #labels: Record<string, string>;
  readonly #jobs: string;

  constructor(kubectl: Kubectl, { script, namespace, labels }: Options) {
    this.script = script;
    this.place = `namespace ${namespace} of ${kubectl.place}`;
    this.#kubectl = kubectl;
    this.#namespace = namespace;
    this.#labels = labels;
    this.#jobs = pathOf("jobs", namespace, "/apis/batch/v1");
  }

  async submit(request: HostRequest, signal: AbortSignal): Promise<JobSubmission> {
    let isSent = false;
    try {
      const manifest = this.script(request);
      isSent = true;
      // The server would otherwise drop a misspelt field with only a warning.
      const finished = await this.#kubectl.create(`${this.#jobs}?fieldValidation=Strict`, manifest, signal);
      if (finished.status === 0) return { outcome: "accepted", jobId: request.name };
      const reason = describeFailure("kubectl", finished);
      if (!NOT_MADE.test(finished.stderr)) return { outcome: "unconfirmed", reason };
      return { outcome: "refused", reason, noCapacity: isOverQuota(finished.stderr) };
    } catch (error) {
      return isSent ? { outcome: "unconfirmed", reason: messageOf(error) } : notSent(messageOf(error));
    }
  }

  async inspect(requests: RequestHandle[], signal: AbortSignal): Promise<Map<string, BatchJob>> {
    if (requests.length === 0) return new Map();
    const filter = { labelSelector: `${OWNER}=${this.#labels[OWNER]}` };
    const listed = await this.#kubectl.list(this.#jobs, jobSchema, filter, signal);
    const jobs = new Map(listed.map((job) => [job.metadata.labels[REQUEST], job]));
    const pods = new Map(requests.map(({ name }): [string, HostPod[]] => [name, []]));
    for (const pod of await this.#kubectl.list(
      pathOf("pods", this.#namespace),
      hostPodSchema,
      filter,
      signal,
    ))
      pods.get(pod.metadata.labels[REQUEST] ?? "")?.push(pod);
    const lacksPod = requests.some(({ name }) => jobs.has(name) && pods.get(name)?.length === 0);
    const eventsOf = lacksPod ? await this.#failuresToCreate(signal) : () => [];
    return new Map(
      requests.map(({ name }) => {
        const job = jobs.get(name);
        return [name, stateOfJob(name, job, pods.get(name) ?? [], job ? eventsOf(job) : [])];
      }),
    );
  }

  /** By label, so that somebody else's Job of the same name is safe. */
  async cancel(jobId: string, signal: AbortSignal): Promise<void> {
    const ours = [`--namespace=${this.#namespace}`, `--selector=${REQUEST}=${operand(jobId)}`];
    await this.#kubectl.change(["delete", "jobs.batch,pods", ...ours, "--wait=false"], signal);
  }

  async findOwn(signal: AbortSignal): Promise<HostRequest[]> {
    const daemon = this.#labels[DAEMON];
    if (daemon === undefined) return [];
    const jobs = await this.#kubectl.list(
      this.#jobs,
      jobSchema,
      { labelSelector: `${DAEMON}=${daemon}` },
      signal,
    );
    return jobs
      .filter((job) => !endOf(job) && job.metadata.labels[REQUEST] === job.metadata.name)
      .map(({ metadata: { name, annotations } }) => ({
        name,
        type: shaped(hostTypeSchema, parseJson(annotations[HOST_TYPE] ?? "", "kubectl"), "kubectl"),
      }));
  }

  async #failuresToCreate(signal: AbortSignal): Promise<(job: Job) => string[]> {
    const filter = { fieldSelector: "reason=FailedCreate,involvedObject.kind=Job" };
    const events = await this.#kubectl.list(pathOf("events", this.#namespace), eventSchema, filter, signal);
    return ({ metadata }) =>
      events.flatMap(({ involvedObject, message = "" }) =>
        involvedObject.uid === metadata.uid ? message : [],
      );
  }
}

/** Reads the template, and contacts nothing. */
export async function createJobProvider(
  settings: AnyProviderSettings,
  context: JobContext,
): Promise<HostProvider> {
  const kubectl = await Kubectl.open(settings);
  const template = await readManifestTemplate(settings.template, context.folder, kubectl);
  const namespace = settings.namespace as string;
  const labels = {
    "app.kubernetes.io/managed-by": "soam-bridge",
    [OWNER]: ownerLabel(context.owner),
    ...(context.daemonId && { [DAEMON]: context.daemonId }),
  };
  const script = (request: HostRequest): Buffer => {
    const filled = fillManifest(template, placeholders(settings, context, request, new Date()));
    return Buffer.from(
      JSON.stringify(jobManifest(filled, request, { file: template.file, namespace, labels })),
    );
  };
  return new JobProvider(kubectl, { script, namespace, labels });
}
