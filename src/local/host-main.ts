// The process behind `egosh ego start`. A real host's daemons end with the batch job that started them, so this
// one ends with the shell that ran the command.
import { readFileSync } from "node:fs";
import { messageOf } from "../errors.js";
import type { CommandReply } from "./commands/messages.js";
import { lendHost } from "./remote.js";

const WATCH_MS = 200;

function report(result: CommandReply): void {
  process.send?.(result, () => process.connected && process.disconnect());
}

/** A process that has ended, and that nobody has reaped, would still take a signal. */
function isAlive(pid: string): boolean {
  try {
    return !/^State:\s*Z/m.test(readFileSync(`/proc/${pid}/status`, "latin1"));
  } catch {
    return false;
  }
}

const [home = "", name = "", slots, shell = ""] = process.argv.slice(2);
const orphaned = new AbortController();
setInterval(() => isAlive(shell) || orphaned.abort(), WATCH_MS).unref();
const onJoined = (): void => report({ status: 0, text: `${name} has started.\n` });
await lendHost(home, { name, slots: Number(slots) }, onJoined, orphaned.signal).catch((error: unknown) =>
  report({ status: 1, text: `egosh: ${messageOf(error)}\n` }),
);
