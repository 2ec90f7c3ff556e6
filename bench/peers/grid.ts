// A local grid for one measurement.
import { execFile } from "node:child_process";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import type { GridStatus } from "../../dist/local/commands/status.js";
import { gridEnvironment } from "../../dist/local/home.js";
import { askGrid, stopGrid } from "../../dist/local/remote.js";
import { withScratch } from "../../dist/support/files.js";
import { signal } from "./programs.js";

export interface Grid {
  home: string;
  env: NodeJS.ProcessEnv;
  /** The broker's. Every instance descends from it. */
  pid: number;
  cli(...args: string[]): Promise<unknown>;
  /** Resolves once the grid has this many unfinished tasks. */
  holds(tasks: number): Promise<void>;
}

export interface GridSize {
  slots: number;
  latencyMs?: number;
}

export const CLI = "bin/soam-bridge.js";
export const run = promisify(execFile);

const POLL_MS = 200;
const FILL_TIMEOUT_MS = 120_000;

export function withGrid<T>({ slots, latencyMs = 0 }: GridSize, use: (grid: Grid) => Promise<T>): Promise<T> {
  return withScratch("soam-bench-", async (home) => {
    const settings = { SOAM_BRIDGE_STATE: join(home, "state"), SOAM_BRIDGE_LOG_LEVEL: "warn" };
    const env = gridEnvironment(home, { ...process.env, ...settings });
    const cli = (...args: string[]): Promise<unknown> => run(CLI, args, { env, signal });
    const status = async (): Promise<GridStatus> =>
      JSON.parse(
        (await askGrid(home, { name: "status", args: [], cwd: home, confirmed: false }))?.text ?? "",
      );
    const holds = async (tasks: number): Promise<void> => {
      const wait = { signal: AbortSignal.any([signal, AbortSignal.timeout(FILL_TIMEOUT_MS)]) };
      while (!(await status()).applications.some(({ pending, running }) => pending + running >= tasks))
        await sleep(POLL_MS, undefined, wait);
    };
    try {
      const size = ["--hosts", slots / 4, "--slots", 4, "--latency", latencyMs].map(String);
      // Scaler's own Symphony worker needs soamapi, whichever Python this machine has.
      await cli("local", "start", "--dir", home, ...size, "--python-api", "3.11,3.13,3.14");
      return await use({ home, env, pid: (await status()).pid, cli, holds });
    } finally {
      await stopGrid(home);
    }
  });
}
