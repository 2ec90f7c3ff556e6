import { type Deferred, deferred, type WaitOptions, waitFor } from "./waits.js";

/** This condition variable lets code wait until some state changes. It allocates nothing while nobody waits. */
export class Condition {
  readonly #what: string;
  #waiters: Set<Deferred<void>> | undefined;

  /** `what` completes "waiting for ..." in the error of a wait that times out or is aborted. */
  constructor(what = "a change") {
    this.#what = what;
  }

  /** Wakes everybody who is waiting now. It is not remembered for later waits. */
  notify(): void {
    const waiters = this.#waiters;
    if (!waiters) return;
    this.#waiters = undefined;
    for (const waiter of waiters) waiter.resolve();
  }

  /** Resolves at the next `notify`. */
  wait(options: WaitOptions = {}): Promise<void> {
    const waiter = this.#addWaiter();
    const waiting = waitFor(waiter.promise, this.#what, options);
    if (waiting !== waiter.promise) waiting.catch(() => this.#waiters?.delete(waiter));
    return waiting;
  }

  /** Resolves once `holds` is true, which is asked now and after each `notify`. `timeoutMs` is for the whole wait. */
  async until(holds: () => unknown, options: WaitOptions = {}): Promise<void> {
    if (holds()) return;
    let waiter: Deferred<void> | undefined;
    const watch = async (): Promise<void> => {
      do {
        waiter = this.#addWaiter();
        await waiter.promise;
      } while (waiter && !holds());
    };
    try {
      await waitFor(watch(), this.#what, options);
    } finally {
      if (waiter) this.#waiters?.delete(waiter);
      waiter = undefined;
    }
  }

  #addWaiter(): Deferred<void> {
    const waiter = deferred();
    this.#waiters ??= new Set();
    this.#waiters.add(waiter);
    return waiter;
  }
}
