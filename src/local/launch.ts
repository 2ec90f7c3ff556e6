// Turns a profile's service into a command line and an environment.
import { delimiter, join } from "node:path";
import type { Service } from "../profile/model.js";
import type { Install } from "../symphony/install.js";
import { hasQuirk } from "./quirks.js";
import type { Launch } from "./service-process.js";

export interface Placement {
  install: Install;
  host: string;
  deployDirectory: string;
  /** Lets the broker tell which instance has connected. */
  token: string;
  logFile: string;
}

/**
 * What Symphony's instances inherit is not documented, so these inherit next to nothing. A service that
 * works here has asked for what it needs in its profile.
 */
const INHERITED = ["PATH", "HOME", "TMPDIR", "LANG", "SOAM_LOCAL_QUIRKS"];

export function launchOf(service: Service, placement: Placement, gridEnv: NodeJS.ProcessEnv): Launch {
  const { install, host, deployDirectory, token, logFile } = placement;
  const variables = new Map([
    ["SOAM_HOME", install.home],
    ["EGO_SHARED_TOP", install.home],
    ["SOAM_DEPLOY_DIR", deployDirectory],
    ["VERSION_NUM", install.version],
    ["EGO_MACHINE_TYPE", install.platform],
  ]);
  const expand = (text: string): string =>
    text.replace(/\$\{(\w+)\}/g, (_, name) => variables.get(name) ?? "");

  const env: NodeJS.ProcessEnv = Object.fromEntries(INHERITED.map((name) => [name, gridEnv[name]]));
  for (const [name, value] of Object.entries(service.env)) {
    env[name] = name === "PATH" && env.PATH ? expand(value) + delimiter + env.PATH : expand(value);
  }
  if (hasQuirk("no-path")) delete env.PATH;
  if (hasQuirk("unexpanded-variables"))
    for (const [name, value] of Object.entries(service.env))
      if (value.includes("DEPLOY_DIR")) env[name] = value;
  return {
    // Split first, so that a blank in a variable's value does not start a new word.
    argv: splitCommand(service.startCmd).map(expand),
    env: { ...env, SOAM_BRIDGE_HOST: host, SOAM_LOCAL_GRID: install.home, SOAM_LOCAL_INSTANCE: token },
    cwd: service.workDir ? expand(service.workDir) : join(install.home, "work"),
    logFile,
  };
}

/** Words are split at blanks, except inside double quotes. No shell is involved. */
export function splitCommand(command: string): string[] {
  return command.match(/(?:"[^"]*"|\S)+/g)?.map((word) => word.replaceAll('"', "")) ?? [];
}
