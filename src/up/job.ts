// The user's command, and what it is told.
import { delimiter } from "node:path";
import { shipped } from "../support/files.js";
import { runInForeground } from "../support/foreground.js";
import { signalProcess, withDescendants } from "../support/programs.js";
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
    const tree = withDescendants(child.pid);
    for (const pid of tree) signalProcess(pid, "SIGTERM");
    await waitFor(status, "the command", { timeoutMs: TERMINATE_MS }).catch(ignore);
    for (const pid of tree) signalProcess(pid, "SIGKILL");
    await status.catch(ignore);
    throw error;
  }
}
