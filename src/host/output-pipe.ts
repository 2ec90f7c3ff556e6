// Node gives a child sockets, which /dev/stdout cannot open, and it cannot look for output without waiting or throwing.
import { closeSync } from "node:fs";
import { Socket } from "node:net";
import koffi from "koffi";
import { ignore } from "../support/waits.js";

const libc = koffi.load("libc.so.6");
const pipe2 = libc.func("int pipe2(void *ends, int flags)");
const read = libc.func("long read(int descriptor, void *buffer, size_t size)");
const O_CLOEXEC = 0o2000000;
/** No pipe holds more, unless root has enlarged it. */
const buffer = Buffer.allocUnsafeSlow(2 ** 20);

/** A pipe for a child's stdout or stderr. It is always being read, so the child does not wait for room. */
export class OutputPipe {
  readonly writeEnd: number;
  readonly #readEnd: number;
  readonly #socket: Socket;
  readonly #onData: (bytes: Buffer) => void;

  /** The bytes are valid only until `onData` returns. */
  constructor(onData: (bytes: Buffer) => void) {
    const ends = new Int32Array(2);
    if (pipe2(ends, O_CLOEXEC) !== 0) throw new Error(`a pipe could not be made (errno ${koffi.errno()})`);
    this.#readEnd = ends[0] as number;
    this.writeEnd = ends[1] as number;
    this.#onData = onData;
    // This also makes reads return at once.
    this.#socket = new Socket({ fd: this.#readEnd, readable: true, writable: false });
    this.#socket.on("data", onData).on("error", ignore);
  }

  /** Call it once the child has its own copy. */
  closeWriteEnd(): void {
    closeSync(this.writeEnd);
  }

  /** Passes on all that has been written so far. */
  drain(): void {
    if (this.#socket.destroyed) return;
    const length = read(this.#readEnd, buffer, buffer.length) as number;
    if (length > 0) this.#onData(buffer.subarray(0, length));
  }

  close(): void {
    this.drain();
    this.#socket.destroy();
  }
}
