// What the server and the page agree on. Both come from one build, so it has no version.
import type {
  CauseRow,
  ProcessInfo,
  Progress,
  Sample,
  TaskDetail,
  TaskOutput,
  TaskRow,
  TimeSpent,
} from "../activity/queries.js";

/** A sentence, with users' names set apart from our own words. */
export type Words = (string | { name: string })[];

/** From the worst to the best. */
export const LEVELS = ["bad", "warning", "well", "idle"] as const;
export type Level = (typeof LEVELS)[number];

/** One thing that is wrong, or worth knowing. */
export interface Finding {
  level: "bad" | "warning" | "note";
  title: Words;
  /** The evidence, and what to do. */
  advice: Words;
  /** Ready for a shell. */
  command?: string;
  task?: string | undefined;
}

export interface Answer {
  level: Level;
  headline: string;
  /** The worst first. */
  findings: Finding[];
}

/** `silent` has not answered for a while. `gone` went with no last word, so its counts are as they were last seen. */
export type Presence = "live" | "silent" | "ended" | "gone";

export type ShownProcess = Pick<ProcessInfo, "kind" | "application" | "name"> & { presence: Presence };

/** `failed` has had a failure lately, and `failing` many. */
export type HostMark = "ok" | "failed" | "failing" | "suspect" | "quarantined";

export interface Totals extends Progress {
  busy: number;
  slots: number | null;
  runningTasks: number;
  stragglers: number;
}

/** All that the page shows but its charts. Hosts are in columns, so that an update carries only those that have changed. */
export interface View {
  answer: Answer;
  processes: ShownProcess[];
  totals: Totals;
  clients: Progress[];
  functions: Progress[];
  running: TaskRow[];
  failures: CauseRow[];
  time: TimeSpent;
  hostNames: string[];
  hostSlots: (number | null)[];
  hostBusy: number[];
  hostSucceeded: number[];
  hostFailed: number[];
  hostMarks: HostMark[];
  hostReasons: (string | null)[];
}

export interface History {
  seconds: Sample[];
  minutes: Sample[];
}

export interface Update {
  /** By the server's clock. The page gives it as `after` in its next request. */
  at: number;
  changed: Partial<View>;
  /** These replace the page's samples, from the first of them on. */
  history: History;
  /** The server is closing in order. */
  isLast: boolean;
}

export interface TaskNews {
  task: TaskDetail | null;
  output: TaskOutput | null;
}

/** What a page is given as it loads. See `Access`. */
export interface Credentials {
  pass: string;
  challenge: string;
  proof: string;
}

export const UPDATE_MS = 1000;
export const LISTED_TASKS = 50;
