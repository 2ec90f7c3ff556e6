export { SoamError, type SoamErrorCode } from "./errors.js";
export { type Connection, type ConnectOptions, connect } from "./soam/connection.js";
export { FailureException, FatalException, TaskFailedError } from "./soam/exceptions.js";
export { BytesMessage, Message } from "./soam/message.js";
export {
  ServiceContainer,
  type ServiceContext,
  type SessionContext,
  type TaskContext,
} from "./soam/service.js";
export type { Session, SessionOptions } from "./soam/session.js";
export type { ByteEncoding, InputStream, OutputStream } from "./soam/streams.js";
export type { WaitOptions } from "./support/waits.js";
