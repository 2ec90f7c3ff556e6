// Reads what a Scaler task needs of its host from its capabilities.
import { MAX_CORES, MAX_GPUS } from "../dispatch/core/needs-class.js";
import { invalid, SoamError } from "../errors.js";
import type { Needs } from "../protocol/envelope.js";
import { CORES, GPU } from "../scaler/capabilities.js";
import type { Capabilities } from "../scaler/messages.js";

/** Scaler's value for a capability that is only named. */
const NO_VALUE = -1;

/** `named`: it is a mere name, by which the scheduler has chosen this bridge. `refused`: the service gives out none. */
export type GpuRule = "assigned" | "named" | "refused";

export function needsOf(capabilities: Capabilities, defaults: Needs, gpuRule: GpuRule): Needs | SoamError {
  if (capabilities.length === 0) return defaults;
  const needs = { ...defaults };
  for (const { name, value } of capabilities) {
    if (name === CORES && value !== NO_VALUE) needs.cores = value;
    else if (name === GPU && gpuRule !== "named") needs.gpus = value === NO_VALUE ? 1 : value;
  }
  if (needs.cores < 1 || needs.cores > MAX_CORES)
    return invalid(
      `No host can run a task that needs ${needs.cores} cores. Give the capability "${CORES}" from 1 to ${MAX_CORES}.`,
    );
  if (needs.gpus < 0 || needs.gpus > MAX_GPUS)
    return invalid(
      `No host can run a task that needs ${needs.gpus} GPUs. Give the capability "${GPU}" from 0 to ${MAX_GPUS}.`,
    );
  if (needs.gpus > 0 && gpuRule === "refused")
    return new SoamError(
      "REFUSED",
      "The task needs a GPU, and only the Node runner of this release gives those out. Deploy the application again, without --runner python.",
    );
  return needs;
}
