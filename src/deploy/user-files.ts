// Adds a user's files and folders to a package. Everybody on the grid can read a package, so a secret file
// goes in only if the user names it.
import { readdir, realpath, stat } from "node:fs/promises";
import { basename, join, relative } from "node:path";
import { messageOf, SoamError } from "../errors.js";
import {
  enterFolder,
  type Folder,
  GENERATED,
  type LeftOut,
  reasonToLeaveOut,
} from "../support/private-files.js";
import { addFolders, type Contents } from "./contents.js";

export interface UserPath {
  path: string;
  /** A folder's own files go at the top. */
  inPlace?: boolean;
}

export interface FileOptions {
  /** A folder that is no part of the service, even where it lies among its files. */
  output?: string | undefined;
  /** For what pip has installed, which has the umask's modes and may hold certificates of its own. */
  takesAll?: boolean;
}

const MAX_FILES = 100_000;
const MAX_BYTES = 4_000_000_000;

/** Follows links. Returns the private and credential files that it met in a folder, and that `paths` does not name. */
export async function addFiles(
  contents: Contents,
  paths: UserPath[],
  { output, takesAll }: FileOptions = {},
): Promise<LeftOut[]> {
  let bytes = 0;
  const leftOut = new Map<string, LeftOut>();
  const packed = new Set<string>();
  const realOutput = output && (await realpath(output).catch(() => undefined));
  const named = paths.map(({ path }) => path);

  /** `folder` is undefined for a path that the user named. */
  const add = async (path: string, target: string, folder?: Folder): Promise<void> => {
    const found = await stat(path).catch((cause: unknown) => {
      throw refusal(path, `${messageOf(cause)}. Check the path, and what it links to`);
    });
    const real = await realpath(path);
    if (folder?.within.includes(real))
      throw refusal(path, "it links to a folder that holds it. Remove the link");
    if (folder && real === realOutput) return;
    const reason = folder && !takesAll && (await reasonToLeaveOut(path, real, found, folder));
    if (reason) {
      if (!named.includes(path)) leftOut.set(path, { path, reason });
      for (const each of named.filter((name) => `${name}/`.startsWith(`${path}/`)))
        await add(each, join(target, relative(path, each)));
      return;
    }
    const taken = contents.get(target);
    if (taken && taken !== "folder" && taken.source === path) return;
    if (taken && !(taken === "folder" && found.isDirectory()))
      throw refusal(path, `the package has a ${target} already. Rename it`);
    if (/\p{Cc}/u.test(target)) throw refusal(path, "its name holds a control character. Rename it");
    bytes += found.size;
    if (bytes > MAX_BYTES || contents.size > MAX_FILES)
      throw refusal(path, "a package holds at most 100,000 files and 4 GB. Put large data on shared storage");
    if (found.isFile()) {
      contents.set(target || basename(path), { source: path, runs: (found.mode & 0o100) !== 0 });
      packed.add(path);
      return;
    }
    if (!found.isDirectory()) throw refusal(path, "it is neither a file nor a folder. Move it away");
    if (real === realOutput) throw refusal(path, "it is also the --out folder. Choose another");
    if (target) contents.set(target, "folder");
    const inner = await enterFolder(path, folder);
    for (const name of (await readdir(path)).sort()) {
      if (!GENERATED.includes(name)) await add(join(path, name), join(target, name), inner);
    }
  };
  addFolders(contents);
  const inner = paths.filter(
    ({ path, inPlace }) => !inPlace && named.some((each) => path.startsWith(`${each}/`)),
  );
  for (const { path, inPlace } of paths.filter((each) => !inner.includes(each)))
    await add(path, inPlace ? "" : basename(path));
  // A file that has its place in a folder goes at the top too, unless another wants that name.
  for (const { path } of inner) {
    const name = basename(path);
    const isContested =
      contents.has(name) || inner.some((each) => each.path !== path && basename(each.path) === name);
    if (!isContested || !packed.has(path)) await add(path, name);
  }
  addFolders(contents);
  return [...leftOut.values()];
}

function refusal(path: string, problem: string): SoamError {
  return new SoamError("INVALID_ARGUMENT", `Cannot package ${path}: ${problem}.`);
}
