// Lets a shipped program or library find the shipped libraries that it needs. The loader does not look beside a file
// unless that was linked to, so one folder gets a link to each, and goes last on LD_LIBRARY_PATH. The user's own
// folders do not go there, since a libstdc++ or a libssl in one would replace that of Node, Python and the SDK.
import { readFileSync, realpathSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import type { Setting } from "../profile/settings.js";
import { SHIM_FILE } from "../symphony/shim.js";
import { type Contents, SDK_FOLDER } from "./contents.js";
import { type Linkage, linkageOf } from "./elf.js";

/** service-package/start-service knows this too, and its subfolder. */
export const LINKS_FOLDER = "soam-bridge-libraries";
const FALLBACK_FOLDER = `${LINKS_FOLDER}/fallback`;
export const LIBRARY_PATH_KEY = "service.env.LD_LIBRARY_PATH";
const PATH_ENDING = `:\${SOAM_DEPLOY_DIR}/${LINKS_FOLDER}`;

/** These must match the host's loader or its Python, so a shipped one is never used. */
const PARTS_OF_HOST = /^(ld-.*|lib(c|m|mvec|dl|rt|pthread|util|resolv|anl|nss_\w+|python[\d.]+\w?))\.so/;
/** Node, Python's standard library, the SDK or the shell may load these, so a shipped one is only for a host that has none. */
const COMMON =
  /^lib(stdc\+\+|gcc_s|atomic|z|bz2|lzma|zstd|ssl|crypto|crypt|nsl|ffi|expat|sqlite3|uuid|readline|tinfo|ncursesw?|panelw?|gdbm|tirpc|krb5\w*|gssapi_krb5|k5crypto|com_err|selinux|pcre[\w-]*|acl|attr|cap|uv|node|icu\w+|brotli\w+|cares|nghttp2)\.so/;
const LIBRARY_NAME = /\.so(\.|$)/;
/** What pip and npm install finds its own libraries, which are not meant for others. */
const INSTALLED = /(^|\/)(site-packages|node_modules)\//;

interface Binary extends Linkage {
  /** In the package. */
  path: string;
  folder: string;
  real: string;
}

function binariesOf(contents: Contents): Binary[] {
  return [...contents].flatMap(([path, entry]) => {
    if (entry === "folder" || typeof entry.source !== "string") return [];
    if (path === SHIM_FILE || path === "runtime/node" || path.startsWith(`${SDK_FOLDER}/`)) return [];
    const mayLink = entry.runs || LIBRARY_NAME.test(basename(path)) || path.endsWith(".node");
    const linkage = mayLink ? linkageOf(entry.source) : undefined;
    return linkage ? [{ ...linkage, path, folder: dirname(path), real: realpathSync(entry.source) }] : [];
  });
}

/** The names by which a library may be asked for. */
function namesOf({ path, soname }: Binary): string[] {
  return [...new Set([basename(path), soname ?? ""])].filter(
    (name) => LIBRARY_NAME.test(name) && !name.includes("/"),
  );
}

/** The folders of the package that the file searches by itself. */
function searchedBy({ runPath, folder }: Binary): string[] {
  return runPath.flatMap((each) => {
    const rest = /^\$(?:ORIGIN|\{ORIGIN\})(.*)/.exec(each)?.[1];
    return rest === undefined ? [] : [join(folder, rest, ".")];
  });
}

/** The folders whose libraries need links, and the names that are known to be asked for there. */
function findWanted(binaries: Binary[], contents: Contents): { folders: Set<string>; names: Set<string> } {
  const byName = new Map<string, Binary[]>();
  for (const each of binaries)
    for (const name of namesOf(each)) byName.set(name, [...(byName.get(name) ?? []), each]);
  const folders = new Set<string>();
  const names = new Set<string>();
  const visit = (binary: Binary, searched: string[]): void => {
    for (const name of binary.needed) {
      if (PARTS_OF_HOST.test(name) || searched.some((folder) => contents.has(join(folder, name)))) continue;
      const all = byName.get(name) ?? [];
      const near = all.filter(({ folder }) => [binary.folder, ...searchedBy(binary)].includes(folder));
      for (const { folder } of near.length > 0 ? near : all.filter(({ path }) => !INSTALLED.test(path))) {
        folders.add(folder);
        names.add(name);
      }
    }
  };
  // A wheel's libraries are loaded only by its extension modules, and often rely on their run paths.
  const inherited = new Set(
    binaries.filter((each) => each.passesOnRunPath && INSTALLED.test(each.path)).flatMap(searchedBy),
  );
  for (const binary of binaries) {
    const { folder, path, real, callsDlopen } = binary;
    visit(binary, [...searchedBy(binary), ...(inherited.has(folder) ? [folder] : [])]);
    // Which library it opens cannot be told.
    const opensByName = callsDlopen && !INSTALLED.test(path) && !searchedBy(binary).includes(folder);
    if (
      opensByName &&
      binaries.some((each) => each.folder === folder && each.real !== real && isLibrary(each))
    )
      folders.add(folder);
  }
  // For a library that is found through a link, $ORIGIN is the link's folder.
  for (const folder of folders)
    for (const each of binaries) if (each.folder === folder && isLibrary(each)) visit(each, []);
  return { folders, names };
}

function isLibrary(binary: Binary): boolean {
  return binary.soname !== undefined || /^lib.*\.so(\.|$)/.test(basename(binary.path));
}

/** Adds the links, if any are needed. Only the launcher can tell what a host lacks. Returns warnings. */
export function linkSharedLibraries(contents: Contents, hasLauncher: boolean): string[] {
  const binaries = binariesOf(contents).sort((a, b) => (a.path < b.path ? -1 : 1));
  const { folders, names: needed } = findWanted(binaries, contents);
  const link = (path: string, target: string): unknown =>
    contents.set(path, { source: relative(dirname(path), target), isLink: true });

  const targets = new Map<string, Binary[]>();
  const libraries = binaries.filter(
    (each) => folders.has(each.folder) && (isLibrary(each) || needed.has(basename(each.path))),
  );
  for (const library of libraries) {
    // As copies, libfoo.so and libfoo.so.1 could both be loaded, each with its own state.
    const twins = libraries.filter(({ real, folder }) => real === library.real && folder === library.folder);
    const file = twins.find(({ path, real }) => basename(path) === basename(real)) ?? (twins[0] as Binary);
    if (file !== library) link(library.path, file.path);
    for (const name of namesOf(library)) {
      const others = targets.get(name) ?? [];
      // Of two versions in a folder, the loader takes the one that has the name itself.
      const isPassedOver = name !== basename(library.path) && contents.has(join(library.folder, name));
      if (!isPassedOver && !others.includes(file)) targets.set(name, [...others, file]);
    }
  }

  const warnings: string[] = [];
  const remedy =
    "Link what needs it with -Wl,-rpath,'$ORIGIN', or put its folder in service.env.LD_LIBRARY_PATH.";
  for (const [name, [file, ...others]] of targets as Map<string, [Binary, ...Binary[]]>) {
    if (PARTS_OF_HOST.test(name)) continue;
    const rival = others.find(({ real }) => !readFileSync(real).equals(readFileSync(file.real)));
    const isCommon = COMMON.test(name);
    if (!rival && !isCommon) link(join(LINKS_FOLDER, name), file.path);
    else if (!rival && hasLauncher) link(join(FALLBACK_FOLDER, name, name), file.path);
    if (!needed.has(name)) continue;
    if (rival)
      warnings.push(
        `${file.path} and ${rival.path} differ, and both are ${name}, so neither will be found. ${remedy}`,
      );
    else if (isCommon)
      warnings.push(
        `The hosts' own ${name} will be used in place of ${file.path}${hasLauncher ? ", where they have one" : ""}, since Node, Python or Symphony may need it. ${remedy}`,
      );
  }
  return warnings;
}

/** A service with its own start command has no launcher, so its profile names the links' folder. */
export function withLinksFolder(path: Setting): Setting {
  return path.value === null
    ? path
    : { ...path, value: withoutLinksFolder(String(path.value)) + PATH_ENDING };
}

export function withoutLinksFolder(path: string): string {
  return path.replace(PATH_ENDING, "");
}
