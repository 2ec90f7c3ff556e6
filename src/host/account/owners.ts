// Names the process that owns a claim so that no later one can pass for it, and tells whether it still runs.
import { createHash, randomUUID } from "node:crypto";
import { existsSync, readFileSync, readlinkSync } from "node:fs";
import { errnoOf } from "../../errors.js";

export interface Owner {
  /** The boot and the namespaces, within which `pid` and `started` mean something. */
  space: string;
  pid: string;
  started: string;
}

function readStat(pid: string): { pid: string; hasEnded: boolean; started: string } {
  const stat = readFileSync(`/proc/${pid}/stat`, "latin1");
  // The name comes second, in brackets, and may itself hold blanks and brackets.
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  // The state is the first thread's. Until the last has gone too, the process still has its files and its memory.
  const hasEnded = (fields[0] === "Z" || fields[0] === "X") && Number(fields[17]) <= 1;
  return { pid: stat.slice(0, stat.indexOf(" ")), hasEnded, started: fields[19] ?? "" };
}

const digest = (text: string): string => createHash("sha256").update(text).digest("hex").slice(0, 12);

export function thisProcess(): Owner {
  try {
    const { pid, started } = readStat("self");
    const boot = readFileSync("/proc/sys/kernel/random/boot_id", "latin1");
    const namespaces = ["/proc/self/ns/pid", "/proc/self/ns/time"]
      .filter(existsSync)
      .map((link) => readlinkSync(link));
    // Otherwise /proc is that of another namespace.
    if (pid === String(process.pid)) return { space: digest([boot, ...namespaces].join()), pid, started };
  } catch {
    // With no /proc, this process can see no other, as if it were alone in a container.
  }
  return { space: digest(randomUUID()), pid: String(process.pid), started: "0" };
}

/** Undefined where `observer` cannot see it. */
export function isRunning(owner: Owner, observer: Owner): boolean | undefined {
  if (owner.space !== observer.space) return undefined;
  try {
    const { hasEnded, started } = readStat(owner.pid);
    return started === owner.started && !hasEnded;
  } catch (error) {
    return errnoOf(error) === "ENOENT" || errnoOf(error) === "ESRCH" ? false : undefined;
  }
}
