// Opens a journal's file, and reads its records.
import {
  closeSync,
  constants,
  fchmodSync,
  fdatasyncSync,
  fstatSync,
  openSync,
  readSync,
  writeSync,
} from "node:fs";
import { dirname } from "node:path";
import { setImmediate } from "node:timers/promises";
import { messageOf, SoamError } from "../errors.js";
import { syncFolder } from "../support/files.js";
import { flock } from "../support/flock.js";
import { checkWait, LONGEST_TIMER_MS, type WaitOptions } from "../support/waits.js";
import {
  FILE_HEADER,
  isIntact,
  MAGIC,
  RECORD_HEADER_BYTES,
  RECORD_MARK,
  recordLength,
  VERSION,
} from "./format.js";

/** A run that was killed can take a moment to end. */
const LOCK_WAIT_MS = 5000;
const SCAN_BYTES = 2 ** 20;
const MAX_IO_BYTES = 2 ** 30;

/** Shorter than `length` only at the end of the file. */
function readAt(descriptor: number, offset: number, length: number): Buffer {
  const bytes = Buffer.allocUnsafe(length);
  let end = 0;
  for (let count = 1; count > 0 && end < length; end += count)
    count = readSync(descriptor, bytes, end, Math.min(length - end, MAX_IO_BYTES), offset + end);
  return bytes.subarray(0, end);
}

export function writeAt(descriptor: number, offset: number, bytes: Buffer): void {
  for (let end = 0; end < bytes.length; )
    end += writeSync(descriptor, bytes, end, Math.min(bytes.length - end, MAX_IO_BYTES), offset + end);
}

function refused(path: string, problem: string): SoamError {
  return new SoamError("REFUSED", `The checkpoint ${path} ${problem}`);
}

/** Returns whether the file has yet to get its header. */
function checkFile(descriptor: number, path: string): boolean {
  const stats = fstatSync(descriptor);
  if (!stats.isFile()) throw refused(path, "is not a plain file. Name another.");
  const start = readAt(descriptor, 0, FILE_HEADER.length + 1);
  // A crash can leave a part of the header, or zeros in its place.
  const isNew =
    (start.length < FILE_HEADER.length && start.equals(FILE_HEADER.subarray(0, start.length))) ||
    start.equals(Buffer.alloc(FILE_HEADER.length));
  if (!isNew) {
    if (start.length < FILE_HEADER.length || !start.subarray(0, MAGIC.length).equals(MAGIC))
      throw refused(path, "is not a journal, and is left as it is. Name another file.");
    const version = start.readUInt16LE(MAGIC.length);
    if (version !== VERSION)
      throw refused(
        path,
        `has version ${version}, and this soam-bridge reads version ${VERSION}. Upgrade soam-bridge, or name another file.`,
      );
  }
  // Python unpickles its results, so whoever can write it can run code as this user.
  if (stats.uid !== process.geteuid?.())
    throw refused(path, "belongs to another account, so it cannot be trusted. Name a file of your own.");
  if (stats.mode & 0o022)
    throw refused(path, "can be written by other accounts. If you trust what it holds, chmod it to 600.");
  return isNew;
}

async function lock(descriptor: number, path: string, wait: WaitOptions): Promise<void> {
  const waitSeconds = Math.min(wait.timeoutMs ?? LOCK_WAIT_MS, LONGEST_TIMER_MS) / 1000;
  const isLocked = await flock(descriptor, { waitSeconds, signal: wait.signal }).catch((cause) => {
    checkWait("the checkpoint", wait);
    const next = "Keep it on a file system that has locks, and have util-linux's flock on PATH.";
    const message = `Cannot lock the checkpoint ${path}: ${messageOf(cause)}. ${next}`;
    throw new SoamError("CHECKPOINT_FAILED", message, { cause });
  });
  if (!isLocked) throw refused(path, "is in use by another run. Stop that first, or name another file.");
}

/** Makes the file if need be, and locks it until the descriptor is closed. One that is refused is left as it is. */
export async function openLocked(path: string, wait: WaitOptions): Promise<number> {
  const descriptor = openSync(path, constants.O_RDWR | constants.O_CREAT | constants.O_NOCTTY, 0o600);
  try {
    await lock(descriptor, path, wait);
    // Only now, since the last holder may have written to it, and NFS shows that to whoever takes the lock.
    if (checkFile(descriptor, path)) {
      fchmodSync(descriptor, 0o600);
      writeAt(descriptor, 0, FILE_HEADER);
      fdatasyncSync(descriptor);
      syncFolder(dirname(path));
    }
    return descriptor;
  } catch (error) {
    closeSync(descriptor);
    throw error;
  }
}

/** Undefined unless a whole and undamaged record starts at `offset`, and ends by `end`. */
export function readRecord(
  descriptor: number,
  offset: number,
  end: number,
  ahead = readAt(descriptor, offset, RECORD_HEADER_BYTES),
): Buffer | undefined {
  const length = recordLength(ahead, offset);
  if (length === undefined || offset + length > end) return undefined;
  const record = length <= ahead.length ? ahead.subarray(0, length) : readAt(descriptor, offset, length);
  return record.length === length && isIntact(record) ? record : undefined;
}

/** Visits each undamaged record, and returns where the last one ends. After damage, it looks for the next mark. */
export async function scanRecords(
  descriptor: number,
  visit: (record: Buffer, offset: number) => void,
  wait: WaitOptions,
): Promise<number> {
  const { size } = fstatSync(descriptor);
  let end = FILE_HEADER.length;
  for (let start = end; start < size; ) {
    // A header that starts in this piece is all in it.
    const piece = readAt(descriptor, start, Math.min(SCAN_BYTES + RECORD_HEADER_BYTES, size - start));
    let at = piece.indexOf(RECORD_MARK);
    while (at >= 0 && at < SCAN_BYTES) {
      const record = readRecord(descriptor, start + at, size, piece.subarray(at));
      if (record) {
        visit(record, start + at);
        end = start + at + record.length;
      }
      at = piece.indexOf(RECORD_MARK, at + (record?.length ?? 1));
    }
    start = Math.max(start + SCAN_BYTES, end);
    await setImmediate();
    checkWait("the checkpoint", wait);
  }
  return end;
}
