// What `up --local` adds: a throwaway grid, with the runner deployed to it.
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { Command } from "commander";
import { deploy } from "../deploy/deploy.js";
import { gridEnvironment } from "../local/home.js";
import { shimFor } from "../symphony/shim.js";
import { changeOptions } from "./changes.js";
import type { BridgeFlags } from "./options/bridge.js";
import type { ReachedGrid } from "./options/grid.js";
import { releaseMaker } from "./options/service.js";

/** Makes it the grid of this process and its children, whichever grid the shell had. */
export function selectLocalGrid(home: string): void {
  // What deploy remembers of this grid goes with it.
  Object.assign(process.env, gridEnvironment(home, process.env), { SOAM_BRIDGE_STATE: join(home, "state") });
  // It was compiled for a real grid.
  delete process.env.SOAM_BRIDGE_SHIM;
}

/** As `deploy APP --python PYTHON` would, but with its files in the grid's folder. */
export async function deployRunner(flags: BridgeFlags, python: string, access: ReachedGrid): Promise<void> {
  const { commands, signal, log } = access;
  const makeRelease = await releaseMaker(flags.application, { python }, new Command());
  const shim = (): Promise<string> => shimFor(commands.install, { signal });
  const scratch = join(commands.install.home, "deploying");
  await mkdir(scratch);
  const prepare = (): ReturnType<typeof makeRelease> => makeRelease({ shim, signal, log }, scratch);
  await deploy(commands, flags.application, prepare, changeOptions(flags, access, scratch));
}
