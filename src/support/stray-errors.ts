import { AsyncLocalStorage } from "node:async_hooks";
import { syncBuiltinESMExports } from "node:module";
import { messageOf } from "../errors.js";

export interface StraySettings<Call> {
  running(): Call | undefined;
  /** Work that the running call started threw or rejected, and nothing caught it. */
  onOwnError(call: Call, error: unknown): void;
  /** Any other work threw, or asked to exit too late. It has been logged. */
  onOtherException?(): void;
  /** The call has been idle since such an exception, which may have been in the callback that it waits for. */
  onStalled(call: Call, message: string): void;
  /** Whether what this call started may still end the process once the call has ended. */
  mayExit(call: Call): boolean;
  onLateExit?(status: number | undefined): void;
  stallMs?: number;
}

const STALL_MS = 300_000;
/** A process whose event loop is busy for less of the time than this is only waiting. */
const IDLE_UTILIZATION = 0.01;
/** Node emits these in the context of the work that failed. */
const ERROR_EVENTS = new Set(["uncaughtException", "uncaughtExceptionMonitor", "unhandledRejection"]);

/**
 * Traces uncaught errors and exits to the call whose timer, promise or socket they came from, in a process that
 * runs one call after another. What an earlier call left behind then cannot fail the one that is running.
 */
export class StrayErrors<Call extends object> {
  /** Ends the process, whichever call asks. */
  readonly exit = process.exit.bind(process);
  readonly #settings: StraySettings<Call>;
  readonly #owner = new AsyncLocalStorage<Call | undefined>();
  #stall: { call: Call; timer: NodeJS.Timeout } | undefined;

  constructor(settings: StraySettings<Call>) {
    this.#settings = settings;
  }

  /** All that `action` starts belongs to the call. */
  run<T>(call: Call, action: () => T): T {
    return this.#owner.run(call, action);
  }

  /** Whether the code that is running now was started by a call that has since ended. */
  get isInEndedCall(): boolean {
    const owner = this.#owner.getStore();
    return owner !== undefined && owner !== this.#settings.running();
  }

  /** Takes over the process's uncaught errors and `process.exit`. Returns the function that gives them back. */
  watch(): () => void {
    const { exit, emit } = process;
    process.on("uncaughtException", this.#onUncaught);
    process.exit = this.#onExit as typeof exit;
    // A listener on the process may be any call's, so it must not run as work of the call that caused the event.
    process.emit = ((...args: [string, ...unknown[]]) => {
      const send = (): boolean => Reflect.apply(emit, process, args);
      return ERROR_EVENTS.has(args[0]) ? send() : this.#owner.run(undefined, send);
    }) as typeof emit;
    syncBuiltinESMExports();
    return () => {
      process.off("uncaughtException", this.#onUncaught);
      Object.assign(process, { exit, emit });
      syncBuiltinESMExports();
      clearTimeout(this.#stall?.timer);
    };
  }

  readonly #onUncaught = (error: unknown, origin: NodeJS.UncaughtExceptionOrigin): void => {
    // If the user's code has a listener of its own, that handles the error.
    if (process.listenerCount("uncaughtException") > 1) return;
    const owner = this.#owner.getStore();
    if (owner && owner === this.#settings.running()) {
      console.error("Uncaught", error);
      this.#settings.onOwnError(owner, error);
      return;
    }
    console.error("Uncaught, in work that no running call started:", error);
    if (origin === "uncaughtException") this.#onOtherException(error);
  };

  readonly #onExit = (...args: [status?: number]): never => {
    const { running, mayExit, onLateExit } = this.#settings;
    const owner = this.#owner.getStore();
    if (!owner || owner === running() || mayExit(owner)) return this.exit(...args);
    // This throws, since a caller of process.exit does not expect it to return.
    const error = new Error("process.exit() was called by work that an ended call left behind.");
    onLateExit?.(args[0]);
    this.#onOtherException(error);
    throw error;
  };

  #onOtherException(error: unknown): void {
    const { running, onOtherException, onStalled, stallMs = STALL_MS } = this.#settings;
    onOtherException?.();
    const call = running();
    if (!call || this.#stall?.call === call) return;
    clearTimeout(this.#stall?.timer);
    let before = performance.eventLoopUtilization();
    const timer = setTimeout(() => {
      if (running() !== call) return;
      const { utilization } = performance.eventLoopUtilization(before);
      before = performance.eventLoopUtilization();
      if (utilization > IDLE_UTILIZATION) timer.refresh();
      else {
        const waited = `The call has been idle for ${stallMs / 1000} s, and may be waiting for a callback that threw`;
        onStalled(call, `${waited}: ${messageOf(error)}`);
      }
    }, stallMs).unref();
    this.#stall = { call, timer };
  }
}
