import { AbortError, SoamError, TimeoutError } from "../errors.js";

export interface WaitOptions {
  /** Abandons the wait, but not the work that the grid has already been given. */
  signal?: AbortSignal | undefined;
  /** Abandons the wait after this many milliseconds. `Infinity` means never. */
  timeoutMs?: number | undefined;
}

export interface Deferred<T> {
  promise: Promise<T>;
  resolve(value: T): void;
  reject(error: unknown): void;
}

export const LONGEST_TIMER_MS = 2 ** 31 - 1;

export function deferred<T = void>(): Deferred<T> {
  const parts = {} as Deferred<T>;
  parts.promise = new Promise<T>((resolve, reject) => {
    parts.resolve = resolve;
    parts.reject = reject;
  });
  return parts;
}

export function ignore(): void {}

// One listener serves all waits on a signal: Node warns beyond ten, and adds each in linear time.
const waitsBySignal = new WeakMap<AbortSignal, Set<() => void>>();

function waitsOn(signal: AbortSignal): Set<() => void> {
  const known = waitsBySignal.get(signal);
  if (known) return known;
  const waits = new Set<() => void>();
  waitsBySignal.set(signal, waits);
  signal.addEventListener("abort", () => {
    for (const abandon of waits) abandon();
  });
  return waits;
}

function aborted(what: string, signal: AbortSignal | undefined): AbortError {
  return new AbortError(`Stopped waiting for ${what}.`, { cause: signal?.reason });
}

/** Call before starting work, so that none starts for a wait that is invalid or already abandoned. */
export function checkWait(what: string, { signal, timeoutMs }: WaitOptions): void {
  if (timeoutMs !== undefined && !(typeof timeoutMs === "number" && timeoutMs > 0)) {
    throw new SoamError(
      "INVALID_ARGUMENT",
      `timeoutMs must be a number above 0, not the ${typeof timeoutMs} ${timeoutMs}.`,
    );
  }
  if (signal !== undefined && typeof signal?.addEventListener !== "function") {
    throw new SoamError("INVALID_ARGUMENT", "signal must be an AbortSignal, such as controller.signal.");
  }
  if (signal?.aborted) throw aborted(what, signal);
}

/** Follows `work` until the signal fires or time runs out. `what` completes "waiting for ...". */
export function waitFor<T>(work: Promise<T>, what: string, options: WaitOptions): Promise<T> {
  const { signal, timeoutMs = Number.POSITIVE_INFINITY } = options;
  if (!signal && timeoutMs > LONGEST_TIMER_MS) return work;
  return new Promise<T>((resolve, reject) => {
    const waits = typeof signal?.addEventListener === "function" ? waitsOn(signal) : undefined;
    const settle = (finish: () => void): void => {
      clearTimeout(timer);
      waits?.delete(abandon);
      finish();
    };
    const abandon = (): void => settle(() => reject(aborted(what, signal)));
    const expire = (): void =>
      settle(() => reject(new TimeoutError(`Waited ${timeoutMs / 1000} s for ${what}.`)));
    const timer = timeoutMs > LONGEST_TIMER_MS ? undefined : setTimeout(expire, timeoutMs);
    work.then(
      (value) => settle(() => resolve(value)),
      (error: unknown) => settle(() => reject(error)),
    );
    if (signal?.aborted) abandon();
    else waits?.add(abandon);
  });
}
