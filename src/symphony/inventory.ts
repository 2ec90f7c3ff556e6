// Which hosts a resource group has, and their slots. Output that cannot be read gives null, never a guess.
import { join } from "node:path";
import { SoamError } from "../errors.js";
import { DEFAULT_COMPUTE_GROUP } from "../profile/model.js";
import { readForeignFile } from "../support/text-file.js";
import type { Commands } from "./commands.js";
import { type EgoResource, parseResourceList, wholeNumber } from "./resource-list.js";

export { type EgoResource, parseResourceList };

export interface Host {
  name: string;
  slots: number | null;
}

export interface Inventory {
  source: "egosh" | "vem";
  /** The hosts that can take work now. */
  hosts: Host[];
}

export const RESOURCE_LIST = ["resource", "list", "-ll", "-o", "status,ncpus"];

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
  const agents = new Map<string, Host>();
  for (const [, fields = ""] of text.matchAll(/^[ \t]*AGENT\s*:(.*)$/gim)) {
    const [port, name, , sims] = fields.split(":").map((field) => field.trim());
    const slots = wholeNumber(sims);
    // A line that is repeated is still one agent.
    if (name && slots !== 0) agents.set(`${port}:${name.toLowerCase()}:${slots}`, { name, slots });
  }
  return [...agents.values()];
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
  const hosts = parseVemResources(await readForeignFile(file, "resource file"));
  if (hosts.length === 0) throw new SoamError("COMMAND_FAILED", `${file} has no AGENT line with slots.`);
  return { source: "vem", hosts };
}

export function groupsOf(resourceGroups: string[]): string[] {
  return resourceGroups.length > 0 ? resourceGroups : [DEFAULT_COMPUTE_GROUP];
}

/** Reads the hosts from the first source that works, or from `only`. `note` gets the error of each source that fails. */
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
