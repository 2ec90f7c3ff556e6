import { readFile } from "node:fs/promises";
import { DEFAULT_COMPUTE_GROUP, type Profile } from "../profile/model.js";
import { fillTemplate } from "../profile/template.js";
import { shipped } from "../support/files.js";
import type { Install } from "../symphony/install.js";

export interface RunnerProfileSettings {
  application: string;
  consumer: string;
  packageName: string;
  /** As the compute hosts know it. */
  python: string;
}

/** The service's name in profiles/runner.xml. */
const RUNNER_SERVICE = "SoamBridgeRunner";

export async function runnerProfile(install: Install, settings: RunnerProfileSettings): Promise<string> {
  return fillTemplate(await readFile(shipped("profiles/runner.xml"), "utf8"), {
    ...settings,
    resourceGroup: DEFAULT_COMPUTE_GROUP,
    // Resolved here, since Developer Edition is reported to leave its variables for these two empty.
    version: install.version,
    platform: install.platform,
    node: process.execPath,
    allow: "scaler",
  });
}

export function isRunnerProfile({ services }: Profile): boolean {
  return services.length === 1 && services[0]?.name === RUNNER_SERVICE;
}
