// The code of a command that hides its script, as `make`, `uv run` or a shell script does. Its clients' processes show it.
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { SoamError } from "../errors.js";
import { formatAddress } from "../scaler/address.js";
import { listProcesses } from "../support/programs.js";
import { moduleFolderOf } from "./command-line.js";
import { loopback } from "./ports.js";

/** Gives a way to get a new client's code. The command is one run, so each folder has one snapshot for all of it. */
export function codeOfClients<Snapshot>(
  port: number,
  take: (beside: string) => Promise<Snapshot>,
): () => Promise<Snapshot> {
  const taken = new Map<string, Promise<Snapshot>>();
  return async () => {
    const folders = foldersOfClients(port);
    if (folders.length > 1)
      throw new SoamError(
        "REFUSED",
        `Scripts in ${folders.join(" and ")} are connected at once, so up cannot tell whose modules to ship. Give each an up of its own, or give --no-ship.`,
      );
    const [folder = process.cwd()] = folders;
    const snapshot = taken.get(folder) ?? take(folder);
    taken.set(folder, snapshot);
    return snapshot;
  };
}

/** Of the command's Pythons that are connected to the scheduler. Scaler's messages do not say which one sent them. */
function foldersOfClients(port: number): string[] {
  const sockets = socketsConnectedTo(port);
  const variable = `SCALER_ADDRESS=${formatAddress(loopback(port))}`;
  const folders = new Set<string | undefined>();
  for (const pid of listProcesses()) {
    const wordsOf = (file: string): string[] => orElse("", () => readFileSync(file, "utf8")).split("\0");
    const linkOf = (file: string): string => orElse("", () => readlinkSync(file));
    const environment = wordsOf(`/proc/${pid}/environ`);
    if (!environment.includes(variable)) continue;
    const descriptors = orElse([], () => readdirSync(`/proc/${pid}/fd`));
    if (!descriptors.some((each) => sockets.has(linkOf(`/proc/${pid}/fd/${each}`)))) continue;
    // It may have left the folder in which a shell started it.
    const started = environment.flatMap((each) => (each.startsWith("PWD=/") ? each.slice(4) : []));
    const argv = wordsOf(`/proc/${pid}/cmdline`);
    folders.add(orElse(undefined, () => moduleFolderOf(argv, [linkOf(`/proc/${pid}/cwd`), ...started])));
  }
  return [...folders].flatMap((each) => each ?? []).sort();
}

/** As links in /proc/PID/fd name them. */
function socketsConnectedTo(port: number): Set<string> {
  const remote = `:${port.toString(16).toUpperCase().padStart(4, "0")}`;
  const rows = ["tcp", "tcp6"]
    .flatMap((table) => orElse("", () => readFileSync(`/proc/self/net/${table}`, "utf8")).split("\n"))
    .map((row) => row.trim().split(/\s+/));
  return new Set(rows.filter((row) => row[2]?.endsWith(remote)).map((row) => `socket:[${row[9]}]`));
}

/** A process may end at any time, or be another account's. */
function orElse<T>(otherwise: T, read: () => T): T {
  try {
    return read();
  } catch {
    return otherwise;
  }
}
