import type { Writable } from "node:stream";

/** Below this, a copy costs less than a write of its own. */
const LARGE_BYTES = 16 * 1024;

const waiting = new Map<Writable, Uint8Array[]>();

/** All that is written in one turn of the event loop leaves in one system call. It keeps `parts`, and copies no large one. */
export function writeBatched(stream: Writable, parts: Uint8Array[]): void {
  if (waiting.size === 0) process.nextTick(flushBatches);
  const batch = waiting.get(stream);
  if (batch) for (const part of parts) batch.push(part);
  else waiting.set(stream, parts);
}

/** Call it before ending such a stream. */
export function flushBatches(): void {
  for (const [stream, parts] of waiting) {
    waiting.delete(stream);
    if (stream.writable) write(stream, parts);
  }
}

function write(stream: Writable, parts: Uint8Array[]): void {
  if (parts.every(({ length }) => length < LARGE_BYTES)) {
    stream.write(Buffer.concat(parts));
    return;
  }
  stream.cork();
  let from = 0;
  for (const [index, part] of parts.entries()) {
    if (part.length < LARGE_BYTES) continue;
    if (from < index) stream.write(Buffer.concat(parts.slice(from, index)));
    stream.write(part);
    from = index + 1;
  }
  if (from < parts.length) stream.write(Buffer.concat(parts.slice(from)));
  stream.uncork();
}
