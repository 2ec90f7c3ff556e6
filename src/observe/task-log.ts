import { appendFileSync } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Observer } from "../dispatch/events.js";
import { messageOf, SoamError } from "../errors.js";
import { count, type Log, oncePerMinute } from "../support/log.js";
import { ignore, waitFor } from "../support/waits.js";
import { TASK_LOG_VERSION, type TaskRecord } from "./record.js";
import { recordOf } from "./record-of.js";

const FLUSH_MS = 200;
const RETRY_MS = 2000;
const CLOSE_TIMEOUT_MS = 5000;
/** Lines wait here while the disk is full or slow. About 70,000 fit. */
const MAX_WAITING_BYTES = 32 * 2 ** 20;
const NEWLINE = Buffer.from("\n");
const FILE_MODE = 0o640;
/** Another process's write shows in the file a page at a time, and is over by then. */
const OTHER_WRITE_MS = 100;

export interface TaskLogSettings {
  application: string;
  /** How the user names the file, for an error. */
  option: string;
  log: Log;
}

/**
 * Appends a line to a file for each task. It never holds a task up, whatever happens to the disk.
 * Each write is of whole lines, in append mode, so the processes of one host can share a file.
 */
export class TaskLog {
  /** Those with lines that `process.exit` would lose. */
  static readonly #unwritten = new Set<TaskLog>();
  static #watchesExit = false;

  /** Absolute, since the program may change its folder. */
  readonly file: string;
  /** Lines that could be neither written nor kept. */
  dropped = 0;
  readonly #application: string;
  readonly #log: Log;
  readonly #isNews = oncePerMinute();
  #waiting: Buffer[] = [];
  #waitingBytes = 0;
  /** How many of the waiting lines are in a write that has begun. */
  #beingWritten = 0;
  #timer: NodeJS.Timeout | undefined;
  #writing: Promise<void> = Promise.resolve();
  #isFailing = false;
  #isClosed = false;

  /** Throws if the file cannot be opened, since at the start that is most likely a mistake. */
  static async open(file: string, { application, option, log }: TaskLogSettings): Promise<TaskLog> {
    const handle = await openForAppending(file).catch((cause: unknown) => {
      const message = `Cannot open the task log: ${messageOf(cause)}. Give ${option} a file in a folder of yours.`;
      throw new SoamError("INVALID_ARGUMENT", message, { cause });
    });
    await handle.close();
    if (!TaskLog.#watchesExit)
      process.on("exit", () => {
        for (const each of TaskLog.#unwritten) each.#flushAtExit();
      });
    TaskLog.#watchesExit = true;
    return new TaskLog(resolve(file), application, log);
  }

  private constructor(file: string, application: string, log: Log) {
    this.file = file;
    this.#application = application;
    this.#log = log;
  }

  readonly observe: Observer = (event) => {
    if (event.type === "task-ended")
      this.add(recordOf(event, this.#application, Date.now() - performance.now()));
  };

  add(record: Omit<TaskRecord, "version">): void {
    const line = Buffer.from(`${JSON.stringify({ version: TASK_LOG_VERSION, ...record })}\n`);
    if (this.#waitingBytes + line.length > MAX_WAITING_BYTES) {
      this.dropped++;
      if (this.#isNews("dropping"))
        this.#log.error(`The task log ${this.file} has lost ${count(this.dropped, "line")} so far.`);
      return;
    }
    this.#waiting.push(line);
    this.#waitingBytes += line.length;
    TaskLog.#unwritten.add(this);
    this.#flushIn(FLUSH_MS);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    const last = this.#writing.then(() => this.#flush());
    await waitFor(last, "the task log", { timeoutMs: CLOSE_TIMEOUT_MS }).catch(ignore);
    TaskLog.#unwritten.delete(this);
    const lost = this.dropped + this.#waiting.length;
    if (lost > 0) this.#log.error({ lost }, `The task log ${this.file} lacks ${count(lost, "line")}.`);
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
      handle = await openForAppending(this.file);
      if (await endsWithCutLine(handle)) await handle.write(NEWLINE);
      const batch = Buffer.concat(this.#waiting);
      this.#beingWritten = this.#waiting.length;
      const { bytesWritten } = await handle.write(batch);
      this.#forget(bytesWritten);
      if (bytesWritten < batch.length) throw new Error("there was room for only some of its lines");
      if (this.#isFailing) this.#log.info(`The task log ${this.file} can be written again`);
      this.#isFailing = false;
    } catch (error) {
      this.#isFailing = true;
      if (this.#isNews("failing"))
        this.#log.warn(
          `Cannot write the task log ${this.file}: ${messageOf(error)}. Tasks go on, and up to 32 MiB of lines wait for room.`,
        );
    } finally {
      this.#beingWritten = 0;
      await handle?.close().catch(ignore);
    }
  }

  #flushAtExit(): void {
    const lines = this.#waiting.slice(this.#beingWritten);
    try {
      // A write that failed may have left part of a line.
      appendFileSync(this.file, Buffer.concat(this.#isFailing ? [NEWLINE, ...lines] : lines), {
        mode: FILE_MODE,
      });
    } catch (error) {
      process.stderr.write(
        `soam-bridge: The task log ${this.file} lacks ${count(lines.length, "line")}: ${messageOf(error)}\n`,
      );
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
    if (this.#waiting.length === 0) TaskLog.#unwritten.delete(this);
  }
}

function openForAppending(file: string): Promise<FileHandle> {
  return open(file, "a+", FILE_MODE);
}

async function endsWithCutLine(handle: FileHandle): Promise<boolean> {
  const { size } = await handle.stat();
  if (size === 0 || (await handle.read(Buffer.alloc(1), 0, 1, size - 1)).buffer.equals(NEWLINE)) return false;
  await sleep(OTHER_WRITE_MS);
  return (await handle.stat()).size === size;
}
