// The egosh commands by which hosts come and go.
import type { Grid } from "../grid.js";
import type { GridHost } from "../hosts.js";
import { requireAdministrator } from "./logon.js";
import { usage } from "./usage.js";

export function changeHosts(grid: Grid, action: "close" | "open" | "remove", args: string[]): string {
  const reclaim = action === "close" && args[0] === "-reclaim";
  const names = args.slice(Number(reclaim));
  if (names.length === 0) throw usage("egosh");
  requireAdministrator(grid);
  for (const host of names.map((name) => hostNamed(grid, name))) {
    if (action === "close") grid.slots.cluster.close(host, reclaim);
    else if (action === "open") grid.slots.cluster.open(host);
    else if (!host.left) throw new Error(`${host.name} did not join. Use: soam-bridge local resize`);
    else if (!host.closed) throw new Error(`${host.name} is open. Close it first.`);
    else grid.slots.cluster.remove(host);
  }
  return "Done.\n";
}

export function shutDownHost(grid: Grid, own: string | undefined): string {
  const host = grid.slots.cluster.hosts.find(({ name, left }) => left && name === own);
  if (!host) return "No host that SOAM_BRIDGE_REQUEST names is running.\n";
  grid.slots.cluster.remove(host);
  return `${host.name} has shut down.\n`;
}

function hostNamed(grid: Grid, name: string): GridHost {
  const host = grid.slots.cluster.hosts.find((each) => each.name === name);
  if (!host) throw new Error(`No resource found: ${name}`);
  return host;
}
