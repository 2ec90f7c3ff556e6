import { spawn } from "node:child_process";
import { once } from "node:events";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";

export interface LockOptions {
  /** How long to wait for another holder. By default it is refused at once. */
  waitSeconds?: number | undefined;
  signal?: AbortSignal | undefined;
}

const HELD = 1;

/**
 * False if another holds the lock. Node has no flock(2), so a program takes it. The lock is on the open file,
 * and outlasts that program.
 */
export async function flock(descriptor: number, { waitSeconds, signal }: LockOptions): Promise<boolean> {
  const how = waitSeconds ? ["-w", String(waitSeconds)] : ["-n"];
  const child = spawn("flock", [...how, "3"], { stdio: ["ignore", "ignore", "pipe", descriptor], signal });
  const [[status], said] = await Promise.all([once(child, "close"), text(child.stderr as Readable)]);
  if (status === 0 || (status === HELD && !said)) return status === 0;
  throw new Error(said.trim() || `flock ended with status ${status}`);
}
