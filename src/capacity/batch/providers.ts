import { resolve } from "node:path";
import { createJobProvider } from "../kubernetes/provider.js";
import type { HostProvider, HostRequest, HostType } from "../model.js";
import { CommandProvider } from "./command-provider.js";
import { type JobContext, jobScript, logFolder, readTemplate } from "./script/job-script.js";
import type { AnyProviderSettings, ProviderSettings } from "./settings.js";
import { SuperfacilityApi } from "./superfacility/api.js";
import { readClientKey } from "./superfacility/key.js";
import { SuperfacilityProvider } from "./superfacility/provider.js";
import { SYSTEMS } from "./systems.js";

export { type ProviderSettings, providerSettings } from "./settings.js";

/** Checks the template against each host type. It writes nothing, and contacts nothing. */
export async function createProvider(
  settings: AnyProviderSettings,
  context: JobContext & { hostTypes: HostType[] },
): Promise<HostProvider> {
  const { system } = settings;
  const provider = await (system === "kubernetes"
    ? createJobProvider(settings, context)
    : createScriptProvider({ ...settings, system }, context));
  for (const type of context.hostTypes) provider.script({ name: "trial", type });
  return provider;
}

async function createScriptProvider(settings: ProviderSettings, context: JobContext): Promise<HostProvider> {
  const template = await readTemplate(settings, context.folder);
  const script = (request: HostRequest): Buffer => jobScript(template, settings, context, request);

  const { system, timeoutSeconds } = settings;
  if (system !== "superfacility") {
    return new CommandProvider(SYSTEMS[system], {
      script,
      timeoutSeconds,
      queue: settings.queue,
      logFolder: logFolder(settings, context.folder),
      prunesLogs: settings.logDir === undefined,
    });
  }
  const {
    user = "",
    keyFile = "",
    machine = "perlmutter",
    apiUrl = "https://api.nersc.gov/api/v1.2",
    tokenUrl = "https://oidc.nersc.gov/c2id/token",
  } = settings;
  const readKey = () => readClientKey(resolve(context.folder, keyFile), settings.clientId);
  await readKey();
  const api = new SuperfacilityApi({ apiUrl, tokenUrl, timeoutSeconds, readKey });
  return new SuperfacilityProvider(api, { script, machine, user });
}
