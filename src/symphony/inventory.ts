// Which hosts a resource group has, and their slots. Output that cannot be read gives null, never a guess.
import { join } from "node:path";
import { SoamError } from "../errors.js";
import { DEFAULT_COMPUTE_GROUP } from "../profile/model.js";
import { readTextFile } from "../support/text-file.js";
import type { Commands } from "./commands.js";

export interface Host {
  name: string;
  slots: number | null;
}

export interface Inventory {
  source: "egosh" | "vem";
  /** The hosts that can take work now. */
  hosts: Host[];
}

export interface EgoResource {
  name: string;
  ok: boolean;
  /** Set only on a host that an administrator or we have closed. */
  closed?: true;
  cpus: number | null;
}

export const RESOURCE_LIST = ["resource", "list", "-ll", "-o", "status,ncpus"];

/** Reads `egosh resource list -ll`, which is CSV with every field in quotes. */
export function parseResourceList(text: string): EgoResource[] {
  return resourcesIn(
    text.split("\n").map((line) => [...line.matchAll(/"([^"]*)"/g)].map((match) => match[1] ?? "")),
  );
}

/** Reads the plain `egosh resource list`, which cuts long names short, or the other after a spreadsheet has had it. */
export function parseResourceTable(text: string): EgoResource[] {
  return resourcesIn(text.split("\n").map((line) => line.trim().split(/\s*[,;]\s*|\s+/)));
}

function resourcesIn(rows: string[][]): EgoResource[] {
  const isHeader = (row: string[]): boolean =>
    row[0]?.toUpperCase() === "NAME" && row.some((cell) => /^status$/i.test(cell));
  const header = rows.findIndex(isHeader);
  const columns = rows[header]?.map((column) => column.toLowerCase()) ?? [];
  return (header < 0 ? [] : rows.slice(header + 1)).flatMap((row) => {
    const field = (column: string): string | undefined => row[columns.indexOf(column)];
    const name = field("name");
    const status = field("status")?.toLowerCase() ?? "";
    const closed = status.startsWith("closed") && { closed: true as const };
    return name ? [{ name, ok: status === "ok", ...closed, cpus: wholeNumber(field("ncpus")) }] : [];
  });
}

/** Reads a group's total slots from `egosh rg`. */
export function parseGroupSlots(text: string, group: string): number | null {
  const rows = text.split("\n").map((line) => line.trim().split(/\s+/));
  return wholeNumber(rows.find((row) => row[0] === group)?.[2]);
}

/** Reads the hosts from `egosh rg NAME`. A long list may go on over indented lines. */
export function parseGroupHosts(text: string): string[] {
  const list = /^[ \t]*Resource List:(.*(?:\r?\n[ \t]+[^\s:][^\n:]*$)*)/m.exec(text)?.[1];
  return list?.split(/\s+/).filter((name) => /^\w[\w.-]*$/.test(name)) ?? [];
}

/**
 * No attested output gives one host's slots. A host has a slot for each CPU unless the group says
 * otherwise, and the group's total shows whether it does.
 */
export function hostsOfGroup(members: string[], total: number | null, resources: EgoResource[]): Host[] {
  const byName = new Map(resources.map((resource) => [resource.name, resource]));
  const all = members.map((name) => byName.get(name) ?? { name, ok: resources.length === 0, cpus: null });
  const usable = all.filter((host) => host.ok);
  const cpusOf = (hosts: EgoResource[]): number => hosts.reduce((sum, host) => sum + (host.cpus ?? 0), 0);
  const slotPerCpu = total === null || total === cpusOf(all) || total === cpusOf(usable);
  // Whether the total counts hosts that are down is not known, so spread it over all of them.
  const evenShare = total === null ? null : Math.floor(total / all.length) || null;
  return usable.map(({ name, cpus }) => ({ name, slots: slotPerCpu ? cpus : evenShare }));
}

/** Reads Developer Edition's `AGENT: port:host:max_SSMs:max_SIMs:osType:CPU_factor` lines. */
export function parseVemResources(text: string): Host[] {
  return [...text.matchAll(/^[ \t]*AGENT\s*:(.*)$/gim)].flatMap((match) => {
    const [, name, , sims] = (match[1] ?? "").split(":").map((field) => field.trim());
    const slots = wholeNumber(sims);
    return name && slots !== 0 ? [{ name, slots }] : [];
  });
}

/** No groups means the default compute group. */
export async function egoInventory(commands: Commands, named: string[]): Promise<Inventory> {
  const groups = groupsOf(named);
  const [totals, list] = await Promise.all([
    commands.run("egosh", ["rg"]),
    commands.attempt("egosh", RESOURCE_LIST),
  ]);
  const resources = parseResourceList(list.stdout);
  const hosts = new Map<string, Host>();
  for (const group of groups) {
    const members = parseGroupHosts(await commands.run("egosh", ["rg", group]));
    for (const host of hostsOfGroup(members, parseGroupSlots(totals, group), resources)) {
      // A host in two groups has slots in each.
      const earlier = hosts.get(host.name)?.slots;
      hosts.set(host.name, { name: host.name, slots: earlier ? earlier + (host.slots ?? 0) : host.slots });
    }
  }
  if (hosts.size === 0) {
    throw new SoamError("COMMAND_FAILED", `egosh showed no usable host in ${groups.join(", ")}.`);
  }
  return { source: "egosh", hosts: [...hosts.values()] };
}

/** For where groups cannot be read: every host that is not a management host, with a slot for each CPU. */
export async function computeHosts(commands: Commands): Promise<Inventory> {
  const resources = parseResourceList(await commands.run("egosh", [...RESOURCE_LIST, "-R", "select(!mg)"]));
  const hosts = resources.filter(({ ok }) => ok).map(({ name, cpus }) => ({ name, slots: cpus }));
  if (hosts.length === 0)
    throw new SoamError("COMMAND_FAILED", "egosh resource list showed no usable compute host.");
  return { source: "egosh", hosts };
}

export async function vemInventory(home: string): Promise<Inventory> {
  const file = join(home, "conf", "vem_resource.conf");
  const hosts = parseVemResources(await readTextFile(file, "resource file"));
  if (hosts.length === 0) throw new SoamError("COMMAND_FAILED", `${file} has no AGENT line with slots.`);
  return { source: "vem", hosts };
}

function wholeNumber(text: string | undefined): number | null {
  return text !== undefined && /^\d{1,9}$/.test(text) ? Number(text) : null;
}

export function groupsOf(resourceGroups: string[]): string[] {
  return resourceGroups.length > 0 ? resourceGroups : [DEFAULT_COMPUTE_GROUP];
}

/** From the first source that can tell, or only from the one that is named. `note` hears of each that cannot. */
export async function findInventory(
  commands: Commands,
  groups: string[],
  note: (error: unknown) => undefined,
  only?: string,
): Promise<Inventory | undefined> {
  let inventory: Inventory | undefined;
  if (only !== "vem") inventory = await egoInventory(commands, groups).catch(note);
  if (only !== "vem" && groups.join() === DEFAULT_COMPUTE_GROUP && commands.find("egosh"))
    inventory ??= await computeHosts(commands).catch(note);
  if (only !== "egosh") inventory ??= await vemInventory(commands.install.home).catch(note);
  return inventory;
}
