// Undoes an install: a plug-in's two entries, and the files that were written for it.
import { existsSync, readdirSync, readFileSync, rmdirSync, rmSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { invalid, SoamError } from "../../errors.js";
import { count } from "../../support/log.js";
import { quoteForShell } from "../../support/programs.js";
import { didYouMean } from "../../support/suggest.js";
import type { Config } from "../daemon/config.js";
import { readState } from "../daemon/store.js";
import { OPERATIONS } from "./contract.js";
import { hostsToCome } from "./orders.js";
import { PROVIDER_FORMAT } from "./provider-state.js";
import { REQUESTOR_FORMAT } from "./requestor-state.js";
import { stateFileOf } from "./serve.js";
import { changeSite, isAsWritten, type Place, type PlugInFiles, readInstances } from "./site.js";

export interface Removal extends Place {
  config: Config;
  /** Go on although hosts may still be borrowed. */
  force: boolean;
}

export interface Uninstalled {
  name: string;
  removed: string[];
  registrations: string[];
  /** Files that are the site's, or that the plug-in's calls made. */
  kept: string[];
  /** Hosts and jobs that nothing will now give back. */
  borrowed: string[];
}

const MAX_NAMED = 10;

const refusal = (why: string, next: string): SoamError =>
  new SoamError("REFUSED", `${why} Nothing was changed. ${next}`);

/** As of the plug-in's last call. */
function borrowedBy({ role, config }: Removal): string[] {
  const file = stateFileOf(config, role);
  if (role === "provider")
    return readState(file, PROVIDER_FORMAT)
      .requests.filter(({ state }) => state !== "lost" && state !== "planned")
      .map(({ name, jobId }) => (jobId ? `${name} (job ${jobId})` : name));
  const state = readState(file, REQUESTOR_FORMAT);
  return [
    ...state.grants.map(({ hostname }) => hostname),
    ...hostsToCome(state).map(({ type }) => `a ${type} on order`),
  ];
}

function checkNothingBorrowed(removal: Removal, scripts: string[], borrowed: string[]): void {
  const { role, name, config } = removal;
  // Another configuration has another state, which would show nothing.
  const option = ` --config ${quoteForShell(resolve(config.file))} `;
  const other = scripts.find((script) => !readFileSync(script, "utf8").includes(option));
  if (other)
    throw refusal(
      `${name} was not installed with ${config.file}, so it is unknown whether it has hosts.`,
      `Give the configuration that ${other} names, or --force.`,
    );
  if (borrowed.length === 0) return;
  const names = borrowed.slice(0, MAX_NAMED).join(", ") + (borrowed.length > MAX_NAMED ? " and more" : "");
  throw refusal(
    `The ${role} ${name} still has ${count(borrowed.length, "host")}: ${names}.`,
    `Set max_hosts and min_hosts to 0 in ${config.file}, and try again once HostFactory has given them back. With --force, you must give them back yourself.`,
  );
}

/** HostFactory may not start with an entry that names what is not there. */
async function checkUnused({ role, name, confDir }: Removal, { instances }: PlugInFiles): Promise<void> {
  const twin = instances.entries.find((each) => each.plugin === name && each.name !== name);
  if (twin)
    throw refusal(
      `${twin.name} in ${instances.file} uses the plug-in ${name} too.`,
      "Remove that entry first.",
    );
  if (role === "requestor") return;
  const requestors = await readInstances(confDir, "requestor");
  const user = requestors.entries.find(
    ({ providers }) => Array.isArray(providers) && providers.includes(name),
  );
  if (user)
    throw refusal(
      `The requestor ${user.name} in ${requestors.file} has ${name} among its providers.`,
      "Take it out of that list first.",
    );
}

async function remove(removal: Removal, files: PlugInFiles): Promise<Uninstalled> {
  const { role, name, config, confDir, force } = removal;
  const { plugins, instances, environment } = files;
  const scripts = OPERATIONS[role]
    .map((operation) => join(files.scripts, `${operation}.sh`))
    .filter(existsSync);
  const registries = [instances, plugins].filter((registry) => registry.find(name));
  if (scripts.length + registries.length === 0)
    throw invalid(
      `${confDir} has no ${role} ${name}.${didYouMean(name, plugins.names) || " Check --name and --conf-dir."}`,
    );
  const borrowed = borrowedBy(removal);
  if (!force) checkNothingBorrowed(removal, scripts, borrowed);
  await checkUnused(removal, files);

  // In this order, so that no entry ever names what has gone, and an uninstall that is cut short can be run again.
  for (const registry of registries) {
    registry.remove(name);
    registry.save();
  }
  const isOurs = existsSync(environment) && isAsWritten(readFileSync(environment, "utf8"));
  const removed = isOurs ? [environment, ...scripts] : scripts;
  for (const file of removed) rmSync(file);
  for (const folder of [files.scripts, dirname(files.scripts), dirname(environment)])
    if (existsSync(folder) && readdirSync(folder).length === 0) rmdirSync(folder);
  const kept = [environment, stateFileOf(config, role)].filter(existsSync);
  return { name, removed, registrations: registries.map(({ file }) => file), kept, borrowed };
}

export function uninstall(removal: Removal): Promise<Uninstalled> {
  return changeSite(removal, "uninstall from", (files) => remove(removal, files));
}
