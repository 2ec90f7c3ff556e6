// The messages between a worker and the scheduler. One layout of each suits every dialect: fields were only
// ever appended, and a reader skips those that it does not know.
import { messageOf, SoamError } from "../errors.js";
import type { Address } from "./address.js";
import { type Struct, StructReader, writeMessage } from "./capnp.js";
import type { Dialect } from "./dialects.js";

export interface Task {
  id: Buffer;
  /** The identity of the client, which owns the task's objects. */
  source: Buffer;
  functionId: Buffer;
  argumentIds: Buffer[];
  /** Higher runs first. A task that a task has submitted has its parent's, plus 1. */
  priority: number;
  streamOutput: boolean;
}

/** A value of -1 stands for none. */
export type Capabilities = { name: string; value: number }[];

export interface Processor {
  pid: number;
  hasTask: boolean;
  cpuPercent: number;
  residentBytes: number;
}

export type Incoming =
  | { type: "task"; task: Task }
  | { type: "cancel"; taskId: Buffer; force: boolean }
  | { type: "deleted"; objectIds: Buffer[] }
  | { type: "echo"; storage: Address }
  | { type: "shutdown" }
  | { type: "other" };

export interface Heartbeat {
  queueSize: number;
  queuedTasks: number;
  full: boolean;
  latencyMicroseconds: number;
  cpuPercent: number;
  residentBytes: number;
  freeBytes: number;
  totalBytes: number;
  hostname: string;
  processors: Processor[];
  capabilities: Capabilities;
}

export interface Profiling {
  runMs: number;
  cpuMs: number;
  peakMemoryBytes: number;
}

export type CancelAnswer = "canceled" | "failed" | "notFound";

const Tag = {
  task: 0,
  cancel: 1,
  cancelConfirm: 2,
  result: 3,
  log: 4,
  objectInstruction: 6,
  heartbeat: 9,
  echo: 10,
} as const;

const [CREATE_OBJECTS, DELETE_OBJECTS] = [0, 1];
const SHUTDOWN = 1;
const PLAIN_OBJECT = Uint16Array.of(1);
const RESULT_NAME = Buffer.from("result");
const CANCEL_ANSWERS: Record<CancelAnswer, number> = { canceled: 0, failed: 1, notFound: 2 };

export function decodeMessage(frame: Buffer, dialect: Dialect): Incoming {
  try {
    const root = StructReader.rootOf(frame);
    return decodeBody(root.uint16(0), root.struct(0), dialect);
  } catch (cause) {
    throw new SoamError("BAD_MESSAGE", `it sent a message that cannot be read (${messageOf(cause)})`, {
      cause,
    });
  }
}

function decodeBody(tag: number, body: StructReader, dialect: Dialect): Incoming {
  const firstBytes = (struct: StructReader): Buffer => struct.bytes(0);
  switch (tag) {
    case Tag.task: {
      const argumentIds = body.structs(4).map(firstBytes);
      // Profiling, priority and stream_output. A task must be answered even if they cannot be read.
      const flags = body.bytes(2);
      const wishes =
        flags.length < 6
          ? { priority: 0, streamOutput: false }
          : { priority: flags.readInt32BE(1), streamOutput: flags[5] !== 0 };
      return {
        type: "task",
        task: { id: body.bytes(0), source: body.bytes(1), functionId: body.bytes(3), argumentIds, ...wishes },
      };
    }
    case Tag.cancel:
      return { type: "cancel", taskId: body.bytes(0), force: (body.struct(1).uint16(0) & 1) === 1 };
    case Tag.objectInstruction:
      if (body.uint16(0) !== DELETE_OBJECTS) return { type: "other" };
      return { type: "deleted", objectIds: body.struct(1).structs(0).map(firstBytes) };
    case Tag.echo: {
      const address = body.struct(0);
      return {
        type: "echo",
        storage: { scheme: address.text(1) || "tcp", host: address.text(0), port: address.uint16(0) },
      };
    }
    case dialect.clientDisconnectTag:
      return { type: body.uint16(0) === SHUTDOWN ? "shutdown" : "other" };
    default:
      return { type: "other" };
  }
}

function uint16(value: number): Uint8Array {
  return Uint8Array.of(value & 0xff, value >> 8);
}

/** The root is a union: a tag, and a pointer to the body. */
function encode(tag: number, body: Struct): Buffer {
  return writeMessage({ data: uint16(tag), pointers: [body] });
}

function resource({ cpuPercent, residentBytes }: Pick<Processor, "cpuPercent" | "residentBytes">): Struct {
  const data = Buffer.alloc(16);
  data.writeUInt16LE(Math.min(Math.round(cpuPercent * 10), 2 ** 16 - 1), 0);
  data.writeBigUInt64LE(BigInt(residentBytes), 8);
  return { data };
}

function processor(status: Processor): Struct {
  const data = Buffer.alloc(8);
  data.writeUInt32LE(status.pid, 0);
  // The lowest bit says that it is initialized.
  data.writeUInt8(status.hasTask ? 3 : 1, 4);
  return { data, pointers: [resource(status)] };
}

function capability({ name, value }: Capabilities[number]): Struct {
  const data = Buffer.alloc(8);
  data.writeBigInt64LE(BigInt(value));
  return { data, pointers: [name] };
}

export function encodeHeartbeat(beat: Heartbeat): Buffer {
  const data = Buffer.alloc(32);
  data.writeBigUInt64LE(BigInt(beat.freeBytes), 0);
  data.writeUInt32LE(beat.queueSize, 8);
  data.writeUInt32LE(beat.queuedTasks, 12);
  data.writeUInt32LE(Math.min(Math.round(beat.latencyMicroseconds), 2 ** 32 - 1), 16);
  data.writeUInt8(Number(beat.full), 20);
  data.writeBigUInt64LE(BigInt(beat.totalBytes), 24);
  const lists = [{ structs: beat.processors.map(processor) }, { structs: beat.capabilities.map(capability) }];
  // The null is for a manager's id.
  return encode(Tag.heartbeat, { data, pointers: [resource(beat), ...lists, null, beat.hostname] });
}

export function encodeLog(taskId: Uint8Array, stream: "stdout" | "stderr", text: string): Buffer {
  return encode(Tag.log, { data: uint16(stream === "stdout" ? 0 : 1), pointers: [taskId, text] });
}

/** Tells the scheduler of a stored result, so that it frees the object in due course. */
export function encodeObjectCreated(owner: Uint8Array, objectId: Uint8Array): Buffer {
  const metadata = { pointers: [[objectId], PLAIN_OBJECT, [RESULT_NAME]] };
  return encode(Tag.objectInstruction, { data: uint16(CREATE_OBJECTS), pointers: [owner, metadata] });
}

export function encodeResult(
  taskId: Uint8Array,
  ok: boolean,
  objectId: Uint8Array,
  usage: Profiling,
): Buffer {
  const metadata = Buffer.allocUnsafe(16);
  metadata.writeFloatBE(usage.runMs / 1000, 0);
  metadata.writeBigUInt64BE(BigInt(usage.peakMemoryBytes), 4);
  metadata.writeFloatBE(usage.cpuMs / 1000, 12);
  return encode(Tag.result, { data: uint16(ok ? 0 : 1), pointers: [taskId, metadata, [objectId]] });
}

export function encodeCancelConfirm(taskId: Uint8Array, answer: CancelAnswer): Buffer {
  return encode(Tag.cancelConfirm, { data: uint16(CANCEL_ANSWERS[answer]), pointers: [taskId] });
}

export function encodeLeave(identity: string, { leave }: Dialect): Buffer {
  return encode(leave.tag, { pointers: leave.namesWorker ? [Buffer.from(identity)] : [] });
}
