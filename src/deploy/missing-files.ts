// Finds files that bundled code will look for beside itself, and that will not be there on a host.
// It reports only a file that the code names and that exists here, so `__dirname` alone is no finding.
import { existsSync, readdirSync, statSync } from "node:fs";
import { createRequire, isBuiltin } from "node:module";
import { dirname, join, relative } from "node:path";
import type { Log } from "../support/log.js";
import { quoteForShell } from "../support/programs.js";
import type { BundledFile, BundledPackage } from "./bundle.js";
import type { Contents } from "./contents.js";
import { canDoWithout, packageNameOf } from "./npm-packages.js";

/** esbuild numbers a name that several files declare. */
const OWN_PLACE = /import\.meta\.(?:url|dirname|filename)|\b__(?:dirname|filename)\d*\b/;
/** Calls that esbuild leaves to run on the host. A numbered `require` is one that createRequire made. */
const LOOKUP = /(?:\b(?:__)?require\d*\.resolve|import\.meta\.resolve|\brequire\d+)\("([^"]+)"/g;
const ADDON_LOADER = /\brequire_(?:bindings|node_gyp_build)\d*\(/;
const STRING = /"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|`((?:[^`\\]|\\.)*)`/g;
const DATA_FILE = /^[\w./@-]+\.(?![cm]?[jt]sx?$|json$|map$|md$)[a-z]\w*$/;
const SCRIPT = /\.[cm]?js$/;
const MAX_NAMED = 3;

/** The pieces of paths in a line. */
function stringsIn(line: string): string[] {
  return [...line.matchAll(STRING)]
    .flatMap(([, double, single, template]) => (double ?? single ?? template ?? "").split(/\$\{[^}]*\}/))
    .filter((text) => /^[^\0\\]{1,255}$/.test(text));
}

/** Paths that exist from the file's folder, and that its code puts together with its own place. */
function pathsNamedBy({ path, code }: BundledFile): string[] {
  if (!OWN_PLACE.test(code)) return [];
  const exists = (each: string): boolean => /[^./]/.test(each) && existsSync(join(dirname(path), each));
  const lines = code.split("\n");
  const holders = new Set<string>();
  const paths: string[] = [];
  for (const line of lines) {
    const bare = line.replace(/"(?:[^"\\]|\\.)*"/g, '""');
    if (!OWN_PLACE.test(bare) && !bare.match(/(?<![.\w$])[\w$]+/g)?.some((word) => holders.has(word)))
      continue;
    const strings = stringsIn(line);
    const joined = strings.flatMap((_, from) =>
      [3, 2, 1].map((n) => join(...strings.slice(from, from + n + 1))),
    );
    const named = [...joined, ...strings].find(exists);
    if (named) paths.push(join(".", named));
    // Such as `const here = dirname(fileURLToPath(import.meta.url))`.
    const holder = /^\s*(?:var |let |const )?([\w$]{2,}) = /.exec(bare)?.[1];
    if (holder && !named && OWN_PLACE.test(bare)) holders.add(holder);
  }
  // Generated loaders, such as Emscripten's, name their file far from where they find their folder.
  return paths.length > 0
    ? paths
    : lines.flatMap(stringsIn).filter((each) => DATA_FILE.test(each) && exists(each));
}

function resolves(specifier: string, from: string): string | undefined {
  try {
    return createRequire(from).resolve(specifier);
  } catch {
    return undefined;
  }
}

/** An addon is named by the platform, so the code does not spell it out. */
function loadsAddon(code: string, { folder }: BundledPackage): boolean {
  if (!ADDON_LOADER.test(code) && !/\.node["'`]/.test(code)) return false;
  const isAddon = (name: string): boolean =>
    /^binding\.gyp$|\.node$/.test(name) && !name.startsWith("node_modules/");
  return (readdirSync(folder, { recursive: true }) as string[]).some(isAddon);
}

/** What the file will look for in vain: paths from its folder, and imports from other packages. */
function missingFor(file: BundledFile, contents: Contents): { paths: string[]; imports: string[] } {
  const paths = pathsNamedBy(file);
  const imports: string[] = [];
  for (const [, specifier = ""] of file.code.matchAll(LOOKUP)) {
    const found = isBuiltin(specifier) ? undefined : resolves(specifier, file.path);
    const name = packageNameOf(specifier);
    if (found && !name) paths.push(relative(dirname(file.path), found));
    else if (found && !contents.has(`node_modules/${name}`)) imports.push(specifier);
  }
  // On a host, all the bundled code is at the top of the package.
  return { paths: [...new Set(paths)].filter((each) => !contents.has(each.replace(/\/$/, ""))), imports };
}

/** Logs one line for each package that will lack something, and for each thing that the user's own files will. */
export function reportMissingFiles(
  files: BundledFile[],
  contents: Contents,
  log: Pick<Log, "warn" | "info">,
): void {
  const lacking = new Map<BundledPackage, string[]>();
  for (const file of files) {
    const { path, code, from } = file;
    const { paths, imports } = missingFor(file, contents);
    if (from) {
      const missing = [...paths, ...imports, ...(loadsAddon(code, from) ? ["its native addon"] : [])];
      if (missing.length > 0) lacking.set(from, [...(lacking.get(from) ?? []), ...missing]);
      continue;
    }
    for (const each of paths) log.warn(describeOwn(path, each));
    for (const each of imports)
      log.warn(
        `${path} looks for ${each}, and the package will not have it. Ship it with --external ${packageNameOf(each)}.`,
      );
  }

  // Libraries commonly load a script, such as a worker's, for a feature that few use.
  const needsMore = (each: BundledPackage): boolean =>
    Boolean(lacking.get(each)?.some((what) => !SCRIPT.test(what)));
  for (const [each, missing] of lacking) {
    const isCovered = (other: BundledPackage): boolean =>
      needsMore(other) || (lacking.has(other) && !needsMore(each));
    if (!isWanted(each, isCovered)) continue;
    const { name } = each;
    const start = `${name} is bundled, so on a host it will not find ${[...new Set(missing)].slice(0, MAX_NAMED).join(", ")}.`;
    if (needsMore(each)) log.warn(`${start} Ship it whole with --external ${name}.`);
    else log.info(`${start} If your calls need that, ship it whole with --external ${name}.`);
  }
}

/** False if it is imported only as an option, or only by way of packages whose own remedy would ship it too. */
function isWanted(
  each: BundledPackage,
  isCovered: (other: BundledPackage) => boolean,
  seen = new Set([each]),
): boolean {
  return [...each.importers].some(
    (by) =>
      !by ||
      (!seen.has(by) &&
        !isCovered(by) &&
        !canDoWithout(by.folder, each.name) &&
        isWanted(by, isCovered, seen.add(by))),
  );
}

function describeOwn(file: string, path: string): string {
  const start = `${file} looks for ${path} beside itself, and the package will not have it.`;
  const [first = ""] = path.split("/");
  const include = (each: string): string => `--include ${quoteForShell(join(dirname(file), each))}`;
  if (first !== "..") return `${start} Add it with ${include(first)}.`;
  const kind = statSync(join(dirname(file), path)).isDirectory() ? "folder" : "file";
  return `${start} Add the ${kind} with ${include(path)}, and read it from the folder that SOAM_BRIDGE_PACKAGE names.`;
}
