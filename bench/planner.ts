// Measures the planner on made-up backlogs of 100,000 jobs and fleets of 5,000 hosts. scripts/bench-planner runs it.
import type { PendingJob } from "../dist/capacity/model.js";
import { plan } from "../dist/capacity/planner/plan.js";
import { parseSnapshot } from "../dist/capacity/planner/snapshot.js";
import { table } from "../dist/support/table.js";

const JOBS = 100_000;
const HOSTS = 5000;
const RUNS = 5;

let seed = 1;
function upTo(highest: number): number {
  seed = (seed * 48_271) % 2_147_483_647;
  return 1 + (seed % highest);
}

const typesOf = (count: number) =>
  Array.from({ length: count }, (_, index) => ({
    name: `t${index}`,
    cores: 16 * (1 + (index % 8)),
    gpus: index % 4 === 3 ? 8 : 0,
    memoryMiB: 65_536 * (1 + (index % 8)) + 4096 * index,
    walltimeSeconds: 86_400,
  }));

interface Case {
  job(index: number): Partial<PendingJob>;
  types?: number;
  host?(index: number): object;
}

const varied = () => ({ cores: upTo(16), gpus: upTo(20) === 1 ? upTo(4) : 0, memoryMiB: 1024 * upTo(32) });
const distinct = (index: number) => ({ ...varied(), memoryMiB: 1 + index });
const CASES: Record<string, Case> = {
  "varied jobs, half the hosts busy": { job: varied, host: (index) => ({ usedCores: index % 2 }) },
  "varied jobs, all hosts idle": { job: varied },
  "no two jobs alike": { job: distinct },
  "no two alike, the narrowest need most memory": {
    job: (index) => ({ cores: 1 + Math.floor(index / 6250), memoryMiB: JOBS - index }),
  },
  "no two jobs or hosts alike": {
    job: distinct,
    host: (index) => ({ static: true, cores: 8 + upTo(120), memoryMiB: 400_000 - index }),
  },
  "every job spans hosts": {
    job: (index) => ({ cores: upTo(256), memoryMiB: 10 * index, spansHosts: true }),
  },
  "no job fits": { job: (index) => ({ cores: 129 + index }) },
  "no two jobs alike, 100 host types": { job: distinct, types: 100 },
};

function snapshotOf({ job, host, types = 8 }: Case): string {
  return JSON.stringify({
    hostTypes: typesOf(types),
    hosts: Array.from({ length: HOSTS }, (_, index) => ({
      name: `h${index}`,
      type: `t${index % types}`,
      ...host?.(index),
    })),
    pending: Array.from({ length: JOBS }, (_, index) => ({ id: `j${index}`, ...job(index) })),
    policy: { maxHosts: 2 * HOSTS, batchSize: HOSTS, scaleUpAfterSeconds: 0 },
  });
}

/** The median of several runs. CPU time, so that other users of the machine matter less. */
function measure<T>(work: () => T): { result: T; seconds: string } {
  const runs = Array.from({ length: RUNS }, () => {
    const before = process.cpuUsage();
    const result = work();
    const { user, system } = process.cpuUsage(before);
    return { result, micros: user + system };
  }).sort((a, b) => a.micros - b.micros);
  const { result, micros } = runs[Math.floor(RUNS / 2)] as (typeof runs)[number];
  return { result, seconds: (micros / 1e6).toFixed(2) };
}

const rows = Object.entries(CASES).map(([name, shape]) => {
  const text = snapshotOf(shape);
  const read = measure(() => parseSnapshot(text, name, 0));
  const { result, seconds } = measure(() => plan(read.result));
  const launched = result.decisions.reduce(
    (sum, each) => sum + (each.action === "launch" ? each.count : 0),
    0,
  );
  return [name, seconds, read.seconds, launched, result.unplaceable.length];
});
process.stdout.write(table([["Case", "Plan, CPU s", "Read, CPU s", "Launched", "Unplaceable"], ...rows]));
