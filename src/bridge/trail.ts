// What the bridge remembers of each task for the task log, and of each host's failures. No I/O happens here.
import { LRUCache } from "lru-cache";
import type { TaskRecord } from "../observe/record.js";
import type { Usage } from "../protocol/envelope.js";
import type { Task } from "../scaler/messages.js";

/** Filled in as a task goes along. */
export interface Journey {
  received: number;
  attempts: number;
  /** Of the latest attempt. */
  sent?: { at: number; session: string; package: string | null; symphonyTask?: string };
}

export interface Ending {
  outcome: TaskRecord["outcome"];
  cause?: string | undefined;
  host?: string | undefined;
  instance?: string;
  usage?: Usage | undefined;
}

/** `start`: an instance or its Python could not start. `died`: it ended during a task. `task`: any other failure there. */
export type HostFailure = "start" | "died" | "task";

const MAX_HOSTS = 1000;
const iso = (time: number): string => new Date(time).toISOString();
const rounded = (figure: number | undefined): number | null =>
  figure === undefined ? null : Math.round(figure * 1000) / 1000;

export class Trail {
  readonly hostFailures = new LRUCache<string, Partial<Record<HostFailure, number>>>({ max: MAX_HOSTS });
  readonly #application: string;
  readonly #onRecord: ((record: Omit<TaskRecord, "version">) => void) | undefined;

  constructor(application: string, onRecord?: (record: Omit<TaskRecord, "version">) => void) {
    this.#application = application;
    this.#onRecord = onRecord;
  }

  noteHostFailure(host: string, kind: HostFailure): void {
    const counts = this.hostFailures.get(host);
    this.hostFailures.set(host, { ...counts, [kind]: (counts?.[kind] ?? 0) + 1 });
  }

  noteEnd({ id, source }: Task, { received, attempts, sent }: Journey, ending: Ending): void {
    const { outcome, cause = null, host = null, instance = null, usage } = ending;
    this.#onRecord?.({
      task: id.toString("hex"),
      client: source.toString(),
      application: this.#application,
      session: sent?.session ?? null,
      symphonyTask: sent?.symphonyTask ?? null,
      host,
      instance,
      package: sent?.package ?? null,
      received: iso(received),
      sent: sent ? iso(sent.at) : null,
      ended: iso(Date.now()),
      runMs: rounded(usage?.runMs),
      cpuMs: rounded(usage?.cpuMs),
      peakMemoryBytes: usage?.peakMemoryBytes ?? null,
      attempts,
      outcome,
      cause,
    });
  }
}
