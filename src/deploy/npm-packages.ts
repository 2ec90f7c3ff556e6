// Ships npm packages whole. Whatever installed them here, they are laid out as npm would, with no links.
import { existsSync, readFileSync, realpathSync } from "node:fs";
import { dirname, join } from "node:path";
import { invalid, messageOf } from "../errors.js";
import type { LeftOut } from "../support/private-files.js";
import type { Contents } from "./contents.js";
import { addFiles } from "./user-files.js";

/** The package brings the copy that matches its shim. */
export const SDK_NAME = "soam-bridge";
/** Only versions that need one another in a circle nest deeper. */
const MAX_DEPTH = 20;
/** What an optional package may ask of its machine. The shim ties hosts to this processor, and Symphony to glibc. */
const PLATFORM = { os: "linux", cpu: process.arch, libc: "glibc" };

type Versions = Record<string, string>;

export interface Manifest extends Partial<Record<keyof typeof PLATFORM, string | string[]>> {
  type?: string;
  exports?: unknown;
  dependencies?: Versions;
  optionalDependencies?: Versions;
  peerDependencies?: Versions;
  peerDependenciesMeta?: Record<string, { optional?: boolean }>;
}

/** The package that an import names. Undefined for a path, or for a name that no package can have. */
export function packageNameOf(specifier: string): string | undefined {
  return /^(?:@[\w~-][\w.~-]*\/)?[\w~-][\w.~-]*(?=\/|$)/.exec(specifier)?.[0];
}

/** The real folder of the package that Node would find from `folder`. */
export function findPackage(name: string, folder: string): string | undefined {
  const candidate = join(folder, "node_modules", name);
  if (existsSync(join(candidate, "package.json"))) return realpathSync(candidate);
  return folder === dirname(folder) ? undefined : findPackage(name, dirname(folder));
}

export function manifestOf(folder: string): Manifest {
  const file = join(folder, "package.json");
  try {
    return JSON.parse(readFileSync(file, "utf8").replace(/^\uFEFF/, "")) ?? {};
  } catch (error) {
    throw invalid(`Cannot read ${file}: ${messageOf(error)}. Mend it, or install the package again.`);
  }
}

/** Whether the package in `folder` says that it works without the one of that name. */
export function canDoWithout(folder: string, name: string): boolean {
  const { optionalDependencies = {}, peerDependenciesMeta = {} } = manifestOf(folder);
  return name in optionalDependencies || peerDependenciesMeta[name]?.optional === true;
}

function suitsHosts(manifest: Manifest): boolean {
  return Object.entries(PLATFORM).every(([field, ours]) => {
    const listed = [manifest[field as keyof typeof PLATFORM] ?? []].flat();
    return listed.includes(ours) || listed.every((each) => each.startsWith("!") && each !== `!${ours}`);
  });
}

/** The real folders of what a package needs at run time, by name. */
function dependenciesOf(folder: string): Map<string, string> {
  const { dependencies = {}, optionalDependencies = {}, peerDependencies = {} } = manifestOf(folder);
  const found = new Map<string, string>();
  for (const name of Object.keys({ ...dependencies, ...optionalDependencies, ...peerDependencies }).sort()) {
    if (name === SDK_NAME || packageNameOf(name) !== name) continue;
    const source = findPackage(name, folder);
    const isRequired = name in dependencies && !(name in optionalDependencies);
    if (!source && isRequired)
      throw invalid(`${folder} needs the package ${name}, which is not installed. Run npm install.`);
    if (source && (isRequired || suitsHosts(manifestOf(source)))) found.set(name, source);
  }
  return found;
}

/** Gives each place in the package its real folder, so that every import finds what it finds here. */
export function layOut(roots: Map<string, string>): Map<string, string> {
  const placeIn = (parent: string, name: string): string => join(parent, "node_modules", name);
  const placed = new Map([...roots].sort().map(([name, folder]) => [placeIn("", name), folder]));
  const seenFrom = (place: string, name: string): string | undefined =>
    placed.get(placeIn(place, name)) ?? (place === "." ? undefined : seenFrom(dirname(place), name));
  // A map's loop also meets what is added during it. So a package is done before those below it, and hides nothing from them later.
  for (const [place, folder] of placed) {
    if (place.split("node_modules/").length > MAX_DEPTH)
      throw invalid(`${folder} is among versions that need one another in a circle. Run npm dedupe.`);
    for (const [name, source] of dependenciesOf(folder)) {
      const seen = seenFrom(place, name);
      if (seen !== source) placed.set(placeIn(seen ? place : "", name), source);
    }
  }
  return placed;
}

/** `roots` has the real folders of the packages that go at the top, by name. Returns the private files that it met. */
export async function addNpmPackages(contents: Contents, roots: Map<string, string>): Promise<LeftOut[]> {
  const leftOut: LeftOut[] = [];
  for (const [place, path] of layOut(roots)) {
    const files: Contents = new Map();
    // A linked folder, as in a workspace, is the user's own and may hold secrets.
    const takesAll = path.includes("/node_modules/");
    const output = join(path, "node_modules");
    const manifest = { path: join(path, "package.json") };
    leftOut.push(...(await addFiles(files, [{ path, inPlace: true }, manifest], { output, takesAll })));
    for (const [name, entry] of files) contents.set(join(place, name), entry);
  }
  return leftOut;
}
