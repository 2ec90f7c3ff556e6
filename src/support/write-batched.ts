import type { Writable } from "node:stream";

/** Writes without copying. All that is written in one turn of the event loop leaves in one system call. */
export function writeBatched(stream: Writable, ...parts: Uint8Array[]): void {
  if (!stream.writable) return;
  if (stream.writableCorked === 0) {
    stream.cork();
    process.nextTick(() => stream.uncork());
  }
  for (const part of parts) if (part.length > 0) stream.write(part);
}
