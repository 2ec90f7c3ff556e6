// The paths in a configuration.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { invalid, messageOf } from "../../errors.js";
import { resolveFrom } from "../../support/paths.js";
import { SHIPPED } from "../batch/script/job-script.js";
import type { ConfigFile } from "./config-schema.js";

/** The values that the shipped templates use as folders. */
const FOLDER_VALUES = ["egoTop", "scalerBin"];

/** Makes this machine's paths absolute. Refuses a path on another machine that has ~ or a variable. */
export function resolvePaths(config: ConfigFile, folder: string, file: string): ConfigFile {
  const refusal = (key: string, path: string, why: string): Error =>
    invalid(`${file}: ${key} is ${JSON.stringify(path)}. ${why}`);
  const local = (key: string, path: string): string => {
    try {
      return resolveFrom(folder, path);
    } catch (error) {
      throw refusal(key, path, messageOf(error));
    }
  };
  const remote = (key: string, path: string): string => {
    if (!/^~|\$[{A-Za-z_]/.test(path)) return path;
    throw refusal(
      key,
      path,
      "It is used on another machine, where ~ and variables are not expanded. Write it in full.",
    );
  };

  const resolved = structuredClone(config);
  const { state, demand, provider } = resolved;
  // A state that was left there lists jobs, which would otherwise be forgotten.
  if (state?.startsWith("~/") && existsSync(join(folder, "~"))) {
    const why = `There is also a folder named ~ in ${folder}. Move any state in it to your home and remove it, or write "./${state}".`;
    throw refusal("state", state, why);
  }
  if (state) resolved.state = local("state", state);
  if (demand?.tlsCa) demand.tlsCa = local("demand.tls_ca", demand.tlsCa);
  if (!provider) return resolved;
  const { system, template, keyFile, logDir, values } = provider;
  if (keyFile) provider.keyFile = local("provider.key_file", keyFile);
  if (logDir) provider.logDir = (system === "superfacility" ? remote : local)("provider.log_dir", logDir);
  if (SHIPPED.includes(template))
    for (const key of FOLDER_VALUES) remote(`provider.values.${key}`, values[key] ?? "");
  else provider.template = local("provider.template", template);
  return resolved;
}
