/** Why an operation failed. Programs may branch on these; messages may change. */
export type SoamErrorCode =
  | "ABORTED"
  | "BAD_MESSAGE"
  | "BUILD_FAILED"
  | "CALL_FAILED"
  | "CHECKPOINT_FAILED"
  | "CLOSED"
  | "COMMAND_FAILED"
  | "CONNECT_FAILED"
  | "INVALID_ARGUMENT"
  | "KILLED"
  | "LIMIT_EXCEEDED"
  | "MAP_FAILED"
  | "NO_INSTALL"
  | "REFUSED"
  | "SEND_FAILED"
  | "SERVICE_FAILED"
  | "SESSION_FAILED"
  | "TASK_FAILED"
  | "TIMEOUT";

/** Every error that soam-bridge raises on purpose is one of these. Branch on its `code`. */
export class SoamError extends Error {
  override name = "SoamError";
  readonly code: SoamErrorCode;
  /**
   * Set on a CONNECT_FAILED or COMMAND_FAILED that was for want of a logon. After PASSWORD_REJECTED, trying again
   * with the same password could lock the account. NOT_LOGGED_ON means that no password was sent.
   */
  declare reason?: "PASSWORD_REJECTED" | "NOT_LOGGED_ON";

  constructor(code: SoamErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

/** A signal ended the wait. `cause` is the signal's reason. */
export class AbortError extends SoamError {
  override name = "AbortError";

  constructor(message: string, options?: ErrorOptions) {
    super("ABORTED", message, options);
  }
}

/** A wait went on for longer than its timeout. */
export class TimeoutError extends SoamError {
  override name = "TimeoutError";

  constructor(message: string, options?: ErrorOptions) {
    super("TIMEOUT", message, options);
  }
}

export function invalid(message: string): SoamError {
  return new SoamError("INVALID_ARGUMENT", message);
}

export function hasCode(error: unknown, ...codes: SoamErrorCode[]): error is SoamError {
  return error instanceof SoamError && codes.includes(error.code);
}

export function messageOf(error: unknown): string {
  // A connection tried on several addresses fails with one error for each, and no message of its own.
  if (error instanceof AggregateError && !error.message) return error.errors.map(messageOf).join("; ");
  return error instanceof Error ? error.message : String(error);
}

/** The `ENOENT` and the like of a failed system call. */
export function errnoOf(error: unknown): string | undefined {
  return error instanceof Error && !(error instanceof SoamError)
    ? (error as NodeJS.ErrnoException).code
    : undefined;
}
