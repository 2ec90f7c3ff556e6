// How many tasks the bridge starts with, and the most that it may ever have.
import { hasCode, SoamError } from "../errors.js";
import { QUEUE_SIZE } from "../scaler/scheduler.js";
import { count, type Log, QUIET } from "../support/log.js";
import { ignore } from "../support/waits.js";
import type { Commands } from "../symphony/commands.js";
import { measureGrid, type SizeSource } from "./sizing.js";

export interface LimitSettings {
  baseConcurrency: number | undefined;
  maxConcurrency: number | undefined;
  coresPerTask: number;
  sizeFrom: SizeSource | undefined;
  nestedDepth: number;
  log: Log;
}

export interface Limits {
  first: number;
  /** Whether the limit then follows what the grid grants. */
  steers: boolean;
  ceiling(): Promise<number>;
  /** False if no host has `coresPerTask` slots. That then only sets threads, and the fixed limit keeps tasks apart. */
  reservesCores: boolean;
}

const CEILING_MS = 30_000;

export async function findLimits(
  commands: Commands,
  resourceGroups: string[],
  settings: LimitSettings,
): Promise<Limits> {
  const { baseConcurrency, maxConcurrency = QUEUE_SIZE, coresPerTask, nestedDepth } = settings;
  let measured = baseConcurrency ?? (await measure(commands, resourceGroups, settings));
  const first = Math.min(measured, maxConcurrency);
  if (first <= nestedDepth) {
    const message = `A concurrency of ${first} leaves no slot for parents with --nested-depth ${nestedDepth}. Lower the depth, or use a larger grid.`;
    throw new SoamError("INVALID_ARGUMENT", message);
  }
  const steers = baseConcurrency === undefined && nestedDepth === 0;
  const quietly = { resourceGroups, coresPerTask, withoutSymping: true, log: QUIET };
  const reservesCores =
    baseConcurrency === undefined ||
    coresPerTask === 1 ||
    (await measureGrid(commands, quietly).catch(ignore))?.concurrency !== 0;
  let measureAt = 0;
  // Without the ratio, tasks that wait on their hosts look like running ones, and would raise the limit.
  const ceiling = async (): Promise<number> => {
    if (coresPerTask === 1 || !steers) return maxConcurrency;
    if (performance.now() >= measureAt) {
      measured = (await measureGrid(commands, quietly).catch(ignore))?.concurrency || measured;
      measureAt = performance.now() + CEILING_MS;
    }
    return Math.min(measured, maxConcurrency);
  };
  return { first, steers, ceiling, reservesCores };
}

async function measure(
  commands: Commands,
  resourceGroups: string[],
  settings: LimitSettings,
): Promise<number> {
  const { sizeFrom, coresPerTask, maxConcurrency, log } = settings;
  const size = await measureGrid(commands, { resourceGroups, sizeFrom, coresPerTask, log }).catch(
    (error: unknown) => {
      if (!hasCode(error, "COMMAND_FAILED") || maxConcurrency === undefined || sizeFrom) throw error;
      log.warn(`Starting at the most that is allowed, ${count(maxConcurrency, "task")}. ${error.message}`);
    },
  );
  if (!size) return maxConcurrency as number;
  const { nodes, slots, concurrency, source } = size;
  const found = `${source} found ${count(nodes, "node")}`;
  if (slots === null)
    log.warn({ nodes, slots, source }, `${found} with unknown slots, so each gets one task to begin with`);
  else log.info({ nodes, slots, source }, `${found} with ${count(slots, "slot")} in all`);
  if (concurrency !== 0) return concurrency ?? nodes;
  throw new SoamError(
    "INVALID_ARGUMENT",
    `No host has the ${coresPerTask} slots that a task needs. Lower --cores-per-task.`,
  );
}
