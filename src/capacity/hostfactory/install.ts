// Writes a plug-in's scripts, and registers it with HostFactory.
// biome-ignore-all lint/suspicious/noTemplateCurlyInString: HostFactory and the shell expand these.
import { existsSync, statSync } from "node:fs";
import { join, resolve } from "node:path";
import { invalid } from "../../errors.js";
import { shipped } from "../../support/files.js";
import { quoteForShell } from "../../support/programs.js";
import { didYouMean } from "../../support/suggest.js";
import { type Access, openProvider, openWorkload } from "../daemon/assemble.js";
import type { Config } from "../daemon/config.js";
import { OPERATIONS } from "./contract.js";
import { writeSiteFile } from "./registry.js";
import { changeSite, type Place, type PlugInFiles, readInstances, withChecksum } from "./site.js";
import { checkOffered, templatesToOrder } from "./templates.js";

export interface Installation extends Access, Place {
  config: Config;
  /** Further options for `serve`. */
  flags: string[];
  signal: AbortSignal;
}

export interface Installed {
  name: string;
  scripts: string;
  environment: string;
  registrations: string[];
}

/** What finds Symphony and the batch systems. No secret is among them. */
const COPIED =
  /^(SOAM_(HOME|VERSION|USER)|BINARY_TYPE|EGO_(TOP|CONFDIR)|KUBECONFIG|SLURM_(CONF|CLUSTERS)|SGE_(ROOT|CELL|QMASTER_PORT)|PBS_(CONF_FILE|DEFAULT|SERVER))$/;

export function findConfDir(given: string | undefined, { HF_CONFDIR, EGO_CONFDIR } = process.env): string {
  const folder = given ?? (HF_CONFDIR || (EGO_CONFDIR && join(EGO_CONFDIR, "../../hostfactory/conf")));
  if (!folder)
    throw invalid(
      "Neither HF_CONFDIR nor EGO_CONFDIR is set. Give HostFactory's conf folder with --conf-dir.",
    );
  if (statSync(folder, { throwIfNoEntry: false })?.isDirectory()) return resolve(folder);
  throw invalid(`${folder} is not a folder. Give HostFactory's conf folder with --conf-dir.`);
}

function environmentScript(env = process.env): string {
  const copied = Object.entries(env).filter(([name, value]) => COPIED.test(name) && value);
  return [
    "# Read before each call, since HostFactory's own environment may lack these. An install never overwrites this file.",
    `export PATH="$PATH":${quoteForShell(env.PATH ?? "/usr/bin:/bin")}`,
    ...copied.map(([name, value]) => `[ -n "$${name}" ] || export ${name}=${quoteForShell(value ?? "")}`),
    "",
  ].join("\n");
}

function operationScript(
  { role, config, flags }: Installation,
  operation: string,
  environment: string,
): string {
  const [node, program, file] = [process.execPath, shipped("bin/soam-bridge.js"), environment].map(
    quoteForShell,
  );
  const args = [
    "capacity",
    "hostfactory",
    "serve",
    role,
    operation,
    "--config",
    resolve(config.file),
    ...flags,
  ];
  return `#!/bin/bash
# Written by soam-bridge capacity hostfactory install, which will overwrite any change.
[ ! -r ${file} ] || . ${file} >/dev/null
if [ ! -x ${node} ] || [ ! -r ${program} ]; then
  echo '{"message": "soam-bridge or its Node has moved, or this user cannot read it. Install the plug-in again."}'
  exit 1
fi
exec ${node} ${program} ${args.map(quoteForShell).join(" ")} "$@"
`;
}

/** Checks all that a call would, and changes nothing. Returns what only a requestor's entry has. */
async function checkPlugIn(installation: Installation): Promise<Record<string, unknown>> {
  const { role, config, confDir } = installation;
  if (role === "provider") {
    checkOffered(config);
    await openProvider(config);
    return {};
  }
  const providers = [...new Set([...templatesToOrder(config).values()].map(({ prov_name }) => prov_name))];
  const { demand, membership } = await openWorkload(config, installation);
  await demand.close();
  if (membership.checkPermission) {
    await membership.checkPermission(installation.signal);
    installation.log.info(
      "That is this shell's logon. The requestor's calls use HostFactory's, and its log says if they are refused.",
    );
  }
  const { names, file } = await readInstances(confDir, "provider");
  for (const name of providers.filter((each) => !names.includes(each)))
    installation.log.warn(
      `${file} has no provider ${name}, so it will grant nothing until it has.${didYouMean(name, names)}`,
    );
  return { providers, requestMode: "POLL" };
}

function register(
  installation: Installation,
  files: PlugInFiles,
  required: Record<string, unknown>,
): Installed {
  const { role, name } = installation;
  const { plugins, instances, scripts, environment } = files;
  if (!existsSync(environment)) writeSiteFile(environment, withChecksum(environmentScript()), 0o644);
  for (const operation of OPERATIONS[role])
    writeSiteFile(
      join(scripts, `${operation}.sh`),
      operationScript(installation, operation, environment),
      0o755,
    );
  plugins.register(
    { name, enabled: 1, ...(role === "requestor" && { needEGOCredential: 1 }) },
    { scriptPath: scripts },
  );
  const below = (folder: string): string => `\${${folder}}/${role}s/${name}/`;
  instances.register(
    {
      name,
      enabled: 1,
      plugin: name,
      confPath: below("HF_CONFDIR"),
      workPath: below("HF_WORKDIR"),
      logPath: "${HF_LOGDIR}/",
    },
    required,
  );
  // In this order, so that no entry ever names what is not there yet.
  plugins.save();
  instances.save();
  return { name, scripts, environment, registrations: [plugins.file, instances.file] };
}

export async function install(installation: Installation): Promise<Installed> {
  const required = await checkPlugIn(installation);
  return changeSite(installation, "install in", (files) => register(installation, files, required));
}
