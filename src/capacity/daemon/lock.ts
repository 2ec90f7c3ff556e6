import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, constants, ftruncateSync, openSync, readFileSync, writeSync } from "node:fs";
import { hostname } from "node:os";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { messageOf, SoamError } from "../../errors.js";

export interface LockOptions {
  /** How long to wait for another holder. By default it is refused at once. */
  waitSeconds?: number | undefined;
  signal?: AbortSignal | undefined;
}

const HELD = 1;

/** Node has no flock(2). The lock is on the open file, so it outlasts the program that takes it. */
async function flock(descriptor: number, { waitSeconds, signal }: LockOptions): Promise<boolean> {
  const how = waitSeconds ? ["-w", String(waitSeconds)] : ["-n"];
  const child = spawn("flock", [...how, "3"], { stdio: ["ignore", "ignore", "pipe", descriptor], signal });
  const [[status], said] = await Promise.all([once(child, "close"), text(child.stderr as Readable)]);
  if (status === 0 || (status === HELD && !said)) return status === 0;
  throw new Error(said.trim() || `flock ended with status ${status}`);
}

/**
 * Returns a function that releases the lock. The kernel also releases it when the process ends. The file stays,
 * since removing it would let two processes lock two files of one name.
 */
export async function lockState(stateFile: string, options: LockOptions = {}): Promise<() => void> {
  const file = `${stateFile}.lock`;
  let descriptor: number | undefined;
  try {
    const opened = openSync(file, constants.O_RDWR | constants.O_CREAT, 0o600);
    descriptor = opened;
    if (!(await flock(opened, options))) {
      const holder = readFileSync(opened, "utf8").trim().slice(0, 200) || "another process";
      throw new SoamError(
        "REFUSED",
        `The state ${stateFile} is in use by ${holder}. Stop that first, or name another state file.`,
      );
    }
    ftruncateSync(opened);
    writeSync(opened, `process ${process.pid} on ${hostname()}\n`, 0);
    return () => closeSync(opened);
  } catch (cause) {
    if (descriptor !== undefined) closeSync(descriptor);
    if (cause instanceof SoamError) throw cause;
    const next = "Keep the state in a folder that you can write, and have util-linux's flock on PATH.";
    throw new SoamError("COMMAND_FAILED", `Cannot lock ${file}: ${messageOf(cause)}. ${next}`, { cause });
  }
}
