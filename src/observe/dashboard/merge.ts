// Makes one overview of several processes'.
import { byCause } from "../activity/causes.js";
import type { HostRow, Overview, Progress, TaskRow, TimeSpent } from "../activity/queries.js";
import { larger, summed } from "./history.js";

const MOST_NAMES = 50;
const MOST_ROWS = 100;
const STANDINGS = ["ok", "suspect", "quarantined"];

const NO_PROGRESS: Progress = {
  name: null,
  waiting: 0,
  running: 0,
  succeeded: 0,
  failed: 0,
  canceled: 0,
  rate: null,
  leftMs: null,
  usualMs: null,
  changedAt: 0,
};

export const unfinished = ({ waiting, running }: Progress): number => waiting + running;

function addProgress(a: Progress, b: Progress): Progress {
  const working = [a, b].filter((each) => unfinished(each) > 0);
  const isEstimated = working.length > 0 && working.every(({ leftMs }) => leftMs !== null);
  return {
    name: a.name,
    waiting: a.waiting + b.waiting,
    running: a.running + b.running,
    succeeded: a.succeeded + b.succeeded,
    failed: a.failed + b.failed,
    canceled: a.canceled + b.canceled,
    rate: a.rate === null && b.rate === null ? null : (a.rate ?? 0) + (b.rate ?? 0),
    leftMs: isEstimated ? Math.max(...working.map(({ leftMs }) => leftMs ?? 0)) : null,
    usualMs: a.changedAt > b.changedAt ? (a.usualMs ?? b.usualMs) : (b.usualMs ?? a.usualMs),
    changedAt: Math.max(a.changedAt, b.changedAt),
  };
}

function addHosts(a: HostRow, b: HostRow): HostRow {
  return {
    ...(STANDINGS.indexOf(a.standing) >= STANDINGS.indexOf(b.standing) ? a : b),
    slots: larger(a.slots, b.slots),
    busy: a.busy + b.busy,
    succeeded: a.succeeded + b.succeeded,
    failed: a.failed + b.failed,
    lastFailedAt: larger(a.lastFailedAt, b.lastFailedAt),
  };
}

/** Adds up the rows that have one key. */
function combined<Row>(rows: Row[], keyOf: (row: Row) => string | null, add: (a: Row, b: Row) => Row): Row[] {
  const sums = new Map<string | null, Row>();
  for (const row of rows) {
    const key = keyOf(row);
    const sum = sums.get(key);
    sums.set(key, sum ? add(sum, row) : row);
  }
  return [...sums.values()];
}

function byName(rows: Progress[]): Progress[] {
  return combined(rows, ({ name }) => name, addProgress)
    .sort((a, b) => Math.sign(unfinished(b)) - Math.sign(unfinished(a)) || b.changedAt - a.changedAt)
    .slice(0, MOST_NAMES);
}

const slowestFirst = (a: TaskRow, b: TaskRow): number =>
  Number(b.isStraggler) - Number(a.isStraggler) || (b.runMs ?? 0) - (a.runMs ?? 0);

/** Its `trouble` and `linkProblem` are null, since those are each process's own. */
export function merged(overviews: Overview[], now: number): Overview {
  const sum = (read: (overview: Overview) => number): number =>
    overviews.reduce((total, overview) => total + read(overview), 0);
  const spent = (key: keyof TimeSpent): number => sum(({ time }) => time[key]);
  const all = <Row>(read: (overview: Overview) => Row[]): Row[] => overviews.flatMap(read);
  return {
    now,
    trouble: null,
    linkProblem: null,
    lastEndedAt: overviews.map(({ lastEndedAt }) => lastEndedAt).reduce(larger, null),
    total: overviews.map(({ total }) => total).reduce(addProgress, NO_PROGRESS),
    slots: overviews.map(({ slots }) => slots).reduce(larger, null),
    clients: byName(all(({ clients }) => clients)),
    functions: byName(all(({ functions }) => functions)),
    hosts: combined(
      all(({ hosts }) => hosts),
      ({ host }) => host,
      addHosts,
    ),
    running: all(({ running }) => running)
      .sort(slowestFirst)
      .slice(0, MOST_ROWS),
    runningTasks: sum(({ runningTasks }) => runningTasks),
    stragglers: sum(({ stragglers }) => stragglers),
    failures: byCause(all(({ failures }) => failures)),
    time: {
      queuedMs: spent("queuedMs"),
      pendingMs: spent("pendingMs"),
      transferMs: spent("transferMs"),
      startUpMs: spent("startUpMs"),
      runningMs: spent("runningMs"),
    },
    seconds: summed(overviews.map(({ seconds }) => seconds)),
    minutes: summed(overviews.map(({ minutes }) => minutes)),
  };
}

/** What stays true of a process once it has ended. What its last overview left unfinished was given up, but an earlier one cannot tell. */
export function afterEnd(overview: Overview, isLast: boolean): Overview {
  const still = (progress: Progress): Progress => ({
    ...progress,
    canceled: progress.canceled + (isLast ? unfinished(progress) : 0),
    waiting: 0,
    running: 0,
    rate: null,
    leftMs: null,
  });
  return {
    ...overview,
    total: still(overview.total),
    slots: null,
    clients: overview.clients.map(still),
    functions: overview.functions.map(still),
    hosts: overview.hosts.map((host) => ({ ...host, busy: 0, standing: "ok", reason: null, by: null })),
    // Their output has gone with it.
    failures: overview.failures.map((row) => ({ ...row, task: null })),
    running: [],
    runningTasks: 0,
    stragglers: 0,
  };
}
