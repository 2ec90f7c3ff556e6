import { Yallist } from "yallist";
import type { SessionType } from "../profile/model.js";

/** The grid's words for a failure, and what the service threw if it did. */
export interface Fault {
  text: string;
  thrown?: { type: string; text: string; code: number } | undefined;
}

export interface GridTask {
  readonly id: string;
  readonly session: GridSession;
  readonly input: Buffer;
  retries: number;
}

export interface SessionClient {
  done(task: GridTask, output: Buffer, host: string): void;
  failed(task: GridTask, fault: Fault): void;
  aborted(session: GridSession, fault: Fault): void;
}

export interface SessionSettings {
  id: string;
  name: string;
  type: SessionType;
  commonData: Buffer | undefined;
  client: SessionClient;
  /** Called when tasks become pending, and when the session ends. */
  onChange(): void;
}

const MAX_PENDING_TASKS = 1_000_000;
const MAX_PENDING_BYTES = 8 * 2 ** 30;

/** A session's tasks and their retry rules. */
export class GridSession {
  readonly settings: SessionSettings;
  readonly created = new Date();
  readonly counts = { running: 0, done: 0, failed: 0 };
  readonly #pending = new Yallist<GridTask>();
  #pendingBytes = 0;
  #lastTaskId = 0;
  #enterRetries = 0;
  #open = true;

  constructor(settings: SessionSettings) {
    this.settings = settings;
  }

  get open(): boolean {
    return this.#open;
  }

  get pending(): number {
    return this.#pending.length;
  }

  submit(input: Buffer): GridTask {
    if (!this.#open) throw new Error(`Session ${this.settings.id} is no longer open.`);
    if (this.pending >= MAX_PENDING_TASKS || this.#pendingBytes + input.length > MAX_PENDING_BYTES) {
      throw new Error("A local session holds at most 1,000,000 pending tasks, and 8 GiB of their input.");
    }
    const task = { id: String(++this.#lastTaskId), session: this, input, retries: 0 };
    this.#pending.push(task);
    this.#pendingBytes += input.length;
    this.settings.onChange();
    return task;
  }

  take(): GridTask | undefined {
    const task = this.#pending.shift();
    if (!task) return undefined;
    this.#pendingBytes -= task.input.length;
    this.counts.running++;
    return task;
  }

  succeed(task: GridTask, output: Buffer, host: string): void {
    this.counts.running--;
    if (!this.#open) return;
    this.counts.done++;
    this.settings.client.done(task, output, host);
  }

  /** The task's own run went wrong. */
  fail(task: GridTask, fault: Fault, mayRetry: boolean): void {
    const { type, client } = this.settings;
    if (!this.#open || (mayRetry && task.retries++ < type.taskRetryLimit)) {
      this.putBack(task);
      return;
    }
    this.counts.running--;
    this.counts.failed++;
    client.failed(task, fault);
    if (type.abortSessionIfTaskFail) this.abort(fault);
  }

  /** An instance could not enter the session, so the task has not run. */
  failToEnter(task: GridTask, fault: Fault, mayRetry: boolean): void {
    this.putBack(task);
    if (!mayRetry || this.#enterRetries++ >= this.settings.type.sessionRetryLimit) this.abort(fault);
  }

  putBack(task: GridTask): void {
    this.counts.running--;
    if (!this.#open) return;
    this.#pending.unshift(task);
    this.#pendingBytes += task.input.length;
    this.settings.onChange();
  }

  abort(fault: Fault): void {
    if (this.#open) this.settings.client.aborted(this, fault);
    this.close();
  }

  close(): void {
    if (!this.#open) return;
    this.#open = false;
    while (this.#pending.shift());
    this.settings.onChange();
  }
}
