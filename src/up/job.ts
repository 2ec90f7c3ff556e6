// The user's command, and what it is told.
import { readdirSync } from "node:fs";
import { delimiter } from "node:path";
import { shipped } from "../support/files.js";
import { runInForeground } from "../support/foreground.js";
import { readProcessIds } from "../support/programs.js";
import { ignore, waitFor } from "../support/waits.js";
import type { Leftovers } from "./leftovers.js";

export interface JobSettings {
  application: string;
  /** Undefined without Scaler. */
  scheduler: string | undefined;
  /** Absolute. */
  shippedPaths: string[];
  /** For its Executor. Undefined removes a variable. */
  options: NodeJS.ProcessEnv;
}

const TERMINATE_MS = 5000;

export function jobEnvironment(base: NodeJS.ProcessEnv, settings: JobSettings): NodeJS.ProcessEnv {
  const { application, scheduler, shippedPaths, options } = settings;
  return {
    ...base,
    ...options,
    SCALER_ADDRESS: scheduler,
    PYTHONPATH: [shipped("python"), base.PYTHONPATH].filter(Boolean).join(delimiter),
    SOAM_BRIDGE_APPLICATION: application,
    SOAM_BRIDGE_COMMAND: JSON.stringify([process.execPath, shipped("bin/soam-bridge.js")]),
    SOAM_BRIDGE_SHIPPED: shippedPaths.length > 0 ? JSON.stringify(shippedPaths) : undefined,
  };
}

/** Resolves with its status. If `failure` rejects first, the job would wait for ever, so it is ended. */
export async function runJob(
  argv: string[],
  env: NodeJS.ProcessEnv,
  failure: Promise<never>,
  leftovers: Leftovers,
): Promise<number> {
  const { child, status } = runInForeground(argv, env);
  leftovers.add(child, "process");
  try {
    return await Promise.race([status, failure]);
  } catch (error) {
    // It shares this process's group, and may be a shell that would pass no signal on.
    const tree = child.pid === undefined ? [] : withDescendants(child.pid);
    signalAll(tree, "SIGTERM");
    await waitFor(status, "the command", { timeoutMs: TERMINATE_MS }).catch(ignore);
    signalAll(tree, "SIGKILL");
    await status.catch(ignore);
    throw error;
  }
}

function withDescendants(root: number): number[] {
  const parents = new Map<number, number>();
  for (const pid of readdirSync("/proc").map(Number).filter(Boolean)) {
    try {
      parents.set(pid, readProcessIds(pid).parent);
    } catch {
      // It has gone.
    }
  }
  const tree = [root];
  for (const member of tree) for (const [pid, parent] of parents) if (parent === member) tree.push(pid);
  return tree;
}

function signalAll(pids: number[], signal: NodeJS.Signals): void {
  for (const pid of pids) {
    try {
      process.kill(pid, signal);
    } catch {
      // It has gone.
    }
  }
}
