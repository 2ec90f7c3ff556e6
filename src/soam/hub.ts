import { Socket } from "node:net";
import { isMainThread } from "node:worker_threads";
import { SoamError, type SoamErrorCode } from "../errors.js";
import { findInstall } from "../symphony/install.js";
import { libraryFor } from "../symphony/prebuilt.js";
import { shimFor } from "../symphony/shim.js";
import { DRAIN_BYTES, decodeEvents, EventKind, type ShimEvent, Source } from "./abi.js";
import { type Binding, loadBinding } from "./binding.js";
import { type ErrorClass, errorFrom } from "./exceptions.js";
import { lastOnExit } from "./last-on-exit.js";

let shared: Promise<Hub> | undefined;
let loaded: Hub | undefined;

/**
 * A hub is this thread's handle on the native shim. It routes the shim's events by id, and keeps the process
 * alive only while something holds it.
 */
export class Hub {
  readonly native: Binding;
  readonly #wake: Socket;
  readonly #buffer = Buffer.allocUnsafeSlow(DRAIN_BYTES);
  readonly #listeners = new Map<number, (event: ShimEvent) => void>();
  readonly #borrowed = new Map<number, Buffer>();
  readonly #holders = new Set<object>();
  #nextId: number = Source.firstId;

  static shared(): Promise<Hub> {
    shared ??= Hub.#load().catch((error: unknown) => {
      shared = undefined;
      throw error;
    });
    return shared;
  }

  /** Undefined until `shared` has resolved. */
  static get loaded(): Hub | undefined {
    return loaded;
  }

  static async #load(): Promise<Hub> {
    // This is set on compute hosts, whose package brings a compiled shim.
    const named = process.env.SOAM_BRIDGE_SHIM;
    if (named) return new Hub(loadBinding(named, await libraryFor(named)));
    const install = findInstall();
    return new Hub(loadBinding(await shimFor(install), install.library));
  }

  private constructor(native: Binding) {
    this.native = native;
    loaded = this;
    // With onread, a wake allocates nothing and passes through no stream.
    const callback = (): boolean => {
      this.#dispatch();
      return true;
    };
    const settings = {
      fd: native.wakeDescriptor(),
      readable: true,
      writable: false,
      onread: { buffer: Buffer.alloc(256), callback },
    };
    this.#wake = new Socket(settings).unref();
    if (isMainThread) lastOnExit(native.uninitialize);
  }

  newId(): number {
    return this.#nextId++;
  }

  listen(id: number, listener: (event: ShimEvent) => void): void {
    this.#listeners.set(id, listener);
  }

  forget(id: number): void {
    this.#listeners.delete(id);
  }

  hold(holder: object): void {
    this.#holders.add(holder);
    this.#wake.ref();
  }

  release(holder: object): void {
    if (this.#holders.delete(holder) && this.#holders.size === 0) this.#wake.unref();
  }

  /** Passes on the result of a native call, or throws its failure. */
  check(result: number, code: SoamErrorCode, context: string): number {
    if (result < 0) throw new SoamError(code, `${context}: ${this.native.error()}`);
    return result;
  }

  /** Starts native work that ends in one event. `borrowed` is kept alive until then. */
  request(
    Failure: ErrorClass,
    context: string,
    start: (id: number) => number,
    borrowed?: Buffer,
  ): Promise<ShimEvent> {
    return new Promise((resolve, reject) => {
      const id = this.newId();
      if (start(id) < 0) throw new Failure(`${context}: ${this.native.error()}`);
      if (borrowed) this.#borrowed.set(id, borrowed);
      this.listen(id, (event) => {
        this.forget(id);
        this.#borrowed.delete(id);
        if (event.kind === EventKind.completed) resolve(event);
        else reject(errorFrom(event, Failure, context));
      });
    });
  }

  #dispatch(): void {
    for (;;) {
      const size = this.native.drain(this.#buffer, DRAIN_BYTES);
      if (size === 0) return;
      for (const event of decodeEvents(this.#buffer, size)) {
        const listener = this.#listeners.get(event.id);
        if (listener) listener(event);
        else if (event.kind === EventKind.taskDone) this.native.outputRelease(event.id);
      }
    }
  }
}
