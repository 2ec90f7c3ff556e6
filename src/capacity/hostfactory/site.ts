// Where a plug-in lies in HostFactory's conf folder, and whether what lies there is ours.
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { errnoOf, messageOf, SoamError } from "../../errors.js";
import { lockState } from "../daemon/lock.js";
import type { Role } from "./contract.js";
import { Registry } from "./registry.js";

export interface Place {
  role: Role;
  name: string;
  confDir: string;
}

export interface PlugInFiles {
  plugins: Registry;
  instances: Registry;
  scripts: string;
  environment: string;
}

const LOCK_WAIT_SECONDS = 30;

export function readInstances(confDir: string, role: Role): Promise<Registry> {
  return Registry.read(join(confDir, `${role}s`, `host${titleOf(role)}s.json`), `${role}s`);
}

const titleOf = (role: Role): string => (role === "requestor" ? "Requestor" : "Provider");

/** Refuses a name that another plug-in has. */
async function readFiles({ role, name, confDir }: Place): Promise<PlugInFiles> {
  // Published descriptions differ on whether this file has a folder of its own.
  const inFolder = join(confDir, `${role}plugins`, `host${titleOf(role)}Plugins.json`);
  const atTop = join(confDir, `host${titleOf(role)}Plugins.json`);
  const plugins = await Registry.read(
    !existsSync(inFolder) && existsSync(atTop) ? atTop : inFolder,
    `${role}plugins`,
  );
  const instances = await readInstances(confDir, role);
  const plugin = plugins.find(name);
  const instance = instances.find(name);
  // Our plug-in is recognised by this folder's name.
  const isTaken = plugin && !/\/soam-bridge-scripts\/?$/.test(String(plugin.scriptPath));
  if (isTaken || (instance && instance.plugin !== name)) {
    const message = `${(isTaken ? plugins : instances).file} already has a ${name} that is not soam-bridge's. Nothing was changed. Choose another --name.`;
    throw new SoamError("REFUSED", message);
  }
  return {
    plugins,
    instances,
    scripts: join(confDir, `${role}plugins`, name, "soam-bridge-scripts/"),
    environment: join(confDir, `${role}s`, name, "environment.sh"),
  };
}

/** Installs and uninstalls take turns. `what` completes "Cannot ... the conf folder". */
export async function changeSite<T>(
  place: Place,
  what: string,
  change: (files: PlugInFiles) => T | Promise<T>,
): Promise<T> {
  const unlock = await lockState(join(place.confDir, ".soam-bridge"), { waitSeconds: LOCK_WAIT_SECONDS });
  try {
    return await change(await readFiles(place));
  } catch (cause) {
    if (!errnoOf(cause)) throw cause;
    const message = `Cannot ${what} ${place.confDir}: ${messageOf(cause)}. Run this again as the cluster's administrator.`;
    throw new SoamError("COMMAND_FAILED", message, { cause });
  } finally {
    unlock();
  }
}

/** Puts a line in front of a script that the site may edit, by which `isAsWritten` tells whether it has. */
export function withChecksum(script: string): string {
  const sum = createHash("sha256").update(script).digest("hex").slice(0, 16);
  return `# An uninstall removes this file unless it has been changed: ${sum}\n${script}`;
}

export function isAsWritten(text: string): boolean {
  return text === withChecksum(text.slice(text.indexOf("\n") + 1));
}
