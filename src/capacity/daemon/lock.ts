import { closeSync, constants, ftruncateSync, openSync, readFileSync, writeSync } from "node:fs";
import { hostname } from "node:os";
import { messageOf, SoamError } from "../../errors.js";
import { flock, type LockOptions } from "../../support/flock.js";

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
