import { Yallist } from "yallist";
import type { SessionType } from "../profile/model.js";
import { hasQuirk } from "./quirks.js";

/** The grid's words for a failure, and what the service threw if it did. */
export interface GridFault {
  text: string;
  thrown?: { type: string; text: string; code: number } | undefined;
  /** A likely cause, for the grid's own log and status. Clients do not get it. */
  hint?: string | undefined;
}

export interface GridTask {
  readonly id: string;
  readonly session: GridSession;
  readonly tag: string;
  readonly submitted: number;
  input: Buffer;
  state: "pending" | "running" | "done" | "error" | "canceled";
  retries: number;
  host: string | undefined;
  started: number | undefined;
  ended: number | undefined;
}

export type TaskEnd = { task: GridTask } & ({ output: Buffer } | { fault: GridFault });

export interface SessionClient {
  result(end: TaskEnd): void;
  /** The session is over, or is no longer this client's. */
  lost(session: GridSession, fault: GridFault): void;
}

/** What a session asks for each of its tasks. */
export interface TaskNeeds {
  slotsPerTask: number;
  /** Its host must be in one of these. None means any host of the application's. */
  resourceGroups: string[];
}

export interface GridSessionSettings extends TaskNeeds {
  id: string;
  name: string;
  tag: string;
  type: SessionType;
  priority: number;
  /** How many tasks may run at once. 0 means no limit. */
  maxServices: number;
  compression: boolean;
  commonData: Buffer | undefined;
  /** Called when tasks may have become runnable, and when the state changes. */
  onChange(): void;
}

const MAX_HELD_TASKS = 1_000_000;
const MAX_HELD_BYTES = 8 * 2 ** 30;
const MAX_UPDATES = 10_000;
const MAX_HISTORY = 1000;
const NOTHING = Buffer.alloc(0);

/** Holds a session's tasks and the results that no client has taken, and applies the retry rules. */
export class GridSession {
  readonly settings: GridSessionSettings;
  readonly created = Date.now();
  readonly counts = { done: 0, error: 0, canceled: 0 };
  readonly running = new Set<GridTask>();
  /** An instance gets each of these in turn, however late it enters. */
  readonly updates: Buffer[] = [];
  readonly #pending = new Yallist<GridTask>();
  readonly #results = new Yallist<TaskEnd>();
  readonly #history = new Yallist<GridTask>();
  #state: "open" | "suspended" | "closed" | "aborted" = "open";
  #client: SessionClient | undefined;
  /** How many more results the client has asked for. */
  #credit = 0;
  #heldBytes = 0;
  #lastTaskId = 0;
  #enterRetries = 0;

  constructor(settings: GridSessionSettings) {
    this.settings = settings;
  }

  get state(): "open" | "suspended" | "closed" | "aborted" {
    return this.#state;
  }

  get ended(): boolean {
    return this.#state === "closed" || this.#state === "aborted";
  }

  get pending(): number {
    return this.#pending.length;
  }

  get runnable(): number {
    const room = (this.settings.maxServices || Number.POSITIVE_INFINITY) - this.running.size;
    return this.#state === "open" ? Math.min(this.#pending.length, room) : 0;
  }

  /** Unfinished tasks, and the latest finished ones that the session's type keeps. */
  get tasks(): GridTask[] {
    return [...this.#history, ...this.running, ...this.#pending].sort((a, b) => Number(a.id) - Number(b.id));
  }

  /** Gives the session to a client, which then gets no result until it asks. */
  attach(client: SessionClient): void {
    this.#client?.lost(this, { text: "Another connection has opened the session." });
    this.#client = client;
    this.#credit = 0;
  }

  detach(): void {
    this.#client = undefined;
  }

  onClientGone(): void {
    this.detach();
    if (this.settings.type.abortSessionIfClientDisconnect) this.abort({ text: "The client disconnected." });
  }

  /** Sends up to this many results, now or as they come. */
  askFor(count: number): void {
    this.#credit = count;
    this.#deliver();
  }

  submit(input: Buffer, tag = ""): GridTask {
    this.#reserve(input, this.#pending.length + this.#results.length < MAX_HELD_TASKS);
    const task: GridTask = {
      id: String(++this.#lastTaskId),
      session: this,
      tag,
      submitted: Date.now(),
      input,
      state: "pending",
      retries: 0,
      host: undefined,
      started: undefined,
      ended: undefined,
    };
    this.#pending.push(task);
    this.settings.onChange();
    return task;
  }

  update(commonData: Buffer): void {
    if (!this.settings.commonData) throw new Error("Only a session that has common data can be updated.");
    this.#reserve(commonData, this.updates.length < MAX_UPDATES);
    if (hasQuirk("latest-update-only")) this.updates.length = 0;
    if (!hasQuirk("drops-updates")) this.updates.push(commonData);
  }

  take(host: string): GridTask | undefined {
    const task = this.#pending.shift();
    if (!task) return undefined;
    task.state = "running";
    task.host = host;
    task.started = Date.now();
    this.running.add(task);
    return task;
  }

  succeed(task: GridTask, output: Buffer): void {
    this.#finish({ task, output });
  }

  /** The task's own run went wrong. */
  fail(task: GridTask, fault: GridFault, mayRetry: boolean): void {
    const { type } = this.settings;
    if (mayRetry && task.retries < type.taskRetryLimit) {
      task.retries++;
      this.putBack(task);
      return;
    }
    this.#finish({ task, fault });
    if (type.abortSessionIfTaskFail) this.abort(fault);
  }

  /** An instance could not take the common data, so the task has not run. */
  failToEnter(task: GridTask, fault: GridFault, mayRetry: boolean): void {
    this.putBack(task);
    if (!mayRetry || this.#enterRetries++ >= this.settings.type.sessionRetryLimit) this.abort(fault);
  }

  putBack(task: GridTask): void {
    if (!this.running.delete(task)) return;
    this.#pending.unshift(Object.assign(task, { state: "pending", host: undefined, started: undefined }));
    this.settings.onChange();
  }

  setSuspended(suspended: boolean): void {
    this.#state = suspended ? "suspended" : "open";
    this.settings.onChange();
  }

  abort(fault: GridFault): void {
    if (!this.ended) this.#client?.lost(this, fault);
    this.#end("aborted");
  }

  close(): void {
    this.#end("closed");
  }

  #end(state: "closed" | "aborted"): void {
    if (this.ended) return;
    this.#state = state;
    this.#client = undefined;
    for (const task of this.running) this.#retire(task, "canceled");
    for (let task = this.#pending.shift(); task; task = this.#pending.shift()) this.#retire(task, "canceled");
    while (this.#results.shift());
    // The session stays in its application's history, but its data need not.
    this.updates.length = 0;
    this.settings.commonData &&= NOTHING;
    this.settings.onChange();
  }

  #reserve(bytes: Buffer, hasRoom: boolean): void {
    if (!hasRoom || this.#heldBytes + bytes.length > MAX_HELD_BYTES) {
      throw new Error("A local session holds at most 1,000,000 tasks, 10,000 updates and 8 GiB.");
    }
    this.#heldBytes += bytes.length;
  }

  #finish(end: TaskEnd): void {
    // The session may have ended while the task ran.
    if (!this.running.has(end.task)) return;
    this.#retire(end.task, "output" in end ? "done" : "error");
    if ("output" in end) this.#heldBytes += end.output.length;
    if (this.#credit > 0 || !hasQuirk("drops-unfetched")) this.#results.push(end);
    this.#deliver();
  }

  #retire(task: GridTask, state: "done" | "error" | "canceled"): void {
    this.running.delete(task);
    this.#heldBytes -= task.input.length;
    task.state = state;
    task.ended = Date.now();
    task.input = NOTHING;
    this.counts[state]++;
    const kept = this.settings.type.persistTaskHistory;
    if (kept === "none" || (kept === "error" && state !== "error")) return;
    if (this.#history.push(task) > MAX_HISTORY) this.#history.shift();
  }

  #deliver(): void {
    for (; this.#client && this.#credit > 0 && this.#results.length > 0; this.#credit--) {
      const end = this.#results.shift() as TaskEnd;
      if ("output" in end) this.#heldBytes -= end.output.length;
      this.#client.result(end);
      if (this.#credit === 1 && hasQuirk("resends-fetched")) this.#results.unshift(end);
    }
  }
}
