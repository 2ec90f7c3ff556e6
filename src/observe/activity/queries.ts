// What a running bridge, Pool or Executor can be asked, and its answers. All are plain JSON.
// Times that end in `At` are milliseconds since 1970. A Pool's or an Executor's task is a batch of one or more calls.
import type { Printed } from "../../protocol/envelope.js";
import type { Trouble } from "../status.js";

export interface ProcessInfo {
  kind: "bridge" | "pool" | "executor";
  application: string;
  /** Its grid's `$SOAM_HOME`. */
  grid: string;
  /** As people know it, such as `job.py[4711]`. */
  name: string;
  pid: number;
  /** Names the `up` that it runs under, if any. */
  up: string | null;
  startedAt: number;
}

export const UNFINISHED_STATES = [
  /** It has not been sent to the grid. */
  "queued",
  /** It is on the grid, and no host has reported it. Hosts report a task after a tenth of a second. */
  "pending",
  "running",
  /** It is on the grid, where it may be running. With no live link, no host can say. */
  "sent",
  /** Its result is on its way to its client. */
  "finishing",
  /** Nobody wants it, and it has yet to leave the grid. */
  "cancelling",
] as const;
export const ENDED_STATES = ["succeeded", "failed", "canceled"] as const;
export type ShownState = (typeof UNFINISHED_STATES)[number] | (typeof ENDED_STATES)[number];

export const hasEnded = (state: ShownState): boolean => ENDED_STATES.some((each) => each === state);

/** Each completes "waits for". */
export const WAITS = {
  slot: "a slot",
  turn: "its owner's turn",
  input: "its input",
  gpus: "a GPU",
  cores: "cores",
  memory: "memory",
  grid: "the grid",
  host: "another host",
  interpreter: "its interpreter",
  children: "its children",
  scheduler: "the scheduler",
  drain: "another worker",
} as const;
export type Wait = keyof typeof WAITS;

export interface TaskRow {
  id: string;
  state: ShownState;
  waitsFor: Wait | null;
  /** Its label, or else its function's name. Null for a Scaler task until a host has run that function. */
  function: string | null;
  client: string;
  application: string;
  host: string | null;
  /** Since it was submitted, up to its end. */
  ageMs: number;
  /** How long its latest attempt has run. */
  runMs: number | null;
  /** 0 until it is first sent. */
  attempt: number;
  calls: number;
  cores: number;
  gpus: number;
  /** Over the last heartbeat. 100 is one core. */
  cpuPercent: number | null;
  memoryBytes: number | null;
  /** The median of its function's recent calls, times its `calls`. Null until a few have succeeded. */
  usualMs: number | null;
  /** It is running, and has taken far longer than `usualMs`. */
  isStraggler: boolean;
  /** For a failure: its exception's type, or a few words. */
  cause: string | null;
}

export interface AttemptRow {
  number: number;
  host: string | null;
  instance: string | null;
  /** Symphony's ids, as `soamview task` has them. */
  session: string;
  symphonyTask: string | null;
  sentAt: number;
  /** Null while it is on the grid. */
  endedAt: number | null;
  cause: string | null;
}

export interface TaskDetail extends TaskRow {
  attempts: AttemptRow[];
  /** Why soam-bridge or the grid failed it. A task's own error is in its output. */
  error: string | null;
}

export interface TaskFilter {
  /** The default is every unfinished state. Only recent tasks are kept once they have ended. */
  states?: ShownState[] | undefined;
  /** These match any part of the text, in any case. */
  function?: string | undefined;
  client?: string | undefined;
  /** With or without its domain. */
  host?: string | undefined;
  stragglers?: boolean | undefined;
  limit: number;
}

export interface TaskList {
  /** The oldest first, up to the limit. */
  tasks: TaskRow[];
  /** How many match. */
  total: number;
  /** Calls that a Pool or an Executor has yet to put in a task. */
  unbatched: number;
}

export interface TaskOutput {
  printed: Printed;
  /** How many characters between `from` and these are no longer kept. */
  skipped: number;
  /** The `from` that gets what follows. */
  next: number;
  state: ShownState;
}

/** Counts of calls. */
export interface Counts {
  /** Not yet running, as far as is known. It includes `unbatched`, and the rest of a map whose length is known. */
  waiting: number;
  running: number;
  succeeded: number;
  failed: number;
  canceled: number;
}

/** One client's calls, or one function's. */
export interface Progress extends Counts {
  name: string | null;
  /** How many have been ending each second, lately. Null until some have. */
  rate: number | null;
  /** An estimate of how long the rest will take. */
  leftMs: number | null;
  /** For a function: the median run time of its recent calls. */
  usualMs: number | null;
  /** When one last changed its state. */
  changedAt: number;
}

export interface HostRow {
  host: string;
  /** Null if Symphony's commands do not say. */
  slots: number | null;
  /** The cores that this process's tasks are using there, including the average of those too short to be reported. */
  busy: number;
  succeeded: number;
  /** Calls that failed there, even if they then succeeded elsewhere, and instances that could not start. */
  failed: number;
  lastFailedAt: number | null;
  standing: "ok" | "suspect" | "quarantined";
  /** The evidence or a person's words, unless it is ok. */
  reason: string | null;
  /** For a quarantine. */
  by: "person" | "dispatcher" | null;
}

export interface FailureGroup {
  cause: string;
  /** Null for tasks that reached no host. */
  host: string | null;
  /** Calls that failed so, and how many of those were then run again. */
  count: number;
  retried: number;
  lastAt: number;
  /** The latest whose client got this failure, or else the latest of all. */
  task: string | null;
  function: string | null;
}

/** The failures of one cause, on all hosts. */
export interface CauseRow extends Omit<FailureGroup, "host"> {
  /** The few that have most of them, the most first. */
  hosts: Pick<FailureGroup, "host" | "count">[];
}

/** Sums over all tasks so far. */
export interface TimeSpent {
  /** Waiting in this process, and waiting on the grid. The second includes the result's way back. */
  queuedMs: number;
  pendingMs: number;
  /** Fetching inputs, handing them to the grid, and storing results. */
  transferMs: number;
  /** On the host, before the first call. */
  startUpMs: number;
  runningMs: number;
}

/** `at` is a whole second or minute. `succeeded` and `failed` are calls a second, and the others are averages. */
export type Sample = [
  at: number,
  succeeded: number,
  failed: number,
  waiting: number,
  busy: number,
  slots: number | null,
];

export interface Overview {
  now: number;
  /** Why it can run no tasks. */
  trouble: Trouble | null;
  /** Why hosts cannot say what they run, if they cannot. */
  linkProblem: string | null;
  /** When a call last ended. */
  lastEndedAt: number | null;
  total: Progress;
  /** How many tasks the grid runs for it at once, where that is known. */
  slots: number | null;
  /** Those with unfinished calls first, and then the most recent. At most 50 of each. */
  clients: Progress[];
  functions: Progress[];
  hosts: HostRow[];
  /** At most 100: the stragglers first, and then the longest running. */
  running: TaskRow[];
  runningTasks: number;
  stragglers: number;
  /** At most 100, the most recent first. */
  failures: CauseRow[];
  time: TimeSpent;
  /** Those after `since`. There is one for each second of the last 15 minutes, and each minute of the last 24 hours. */
  seconds: Sample[];
  minutes: Sample[];
}

/** A running bridge, Pool or Executor: this process's own, or another over its socket. A call rejects if that has gone or hangs. */
export interface Monitor {
  /** Unique among the user's processes on this machine. */
  readonly id: string;
  readonly process: ProcessInfo;
  overview(query: { since: number }): Promise<Overview>;
  /** Waits for its end, and gives its whole overview as it was then. It rejects if that end was not in order. */
  last(): Promise<Overview>;
  tasks(filter: TaskFilter): Promise<TaskList>;
  /** The tasks whose ids start so, up to 10 of them. */
  find(query: { prefix: string }): Promise<TaskDetail[]>;
  /** Null for a task that is not known. With `waits`, an unfinished task's answer waits a few seconds for more. */
  output(query: { id: string; from: number; waits?: boolean }): Promise<TaskOutput | null>;
  failuresByHost(): Promise<FailureGroup[]>;
  /** False if it has ended already. `by` completes "killed by". */
  kill(query: { id: string; by: string }): Promise<boolean>;
}
