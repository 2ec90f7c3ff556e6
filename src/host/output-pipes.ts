// Node gives a child sockets, which /dev/stdout cannot open, and it cannot look for output without waiting or throwing.
import { closeSync, readSync } from "node:fs";
import { Socket } from "node:net";
import koffi from "koffi";
import { ignore } from "../support/waits.js";
import type { StreamName } from "./backlog.js";

const libc = koffi.load("libc.so.6");
const pipe2 = libc.func("int pipe2(void *ends, int flags)");
const poll = libc.func("int poll(void *entries, unsigned long count, int timeout)");
const O_CLOEXEC = 0o2000000;
const POLLIN = 1;
/** A `struct pollfd` is an int for the descriptor, a short for the events that are wanted, and one for those found. */
const ENTRY_INTS = 2;
const ENTRY_SHORTS = 4;
const STREAMS = ["stdout", "stderr"] as const;
/** No pipe holds more, unless root has enlarged it. */
const buffer = Buffer.allocUnsafeSlow(2 ** 20);

/** The bytes are valid only until it returns. */
type OnOutput = (stream: StreamName, bytes: Buffer) => void;

/** The pipes for a child's stdout and stderr. They are always being read, so the child does not wait for room. */
export class OutputPipes {
  readonly #onOutput: OnOutput;
  readonly #sockets: Socket[] = [];
  readonly #ints = new Int32Array(STREAMS.length * ENTRY_INTS);
  readonly #shorts = new Int16Array(this.#ints.buffer);

  constructor(onOutput: OnOutput) {
    this.#onOutput = onOutput;
  }

  /** `spawn` gets the ends that the child is to write to. */
  open<Child>(spawn: (writeEnds: number[]) => Child): Child {
    const writeEnds: number[] = [];
    try {
      for (const [index, stream] of STREAMS.entries()) {
        const ends = new Int32Array(2);
        if (pipe2(ends, O_CLOEXEC) !== 0)
          throw new Error(`a pipe could not be made (errno ${koffi.errno()})`);
        const [readEnd = -1, writeEnd = -1] = ends;
        writeEnds.push(writeEnd);
        this.#ints[index * ENTRY_INTS] = readEnd;
        this.#shorts[index * ENTRY_SHORTS + 2] = POLLIN;
        const socket = new Socket({ fd: readEnd, readable: true, writable: false });
        this.#sockets.push(
          socket.on("data", (bytes: Buffer) => this.#onOutput(stream, bytes)).on("error", ignore),
        );
      }
      return spawn(writeEnds);
    } finally {
      for (const writeEnd of writeEnds) closeSync(writeEnd);
    }
  }

  /** Passes on all that has been written so far. If there is none, that takes one system call. */
  drain(): void {
    if (poll(this.#ints, STREAMS.length, 0) === 0) return;
    for (const [index, stream] of STREAMS.entries()) {
      // A closed one's number may be another file's by now.
      if (this.#sockets[index]?.destroyed || !((this.#shorts[index * ENTRY_SHORTS + 3] as number) & POLLIN))
        continue;
      this.#onOutput(stream, buffer.subarray(0, readSync(this.#ints[index * ENTRY_INTS] as number, buffer)));
    }
  }

  close(): void {
    this.drain();
    for (const socket of this.#sockets) socket.destroy();
  }
}
