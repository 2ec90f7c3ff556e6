// What a seed stands for: every task, cancel and fault of a run. No I/O happens here.
import { createHash } from "node:crypto";

export const FAULT_KINDS = [
  "interpreter",
  "instance",
  "host",
  "grid",
  "bridge",
  "scheduler link",
  "storage link",
] as const;
export type FaultKind = (typeof FAULT_KINDS)[number];

export interface PlannedTask {
  kind: "echo" | "sleep" | "raise" | "shared";
  /** Milliseconds to sleep, or which large argument to take. */
  detail: number;
  client: number;
  /** It is cancelled once this many tasks have ended. */
  cancelAt?: number;
}

export interface Fault {
  kind: FaultKind;
  /** It is due once this many tasks have ended, and `delayMs` more have passed. */
  at: number;
  delayMs: number;
  /** From 0 to 1. It chooses the victim, or the way in which a link fails. */
  choice: number;
  /** How long a host, the grid, the bridge or a link stays away. */
  downMs: number;
}

export interface Plan {
  tasks: PlannedTask[];
  faults: Fault[];
}

export const CLIENTS = 3;
/** The most tasks that are outstanding at once. */
export const WINDOW = 200;
export const FEWEST_TASKS = 2000;
/** The bridge is killed only in this first share of the run, so that its last life can show a trend. */
export const BRIDGE_KILLS_UNTIL = 0.25;

const TASKS_PER_FAULT = 500;
const TASKS_PER_BRIDGE_KILL = 12_500;
const TASKS_PER_SHARED_ARGUMENT = 2000;
/** The last fault must still find tasks to disturb. */
const QUIET_TAIL = 4 * WINDOW;
const WEIGHTS = { interpreter: 5, instance: 4, host: 2, grid: 1, "scheduler link": 3, "storage link": 3 };
const FEWEST_FAULTS = 10;

/** Gives whole numbers from 0 up to, and not including, its argument. */
type Random = (sides: number) => number;

function seededRandom(seed: number): Random {
  let block = Buffer.alloc(0);
  let offset = 0;
  let blocks = 0;
  return (sides) => {
    if (offset === block.length) {
      block = createHash("sha512").update(`${seed}/${blocks++}`).digest();
      offset = 0;
    }
    offset += 4;
    return Math.floor((block.readUInt32LE(offset - 4) / 2 ** 32) * sides);
  };
}

function planTask(number: number, random: Random): PlannedTask {
  const client = random(CLIENTS);
  const percent = random(100);
  // Half of the cancels aim at the bridge's queue, and half at the moments on the grid and just after.
  if (percent < 3) {
    const lead = random(2) ? random(WINDOW) : random(20) - 10;
    return { kind: "sleep", detail: random(40), client, cancelAt: Math.max(number - lead, 0) };
  }
  if (percent < 13) return { kind: "sleep", detail: 1 + random(20), client };
  if (percent < 18) return { kind: "raise", detail: 0, client };
  if (percent < 23)
    return { kind: "shared", detail: Math.floor(number / TASKS_PER_SHARED_ARGUMENT) + random(2), client };
  return { kind: "echo", detail: 0, client };
}

function planFaults(tasks: number, random: Random): Fault[] {
  const fault = (kind: FaultKind, before: number): Fault => ({
    kind,
    at: WINDOW + random(before - WINDOW),
    delayMs: 0,
    choice: random(1000) / 1000,
    // Only an outage of over 3 s makes the bridge hand its tasks back.
    downMs: random(kind === "grid" ? 4000 : 1000),
  });
  const kinds = Object.keys(WEIGHTS) as (keyof typeof WEIGHTS)[];
  const deck = kinds.flatMap((kind) => Array<FaultKind>(WEIGHTS[kind]).fill(kind));
  const faults: Fault[] = [];
  for (let n = 0; n < Math.ceil(tasks / TASKS_PER_BRIDGE_KILL); n++)
    faults.push(fault("bridge", tasks * BRIDGE_KILLS_UNTIL));
  for (let n = 0; n < Math.max(FEWEST_FAULTS, tasks / TASKS_PER_FAULT); n++) {
    const next = fault(kinds[n] ?? (deck[random(deck.length)] as FaultKind), tasks - QUIET_TAIL);
    // One in four comes while another is still being mended.
    const leader = random(4) === 0 ? faults[random(faults.length)] : undefined;
    faults.push(leader ? { ...next, at: leader.at, delayMs: random(200) } : next);
  }
  return faults.sort((a, b) => a.at - b.at);
}

export function makePlan(seed: number, tasks: number): Plan {
  const random = seededRandom(seed);
  const faults = planFaults(tasks, random);
  return { faults, tasks: Array.from({ length: tasks }, (_, number) => planTask(number, random)) };
}
