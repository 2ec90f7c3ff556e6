import type { FetchResult } from "../dispatch/core/stimuli.js";
import type { Result, Task } from "../dispatch/core/task.js";
import type { FetchOptions, Store } from "../dispatch/dispatcher.js";
import { hasCode, SoamError } from "../errors.js";
import { NO_USAGE, type Printed, type ScalerCall } from "../protocol/envelope.js";
import { pickledDeath, pickledError } from "../protocol/pickle-format.js";
import type { Task as ScalerTask } from "../scaler/messages.js";
import type { ObjectStore } from "../scaler/object-store.js";
import type { WorkerGroup } from "../scaler/worker-group.js";
import type { Log } from "../support/log.js";
import type { CodeSource } from "./client-code.js";
import { InputFetcher } from "./input-fetcher.js";
import { REPEATED_STREAM, type RepeatedStreams } from "./repeated-streams.js";

/** The bridge's links to Scaler, from joining until leaving. */
export interface ScalerLinks {
  scheduler: WorkerGroup;
  objects: ObjectStore;
  /** For clients made inside tasks. */
  addresses: Pick<ScalerCall, "scheduler" | "storage" | "onlyFrom">;
}

export interface StoreSettings {
  /** Whether an interpreter loads each argument once, and not only each function. */
  shareInputs: boolean;
  /** The threads of a task whose needs are fewer. */
  leastThreads: number;
  preloads: string[] | undefined;
  code: CodeSource | undefined;
  repeatedStreams: RepeatedStreams;
  log: Log;
}

/** Turns Scaler's tasks into work for the runner, and their results into Scaler's objects and answers. */
export class ScalerStore implements Store<ScalerTask> {
  readonly inputs: InputFetcher;
  readonly #links: ScalerLinks;
  readonly #settings: StoreSettings;
  /** The message that announces a stored result, which must go just ahead of the task's answer. */
  readonly #announcements = new WeakMap<ScalerTask, Buffer>();

  constructor(links: ScalerLinks, settings: StoreSettings) {
    this.inputs = new InputFetcher(links.objects);
    this.#links = links;
    this.#settings = settings;
  }

  async fetch(task: Task<ScalerTask>, options: FetchOptions): Promise<FetchResult | undefined> {
    const { objects, addresses } = this.#links;
    const { shareInputs, preloads, repeatedStreams } = this.#settings;
    const { source, functionId, argumentIds, priority, streamOutput } = task.job;
    try {
      const code = this.#settings.code && (await this.#settings.code.inputFor(task.owner));
      const fetched = await this.inputs.fetch(
        [objects.serializerIdOf(source), functionId, ...argumentIds],
        options,
      );
      if (fetched?.status !== "fetched") return fetched;
      const { inputs, bytes } = fetched;
      const sharedIds = inputs.slice(1, shareInputs ? undefined : 2).map(({ id }) => id as string);
      const isRepeated = repeatedStreams.isRepeated(sharedIds[0] as string, task.id);
      const cores = Math.max(task.needs.cores, this.#settings.leastThreads);
      const scaler = {
        priority,
        streamOutput,
        cores,
        client: task.owner,
        sharedIds,
        isRepeated,
        preloads,
        ...addresses,
      };
      return {
        status: "fetched",
        bytes,
        work: { settings: { kind: "scaler", scaler }, calls: [inputs], code },
      };
    } catch (error) {
      if (!(error instanceof SoamError)) throw error;
      return hasCode(error, "CONNECT_FAILED", "ABORTED") ? undefined : { status: "failed", error };
    }
  }

  async put(
    task: Task<ScalerTask>,
    result: Result,
    isWanted: () => boolean,
  ): ReturnType<Store<ScalerTask>["put"]> {
    const { scheduler, objects } = this.#links;
    this.#warnOfRepeatedStream(task, result);
    try {
      const { objectId, created, isDurable } = await objects.put(
        task.job.source,
        result.storedAs ?? pickleOf(result),
      );
      // The scheduler frees only objects that it has been told of.
      if (isWanted()) this.#announcements.set(task.job, created);
      else scheduler.send(created);
      return { id: objectId.toString("hex"), isDurable };
    } catch (error) {
      if (hasCode(error, "CONNECT_FAILED")) return undefined;
      throw error;
    }
  }

  /** Whether the scheduler has too much output yet to pass on. */
  get isBehind(): boolean {
    return this.#links.scheduler.isCongested;
  }

  output({ job }: Task<ScalerTask>, printed: Printed): void {
    this.#links.scheduler.sendOutput(job.id, printed);
  }

  /** Call it once the result has been put. */
  answer({ job }: Task<ScalerTask>, { ok, ran, storedAs }: Result): void {
    const { usage = { ...NO_USAGE, runMs: ran?.runMs ?? 0 }, printed = [] } = ran?.results[0] ?? {};
    const objectId = Buffer.from(storedAs as string, "hex");
    const announcement = this.#announcements.get(job) as Buffer;
    this.#links.scheduler.answer({ taskId: job.id, ok, objectId, usage, printed }, announcement);
  }

  #warnOfRepeatedStream({ id, owner }: Task<ScalerTask>, { ran }: Result): void {
    const { repeatedStreams, log } = this.#settings;
    const call = ran?.results[0];
    if (!call?.generator || !repeatedStreams.isFirstRepeat(owner, call.generator, id)) return;
    log.warn({ client: owner }, REPEATED_STREAM);
    call.printed = [...(call.printed ?? []), ["stderr", `soam-bridge: ${REPEATED_STREAM}\n`]];
  }
}

function pickleOf({ ran, error }: Result): Buffer {
  if (error) return error.code === "TASK_FAILED" ? pickledDeath(error.message) : pickledError(error.message);
  const [{ fault, death, output }] = ran.results;
  if (!fault) return output;
  if (death) return pickledDeath(`On ${ran.host}, ${fault.message}`);
  return pickledError(
    `On ${ran.host}: ${fault.message}`,
    fault.code === "TIMEOUT" ? "TimeoutError" : "RuntimeError",
  );
}
