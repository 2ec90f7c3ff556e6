import { type ChildProcess, spawn } from "node:child_process";
import { join } from "node:path";
import { SoamError } from "../errors.js";
import { withScratch } from "../support/files.js";
import type { Log } from "../support/log.js";
import { readProcessIds, shellStatus } from "../support/programs.js";
import { checkWait, deferred } from "../support/waits.js";
import type { BuildOptions } from "../symphony/compiler.js";
import { Broker } from "./broker.js";
import { buildLocalSdk, gridEnvironment, layOutHome } from "./home.js";
import type { LocalGridSettings } from "./settings.js";

/** Runs a command inside a throwaway grid, and returns its exit status as a shell would. */
export async function execInGrid(
  argv: string[],
  size: Omit<LocalGridSettings, "home">,
  options: BuildOptions & { log: Log },
): Promise<number> {
  const built = await buildLocalSdk(options);
  return withScratch("soam-local-", async (home) => {
    await layOutHome({ ...size, home }, built);
    const broker = await Broker.start({ ...size, home }, options.log);
    // The command may stop the grid itself, to see what its clients do.
    const finished = deferred();
    const stopped = Promise.race([broker.stopRequested, finished.promise]).then(() => broker.stop());
    try {
      checkWait("the local grid", options);
      // What deploy remembers of this grid goes with it.
      return await run(
        argv,
        gridEnvironment(home, { SOAM_BRIDGE_STATE: join(home, "state"), ...process.env }),
      );
    } finally {
      finished.resolve();
      await stopped;
    }
  });
}

function run([file = "", ...args]: string[], env: NodeJS.ProcessEnv): Promise<number> {
  const child = spawn(file, args, { env, stdio: "inherit" });
  forwardSignals(child);
  return new Promise((resolve, reject) => {
    child.on("exit", (status, signal) => resolve(shellStatus(status, signal)));
    child.on("error", (cause) => {
      const message = `Cannot run ${file}: ${cause.message}. Check the name, and that it is on PATH and executable.`;
      reject(new SoamError("COMMAND_FAILED", message, { cause }));
    });
  });
}

/** The grid outlasts the command, so that the command can end its work in order. */
function forwardSignals(child: ChildProcess): void {
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.on(signal, () => {
      // Ctrl-C reaches the command by itself, and a second one would tell it to hurry.
      if (signal !== "SIGINT" || !ownsTerminal()) child.kill(signal);
    });
  }
}

function ownsTerminal(): boolean {
  const { group, foregroundGroup } = readProcessIds("self");
  return group === foregroundGroup;
}
