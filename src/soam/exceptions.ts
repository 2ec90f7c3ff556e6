import { SoamError } from "../errors.js";
import type { ShimEvent } from "./abi.js";

/** This is an exception that Symphony threw. It is the `cause` of an error that came from the grid. */
export class SoamException extends Error {
  override name = "SoamException";
  readonly errorCode: number;

  constructor(message: string, errorCode = 0, options?: ErrorOptions) {
    super(message, options);
    this.errorCode = errorCode;
  }
}

/** A service's handler throws this to say that a retry may help. Any other error is treated the same way. */
export class FailureException extends SoamException {
  override name = "FailureException";
}

/** A service's handler throws this to say that a retry cannot help. */
export class FatalException extends SoamException {
  override name = "FatalException";
}

/** The grid gave up on a task, after whatever retries the profile allows. */
export class TaskFailedError extends SoamError {
  override name = "TaskFailedError";
  /** What the service threw. Both are undefined if the grid itself failed the task. */
  readonly serviceMessage: string | undefined;
  readonly serviceCode: number | undefined;

  constructor(message: string, options?: ErrorOptions) {
    super("TASK_FAILED", message, options);
    const thrown = options?.cause instanceof SoamException ? options.cause.cause : undefined;
    this.serviceMessage = thrown instanceof SoamException ? thrown.message : undefined;
    this.serviceCode = thrown instanceof SoamException ? thrown.errorCode : undefined;
  }
}

/** The grid or the application is not available. */
export class ConnectionError extends SoamError {
  override name = "ConnectionError";

  constructor(message: string, options?: ErrorOptions) {
    super("CONNECT_FAILED", message, options);
  }
}

/** A session could not be created, opened, updated or closed, or has been aborted. */
export class SessionError extends SoamError {
  override name = "SessionError";

  constructor(message: string, options?: ErrorOptions) {
    super("SESSION_FAILED", message, options);
  }
}

/** The grid did not accept a task. */
export class SendError extends SoamError {
  override name = "SendError";

  constructor(message: string, options?: ErrorOptions) {
    super("SEND_FAILED", message, options);
  }
}

export type ErrorClass = new (message: string, options?: ErrorOptions) => SoamError;

function exceptionOf(type: string, text: string, code: number, options?: ErrorOptions): SoamException {
  if (type === "FatalException") return new FatalException(text, code, options);
  return new (type === "FailureException" ? FailureException : SoamException)(text, code, options);
}

/** The message is the context, the SDK's words, and then the service's own if it gave any. */
export function errorFrom(event: ShimEvent, Class: ErrorClass, context?: string): SoamError {
  const [, text = "", type = "", embeddedText = "", embeddedType = ""] = event.texts;
  const embedded =
    embeddedText || embeddedType
      ? { cause: exceptionOf(embeddedType, embeddedText, event.detail) }
      : undefined;
  const words = text.includes(embeddedText) ? text : `${text} ${embeddedText}`;
  return new Class(context ? `${context}: ${words}` : words, {
    cause: exceptionOf(type, text, event.code, embedded),
  });
}
