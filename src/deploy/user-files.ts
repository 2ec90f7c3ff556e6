// Adds a user's files and folders to a package. Everybody on the grid can read a package, so secrets go only by name.
import { readdir, readFile, realpath, stat } from "node:fs/promises";
import { basename, join, relative } from "node:path";
import { messageOf, SoamError } from "../errors.js";
import { addFolders, type Contents } from "./contents.js";

export interface UserPath {
  path: string;
  /** A folder's own files go at the top. */
  inPlace?: boolean;
}

export interface LeftOut {
  path: string;
  reason: "private" | "credentials";
}

export interface FileOptions {
  /** A folder that is no part of the service, even where it lies among its files. */
  output?: string | undefined;
  /** For what pip has installed, which has the umask's modes and may hold certificates of its own. */
  takesAll?: boolean;
}

const MAX_FILES = 100_000;
const MAX_BYTES = 4_000_000_000;
/** These change without the service changing. */
const GENERATED = [".git", "__pycache__"];

const OTHERS_READ = 0o044;
const CREDENTIAL_FOLDER = /^\.(ssh|aws|azure|gnupg|kube|docker|oci|password-store)$/;
const CREDENTIAL_FILES = [
  /^\.env(rc)?$|\.env$|^\.env\.(?!(example|sample|template|dist)$)/,
  /^[._](netrc|pgpass|pypirc|npmrc|git-credentials|htpasswd|my\.cnf|s3cfg|boto|vault-token)$/,
  /^(\.|application_default_)?(credentials|secrets?)(\.(json|ya?ml|toml|ini|txt|db))?$/,
  /^id_(rsa|dsa|ecdsa|ed25519)(_sk)?$|^krb5cc_|\.(p12|pfx|ppk|keytab)$/,
];
/** These also name certificates and plain data, so their content decides. */
const MAY_HOLD_KEY = /\.(pem|key)$|^id_|(service.?account|key)[^/]*\.json$/i;
const MAX_KEY_BYTES = 2 ** 20;

/** Follows links. Returns the private and credential files that it met in a folder, and that `paths` does not name. */
export async function addFiles(
  contents: Contents,
  paths: UserPath[],
  { output, takesAll }: FileOptions = {},
): Promise<LeftOut[]> {
  let bytes = 0;
  const leftOut: LeftOut[] = [];
  const realOutput = output && (await realpath(output).catch(() => undefined));
  const named = paths.map(({ path }) => path);

  /** `within` has the real paths of the folders that hold it. */
  const add = async (path: string, target: string, within: string[], byMode: boolean): Promise<void> => {
    const found = await stat(path).catch((cause: unknown) => {
      throw refusal(path, `${messageOf(cause)}. Check the path, and what it links to`);
    });
    const real = await realpath(path);
    if (within.includes(real)) throw refusal(path, "it links to a folder that holds it. Remove the link");
    if (within[0] !== undefined && real === realOutput) return;
    if (within[0] !== undefined && !takesAll) {
      const isPrivate = byMode && (found.mode & OTHERS_READ) === 0;
      const isSecret = await holdsCredentials(path, relative(within.at(-1) as string, real), found);
      if (isPrivate || isSecret) {
        // What is named also goes at the top, by its own turn.
        if (!named.includes(path)) leftOut.push({ path, reason: isSecret ? "credentials" : "private" });
        for (const each of named.filter((name) => `${name}/`.startsWith(`${path}/`)))
          await add(each, join(target, relative(path, each)), [], await modesTell(each));
        return;
      }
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
      return;
    }
    if (!found.isDirectory()) throw refusal(path, "it is neither a file nor a folder. Move it away");
    if (real === realOutput) throw refusal(path, "it is also the --out folder. Choose another");
    if (target) contents.set(target, "folder");
    for (const name of (await readdir(path)).sort()) {
      if (!GENERATED.includes(name))
        await add(join(path, name), join(target, name), [...within, real], byMode);
    }
  };
  addFolders(contents);
  for (const { path, inPlace } of paths)
    await add(path, inPlace ? "" : basename(path), [], !takesAll && (await modesTell(path)));
  addFolders(contents);
  return leftOut;
}

/** `leadsTo` is where its links end, from the folder that holds it. */
async function holdsCredentials(
  path: string,
  leadsTo: string,
  found: { isFile(): boolean; size: number },
): Promise<boolean> {
  const names = [basename(path), basename(leadsTo)];
  if ([...names, ...leadsTo.split("/")].some((name) => CREDENTIAL_FOLDER.test(name))) return true;
  if (!found.isFile()) return false;
  if (names.some((name) => CREDENTIAL_FILES.some((pattern) => pattern.test(name)))) return true;
  if (found.size > MAX_KEY_BYTES || !names.some((name) => MAY_HOLD_KEY.test(name))) return false;
  return /-----BEGIN [A-Z ]*PRIVATE KEY/.test(await readFile(path, "latin1").catch(() => ""));
}

/** False where the umask makes every file private, and the folder has no other kind. */
async function modesTell(folder: string): Promise<boolean> {
  if ((process.umask() & OTHERS_READ) !== OTHERS_READ) return true;
  for (const entry of await readdir(folder, { withFileTypes: true }).catch(() => [])) {
    const path = join(folder, entry.name);
    if (GENERATED.includes(entry.name)) continue;
    if (entry.isDirectory() ? await modesTell(path) : entry.isFile() && (await stat(path)).mode & OTHERS_READ)
      return true;
  }
  return false;
}

export function describeLeftOut(leftOut: LeftOut[]): string {
  const shown = leftOut
    .slice(0, 20)
    .map(
      ({ path, reason }) =>
        `${path} (${reason === "private" ? "only its owner can read it" : "credentials"})`,
    );
  const more = leftOut.length > shown.length ? ` and ${leftOut.length - shown.length} more` : "";
  return `Left out of the package, which others on the grid can read: ${shown.join(", ")}${more}. To ship one, name it with --include.`;
}

function refusal(path: string, problem: string): SoamError {
  return new SoamError("INVALID_ARGUMENT", `Cannot package ${path}: ${problem}.`);
}
