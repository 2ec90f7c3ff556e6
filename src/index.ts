export { AbortError, SoamError, type SoamErrorCode, TimeoutError } from "./errors.js";
export { sharedContext } from "./host/shared-context.js";
export { Pool } from "./pool/pool.js";
export {
  type CallOptions,
  MapError,
  type MapOptions,
  type Outcome,
  type Output,
  type PoolOptions,
  type ProgramOptions,
  type ProgramResult,
  type Progress,
} from "./pool/types.js";
export { type Connection, type ConnectOptions, connect } from "./soam/connection.js";
export type { InterruptEvent, ServiceContext, SessionContext, TaskContext } from "./soam/contexts.js";
export {
  ConnectionError,
  FailureException,
  FatalException,
  SendError,
  SessionError,
  SoamException,
  TaskFailedError,
} from "./soam/exceptions.js";
export type { ResultsOptions, TaskInputHandle, TaskResult } from "./soam/inbox.js";
export { BytesMessage, Message } from "./soam/message.js";
export { MsgpackMessage, TextMessage } from "./soam/ready-made.js";
export { ServiceContainer } from "./soam/service.js";
export type { Session } from "./soam/session.js";
export type { OpenSessionOptions, SessionOptions, TaskOptions } from "./soam/session-options.js";
export type { ByteEncoding, InputStream, OutputStream } from "./soam/streams.js";
export type { WaitOptions } from "./support/waits.js";
