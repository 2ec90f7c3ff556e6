import { randomBytes } from "node:crypto";
import { messageOf } from "../../errors.js";
import type { Log } from "../../support/log.js";
import { enter } from "../fleet/states.js";
import type { BatchJob, HostProvider, HostType, JobSubmission, StartFailure } from "../model.js";
import { recordEvent } from "../planner/history.js";
import type { Policy } from "../planner/policy.js";
import type { TypeEvent } from "../planner/types.js";
import type { SavedRequests, TrackedRequest } from "./state.js";
import type { StateStore } from "./store.js";

export interface RequestSettings {
  /** Begins each request's name. */
  name: string;
  policy: Policy;
  /** How long the batch system must know nothing of an unconfirmed request, before that stops counting. */
  unconfirmedSeconds: number;
  provider: HostProvider;
  store: StateStore<SavedRequests>;
  log: Log;
  now(): number;
}

/** A request that has been forgotten, since it was refused or its job has ended. */
export interface EndedRequest {
  request: TrackedRequest;
  reason: string;
}

const MAX_SENDING = 4;
const LOST_SECONDS = 24 * 3600;
const MAX_LOST = 1000;

export function isRequestName(owner: string, name: string): boolean {
  return name.startsWith(`${owner}-`) && /^[\da-f]{10}$/.test(name.slice(owner.length + 1));
}

function asLost({ name, type, jobId }: TrackedRequest, since: number): TrackedRequest {
  return { name, type, jobId, state: "lost", since };
}

/** Submits a batch job for each request for a host, and follows the job until it has gone. */
export class Requests {
  onEnd: (ending: EndedRequest) => void = () => {};
  /** Whether any submission has been refused or left in doubt, or could not be saved. */
  hasFailedToSubmit = false;
  readonly #settings: RequestSettings;
  readonly #saved: SavedRequests;
  readonly #sending = new Map<TrackedRequest, Promise<void>>();
  readonly #waitsFor = new WeakMap<TrackedRequest, string>();
  #hasAdopted = false;

  constructor(settings: RequestSettings) {
    this.#settings = settings;
    this.#saved = settings.store.state;
  }

  /** The requests that count toward the maximum, oldest first. */
  get live(): TrackedRequest[] {
    return this.#saved.requests.filter(({ state }) => state !== "lost");
  }

  /** Adds planned requests. They count from now on, and `send` submits them. */
  add({ name, cores, gpus, memoryMiB, walltimeSeconds }: HostType, count: number): TrackedRequest[] {
    return Array.from({ length: count }, () => {
      const request: TrackedRequest = {
        name: `${this.#settings.name}-${randomBytes(5).toString("hex")}`,
        type: { name, cores, gpus, memoryMiB, walltimeSeconds },
        state: "planned",
        since: this.#settings.now(),
      };
      this.#saved.requests.push(request);
      return request;
    });
  }

  /** Submits those that are planned, a few at a time, and does not wait for them. */
  send(signal: AbortSignal): void {
    while (this.#sending.size < MAX_SENDING && !signal.aborted) {
      const request = this.#saved.requests.find(({ state }) => state === "planned");
      if (!request) return;
      const sending = this.#submit(request, signal)
        .catch((error: unknown) => {
          this.hasFailedToSubmit = true;
          this.say("error", request, messageOf(error));
        })
        .then(() => {
          this.#sending.delete(request);
          this.send(signal);
        });
      this.#sending.set(request, sending);
    }
  }

  /** Resolves once no submission is under way. */
  async sent(): Promise<void> {
    while (this.#sending.size > 0) await Promise.all(this.#sending.values());
  }

  dropPlanned(): void {
    this.#saved.requests = this.#saved.requests.filter(({ state }) => state !== "planned");
  }

  /** Brings every request up to date with its job. If the query fails, it rejects and changes nothing. */
  async inspect(signal: AbortSignal): Promise<void> {
    if (!this.#hasAdopted) await this.#adopt(signal);
    // An answer that was given before a submission ended would say that its job is absent.
    const asked = this.#saved.requests.filter((each) => each.state !== "planned" && !this.#sending.has(each));
    if (asked.length === 0) return;
    const handles = asked.map(({ name, jobId, ticket }) => ({ name, jobId, ticket }));
    const jobs = await this.#settings.provider.inspect(handles, signal);
    for (const request of asked) {
      const job = jobs.get(request.name);
      if (job) this.#follow(request, job);
    }
    const lost = this.#saved.requests.filter(({ state }) => state === "lost");
    for (const request of lost.slice(0, -MAX_LOST)) this.#forget(request);
  }

  /** Cancels the job. The request stays until `inspect` sees the job gone, and callers repeat this until then. */
  async cancel({ jobId }: TrackedRequest, signal: AbortSignal): Promise<void> {
    if (jobId !== undefined) await this.#settings.provider.cancel(jobId, signal);
  }

  enter(request: TrackedRequest, state: TrackedRequest["state"]): void {
    enter(request, state, this.#settings.now());
  }

  record({ type }: TrackedRequest, outcome: TypeEvent["outcome"], reason?: string): void {
    const { policy, now } = this.#settings;
    const event = { type: type.name, outcome, at: now(), ...(reason && { reason }) };
    this.#saved.history = recordEvent(this.#saved.history, event, policy);
  }

  say(level: keyof Log, { name, jobId, host }: TrackedRequest, text: string): void {
    this.#settings.log[level]({ request: name, job: jobId, host }, text);
  }

  /** Takes up the jobs that are marked as ours, and that the state does not list. */
  async #adopt(signal: AbortSignal): Promise<void> {
    const { provider, now, name: owner } = this.#settings;
    const found = (await provider.findOwn?.(signal)) ?? [];
    const known = new Set(this.#saved.requests.map(({ name }) => name));
    // A job with any other name could pass for a host that is not ours.
    for (const { name, type } of found.filter((each) => isRequestName(owner, each.name)))
      if (!known.has(name)) this.#saved.requests.push({ name, type, state: "unconfirmed", since: now() });
    this.#hasAdopted = true;
  }

  #recordFailure(request: TrackedRequest, { reason, noCapacity }: StartFailure): void {
    this.record(request, noCapacity ? "no-capacity" : "failed-start", reason);
  }

  async #submit(request: TrackedRequest, signal: AbortSignal): Promise<void> {
    const { provider, store } = this.#settings;
    this.enter(request, "unconfirmed");
    try {
      store.save();
    } catch (error) {
      this.#forget(request);
      throw error;
    }
    this.#settle(request, await provider.submit({ name: request.name, type: request.type }, signal));
    store.save();
  }

  #settle(request: TrackedRequest, submission: JobSubmission): void {
    const { name, type } = request;
    this.hasFailedToSubmit ||= submission.outcome !== "accepted";
    if (submission.outcome === "accepted") {
      request.jobId = submission.jobId;
      this.enter(request, "requested");
      this.say("info", request, `Submitted ${name}, of type ${type.name}, as job ${request.jobId}.`);
    } else if (submission.outcome === "refused") {
      this.#recordFailure(request, submission);
      this.say("warn", request, `${name}, of type ${type.name}, was refused: ${submission.reason}`);
      this.#end(request, submission.reason);
    } else {
      request.ticket = submission.ticket;
      const doubt = `${name} may or may not have been submitted. It counts as a host, and is not sent again`;
      this.say("warn", request, `${doubt}: ${submission.reason}`);
    }
  }

  #follow(request: TrackedRequest, job: BatchJob): void {
    if (job.state === "absent") this.#onAbsent(request);
    else if (job.state === "ended") this.#onEnded(request, job.reason);
    else {
      request.absentSince = undefined;
      if (job.state === "unconfirmed") return;
      this.#onAlive(request, job);
      if (job.failure) this.#onStuck(request, job.failure);
      else if (job.state === "queued" && job.waitsFor) this.#onWaiting(request, job.waitsFor);
    }
  }

  #onStuck(request: TrackedRequest, failure: StartFailure): void {
    if (request.leaving || (request.state !== "requested" && request.state !== "starting")) return;
    this.#recordFailure(request, failure);
    request.leaving = `It cannot start: ${failure.reason}`;
    this.say(
      "warn",
      request,
      `${request.name}, of type ${request.type.name}, cannot start: ${failure.reason}`,
    );
  }

  #onWaiting(request: TrackedRequest, reason: string): void {
    const gist = reason.replace(/\d+/g, "");
    if (this.#waitsFor.get(request) !== gist) this.say("info", request, `${request.name} waits. ${reason}`);
    this.#waitsFor.set(request, gist);
  }

  #onAlive(request: TrackedRequest, job: BatchJob & { state: "queued" | "running" }): void {
    const isNews = request.state === "unconfirmed" || request.state === "lost";
    if (request.state === "lost") request.leaving = "Its job appeared after it had been given up.";
    request.jobId = job.jobId;
    if (isNews) this.say("info", request, `Found ${request.name} as job ${job.jobId}.`);
    if (request.state === "ending") {
      if (job.state === "queued" || request.startedAt !== undefined) return;
      // Its host may have joined and taken work, so it is drained like any other.
      request.leaving ??= "Its job started before it could be cancelled.";
      this.enter(request, "requested");
    }
    if (job.state === "queued") {
      // It may have been running, and have been put back in the queue.
      Object.assign(request, { node: undefined, startedAt: undefined, host: undefined });
      this.enter(request, "requested");
    } else if (isNews || request.state === "requested" || (job.node ?? request.node) !== request.node) {
      const startedAt = job.startedAt ?? this.#settings.now();
      Object.assign(request, { node: job.node, address: job.address, startedAt, host: undefined });
      this.enter(request, "starting");
      this.say("info", request, `${request.name} is starting${job.node ? ` on ${job.node}` : ""}.`);
    }
  }

  #onAbsent(request: TrackedRequest): void {
    const { now, unconfirmedSeconds } = this.#settings;
    if (request.state === "lost") {
      if (now() - request.since >= LOST_SECONDS) this.#forget(request);
    } else if (request.state === "unconfirmed") {
      request.absentSince ??= now();
      if (now() - request.absentSince < unconfirmedSeconds) return;
      this.record(request, "failed-start");
      this.enter(request, "lost");
      const text = `No job has appeared for ${request.name} in ${unconfirmedSeconds} s, so it no longer counts.`;
      this.say("warn", request, text);
      this.onEnd({ request, reason: text });
    } else {
      const wasCancelled = request.state === "ending";
      this.#onEnded(request, "the batch system no longer lists it");
      // The answer may be wrong, as when it is asked as another user or of another cluster.
      if (!wasCancelled) this.#saved.requests.push(asLost(request, now()));
    }
  }

  #onEnded(request: TrackedRequest, reason: string): void {
    const { name, state, host } = request;
    if (state === "lost") this.say("debug", request, `The job of ${name} has ended (${reason}).`);
    else if (state === "ending") this.say("info", request, `Released ${name}: its job has gone.`);
    else if (host && request.leaving)
      this.say("info", request, `Released ${name}: its job has ended (${reason}).`);
    else if (host) this.say("warn", request, `The job of ${name} has ended by itself (${reason}).`);
    else {
      this.record(request, "failed-start", reason);
      this.say(
        "warn",
        request,
        `The job of ${name} ended before its host joined (${reason}). See the job's output.`,
      );
    }
    this.#end(request, reason);
  }

  #end(request: TrackedRequest, reason: string): void {
    this.#forget(request);
    this.onEnd({ request, reason });
  }

  #forget(request: TrackedRequest): void {
    this.#saved.requests = this.#saved.requests.filter((each) => each !== request);
  }
}
