import { inspect } from "node:util";
import { SoamError } from "../errors.js";
import { deferred } from "../support/waits.js";
import { EventKind, failureText, Outcome, type ShimEvent, Source } from "./abi.js";
import { populate } from "./deserialize.js";
import { FailureException, FatalException } from "./exceptions.js";
import { Hub } from "./hub.js";
import type { Message } from "./message.js";
import { serialize } from "./serialize.js";

export interface ServiceContext {
  readonly serviceName: string;
  readonly applicationName: string;
  readonly consumerId: string;
  readonly deployDirectory: string;
  readonly logDirectory: string;
}

export interface SessionContext {
  readonly sessionId: string;
  /** Fills `message` and returns it. Valid only until `onSessionEnter` ends. */
  populateCommonData<M extends Message>(message: M): M;
}

/** Its methods are valid only until `onInvoke` ends. */
export interface TaskContext {
  readonly sessionId: string;
  readonly taskId: string;
  /** Fires when the grid wants the task to stop. The instance is killed if it takes too long. */
  readonly signal: AbortSignal;
  /** Fills `message` and returns it. */
  populateTaskInput<M extends Message>(message: M): M;
  /** Serializes `message` at once. It is sent when `onInvoke` ends. */
  setTaskOutput(message: Message): void;
}

/** A Symphony service. Handlers may be async, and run one at a time. */
export abstract class ServiceContainer {
  onCreateService(_service: ServiceContext): void | Promise<void> {}

  /** Called only for a session that has common data. */
  onSessionEnter(_session: SessionContext): void | Promise<void> {}

  abstract onInvoke(task: TaskContext): void | Promise<void>;

  /** Called only for a session that has common data. */
  onSessionLeave(): void | Promise<void> {}

  onDestroyService(): void | Promise<void> {}

  /** Serves until the grid ends this instance. Clean up in `onDestroyService`: later code may never run. */
  async run(): Promise<void> {
    await new Dispatcher(await Hub.shared(), this).run();
  }
}

class Dispatcher {
  readonly #hub: Hub;
  readonly #container: ServiceContainer;
  /** The event whose handler is running. */
  #current: ShimEvent | undefined;
  #interruption: AbortController | undefined;

  constructor(hub: Hub, container: ServiceContainer) {
    this.#hub = hub;
    this.#container = container;
  }

  async run(): Promise<void> {
    const id = this.#hub.newId();
    this.#hub.check(this.#hub.native.serviceRun(id), "SERVICE_FAILED", "Cannot run the service");
    const ended = deferred<ShimEvent>();
    this.#hub.hold(this);
    this.#hub.listen(id, (event) => {
      if (event.kind === EventKind.completed || event.kind === EventKind.failed) ended.resolve(event);
      else if (event.kind === EventKind.interrupt) this.#interruption?.abort();
      else void this.#handle(event);
    });
    const last = await ended.promise;
    this.#hub.release(this);
    if (last.kind === EventKind.completed) return;
    const next = "A service must be started by the grid, from the startCmd of an application profile.";
    throw new SoamError("SERVICE_FAILED", `Cannot run the service: ${failureText(last)} ${next}`);
  }

  async #handle(event: ShimEvent): Promise<void> {
    this.#current = event;
    let reply: [outcome: number, text: string, code: number] = [Outcome.return, "", 0];
    try {
      await this.#call(event);
    } catch (error) {
      reply = replyFor(error);
    }
    this.#current = undefined;
    this.#interruption = undefined;
    this.#hub.native.serviceReturn(...reply);
  }

  #call(event: ShimEvent): void | Promise<void> {
    const text = (index: number): string => event.texts[index] ?? "";
    switch (event.kind) {
      case EventKind.createService:
        return this.#container.onCreateService({
          serviceName: text(0),
          applicationName: text(1),
          consumerId: text(2),
          deployDirectory: text(3),
          logDirectory: text(4),
        });
      case EventKind.sessionEnter:
        return this.#container.onSessionEnter({
          sessionId: text(0),
          populateCommonData: (message) => populate(this.#during(event), Source.commonData, message),
        });
      case EventKind.invoke:
        this.#interruption = new AbortController();
        return this.#container.onInvoke({
          sessionId: text(0),
          taskId: text(1),
          signal: this.#interruption.signal,
          populateTaskInput: (message) => populate(this.#during(event), Source.taskInput, message),
          setTaskOutput: (message) => {
            const hub = this.#during(event);
            const { type, bytes } = serialize(message);
            hub.check(
              hub.native.serviceSetOutput(type, bytes, bytes.length),
              "BAD_MESSAGE",
              "Cannot set the output",
            );
          },
        });
      case EventKind.sessionLeave:
        return this.#container.onSessionLeave();
      default:
        return this.#container.onDestroyService();
    }
  }

  /** Stops a context that was kept from reaching a later task's messages. */
  #during(event: ShimEvent): Hub {
    if (this.#current === event) return this.#hub;
    throw new SoamError("CLOSED", "This context's handler has ended. Await your work inside the handler.");
  }
}

function replyFor(error: unknown): [outcome: number, text: string, code: number] {
  const deliberate = error instanceof FatalException || error instanceof FailureException;
  // Symphony carries only text, so an unexpected error travels with its stack.
  const text = deliberate ? String(error.message) : inspect(error);
  const outcome = error instanceof FatalException ? Outcome.fatal : Outcome.failure;
  return [outcome, text.replaceAll("\0", "\\0"), deliberate ? Number(error.errorCode) | 0 : 0];
}
