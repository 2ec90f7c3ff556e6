// The parts of messages that no release has changed.
import { createHash, randomBytes } from "node:crypto";
import { LRUCache } from "lru-cache";
import { type Struct, type StructList, type StructReader, writeMessage } from "../capnp.js";
import type { Capabilities, Heartbeat, Incoming, Processor, Result } from "../messages.js";

const CREATE_OBJECTS = 0;
const DELETE_OBJECTS = 1;
const SHUTDOWN = 1;
/** A processor's flags. */
const INITIALIZED = 1;
export const HAS_TASK = 2;
const SUSPENDED = 4;
const PLAIN_OBJECT = Uint16Array.of(1);
/** Shared, since a million tasks may be queued. */
const NO_CAPABILITIES: Capabilities = [];
const RESULT_NAME = Buffer.from("result");

const digests = new LRUCache<string, Buffer>({ max: 1000 });
let random = Buffer.alloc(0);

/** Remembered, since each task needs that of its client twice. */
export function md5(bytes: Uint8Array | string): Buffer {
  const key = Buffer.from(bytes).toString("latin1");
  let digest = digests.get(key);
  if (!digest) {
    digest = createHash("md5").update(bytes).digest();
    digests.set(key, digest);
  }
  return digest;
}

export const SERIALIZER_TAG = md5("serializer");

/** 16 random bytes. They are drawn in bulk, which costs little more. */
export function randomTag(): Buffer {
  if (random.length === 0) random = randomBytes(4096);
  const tag = random.subarray(0, 16);
  random = random.subarray(16);
  return tag;
}

export function uint16(value: number): Uint8Array {
  return Uint8Array.of(value & 0xff, value >> 8);
}

/** The root is a union: a tag, and a pointer to the body. */
export function encode(tag: number, body: Struct): Buffer {
  return writeMessage({ data: uint16(tag), pointers: [body] });
}

export function firstBytes(struct: StructReader): Buffer {
  return struct.bytes(0);
}

export function readCapabilities(body: StructReader, pointer: number): Capabilities {
  const structs = body.structs(pointer);
  if (structs.length === 0) return NO_CAPABILITIES;
  return structs.map((each) => ({ name: each.text(0), value: each.int64(0) }));
}

export function readTask(body: StructReader): Incoming {
  // Profiling, priority and, in later releases, stream_output. A task must be answered even without them.
  const flags = body.bytes(2);
  const task = {
    id: body.bytes(0),
    source: body.bytes(1),
    functionId: body.bytes(3),
    argumentIds: body.structs(4).map(firstBytes),
    priority: flags.length < 5 ? 0 : flags.readInt32BE(1),
    streamOutput: Boolean(flags[5]),
    capabilities: readCapabilities(body, 5),
  };
  return { type: "task", task };
}

export function isForced(cancel: StructReader): boolean {
  return (cancel.struct(1).uint16(0) & 1) === 1;
}

export function readObjectInstruction(body: StructReader): Incoming {
  if (body.uint16(0) !== DELETE_OBJECTS) return { type: "other" };
  return { type: "deleted", objectIds: body.struct(1).structs(0).map(firstBytes) };
}

export function readClientDisconnect(body: StructReader): Incoming {
  return { type: body.uint16(0) === SHUTDOWN ? "shutdown" : "other" };
}

export function resource(usage: Pick<Processor, "cpuPercent" | "residentBytes">): Struct {
  const data = Buffer.alloc(16);
  data.writeUInt16LE(Math.min(Math.round(usage.cpuPercent * 10), 2 ** 16 - 1), 0);
  data.writeBigUInt64LE(BigInt(Math.round(usage.residentBytes)), 8);
  return { data };
}

export function processors({ processors }: Heartbeat): StructList {
  const structs = processors.map((status) => {
    const { pid, isStarting, hasTask, isSuspended, taskId = null, taskAgeMs = 0 } = status;
    const data = Buffer.alloc(16);
    data.writeUInt32LE(pid, 0);
    data.writeUInt8(
      (isStarting ? 0 : INITIALIZED) | (hasTask ? HAS_TASK : 0) | (isSuspended ? SUSPENDED : 0),
      4,
    );
    data.writeUInt32LE(Math.floor(taskAgeMs / 1000), 8);
    return { data, pointers: [resource(status), taskId] };
  });
  return { structs };
}

/** Writes queuedTasks, latencyUS and taskLock, which follow one another in every heartbeat. */
export function writeLoad(data: Buffer, offset: number, beat: Heartbeat): void {
  data.writeUInt32LE(beat.queuedTasks, offset);
  data.writeUInt32LE(Math.min(Math.round(beat.latencyMicroseconds), 2 ** 32 - 1), offset + 4);
  data.writeUInt8(Number(beat.full), offset + 8);
}

export function taskResult({ taskId, ok, objectId, usage }: Result): Struct {
  const metadata = Buffer.allocUnsafe(16);
  metadata.writeFloatBE(usage.runMs / 1000, 0);
  metadata.writeBigUInt64BE(BigInt(usage.peakMemoryBytes), 4);
  metadata.writeFloatBE(usage.cpuMs / 1000, 12);
  return { data: uint16(ok ? 0 : 1), pointers: [taskId, metadata, [objectId]] };
}

export function objectCreation(owner: Uint8Array, objectId: Uint8Array, chunks?: Uint8Array[]): Struct {
  const described = { pointers: [[objectId], PLAIN_OBJECT, [RESULT_NAME], ...(chunks ? [[chunks]] : [])] };
  return { data: uint16(CREATE_OBJECTS), pointers: [owner, described] };
}

/** With no identity it only gets an answer, and holds nothing that another dialect could misread. */
export function disconnectRequest(identity?: string): Struct {
  return identity ? { pointers: [Buffer.from(identity)] } : {};
}
