// Reads hosts from output that was saved earlier, or elsewhere. Pure.
import { SoamError } from "../errors.js";
import {
  type Host,
  parseResourceList,
  parseResourceTable,
  parseVemResources,
} from "../symphony/inventory.js";
import { parseSympingHosts } from "../symphony/symping.js";
import type { SizeSource } from "./sizing.js";

export interface HostFile {
  source: SizeSource;
  hosts: Host[];
  /** Names that look like management hosts', which a list of resources does not mark. */
  leftOut: string[];
}

const MANAGEMENT_NAME = /(?:^|[-_])(?:primary|secondary|master|management|mgmt)(?![a-z])/i;

export function parseHostFile(text: string, file: string, only?: SizeSource): HostFile {
  const may = (source: SizeSource): boolean => only === undefined || only === source;
  const resources = may("egosh") ? [...parseResourceList(text), ...parseResourceTable(text)] : [];
  if (resources.length > 0) {
    // Names that are cut short look alike, so each row counts.
    const usable = resources.filter(({ ok }) => ok).map(({ name, cpus }) => ({ name, slots: cpus }));
    const workers = usable.filter(({ name }) => !MANAGEMENT_NAME.test(name.split(".")[0] as string));
    // On a small cluster they are all that there is.
    const hosts = workers.length > 0 ? workers : usable;
    if (hosts.length === 0)
      throw new SoamError(
        "INVALID_ARGUMENT",
        `No host in ${file} is ok. Save the list again once they are up.`,
      );
    return {
      source: "egosh",
      hosts,
      leftOut: usable.filter((host) => !hosts.includes(host)).map(({ name }) => name),
    };
  }
  const agents = may("vem") ? parseVemResources(text) : [];
  if (agents.length > 0) return { source: "vem", hosts: agents, leftOut: [] };
  const met = may("symping") ? parseSympingHosts(text) : [];
  if (met.length > 0)
    return { source: "symping", hosts: met.map((name) => ({ name, slots: null })), leftOut: [] };
  const message = `${file} names no host${only ? ` as ${only} would` : ""}. Give the output of "egosh resource list -ll" or of symping, or a vem_resource.conf.`;
  throw new SoamError("INVALID_ARGUMENT", message);
}
