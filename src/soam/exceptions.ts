import { SoamError } from "../errors.js";

/** The grid gave up on a task, after whatever retries the profile allows. */
export class TaskFailedError extends SoamError {
  override name = "TaskFailedError";
  /** What the service threw. Both are undefined if the grid itself failed the task. */
  readonly serviceMessage: string | undefined;
  readonly serviceCode: number | undefined;

  constructor(message: string, service?: { message: string; code: number }) {
    super("TASK_FAILED", message);
    this.serviceMessage = service?.message;
    this.serviceCode = service?.code;
  }
}

/** Thrown by a service's handler to say that a retry may help. Any other error is treated the same way. */
export class FailureException extends Error {
  override name = "FailureException";
  readonly errorCode: number;

  constructor(message: string, errorCode = 0, options?: ErrorOptions) {
    super(message, options);
    this.errorCode = errorCode;
  }
}

/** Thrown by a service's handler to say that a retry cannot help. */
export class FatalException extends Error {
  override name = "FatalException";
  readonly errorCode: number;

  constructor(message: string, errorCode = 0, options?: ErrorOptions) {
    super(message, options);
    this.errorCode = errorCode;
  }
}
