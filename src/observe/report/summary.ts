import { count } from "../../support/log.js";
import { LOGGED_OUTCOMES, type LoggedOutcome, type LoggedTask, outcomesOf } from "../read-log/logged-task.js";
import { type Group, Groups } from "./groups.js";
import { type Name, nameWithin } from "./names.js";
import { CallTimes, Slowest, type SlowTask } from "./run-times.js";
import { cellsOf, fitAxis, type Stretch, type TimeAxis } from "./time-axis.js";
import { TimeBuckets, type Track } from "./time-buckets.js";

export const MOST_HOSTS = 10_000;
export const MOST_CAUSES = 1000;
const MOST_PAIRS = 200_000;
const MOST_APPLICATIONS = 5;
/** Shared by all hosts' timelines, which keeps the page small. */
const MOST_CELLS = 160_000;

export type Tally = Map<Name, number>;

interface HostCounts {
  name: Name;
  calls: number;
  failed: number;
  causes: Tally;
}

export interface HostSummary extends HostCounts {
  /** For each of `hostCells`: the mean number of tasks running, and the number of calls that failed. */
  running: number[];
  failures: number[];
}

/** Its counts are of calls, but for `tasks` and `resent`. A task that is no batch is one call. */
export interface Summary {
  tasks: number;
  calls: number;
  /** What the page calls a call. Where no task is a batch, that is a task. */
  unit: { noun: "call"; title: "Calls" } | { noun: "task"; title: "Tasks" };
  groups: Record<"functions" | "needs" | "clients", Group[]>;
  outcomes: Record<LoggedOutcome, number>;
  resent: number;
  applications: Tally;
  start: number;
  end: number;
  runMs: { total: number; median: number | null; p99: number | null };
  slowest: SlowTask[];
  causes: Tally;
  axis: TimeAxis;
  throughput: (Stretch & Record<LoggedOutcome, number>)[];
  hostCells: Stretch[];
  hosts: HostSummary[];
}

/** Returns the name under which it counted. */
function countIn(tally: Tally, name: Name, amount: number, limit: number): Name {
  const key = nameWithin(tally, name, limit);
  tally.set(key, (tally.get(key) ?? 0) + amount);
  return key;
}

function needsOf({ cores, gpus }: LoggedTask): string | null {
  return cores === null ? null : count(cores, "core") + (gpus ? `, ${count(gpus, "GPU")}` : "");
}

function byOutcome<T>(make: (outcome: LoggedOutcome) => T): Record<LoggedOutcome, T> {
  return { succeeded: make("succeeded"), failed: make("failed"), canceled: make("canceled") };
}

/** Reduces any number of tasks, in bounded memory, to what the page shows. */
export class Summarizer {
  readonly #buckets = new TimeBuckets();
  readonly #tracks = byOutcome(() => this.#buckets.newTrack());
  readonly #outcomes = byOutcome(() => 0);
  readonly #hosts = new Map<Name, HostCounts & { track: Track }>();
  readonly #causes: Tally = new Map();
  readonly #applications: Tally = new Map();
  readonly #functions = new Groups();
  readonly #needs = new Groups();
  readonly #clients = new Groups();
  readonly #times = new CallTimes();
  readonly #slowest = new Slowest();
  #tasks = 0;
  #hasBatches = false;
  #pairs = 0;
  #resent = 0;
  #start = Number.POSITIVE_INFINITY;
  #end = Number.NEGATIVE_INFINITY;

  add(task: LoggedTask): void {
    const { ended } = task;
    const outcomes = outcomesOf(task);
    // At least a millisecond, so that a task with no run time still shows.
    const started = ended - Math.max(1, Math.round(task.runMs ?? 0));
    this.#start = Math.min(this.#start, started);
    this.#end = Math.max(this.#end, ended);
    this.#tasks++;
    this.#hasBatches ||= task.batch !== null;
    if (task.attempts > 1) this.#resent++;
    countIn(this.#applications, task.application, 1, MOST_APPLICATIONS);
    this.#times.add(task);
    this.#slowest.add(task);
    this.#functions.add(task.function, task, outcomes.failed);
    this.#needs.add(needsOf(task), task, outcomes.failed);
    this.#clients.add(task.client, task, outcomes.failed);
    for (const outcome of LOGGED_OUTCOMES) {
      this.#outcomes[outcome] += outcomes[outcome];
      if (outcomes[outcome] > 0 || outcome === task.outcome)
        this.#buckets.addRun(this.#tracks[outcome], started, ended, outcomes[outcome]);
    }

    const host = this.#host(task.host);
    host.calls += task.calls;
    host.failed += outcomes.failed;
    this.#buckets.addRun(host.track, started, ended, outcomes.failed);
    for (const [given, calls] of outcomes.causes) {
      const known = host.causes.size;
      const cause = countIn(this.#causes, given, calls, MOST_CAUSES);
      countIn(host.causes, cause, calls, this.#pairs < MOST_PAIRS ? Number.POSITIVE_INFINITY : 0);
      this.#pairs += host.causes.size - known;
    }
  }

  #host(given: string | null): HostCounts & { track: Track } {
    const name = nameWithin(this.#hosts, given, MOST_HOSTS);
    let host = this.#hosts.get(name);
    if (!host) {
      host = { name, calls: 0, failed: 0, causes: new Map(), track: this.#buckets.newTrack() };
      this.#hosts.set(name, host);
    }
    return host;
  }

  /** Needs at least one task. */
  finish(): Summary {
    const buckets = this.#buckets;
    const times = this.#times;
    const tasks = this.#tasks;
    const calls = LOGGED_OUTCOMES.reduce((sum, outcome) => sum + this.#outcomes[outcome], 0);
    const axis = fitAxis(buckets, Object.values(this.#tracks), tasks);
    const columns = cellsOf(axis, 1);
    const ended = byOutcome((outcome) => buckets.read(this.#tracks[outcome], columns));
    const hostCells = cellsOf(axis, Math.ceil((columns.length * this.#hosts.size) / MOST_CELLS));
    return {
      tasks,
      calls,
      unit: this.#hasBatches ? { noun: "call", title: "Calls" } : { noun: "task", title: "Tasks" },
      groups: { functions: this.#functions.list(), needs: this.#needs.list(), clients: this.#clients.list() },
      outcomes: this.#outcomes,
      resent: this.#resent,
      applications: this.#applications,
      start: this.#start,
      end: this.#end,
      runMs: { total: times.totalMs, median: times.quantile(0.5), p99: times.quantile(0.99) },
      slowest: this.#slowest.tasks,
      causes: this.#causes,
      axis,
      throughput: columns.map((column, index) => ({
        ...column,
        ...byOutcome((outcome) => ended[outcome][index]?.marks ?? 0),
      })),
      hostCells,
      hosts: [...this.#hosts.values()].map(({ track, ...counts }) => {
        const readings = buckets.read(track, hostCells);
        return {
          ...counts,
          running: hostCells.map(
            ({ width }, index) => (readings[index]?.busyMs ?? 0) / (width * axis.stepMs),
          ),
          failures: readings.map(({ marks }) => marks),
        };
      }),
    };
  }
}
