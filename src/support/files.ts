import { createHash } from "node:crypto";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

/** A file that ships with soam-bridge, by its path from the package's root. */
export function shipped(path: string): string {
  return fileURLToPath(new URL(`../../${path}`, import.meta.url));
}

/** The files below a folder, relative to it and in a fixed order. */
export async function listFiles(folder: string): Promise<string[]> {
  const files: string[] = [];
  for (const entry of await readdir(folder, { withFileTypes: true })) {
    const below = entry.isDirectory() ? await listFiles(join(folder, entry.name)) : [""];
    files.push(...below.map((file) => join(entry.name, file)));
  }
  return files.sort();
}

/** A short digest of the names and contents of files, wherever their folder is. */
export async function digestFiles(folder: string, files?: string[]): Promise<string> {
  const hash = createHash("sha256");
  for (const file of files ?? (await listFiles(folder))) {
    const content = await readFile(join(folder, file));
    hash.update(`${file}\0${content.length}\0`).update(content);
  }
  return hash.digest("hex").slice(0, 16);
}
