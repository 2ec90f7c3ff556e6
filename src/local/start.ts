import { fork } from "node:child_process";
import { open } from "node:fs/promises";
import { join, resolve } from "node:path";
import { SoamError } from "../errors.js";
import { shipped, stateFolder } from "../support/files.js";
import { waitFor } from "../support/waits.js";
import type { BuildOptions } from "../symphony/compiler.js";
import { isLocalHome } from "../symphony/install.js";
import { refuseIfRunning } from "./broker.js";
import type { DaemonReport } from "./daemon-main.js";
import { buildLocalSdk, layOutHome } from "./home.js";
import type { LocalGridSettings } from "./settings.js";

const START_TIMEOUT_MS = 60_000;

/** Chooses the folder that was named, or else this shell's local grid, or else the user's default one. */
export function chooseHome(named: string | undefined): string {
  const { SOAM_HOME } = process.env;
  if (named) return resolve(named);
  if (SOAM_HOME && isLocalHome(SOAM_HOME)) return resolve(SOAM_HOME);
  return join(stateFolder(), "local");
}

/** Starts a grid that outlives this process. */
export async function startGrid(settings: LocalGridSettings, build: BuildOptions): Promise<void> {
  const { home } = settings;
  await refuseIfRunning(home);
  await layOutHome(settings, await buildLocalSdk(build));
  const logFile = join(home, "logs", "grid.log");
  const log = await open(logFile, "a");
  const daemon = fork(shipped("dist/local/daemon-main.js"), [JSON.stringify(settings)], {
    cwd: home,
    detached: true,
    execArgv: [],
    stdio: ["ignore", log.fd, log.fd, "ipc"],
  });
  const reported = new Promise<DaemonReport>((resolve, reject) => {
    daemon.once("message", resolve).once("error", reject);
    daemon.once("disconnect", () => resolve({ error: `The local grid did not start. See ${logFile}.` }));
  });
  try {
    const { error } = await waitFor(reported, "the local grid to start", {
      signal: build.signal,
      timeoutMs: START_TIMEOUT_MS,
    });
    if (error) throw new SoamError("COMMAND_FAILED", error);
    daemon.unref();
  } catch (error) {
    daemon.kill();
    throw error;
  } finally {
    await log.close();
  }
}
