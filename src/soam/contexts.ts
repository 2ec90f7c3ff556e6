import type { Message } from "./message.js";

export interface InterruptEvent {
  /** A suspended task will run again, as when its slot is reclaimed. A killed one will not. */
  readonly type: "killed" | "suspended";
  /** How long the task may go on, as Symphony gives it. On the local grid it is in milliseconds. */
  readonly gracePeriod: number;
}

/** May be kept for the life of the service. */
export interface ServiceContext {
  readonly serviceName: string;
  readonly applicationName: string;
  readonly consumerId: string;
  readonly deployDirectory: string;
  readonly logDirectory: string;
  /** Picks the profile's `Control` rule for the running handler's end. Each handler starts at 0. */
  setControlCode(code: number): void;
  getLastInterruptEvent(): InterruptEvent | undefined;
}

/** Its methods are valid inside any handler, from `onSessionEnter` until `onSessionLeave` ends. */
export interface SessionContext {
  readonly sessionId: string;
  /** Fills `message` from the latest common data, and returns it. */
  populateCommonData<M extends Message>(message: M): M;
  /** Frees Symphony's copy of it. */
  discardCommonData(): void;
}

/** Its methods are valid only until `onInvoke` ends. */
export interface TaskContext {
  readonly sessionId: string;
  readonly taskId: string;
  /** Fires when the grid wants the task to stop. Its reason is an `InterruptEvent`. */
  readonly signal: AbortSignal;
  /**
   * Whether the grid wants the task to stop. A synchronous loop can poll this, whereas `signal` cannot fire
   * during one.
   */
  readonly interrupted: boolean;
  /** Fills `message` and returns it. */
  populateTaskInput<M extends Message>(message: M): M;
  /** Frees Symphony's copy of the input. */
  discardInputMessage(): void;
  /** Serializes `message` at once. It is sent when `onInvoke` ends. */
  setTaskOutput(message: Message): void;
}

/** What the grid calls in a service. `ServiceContainer` says when. */
export interface ServiceHandlers {
  onCreateService(service: ServiceContext): void | Promise<void>;
  onSessionEnter(session: SessionContext): void | Promise<void>;
  onSessionUpdate(session: SessionContext): void | Promise<void>;
  onInvoke(task: TaskContext): void | Promise<void>;
  onSessionLeave(): void | Promise<void>;
  onDestroyService(): void | Promise<void>;
  onServiceInterrupt(service: ServiceContext): void | Promise<void>;
}
