import { createHash } from "node:crypto";
import { resolve } from "node:path";
import { stateFolder } from "../support/files.js";
import { expandHome } from "../support/paths.js";
import type { Install } from "./install.js";

/** Where this machine keeps something about one application of one cluster. `suffix` says what. */
export function applicationStatePath({ home }: Install, application: string, suffix: string): string {
  // One install can serve several clusters.
  const { EGO_CONFDIR = "", EGO_MASTER_LIST = "", SOAM_BRIDGE_STATE } = process.env;
  const key = createHash("sha256")
    .update([home, EGO_CONFDIR, EGO_MASTER_LIST, application].join("\0"))
    .digest("hex");
  const name = `${application.replace(/\W/g, "_").slice(0, 100)}-${key.slice(0, 16)}${suffix}`;
  return resolve(expandHome(SOAM_BRIDGE_STATE || resolve(stateFolder(), "history")), name);
}
