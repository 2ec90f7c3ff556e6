import { chooseService } from "../dispatch/choose-service.js";
import { SoamError } from "../errors.js";
import type { Profile } from "../profile/model.js";
import type { Setting } from "../profile/settings.js";
import { HOST_ENV } from "../protocol/host-variables.js";

const NEED_PYTHON = ["--python", "--preload", "--task-memory", "--tasks-per-interpreter"];
const NEED_NODE = ["--node", "--task-timeout", "--tasks-per-interpreter"];

/** Refuses an option of which the service would take no notice. `settings` name their options as their source. */
export function checkHostSettings(profile: Profile, settings: Setting[]): void {
  const { [HOST_ENV.ALLOW]: allow, [HOST_ENV.PYTHON_SERVICE]: isPython } = chooseService(profile)?.env ?? {};
  for (const { source } of settings) {
    const refuse = (why: string): never => {
      throw new SoamError("INVALID_ARGUMENT", `${source} ${why}`);
    };
    if (!allow && source !== "--node")
      refuse("is for the soam-bridge runner, and this is another service. Leave it out.");
    if (NEED_PYTHON.includes(source) && !allow?.split(",").includes("scaler"))
      refuse("is for Scaler's tasks, which this runner does not run. Leave it out.");
    if (NEED_NODE.includes(source) && isPython)
      refuse(
        "needs the Node runner. For a time limit with --runner python, use --set service.control.Invoke.timeout.duration=SECONDS.",
      );
  }
}
