import { hasCode, messageOf, SoamError } from "../errors.js";
import { count, type Log } from "../support/log.js";
import type { Commands } from "../symphony/commands.js";
import { findInventory, groupsOf, type Host, type Inventory } from "../symphony/inventory.js";
import { parseSympingHosts, runSymping } from "../symphony/symping.js";

export const SIZE_SOURCES = ["symping", "egosh", "vem"] as const;
export type SizeSource = (typeof SIZE_SOURCES)[number];

/** What `nodes` prints. */
export interface GridSize {
  nodes: number;
  slots: number | null;
  concurrency: number | null;
  /** What gave the hosts. */
  source: SizeSource;
  hosts: Host[];
}

export interface SizingOptions {
  resourceGroups: string[];
  /** Use this source alone for the hosts, and fail rather than fall back. */
  sizeFrom?: SizeSource | undefined;
  coresPerTask: number;
  /** For a look that must not send the grid any work. */
  withoutSymping?: boolean;
  log: Log;
}

/** A task cannot span hosts, so each host's slots are divided by themselves. */
export function sizeOf(source: SizeSource, hosts: Host[], coresPerTask: number): GridSize {
  const known = hosts.every((host) => host.slots !== null);
  const total = (each: number): number | null =>
    known ? hosts.reduce((sum, { slots }) => sum + Math.floor((slots ?? 0) / each), 0) : null;
  return { nodes: hosts.length, slots: total(1), concurrency: total(coresPerTask), source, hosts };
}

/** The hosts that symping met, less those that the application cannot use, with the inventory's slots. */
function hostsMet(sympingOutput: string, inventory: Inventory | undefined): Host[] {
  const met = new Set(
    parseSympingHosts(
      sympingOutput,
      inventory?.hosts.map((host) => host.name),
    ),
  );
  return (
    inventory?.hosts.filter((host) => met.has(host.name)) ?? [...met].map((name) => ({ name, slots: null }))
  );
}

export async function measureGrid(commands: Commands, options: SizingOptions): Promise<GridSize> {
  const { sizeFrom, coresPerTask, log } = options;
  const problems: string[] = [];
  const note = (error: unknown): undefined => {
    if (!(error instanceof SoamError) || hasCode(error, "ABORTED")) throw error;
    // No other source can do better on a grid that is down.
    if (hasCode(error, "CONNECT_FAILED")) throw error;
    problems.push(messageOf(error));
  };
  const groups = groupsOf(options.resourceGroups);
  const inventory = await findInventory(commands, groups, note, sizeFrom);
  const listed = inventory && sizeOf(inventory.source, inventory.hosts, coresPerTask);

  if ((sizeFrom === undefined && !options.withoutSymping) || sizeFrom === "symping") {
    log.info(`Running symping to find the grid's hosts, for ${commands.settings.timeoutMs / 1000} s at most`);
    const output = await runSymping(commands, listed?.slots ?? null).catch(note);
    const hosts = output === undefined ? [] : hostsMet(output, inventory);
    if (hosts.length > 0) {
      crossCheck(hosts, listed, problems, log);
      return sizeOf("symping", hosts, coresPerTask);
    }
    if (output !== undefined) problems.push(`symping's output names no host of ${groups.join(", ")}.`);
    if (listed && !sizeFrom) log.warn(`${problems.at(-1)} Using ${listed.source} instead.`);
  }
  if (listed && sizeFrom !== "symping") return listed;
  throw new SoamError(
    "COMMAND_FAILED",
    `Cannot tell the size of the grid. Give soam-bridge cluster a number with --base-concurrency.\n${problems.join("\n")}`,
  );
}

function crossCheck(met: Host[], listed: GridSize | undefined, problems: string[], log: Log): void {
  if (!listed) log.warn(`The hosts' slots are unknown. ${problems.join(" ")}`);
  else if (met.length < listed.nodes) {
    log.warn(
      `symping met ${met.length} of the ${count(listed.nodes, "host")} that ${listed.source} lists. ` +
        `To count them all, pass --size-from ${listed.source}.`,
    );
  } else log.info(`symping met every host that ${listed.source} lists; the slots are from ${listed.source}`);
}
