// Reads hosts from output that was saved earlier, or elsewhere. Pure.
import { invalid, messageOf, SoamError } from "../errors.js";
import { type Host, parseVemResources } from "../symphony/inventory.js";
import { type EgoResource, parseSavedResources, type ResourceRow } from "../symphony/resource-list.js";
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
  const resources = may("egosh") ? distinctResources(rowsOf(text, file), file) : [];
  if (resources.length > 0) {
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
  refuseRepeatedAgent(agents, file);
  if (agents.length > 0) return { source: "vem", hosts: agents, leftOut: [] };
  const met = may("symping") ? parseSympingHosts(text) : [];
  if (met.length > 0)
    return { source: "symping", hosts: met.map((name) => ({ name, slots: null })), leftOut: [] };
  const message = `${file} names no host${only ? ` as ${only} would` : ""}. Give the output of "egosh resource list -ll" or of symping, or a vem_resource.conf.`;
  throw new SoamError("INVALID_ARGUMENT", message);
}

function rowsOf(text: string, file: string): ResourceRow[] {
  let rows: ResourceRow[];
  try {
    rows = parseSavedResources(text);
  } catch (error) {
    throw invalid(`${file} is not valid CSV (${messageOf(error)}). Mend its quotes, or save the list again.`);
  }
  // With no digit, as in egosh's own "-", the figure is merely unknown.
  const unclear = rows.find(
    ({ resource: { ok, cpus }, ncpus }) => ok && cpus === null && /\p{Nd}/u.test(ncpus),
  );
  if (!unclear) return rows;
  throw invalid(
    `${file}:${unclear.line}: ncpus is ${JSON.stringify(unclear.ncpus)}. Write a whole number, in plain digits.`,
  );
}

const isCutShort = ({ resource }: ResourceRow): boolean => resource.name.endsWith("*");

/** All that a row adds to the count. */
const stateOf = ({ ok, cpus }: EgoResource): string => (ok ? `ok with ncpus ${cpus ?? "unknown"}` : "not ok");

/** Names that are cut short look alike, so each such row is a host, unless the file shows that it repeats itself. */
function distinctResources(rows: ResourceRow[], file: string): EgoResource[] {
  const firsts = new Map<string, ResourceRow>();
  const distinct = rows.filter((row) => {
    const { resource, line, list } = row;
    const first = firsts.get(resource.name.toLowerCase());
    if (!first) firsts.set(resource.name.toLowerCase(), row);
    if (!first || isCutShort(row)) return !first || first.list === list;
    if (stateOf(first.resource) === stateOf(resource)) return false;
    throw invalid(
      `${file}:${line}: ${resource.name} is ${stateOf(resource)}, but on line ${first.line} it is ${stateOf(first.resource)}. Remove the row that is out of date.`,
    );
  });
  const cut = rows.find(isCutShort);
  if (cut && distinct.length < rows.length)
    throw invalid(
      `${file} lists hosts more than once, and cuts names short, as in ${cut.resource.name}, so they cannot be counted. Save the output of "egosh resource list -ll" instead.`,
    );
  return distinct.map(({ resource }) => resource);
}

function refuseRepeatedAgent(agents: Host[], file: string): void {
  const names = new Set<string>();
  for (const { name } of agents) {
    if (names.has(name.toLowerCase()))
      throw invalid(`${file} has AGENT lines for ${name} that differ. Remove the one that is out of date.`);
    names.add(name.toLowerCase());
  }
}
