// Made-up answers of a bridge, a Pool or an Executor, for the dashboard's tests.
import { vi } from "vitest";
import { deferred } from "../../src/support/waits.js";

export const NOW = Date.parse("2026-03-02T03:00:00Z");

export const progress = (more = {}) => ({
  name: null,
  waiting: 0,
  running: 0,
  succeeded: 0,
  failed: 0,
  canceled: 0,
  rate: null,
  leftMs: null,
  usualMs: null,
  changedAt: NOW,
  ...more,
});

export const hostRow = (host, more = {}) => ({
  host,
  slots: 4,
  busy: 0,
  succeeded: 0,
  failed: 0,
  lastFailedAt: null,
  standing: "ok",
  reason: null,
  by: null,
  ...more,
});

export const taskRow = (id, more = {}) => ({
  id,
  state: "running",
  waitsFor: null,
  function: "price",
  client: "job.py[1]",
  application: "Risk",
  host: "node1",
  ageMs: 2000,
  runMs: 1000,
  attempt: 1,
  calls: 1,
  cores: 1,
  gpus: 0,
  cpuPercent: 99,
  memoryBytes: 2 ** 25,
  usualMs: 1000,
  isStraggler: false,
  cause: null,
  ...more,
});

export const causeRow = (cause, host, count, more = {}) => ({
  cause,
  count,
  retried: 0,
  lastAt: NOW,
  task: "f00d",
  function: "price",
  hosts: [{ host, count }],
  ...more,
});

export const overview = (more = {}) => ({
  now: NOW,
  trouble: null,
  linkProblem: null,
  lastEndedAt: null,
  total: progress(),
  slots: 4,
  clients: [],
  functions: [],
  hosts: [],
  running: [],
  runningTasks: 0,
  stragglers: 0,
  failures: [],
  time: { queuedMs: 0, pendingMs: 0, transferMs: 0, startUpMs: 0, runningMs: 0 },
  seconds: [],
  minutes: [],
  ...more,
});

export const processInfo = (more = {}) => ({
  kind: "bridge",
  application: "Risk",
  grid: "/made-up",
  name: "bridge[1]",
  pid: 1,
  up: null,
  startedAt: NOW - 3_600_000,
  ...more,
});

/** A test changes `state` to change its answers, and settles `end` to end it. */
export function madeUpMonitor(state = {}, process = {}) {
  const end = deferred();
  const monitor = {
    id: "1-0",
    process: processInfo(process),
    state,
    end,
    overview: vi.fn(async () => overview({ now: Date.now(), ...monitor.state })),
    last: () => end.promise,
    tasks: vi.fn(async () => ({ tasks: [], total: 0, unbatched: 0 })),
    find: vi.fn(async () => []),
    output: vi.fn(async () => null),
  };
  return monitor;
}
