// service-package/python/soam_bridge_log.py writes the same lines.
import { writeFileSync } from "node:fs";
import type { StreamName } from "./backlog.js";

/** Starts the lines that an interpreter prints while it has no task. */
export const NO_TASK = "[no task] ";

/** In UTF-8's bytes: all that could move a terminal's cursor or end a line, but for tabs, returns and newlines. */
const CONTROLS = /[^\t\n\r -~\x80-\xff]|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]/g;
const LINE_ENDS = /\n(?!$)|\r(?!\n|$)/g;

const escaped = (bytes: string): string =>
  [...bytes].map((byte) => `\\x${byte.charCodeAt(0).toString(16).padStart(2, "0")}`).join("");

/** What starts each of a task's lines. An earlier dispatcher gives no id. */
export function prefixOf(task: unknown): string {
  return `[task ${typeof task === "string" && /^[\w.-]{1,128}$/.test(task) ? task : "unknown"}] `;
}

function writeTo(stream: StreamName, bytes: string): void {
  try {
    writeFileSync(stream === "stdout" ? 1 : 2, bytes, "latin1");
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
    if (open && !continues) this.#write(open.stream, "\n");
    const text = bytes.toString("latin1").replace(CONTROLS, escaped).replace(LINE_ENDS, `$&${prefix}`);
    const isStarted = continues && (!open.isReturned || text.startsWith("\n"));
    this.#write(stream, isStarted ? text : prefix + text);
    this.#open = text.endsWith("\n") ? undefined : { prefix, stream, isReturned: text.endsWith("\r") };
  }
}
