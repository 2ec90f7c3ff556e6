import { LRUCache } from "lru-cache";
import { messageOf } from "../errors.js";
import { FailureException } from "../soam/exceptions.js";
import { BytesMessage } from "../soam/message.js";
import { ServiceContainer, type TaskContext } from "../soam/service.js";
import {
  type Answer,
  type CallRef,
  INPUT_CACHE_BYTES,
  type InputRef,
  type Request,
  seal,
  unseal,
} from "./envelope.js";
import { type Executed, type ExecutorSettings, PythonExecutor } from "./executor.js";

export interface RunnerSettings {
  host: string;
  instance: string;
  /** The kinds of call that may run. */
  allow: string[];
  executor: ExecutorSettings;
}

interface Outgoing {
  answer: Answer;
  blobs?: Buffer[];
}

/** The service on compute hosts. It opens envelopes and hands the calls in them to an executor. */
export class Runner extends ServiceContainer {
  readonly #settings: RunnerSettings;
  readonly #cache = new LRUCache<string, Buffer>({
    max: 10_000,
    maxSize: INPUT_CACHE_BYTES,
    sizeCalculation: (bytes) => bytes.length || 1,
  });
  #executor: PythonExecutor | undefined;

  constructor(settings: RunnerSettings) {
    super();
    this.#settings = settings;
  }

  override async onInvoke(task: TaskContext): Promise<void> {
    const started = performance.now();
    task.signal.addEventListener("abort", () => void this.#executor?.stop());
    const { answer, blobs } = await this.#answer(task);
    const { host, instance } = this.#settings;
    const reply = { ...answer, host, instance, runMs: performance.now() - started };
    task.setTaskOutput(new BytesMessage(seal(reply, blobs)));
  }

  override async onDestroyService(): Promise<void> {
    await this.#executor?.stop();
  }

  async #answer(task: TaskContext): Promise<Outgoing> {
    try {
      const { body, blobs } = unseal<Request>(task.populateTaskInput(new BytesMessage()).payload);
      if (body.op === "run") return await this.#run(task, body.calls, blobs);
      const versions = { node: process.versions.node, ...(await this.#liveExecutor().ready) };
      return { answer: { status: "ready", versions } };
    } catch (error) {
      if (error instanceof FailureException) throw error;
      return { answer: { status: "refused", reason: messageOf(error) } };
    }
  }

  async #run(task: TaskContext, calls: CallRef[], blobs: Buffer[]): Promise<Outgoing> {
    const { allow, host } = this.#settings;
    const forbidden = calls.find(({ kind }) => !allow.includes(kind));
    if (forbidden) {
      throw new Error(
        `This application does not allow "${forbidden.kind}" calls. It allows: ${allow.join(", ")}.`,
      );
    }

    const missing = new Set<string>();
    const fresh = new Map<string, Buffer>();
    const resolve = ({ id, blob }: InputRef): Buffer | undefined => {
      const key = `${task.sessionId}/${id}`;
      const bytes = blob === undefined ? this.#cache.get(key) : blobs[blob];
      if (!bytes && id === undefined) throw new Error("The envelope is damaged: an input has no content.");
      if (!bytes) missing.add(id as string);
      else if (id !== undefined && blob !== undefined) fresh.set(key, bytes);
      return bytes;
    };
    const inputs = calls.map((call) => call.inputs.map(resolve));
    // After all look-ups, so that none of this envelope's inputs evicts another. The copy frees the envelope.
    for (const [key, bytes] of fresh) this.#cache.set(key, Buffer.from(bytes));
    if (missing.size > 0) return { answer: { status: "missing", ids: [...missing] } };

    const executed: Executed[] = [];
    try {
      for (const each of inputs) executed.push(await this.#liveExecutor().run(each as Buffer[]));
    } catch (cause) {
      // The fault may be this host's, so let the grid run the task again.
      throw new FailureException(`On ${host}, ${messageOf(cause)}`, 0, { cause });
    }
    return {
      answer: { status: "ran", results: executed.map(({ ok, usage }) => ({ ok, usage })) },
      blobs: executed.map(({ output }) => output),
    };
  }

  #liveExecutor(): PythonExecutor {
    if (!this.#executor?.alive) this.#executor = new PythonExecutor(this.#settings.executor);
    return this.#executor;
  }
}
