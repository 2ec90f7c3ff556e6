import { inspect } from "node:util";
import { errnoOf } from "../errors.js";
import { type Executed, MAX_TRACE_LENGTH } from "../protocol/envelope.js";
import { encodeThrown, nameOfError } from "../protocol/values.js";

const MAX_NAME_LENGTH = 200;
const NOT_AN_ERROR = "thrown value";

/** The result of a JavaScript call that threw. */
export function failureOf(thrown: unknown, mayBeHost: boolean): Executed {
  const result: Executed = { ok: false, raised: NOT_AN_ERROR, output: encodeThrown(thrown) };
  if (mayBeHost) result.mayBeHost = true;
  try {
    const name = mayBeHost ? String(errnoOf(thrown)) : thrown instanceof Error && nameOfError(thrown);
    if (name) result.raised = name.slice(0, MAX_NAME_LENGTH);
    result.trace = inspect(thrown).slice(0, MAX_TRACE_LENGTH);
  } catch {
    // A getter may throw, and the client must still get the error.
  }
  return result;
}
