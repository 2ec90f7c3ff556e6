// Turns a profile's service into a command line and an environment.
import { join } from "node:path";
import type { Service } from "../profile/model.js";
import { HOST_ENV } from "../protocol/host-variables.js";
import { findProgram, USUAL_PATH } from "../support/programs.js";
import type { Install } from "../symphony/install.js";
import { hasQuirk } from "./quirks.js";
import type { Launch } from "./service-process.js";
import type { HostSize } from "./settings.js";

/** The folder of a grid in which its hosts keep shipped code. */
export const CODE_CACHES = "code";

export interface Placement {
  install: Install;
  host: string;
  size: HostSize;
  deployDirectory: string;
  /** Lets the broker tell which instance has connected. */
  token: string;
  logFile: string;
}

/** On Symphony an instance may have an empty PATH and none of its host's variables, so here it always has. */
export function launchOf(service: Service, placement: Placement, gridEnv: NodeJS.ProcessEnv): Launch {
  const { install, host, size, deployDirectory, token, logFile } = placement;
  const variables = new Map([
    ["SOAM_HOME", install.home],
    ["EGO_SHARED_TOP", install.home],
    ["SOAM_DEPLOY_DIR", deployDirectory],
    ["VERSION_NUM", install.version],
    ["EGO_MACHINE_TYPE", install.platform],
  ]);
  const expand = (text: string): string =>
    text.replace(/\$\{(\w+)\}/g, (_, name) => variables.get(name) ?? "");

  const env: NodeJS.ProcessEnv = {
    PATH: "",
    SOAM_LOCAL_QUIRKS: gridEnv.SOAM_LOCAL_QUIRKS,
    [HOST_ENV.CORES]: String(size.slots),
    // Empty without GPUs, or every made-up host would take this machine's real ones for its own.
    CUDA_VISIBLE_DEVICES: Array.from({ length: size.gpus }, (_, index) => index).join(","),
  };
  for (const [name, value] of Object.entries(service.env)) env[name] = expand(value);
  // Two grids on one machine have hosts of the same names.
  env[HOST_ENV.ACCOUNT] ??= join(install.home, "accounts");
  env[HOST_ENV.CODE_CACHE] ??= join(install.home, CODE_CACHES);
  if (hasQuirk("no-path")) delete env.PATH;
  if (hasQuirk("unexpanded-variables"))
    for (const [name, value] of Object.entries(service.env))
      if (value.includes("DEPLOY_DIR")) env[name] = value;
  // Split first, so that a blank in a variable's value does not start a new word.
  const [program = "", ...args] = splitCommand(service.startCmd).map(expand);
  // Public profiles name a bare python3 or java and set no PATH, so Symphony finds the system's programs.
  const found = program.includes("/") ? program : findProgram(program, `${env.PATH ?? ""}:${USUAL_PATH}`);
  return {
    argv: [found ?? program, ...args],
    env: { ...env, [HOST_ENV.HOST]: host, SOAM_LOCAL_GRID: install.home, SOAM_LOCAL_INSTANCE: token },
    cwd: service.workDir ? expand(service.workDir) : join(install.home, "work"),
    logFile,
  };
}

/** Words are split at blanks, except inside double quotes. No shell is involved. */
export function splitCommand(command: string): string[] {
  return command.match(/(?:"[^"]*"|\S)+/g)?.map((word) => word.replaceAll('"', "")) ?? [];
}
