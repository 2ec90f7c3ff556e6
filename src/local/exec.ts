import { join } from "node:path";
import { withScratch } from "../support/files.js";
import { runInForeground } from "../support/foreground.js";
import type { Log } from "../support/log.js";
import { checkWait, deferred } from "../support/waits.js";
import type { BuildOptions } from "../symphony/compiler.js";
import { Broker } from "./broker.js";
import { buildLocalSdk, gridEnvironment, layOutHome } from "./home.js";
import type { LocalGridSettings } from "./settings.js";

type Size = Omit<LocalGridSettings, "home">;

/** Lends a throwaway grid, which runs in this process. `stopRequested` resolves if `local stop` ends it early. */
export async function withGrid<T>(
  size: Size,
  options: BuildOptions & { log: Log },
  use: (home: string, stopRequested: Promise<void>) => Promise<T>,
): Promise<T> {
  const built = await buildLocalSdk(options);
  return withScratch("soam-local-", async (home) => {
    await layOutHome({ ...size, home }, built);
    const broker = await Broker.start({ ...size, home }, options.log);
    // The command may stop the grid itself, to see what its clients do.
    const finished = deferred();
    const stopped = Promise.race([broker.stopRequested, finished.promise]).then(() => broker.stop());
    try {
      checkWait("the local grid", options);
      return await use(home, broker.stopRequested);
    } finally {
      finished.resolve();
      await stopped;
    }
  });
}

/** Runs a command inside a throwaway grid, and returns its exit status as a shell would. */
export function execInGrid(
  argv: string[],
  size: Size,
  options: BuildOptions & { log: Log },
): Promise<number> {
  return withGrid(size, options, (home) => {
    // What deploy remembers of this grid goes with it.
    const env = gridEnvironment(home, { SOAM_BRIDGE_STATE: join(home, "state"), ...process.env });
    return runInForeground(argv, env).status;
  });
}
