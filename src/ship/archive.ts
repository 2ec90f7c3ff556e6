// A snapshot's archive is "SBCS", a u16 version, a u32 length, a JSON header of that length, then each file's bytes.
// Integers are little-endian. service-package/python/soam_bridge_snapshots.py reads it.
import { createHash } from "node:crypto";

const ARCHIVE_VERSION = 1;
const MAGIC = "SBCS";
const PREFIX_BYTES = 10;

/** Every path in an archive is absolute, as the client has it. A host keeps the same layout below a folder of its own. */
export interface ShippedFile {
  path: string;
  content: Buffer;
  runs: boolean;
}

/** How a host is to use the files. */
export interface Layout {
  /** The script's folder, which comes first on `sys.path`. */
  beside: string | undefined;
  /** These come after the standard library on `sys.path`. */
  importFrom: string[];
  /** The files and folders that the user named. */
  named: string[];
  /** Where tasks start, if anything was named. */
  workIn: string | undefined;
  /** Why each module or package was left out, by its path with no suffix. Importing one must fail, and not find another version. */
  withheld: Record<string, string>;
  /** Each comes after its parent, if that is here. */
  folders: string[];
}

export function pack(layout: Layout, files: ShippedFile[]): Buffer {
  const listed = files.map(({ path, content, runs }) => ({ path, size: content.length, runs }));
  const header = Buffer.from(JSON.stringify({ ...layout, files: listed }));
  const prefix = Buffer.alloc(PREFIX_BYTES, MAGIC);
  prefix.writeUInt16LE(ARCHIVE_VERSION, 4);
  prefix.writeUInt32LE(header.length, 6);
  return Buffer.concat([prefix, header, ...files.map(({ content }) => content)]);
}

export function versionOf(archive: Uint8Array): string {
  return createHash("sha256").update(archive).digest("hex").slice(0, 32);
}
