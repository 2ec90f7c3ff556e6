/** Says that some work is no longer wanted. An AbortController for each task would cost more than the rest of its record. */
export class Withdrawal {
  aborted = false;
  #reject: ((reason: unknown) => void) | undefined;

  abort(): void {
    this.aborted = true;
    this.#reject?.(new Error("It is no longer wanted."));
    this.#reject = undefined;
  }

  throwIfAborted(): void {
    if (this.aborted) throw new Error("It is no longer wanted.");
  }

  /** Follows `work` until `abort`. It follows one at a time. */
  follow<T>(work: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      this.#reject = reject;
      work.then((value) => {
        this.#reject = undefined;
        resolve(value);
      }, reject);
      if (this.aborted) this.abort();
    });
  }
}
