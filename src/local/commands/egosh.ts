import { DEFAULT_COMPUTE_GROUP } from "../../profile/model.js";
import { table } from "../../support/table.js";
import { MANAGEMENT_GROUP } from "../consumers.js";
import type { Grid } from "../grid.js";
import type { Command } from "./command.js";
import { consumer } from "./consumers.js";
import { changeHosts, shutDownHost } from "./hosts.js";
import { soamlogon } from "./logon.js";
import { usage } from "./usage.js";

/** It runs nothing, but like a real cluster's it is listed among the hosts. */
export const MANAGEMENT_HOST = "local-management";

const LOAD_COLUMNS = ["mem", "swp", "tmp", "ut", "it", "pg", "r1m", "r15s", "r15m", "ls"];

interface Resource {
  name: string;
  slots: number;
  used: number;
  closed?: boolean;
}

function groupsOf(grid: Grid): Map<string, Resource[]> {
  const { groups, hosts } = grid.slots.cluster;
  return new Map<string, Resource[]>([
    ...[...groups].map((group) => [group, hosts.filter((host) => host.isIn(group))] as const),
    [MANAGEMENT_GROUP, [{ name: MANAGEMENT_HOST, slots: 1, used: 0 }]],
  ]);
}

export const egosh: Command = (grid, request, signal) => {
  const { args, host } = request;
  const groups = groupsOf(grid);
  const [subject, second, ...options] = args;
  if (subject === "consumer") return consumer(grid, request, signal);
  if (subject === "user" && second === "logon") return soamlogon(grid, request, signal);
  if (subject === "resource" && (second === "close" || second === "open" || second === "remove"))
    return changeHosts(grid, second, options);
  if (subject === "ego" && second === "info") {
    return table([
      ["Cluster name", ": soam-bridge-local"],
      ["EGO primary host name", `: ${MANAGEMENT_HOST}`],
      ["EGO primary version", ": 3.9"],
    ]);
  }
  if (/^ego shutdown( -f)?$/.test(args.join(" "))) return shutDownHost(grid, host);
  if (subject === "rg" && !second) {
    return table([
      ["NAME", "HOSTS", "SLOTS", "FREE", "ALLOCATED"],
      ...[...groups].map(([name, hosts]) => groupRow(name, hosts)),
    ]);
  }
  if (subject === "rg" && second) {
    const hosts = groups.get(second);
    if (!hosts) throw new Error(`There is no resource group ${second}.`);
    return `Resource group: ${second}\nNHOSTS : ${hosts.length}\nResource List: ${hosts.map(({ name }) => name).join(" ")}\n`;
  }
  if (
    subject === "resource" &&
    second === "list" &&
    /^(-ll)? ?(-o \S+)? ?(-R select\(!mg\))?$/.test(options.join(" "))
  ) {
    return resourceList(
      (options.includes("-R") ? groups.get(DEFAULT_COMPUTE_GROUP) : undefined) ?? [
        ...new Set([...groups.values()].flat()),
      ],
      options,
    );
  }
  throw usage("egosh");
};

function groupRow(name: string, hosts: Resource[]): (string | number)[] {
  const slots = hosts.reduce((sum, host) => sum + host.slots, 0);
  const used = hosts.reduce((sum, host) => sum + host.used, 0);
  return [name, hosts.length, slots, slots - used, used];
}

function resourceList(hosts: Resource[], options: string[]): string {
  const columns = options.includes("-o")
    ? (options[options.indexOf("-o") + 1] as string).split(",")
    : ["status", ...LOAD_COLUMNS];
  const long = options.includes("-ll");
  const cell = (host: Resource, column: string): string =>
    column === "status" ? (host.closed ? "CLOSED" : "ok") : column === "ncpus" ? String(host.slots) : "-";
  // The short form cuts names, as the real one does.
  const nameOf = ({ name }: Resource): string => (long || name.length <= 8 ? name : `${name.slice(0, 7)}*`);
  const rows = [
    ["NAME", ...columns],
    ...hosts.map((host) => [nameOf(host), ...columns.map((column) => cell(host, column))]),
  ];
  return long ? rows.map((row) => `${row.map((field) => `"${field}"`).join(",")}\n`).join("") : table(rows);
}
