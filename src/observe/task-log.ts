import { type FileHandle, open } from "node:fs/promises";
import { messageOf, SoamError } from "../errors.js";
import { count, type Log, oncePerMinute } from "../support/log.js";
import { ignore, waitFor } from "../support/waits.js";
import { TASK_LOG_VERSION, type TaskRecord } from "./record.js";

const FLUSH_MS = 200;
const RETRY_MS = 2000;
const CLOSE_TIMEOUT_MS = 5000;
/** Lines wait here while the disk is full or slow. About 70,000 fit. */
const MAX_WAITING_BYTES = 32 * 2 ** 20;
const NEWLINE = Buffer.from("\n");

/** Appends a line to a file for each task. It never holds a task up, whatever happens to the disk. */
export class TaskLog {
  /** Lines that could be neither written nor kept. */
  dropped = 0;
  readonly #file: string;
  readonly #log: Log;
  readonly #isNews = oncePerMinute();
  #waiting: Buffer[] = [];
  #waitingBytes = 0;
  #timer: NodeJS.Timeout | undefined;
  #writing: Promise<void> = Promise.resolve();
  #isFailing = false;
  #isClosed = false;

  /** Throws if the file cannot be opened, since at the start that is most likely a mistake. */
  static async open(file: string, log: Log): Promise<TaskLog> {
    const handle = await openForAppending(file).catch((cause: unknown) => {
      const message = `Cannot open the task log: ${messageOf(cause)}. Give --task-log a file in a folder of yours.`;
      throw new SoamError("INVALID_ARGUMENT", message, { cause });
    });
    await handle.close();
    return new TaskLog(file, log);
  }

  private constructor(file: string, log: Log) {
    this.#file = file;
    this.#log = log;
  }

  add(record: Omit<TaskRecord, "version">): void {
    const line = Buffer.from(`${JSON.stringify({ version: TASK_LOG_VERSION, ...record })}\n`);
    if (this.#waitingBytes + line.length > MAX_WAITING_BYTES) {
      this.dropped++;
      if (this.#isNews("dropping"))
        this.#log.error(`The task log ${this.#file} has lost ${count(this.dropped, "line")} so far.`);
      return;
    }
    this.#waiting.push(line);
    this.#waitingBytes += line.length;
    this.#flushIn(FLUSH_MS);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    const last = this.#writing.then(() => this.#flush());
    await waitFor(last, "the task log", { timeoutMs: CLOSE_TIMEOUT_MS }).catch(ignore);
    const lost = this.dropped + this.#waiting.length;
    if (lost > 0) this.#log.error({ lost }, `The task log ${this.#file} lacks ${count(lost, "line")}.`);
  }

  #flushIn(milliseconds: number): void {
    if (this.#isClosed) return;
    this.#timer ??= setTimeout(() => {
      this.#writing = this.#flush().then(() => {
        this.#timer = undefined;
        if (this.#waiting.length > 0) this.#flushIn(this.#isFailing ? RETRY_MS : FLUSH_MS);
      });
    }, milliseconds).unref();
  }

  /** The file is opened each time, so that it can be rotated. */
  async #flush(): Promise<void> {
    if (this.#waiting.length === 0) return;
    let handle: FileHandle | undefined;
    try {
      handle = await openForAppending(this.#file);
      if (!(await endsWithLine(handle))) await handle.write(NEWLINE);
      const batch = Buffer.concat(this.#waiting);
      const { bytesWritten } = await handle.write(batch);
      this.#forget(bytesWritten);
      if (bytesWritten < batch.length) throw new Error("there was room for only some of its lines");
      if (this.#isFailing) this.#log.info(`The task log ${this.#file} can be written again`);
      this.#isFailing = false;
    } catch (error) {
      this.#isFailing = true;
      if (this.#isNews("failing"))
        this.#log.warn(
          `Cannot write the task log ${this.#file}: ${messageOf(error)}. Tasks go on, and up to 32 MiB of lines wait for room.`,
        );
    } finally {
      await handle?.close().catch(ignore);
    }
  }

  /** Drops the lines that were written. One that was cut short stays, to be written again whole. */
  #forget(written: number): void {
    let lines = 0;
    let bytes = 0;
    for (const line of this.#waiting) {
      // One that lacks only its end gets that from the next write.
      if (bytes + line.length - 1 > written) break;
      lines++;
      bytes += line.length;
    }
    this.#waiting = this.#waiting.slice(lines);
    this.#waitingBytes -= bytes;
  }
}

function openForAppending(file: string): Promise<FileHandle> {
  return open(file, "a+", 0o640);
}

async function endsWithLine(handle: FileHandle): Promise<boolean> {
  const { size } = await handle.stat();
  return size === 0 || (await handle.read(Buffer.alloc(1), 0, 1, size - 1)).buffer.equals(NEWLINE);
}
