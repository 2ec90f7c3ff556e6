// The frames on the local grid's socket; native/local-sdk/base/wire.h is the C++ side, and
// native/local-sdk/python/soamapi/_wire.py the Python one.
// A frame is a u32 head length, a u32 payload length, a head of NUL-ended text fields, and the payload.
// The first field is the verb.
//
//   client    connect|create|open|submit|update|fetch|close|detach REQUEST ...
//             ->  ok REQUEST VALUE, or refused REQUEST FAULT
//             and unasked: done|failed SESSION TASK [FAULT], aborted SESSION FAULT, closed SESSION
//   instance  register TOKEN, then for each METHOD ... it is sent: return|failure|fatal CONTROL TEXT CODE
//             and unasked: interrupt killed|suspended GRACE
//   command   command (JSON)  ->  result (JSON); or run FOLDER HOST NAME ARGUMENT...  ->  printed STATUS (text)
//   host      join NAME SLOTS GPUS  ->  joined, or refused TEXT; and unasked: removed
import { once } from "node:events";
import { closeSync, openSync } from "node:fs";
import { connect, type Socket } from "node:net";
import { type ByteParser, parseStream } from "../support/byte-reader.js";
import { ignore } from "../support/waits.js";
import { writeBatched } from "../support/write-batched.js";

export type FrameHandler = (fields: string[], payload: Buffer) => void;

const MAX_HEAD_BYTES = 2 ** 20;
const MAX_PAYLOAD_BYTES = 2_000_000_000;
const NOTHING = Buffer.alloc(0);

/** Sends and receives frames on one connection to the grid's socket. */
export class Peer {
  /** An error thrown here ends the link. */
  onFrame: FrameHandler = ignore;
  readonly closed: Promise<void>;
  readonly #socket: Socket;

  constructor(socket: Socket) {
    this.#socket = socket;
    this.closed = new Promise((resolve) => socket.on("error", ignore).on("close", () => resolve()));
    parseStream(socket, this.#frames());
  }

  send(fields: (string | number)[], payload: Uint8Array = NOTHING): void {
    const head = Buffer.from(`${"\0".repeat(8)}${fields.join("\0")}\0`);
    head.writeUInt32LE(head.length - 8, 0);
    head.writeUInt32LE(payload.length, 4);
    writeBatched(this.#socket, [head, payload]);
  }

  destroy(): void {
    this.#socket.destroy();
  }

  *#frames(): ByteParser {
    for (;;) {
      const lengths = yield 8;
      const headBytes = lengths.readUInt32LE(0);
      const payloadBytes = lengths.readUInt32LE(4);
      if (headBytes > MAX_HEAD_BYTES || payloadBytes > MAX_PAYLOAD_BYTES) throw new Error("Oversized frame.");
      const body = yield headBytes + payloadBytes;
      this.onFrame(body.toString("utf8", 0, headBytes - 1).split("\0"), body.subarray(headBytes));
    }
  }
}

/** A socket's address is limited to 107 bytes. Through a descriptor it is short, however deep the folder. */
export function socketAddress(home: string): { path: string; release(): void } {
  const folder = openSync(home, "r");
  return { path: `/proc/self/fd/${folder}/grid.sock`, release: () => closeSync(folder) };
}

/** Undefined if no grid listens in the folder. */
export async function dial(home: string): Promise<Peer | undefined> {
  let address: ReturnType<typeof socketAddress> | undefined;
  try {
    address = socketAddress(home);
    const socket = connect(address.path);
    await once(socket, "connect");
    return new Peer(socket);
  } catch {
    return undefined;
  } finally {
    address?.release();
  }
}
