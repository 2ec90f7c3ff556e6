// How Scaler names the objects in its storage, and the one kind of object that a worker makes itself.
import { createHash, randomBytes } from "node:crypto";

function md5(bytes: Uint8Array | string): Buffer {
  return createHash("md5").update(bytes).digest();
}

export function serializerIdOf(client: Uint8Array): Buffer {
  return Buffer.concat([md5(client), md5("serializer")]);
}

export function newObjectId(client: Uint8Array): Buffer {
  return Buffer.concat([md5(client), randomBytes(16)]);
}

/** The pickle of `RuntimeError(message)`, for a task that failed outside Python. */
export function pickledRuntimeError(message: string): Buffer {
  const text = Buffer.from(message);
  const length = Buffer.allocUnsafe(4);
  length.writeUInt32LE(text.length);
  const opcodes = (codes: string): Buffer => Buffer.from(codes, "latin1");
  // Protocol 3, the class, a string; then make a 1-tuple, call, stop.
  return Buffer.concat([opcodes("\x80\x03cbuiltins\nRuntimeError\nX"), length, text, opcodes("\x85R.")]);
}
