// A snapshot is a user's code and data at one moment, which travels with their tasks.
import { realpath } from "node:fs/promises";
import { basename, dirname, join, relative, resolve } from "node:path";
import type { Input } from "../dispatch/input-policy.js";
import { messageOf, SoamError } from "../errors.js";
import { type Layout, pack, versionOf } from "./archive.js";
import { Collector, isWithin } from "./collector.js";
import { addModules, isPackage, moduleAt } from "./modules.js";

/** What to take a snapshot of. Relative paths start from the current folder. */
export interface Shipment {
  /** The script's folder, of which only the Python modules and packages go. */
  beside?: string | undefined;
  /** Files and folders that go as well, whatever is in them. */
  paths?: string[] | undefined;
  /** Files and folders that must never go. */
  exclude?: string[] | undefined;
}

export interface Snapshot {
  /** A hash of its files' paths and contents. */
  version: string;
  input: Input;
  /** Tells the user what they may have expected to go, and was left out. */
  warning?: string | undefined;
}

type LeftOut = [path: string, reason: string];

/** A file that is being appended to would never be still. */
const MAX_TRIES = 3;
const MAX_SHOWN = 20;

export function snapshotOf(archive: Uint8Array): Snapshot {
  const version = versionOf(archive);
  return { version, input: { id: version, bytes: archive, isAlwaysCached: true } };
}

/** Rejects with INVALID_ARGUMENT for a path that cannot be shipped, and LIMIT_EXCEEDED for too much. */
export async function takeSnapshot(
  options: Shipment & { signal?: AbortSignal | undefined },
): Promise<Snapshot> {
  try {
    for (let tries = 1; ; tries++) {
      const collector = await Collector.create(options.exclude ?? [], options.signal);
      const { layout, missed } = await collect(collector, options);
      collector.sizes.throwIfOver();
      // Otherwise it could hold half of a save, or of a checkout.
      if (tries < MAX_TRIES && (await collector.hasChanged())) continue;
      const files = [...collector.files.values()].sort((a, b) => (a.path < b.path ? -1 : 1));
      return {
        ...snapshotOf(pack(layout, files)),
        warning: missed.length > 0 ? warningOf(missed) : undefined,
      };
    }
  } catch (cause) {
    if (cause instanceof SoamError) throw cause;
    throw new SoamError("INVALID_ARGUMENT", `Cannot read the code to ship: ${messageOf(cause)}.`, { cause });
  }
}

/** Fills the collector, and gives the layout and what the user may have expected to go. */
async function collect(
  collector: Collector,
  { beside: given, paths = [] }: Shipment,
): Promise<{ layout: Layout; missed: LeftOut[] }> {
  const beside = given === undefined ? undefined : await realpath(given);
  // What was named through a link to the script's folder must stay beside the script.
  const rebase = (path: string): string =>
    beside && isWithin(path, resolve(given as string)) ? join(beside, relative(given as string, path)) : path;
  const named = [...new Set(paths.map((path) => rebase(resolve(path))))];
  const imported = beside ? await addModules(collector, beside) : new Set<string>();

  const importFrom = new Set<string>();
  for (const path of named) {
    const isFolder = await collector.addNamed(path);
    if (!isFolder && !/\.(py|so)$/.test(path)) continue;
    // With no __init__.py, it may hold top-level modules or be a package. Either works.
    if (isFolder && !(await isPackage(path)) && !imported.has(basename(path))) importFrom.add(path);
    let top = path;
    while (top !== "/" && (await isPackage(dirname(top)))) {
      top = dirname(top);
      await collector.addNamed(join(top, "__init__.py"));
    }
    importFrom.add(dirname(top));
  }

  const { files, folders } = collector;
  const leftOut = [...collector.leftOut].filter(([path]) => !files.has(path) && !folders.has(path)).sort();
  const withheld: Record<string, string> = {};
  const missed: LeftOut[] = [];
  for (const [path, reason] of leftOut) {
    const module = await moduleAt(path);
    if (module) withheld[module] = reason;
    const isImported = module && beside && imported.has(relative(beside, module).replaceAll("/", "."));
    if (isImported || named.some((each) => isWithin(path, each))) missed.push([path, reason]);
  }
  const layout = {
    beside,
    importFrom: [...importFrom].filter((path) => path !== beside),
    named,
    workIn: named.length > 0 ? process.cwd() : undefined,
    withheld,
    folders: [...folders].sort(),
  };
  return { layout, missed };
}

function warningOf(leftOut: LeftOut[]): string {
  const shown = leftOut.slice(0, MAX_SHOWN).map(([path, reason]) => `${JSON.stringify(path)} (${reason})`);
  const more = leftOut.length > shown.length ? ` and ${leftOut.length - shown.length} more` : "";
  return `Not shipped: ${shown.join(", ")}${more}. To ship a private file, name it with --ship or ship=.`;
}
