import type { StreamName } from "./backlog.js";

/** The runner can slow a call only between frames. */
const MAX_FRAME_BYTES = 32 * 1024;

/**
 * Otherwise Node queues what a pipe has no room for, which an exit would lose or the next call would be given.
 * Any program that shares the pipe can undo it. Returns false if a descriptor has been closed.
 */
export function makeOutputBlock(): boolean {
  type Piped = { _handle?: { setBlocking?(isBlocking: boolean): number } };
  return [process.stdout, process.stderr].every((stream) => !(stream as Piped)._handle?.setBlocking?.(true));
}

/** While `isDiverted`, what is written to process.stdout and process.stderr goes to `send`, before the write returns. */
export function divertOutput(
  isDiverted: () => boolean,
  send: (stream: StreamName, bytes: Uint8Array) => void,
): void {
  for (const name of ["stdout", "stderr"] as const) {
    const stream = process[name];
    const { write } = stream;
    stream.write = (chunk: unknown, ...rest: unknown[]): boolean => {
      if (!isDiverted() || !(typeof chunk === "string" || chunk instanceof Uint8Array))
        return Reflect.apply(write, stream, [chunk, ...rest]);
      const encoding = typeof rest[0] === "string" ? (rest[0] as BufferEncoding) : "utf8";
      const bytes = typeof chunk === "string" ? Buffer.from(chunk, encoding) : chunk;
      for (let at = 0; at < bytes.length; at += MAX_FRAME_BYTES)
        send(name, bytes.subarray(at, at + MAX_FRAME_BYTES));
      const callback = rest.find((each) => typeof each === "function");
      if (callback) process.nextTick(callback, null);
      return true;
    };
  }
}
