import { SoamError } from "../errors.js";

// A global, because the interpreter and the users' module each have their own copy of this file.
const SLOT = Symbol.for("soam-bridge.sharedContext");

const globals = globalThis as { [SLOT]?: { value: unknown } | undefined };

export function setSharedContext(context: { value: unknown } | undefined): void {
  globals[SLOT] = context;
}

/** Inside a function that a Pool has called: the `context` that was given to `Pool.connect`. */
export function sharedContext<T = unknown>(): T {
  const context = globals[SLOT];
  if (context) return context.value as T;
  const message =
    "There is no shared context. Give Pool.connect a context, and read it inside a called function.";
  throw new SoamError("INVALID_ARGUMENT", message);
}
