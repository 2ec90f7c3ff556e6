import { readFile } from "node:fs/promises";
import { DEFAULT_COMPUTE_GROUP, type Profile } from "../profile/model.js";
import { fillTemplate } from "../profile/template.js";
import { shipped } from "../support/files.js";
import type { Install } from "../symphony/install.js";
import type { ServiceSpec } from "./service-spec.js";

export interface Naming {
  application: string;
  consumer: string;
  packageName: string;
}

/** These names also mark a profile as one that `deploy` may replace. */
const SERVICE_NAMES = { runner: "SoamBridgeRunner", own: "SoamBridgeService" };

export async function serviceProfile(install: Install, naming: Naming, spec: ServiceSpec): Promise<string> {
  const runner = spec.kind === "runner" ? spec : undefined;
  const xml = fillTemplate(await readFile(shipped("profiles/node-service.xml"), "utf8"), {
    ...naming,
    serviceName: SERVICE_NAMES[spec.kind],
    resourceGroup: DEFAULT_COMPUTE_GROUP,
    // Resolved here, since Developer Edition is reported to leave its variables for these two empty.
    version: install.version,
    platform: install.platform,
    node: process.execPath,
    python: runner?.python ?? "",
    allow: runner?.allow.join(",") ?? "",
  });
  // No public profile has an empty variable, so Symphony may not accept one.
  return xml.replace(/^ *<env name="\w+"><\/env>\n/gm, "");
}

export function wasGenerated({ services }: Profile): boolean {
  return services.length === 1 && Object.values(SERVICE_NAMES).includes(services[0]?.name ?? "");
}
