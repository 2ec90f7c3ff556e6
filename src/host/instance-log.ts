// service-package/python/soam_bridge_log.py writes the same lines.
import { writeFileSync } from "node:fs";
import type { StreamName } from "./backlog.js";

/** Starts the lines that an interpreter prints while it has no task. */
export const NO_TASK = "[no task] ";

const TAB = 0x09;
const NEWLINE = 0x0a;
const RETURN = 0x0d;
const DELETE = 0x7f;
const ESCAPES = Buffer.from(
  Array.from({ length: 256 }, (_, byte) => `\\x${byte.toString(16).padStart(2, "0")}`).join(""),
);
/** Text is written in parts of about this size, since marks can make it a hundred times as long. */
const PART_BYTES = 2 ** 17;
const part = Buffer.allocUnsafeSlow(PART_BYTES + 256);

/** The length of the UTF-8 at `at`, if that could move a terminal's cursor or end a line and is no tab, return or newline. */
function controlLength(bytes: Buffer, at: number): number {
  const byte = bytes[at] as number;
  if (byte < 0x20) return byte === TAB || byte === NEWLINE || byte === RETURN ? 0 : 1;
  if (byte <= DELETE) return byte === DELETE ? 1 : 0;
  const next = bytes[at + 1] ?? 0;
  if (byte === 0xc2) return next >= 0x80 && next < 0xa0 ? 2 : 0;
  return byte === 0xe2 && next === 0x80 && (bytes[at + 2] === 0xa8 || bytes[at + 2] === 0xa9) ? 3 : 0;
}

/** What starts each of a task's lines. An earlier dispatcher gives no id. */
export function prefixOf(task: unknown): string {
  return `[task ${typeof task === "string" && /^[\w.-]{1,128}$/.test(task) ? task : "unknown"}] `;
}

function writeTo(stream: StreamName, bytes: Buffer): void {
  try {
    writeFileSync(stream === "stdout" ? 1 : 2, bytes);
  } catch {
    // A full disk must not end the instance.
  }
}

/** Writes what interpreters print to the instance's own stdout and stderr. Each line starts by saying whose it is. */
export class InstanceLog {
  readonly #write: typeof writeTo;
  /** The line that has been started and not ended. There is only one, since both streams may be one file. */
  #open: { prefix: string; stream: StreamName; isReturned: boolean } | undefined;

  constructor(write = writeTo) {
    this.#write = write;
  }

  /** Nothing is held back for the end of its line, and bytes that are not UTF-8 stay as they are. */
  add(prefix: string, stream: StreamName, bytes: Buffer): void {
    if (bytes.length === 0) return;
    const open = this.#open;
    const continues = open?.prefix === prefix && open.stream === stream;
    if (open && !continues) this.#write(open.stream, Buffer.of(NEWLINE));
    const mark = Buffer.from(prefix);
    let last = !continues ? NEWLINE : open.isReturned ? RETURN : 0;
    let length = 0;
    let escapedUpTo = 0;
    // Regular expressions took ten times as long, and a hundred times for binary output.
    for (let at = 0; at < bytes.length; at++) {
      const byte = bytes[at] as number;
      if (last === NEWLINE || (last === RETURN && byte !== NEWLINE)) {
        part.set(mark, length);
        length += mark.length;
      }
      last = byte;
      if (at >= escapedUpTo) escapedUpTo = at + controlLength(bytes, at);
      if (at >= escapedUpTo) part[length++] = byte;
      else for (let place = 0; place < 4; place++) part[length++] = ESCAPES[4 * byte + place] as number;
      if (length < PART_BYTES && at + 1 < bytes.length) continue;
      this.#write(stream, part.subarray(0, length));
      length = 0;
    }
    this.#open = last === NEWLINE ? undefined : { prefix, stream, isReturned: last === RETURN };
  }
}
