// Tells which of the files in a user's folder must stay out of a package or a snapshot, which others on the grid can read.
import { createReadStream, type Stats } from "node:fs";
import { readdir, realpath, stat } from "node:fs/promises";
import { basename, dirname, join, relative } from "node:path";
import { text } from "node:stream/consumers";

export const REASONS = {
  credentials: "credentials",
  private: "not everybody can read it",
  unclear: "not code, and your umask hides whether it is private",
};

export interface LeftOut {
  path: string;
  reason: keyof typeof REASONS;
}

/** A folder whose entries are being judged. */
export interface Folder {
  /** The real paths of the folders that led here, from the one that the user gave to this one. */
  within: string[];
  /** The read bits that an ordinary file has here. */
  usualReaders: number;
  isBehindLink: boolean;
}

const GROUP_AND_OTHERS = 0o044;
const OTHERS = 0o004;
const CREDENTIAL_FOLDER = /^\.(ssh|aws|azure|gnupg|kube|docker|oci|password-store)$/;
const CREDENTIAL_FILES = [
  /^\.env(rc)?$|\.env$|^\.env[._-](?!(example|sample|template|dist)$)/,
  /^[._](netrc|pgpass|pypirc|npmrc|git-credentials|htpasswd|my\.cnf|s3cfg|boto|vault-token)$/,
  /^(\.|application_default_)?(credentials|secrets?)(\.(json|ya?ml|toml|ini|txt|db))?$/,
  /^client_secrets?([._-].*)?\.json$|^kubeconfig$/,
  /^id_(rsa|dsa|ecdsa|ed25519)(_sk)?$|^krb5cc_|\.(p12|pfx|ppk|keytab)$/,
];
const BACKUP_MARKS =
  /^#|(\.~\d+~|[~#]|[._-](bak|backup|old|orig|save|tmp|sw[a-p]|\d+))+$|( -)? copy| \(\d+\)/gi;
const KEY_HEADER = /-----BEGIN [A-Z\d ]*PRIVATE KEY|^PuTTY-User-Key-File|^AGE-SECRET-KEY-1/m;
/** Code that reads keys has the header too, so in code only a header with a body counts. */
const KEY_WITH_BODY = /PRIVATE KEY-----(\s|\\[rn])+[A-Za-z\d+/]{40}/;
/** How much of a file is searched for a key. */
export const START_BYTES = 2 ** 16;

/** These change without the code changing. */
export const GENERATED = [".git", "__pycache__"];

const SOURCE = /\.(py[ix]?|pxd|[cm]?[jt]s|sh|[rR]|jl|pl|rb|java|cs|go|rs|f90|cu|[ch](c|pp|xx)?)$/;
const OTHER_CODE = /\.(so(\.\d+)*|node|wasm|jar|class|dll)$|^(package\.json|deployment\.xml|py\.typed)$/;
export const SETTINGS_AS_CODE = /^(secrets?|credentials|passwords?|local_settings|settings_local)\./;

/** `parent` is undefined for a folder that the user gave. */
export async function enterFolder(path: string, parent?: Folder): Promise<Folder> {
  const real = await realpath(path);
  let usualReaders = parent?.usualReaders ?? ~process.umask() & GROUP_AND_OTHERS;
  // If code here is more readable than the umask would make it, somebody chose the modes, so they can be trusted.
  for (const entry of usualReaders === GROUP_AND_OTHERS ? [] : await readdir(path, { withFileTypes: true }))
    if (entry.isFile() && SOURCE.test(entry.name))
      usualReaders |= readersOf(await stat(join(path, entry.name)));
  return {
    within: [...(parent?.within ?? []), real],
    usualReaders,
    isBehindLink: parent !== undefined && isLinked(real, parent),
  };
}

/** For an entry of `folder`, whose links end at `real`. Undefined if it may ship. `knownStart` saves reading a file. */
export async function reasonToLeaveOut(
  path: string,
  real: string,
  found: Stats,
  folder: Folder,
  knownStart?: string,
): Promise<LeftOut["reason"] | undefined> {
  const names = [basename(path), basename(real)].flatMap(withOriginals);
  const passed = relative(folder.within.at(-1) as string, real).split("/");
  if ([...names, ...passed].some((name) => CREDENTIAL_FOLDER.test(name))) return "credentials";
  const start = knownStart ?? (found.isFile() ? await startOf(path) : "");
  const name = basename(real);
  const isCode =
    SOURCE.test(name) || OTHER_CODE.test(name) || start.startsWith("#!") || start.startsWith("\x7fELF");
  if (found.isFile() && names.some((each) => CREDENTIAL_FILES.some((pattern) => pattern.test(each))))
    return "credentials";
  if ((isCode ? KEY_WITH_BODY : KEY_HEADER).test(start)) return "credentials";

  const reaching = isLinked(real, folder)
    ? await whoReaches(real, folder.within[0] as string)
    : GROUP_AND_OTHERS;
  const readers = readersOf(found) & reaching;
  if (readers & OTHERS) return undefined;
  if (folder.usualReaders & ~readers) return "private";
  return found.isDirectory() || (isCode && !SETTINGS_AS_CODE.test(name)) ? undefined : "unclear";
}

function isLinked(real: string, { within, isBehindLink }: Folder): boolean {
  return isBehindLink || dirname(real) !== within.at(-1);
}

/** Reading a folder's files also takes the right to enter it. */
function readersOf(found: Stats): number {
  return found.mode & (found.isDirectory() ? found.mode << 2 : found.mode) & GROUP_AND_OTHERS;
}

/**
 * Who can enter the folders above `real`, as read bits. Those that also hold `top`, such as a home, say
 * nothing about it.
 */
async function whoReaches(real: string, top: string): Promise<number> {
  let readers = GROUP_AND_OTHERS;
  for (let above = dirname(real); !`${top}/`.startsWith(join(above, "/")); above = dirname(above))
    readers &= (await stat(above)).mode << 2;
  return readers;
}

/** A name, and those of the files that it may be a backup of. Vim also puts a dot in front. */
function withOriginals(name: string): string[] {
  const original = name.replace(BACKUP_MARKS, "");
  return original === name ? [name] : [name, original, original.replace(/^\./, "")];
}

/** A file that cannot be read is reported when it is copied. */
function startOf(path: string): Promise<string> {
  return text(createReadStream(path, { end: START_BYTES })).catch(() => "");
}

export function describeLeftOut(leftOut: LeftOut[]): string {
  const shown = leftOut.slice(0, 20).map(({ path, reason }) => `${path} (${REASONS[reason]})`);
  const more = leftOut.length > shown.length ? ` and ${leftOut.length - shown.length} more` : "";
  const byMode = leftOut.some(({ reason }) => reason !== "credentials");
  return (
    `Left out of the package, which others on the grid can read: ${shown.join(", ")}${more}. To ship one, name it with --include.` +
    (byMode ? " Or open what is not secret to everybody, with chmod a+rX." : "")
  );
}
