// The messages between a worker and the scheduler. One layout of each suits every dialect: fields were only
// ever appended, and a reader skips those that it does not know.
import { Uint16List, utils } from "capnp-es";
import { messageOf, SoamError } from "../errors.js";
import type { Address } from "./address.js";
import {
  buildMessage,
  getBytes,
  getBytesList,
  layout,
  listOf,
  openMessage,
  setBytes,
  setSingleBytes,
} from "./capnp.js";
import type { Dialect } from "./dialects.js";

export interface Task {
  id: Buffer;
  /** The identity of the client, which owns the task's objects. */
  source: Buffer;
  functionId: Buffer;
  argumentIds: Buffer[];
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
  objectInstruction: 6,
  heartbeat: 9,
  echo: 10,
} as const;

const TASK = layout(0, 6);
const ARGUMENTS = listOf(layout(8, 1));
const CANCEL = layout(0, 2);
const ONE_WORD = layout(8, 0);
const ONE_POINTER = layout(0, 1);
const CANCEL_CONFIRM = layout(8, 1);
const RESULT = layout(8, 3);
const OBJECT_INSTRUCTION = layout(8, 2);
const OBJECT_METADATA = layout(0, 3);
const HEARTBEAT = layout(48, 5);
const RESOURCE = layout(16, 0);
const STORAGE_ADDRESS = layout(8, 2);

const DELETE_OBJECTS = 1;
const SHUTDOWN = 1;
const PLAIN_OBJECT = 1;
const CANCEL_ANSWERS: Record<CancelAnswer, number> = { canceled: 0, failed: 1, notFound: 2 };

export function decodeMessage(frame: Uint8Array, dialect: Dialect): Incoming {
  try {
    return decode(openMessage(frame), dialect);
  } catch (cause) {
    throw new SoamError("BAD_MESSAGE", `it sent a message that cannot be read (${messageOf(cause)})`, {
      cause,
    });
  }
}

function decode({ tag, body }: ReturnType<typeof openMessage>, dialect: Dialect): Incoming {
  switch (tag) {
    case Tag.task: {
      const task = body(TASK);
      const argumentIds = utils.getList(4, ARGUMENTS, task).map((argument) => getBytes(0, argument));
      return {
        type: "task",
        task: {
          id: getBytes(0, task),
          source: getBytes(1, task),
          functionId: getBytes(3, task),
          argumentIds,
        },
      };
    }
    case Tag.cancel: {
      const cancel = body(CANCEL);
      const force = utils.getBit(0, utils.getStruct(1, ONE_WORD, cancel));
      return { type: "cancel", taskId: getBytes(0, cancel), force };
    }
    case Tag.objectInstruction: {
      const instruction = body(OBJECT_INSTRUCTION);
      if (utils.getUint16(0, instruction) !== DELETE_OBJECTS) return { type: "other" };
      return {
        type: "deleted",
        objectIds: getBytesList(0, utils.getStruct(1, OBJECT_METADATA, instruction)),
      };
    }
    case Tag.echo: {
      const address = utils.getStruct(0, STORAGE_ADDRESS, body(ONE_POINTER));
      const scheme = utils.getText(1, address) || "tcp";
      return {
        type: "echo",
        storage: { scheme, host: utils.getText(0, address), port: utils.getUint16(0, address) },
      };
    }
    case dialect.clientDisconnectTag:
      return { type: utils.getUint16(0, body(ONE_WORD)) === SHUTDOWN ? "shutdown" : "other" };
    default:
      return { type: "other" };
  }
}

export function encodeHeartbeat(beat: Heartbeat): Uint8Array {
  return buildMessage(Tag.heartbeat, HEARTBEAT, (body) => {
    utils.setUint64(0, BigInt(beat.freeBytes), body);
    utils.setUint32(8, beat.queueSize, body);
    utils.setUint32(12, beat.queuedTasks, body);
    utils.setUint32(16, Math.min(Math.round(beat.latencyMicroseconds), 2 ** 32 - 1), body);
    utils.setBit(20 * 8, beat.full, body);
    utils.setUint64(24, BigInt(beat.totalBytes), body);
    const agent = utils.initStructAt(0, RESOURCE, body);
    utils.setUint16(0, Math.min(Math.round(beat.cpuPercent * 10), 2 ** 16 - 1), agent);
    utils.setUint64(8, BigInt(beat.residentBytes), agent);
    utils.setText(4, beat.hostname, body);
  });
}

/** Tells the scheduler of a stored result, so that it frees the object in due course. */
export function encodeObjectCreated(owner: Uint8Array, objectId: Uint8Array): Uint8Array {
  return buildMessage(Tag.objectInstruction, OBJECT_INSTRUCTION, (body) => {
    setBytes(0, owner, body);
    const metadata = utils.initStructAt(1, OBJECT_METADATA, body);
    setSingleBytes(0, objectId, metadata);
    utils.initList(1, Uint16List, 1, metadata).set(0, PLAIN_OBJECT);
    setSingleBytes(2, Buffer.from("result"), metadata);
  });
}

export function encodeResult(
  taskId: Uint8Array,
  ok: boolean,
  objectId: Uint8Array,
  usage: Profiling,
): Uint8Array {
  const metadata = Buffer.allocUnsafe(16);
  metadata.writeFloatBE(usage.runMs / 1000, 0);
  metadata.writeBigUInt64BE(BigInt(usage.peakMemoryBytes), 4);
  metadata.writeFloatBE(usage.cpuMs / 1000, 12);
  return buildMessage(Tag.result, RESULT, (body) => {
    utils.setUint16(0, ok ? 0 : 1, body);
    setBytes(0, taskId, body);
    setBytes(1, metadata, body);
    setSingleBytes(2, objectId, body);
  });
}

export function encodeCancelConfirm(taskId: Uint8Array, answer: CancelAnswer): Uint8Array {
  return buildMessage(Tag.cancelConfirm, CANCEL_CONFIRM, (body) => {
    utils.setUint16(0, CANCEL_ANSWERS[answer], body);
    setBytes(0, taskId, body);
  });
}

export function encodeLeave(identity: string, { leave }: Dialect): Uint8Array {
  return buildMessage(leave.tag, ONE_POINTER, (body) => {
    if (leave.namesWorker) setBytes(0, Buffer.from(identity), body);
  });
}
