// A few words for why something failed, by which failures are grouped. They never hold a message or a value.
import type { SoamError, SoamErrorCode } from "../errors.js";
import { deathOf } from "../protocol/death.js";
import type { CallKind, CallResult } from "../protocol/envelope.js";
import { describeExit } from "../support/programs.js";
import type { Result } from "./core/task.js";

const CAUSES: Partial<Record<SoamErrorCode, string>> = {
  ABORTED: "parent ended",
  KILLED: "killed",
  SEND_FAILED: "refused by the grid",
  TASK_FAILED: "failed by the grid",
  LIMIT_EXCEEDED: "too large",
  REFUSED: "refused by the service",
  BAD_MESSAGE: "unreadable message",
  TIMEOUT: "input missing",
  SESSION_FAILED: "sessions lost",
};

export function causeOfCall({ death, fault, raised }: CallResult, kind: CallKind): string | undefined {
  if (death) return `${kind === "scaler" ? "Python" : "Node"} ${describeExit(death.status, death.signal)}`;
  return fault?.code === "TIMEOUT" ? "time limit" : (raised ?? undefined);
}

export function causeOfError(error: SoamError): string | undefined {
  const death = deathOf(error);
  return death ? `Python ${death.how}` : CAUSES[error.code];
}

/** For a batch, that of its first call to fail. */
export function causeOf({ ran, error }: Result, kind: CallKind): string | undefined {
  if (error) return causeOfError(error);
  const failed = ran.results.find(({ ok }) => !ok);
  return failed && causeOfCall(failed, kind);
}
