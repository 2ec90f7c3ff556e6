// The archive and its checksums. Equal content gives equal bytes, whatever the dates, owner and umask.
import { constants, createWriteStream } from "node:fs";
import { access, chmod, mkdir, rename, rm, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { createGzip } from "node:zlib";
import { create } from "tar";
import { messageOf, SoamError } from "../../dist/errors.js";
import { listFiles, sha256Of } from "../../dist/support/files.js";
import type { BuildContext } from "./tools.js";

const SUMS = "SHA256SUMS";

function cannotWrite(out: string, cause: unknown): SoamError {
  const message = `Cannot write to ${out}: ${messageOf(cause)}. Choose another folder with --out.`;
  return new SoamError("INVALID_ARGUMENT", message, { cause });
}

export async function prepareOutput(out: string): Promise<void> {
  try {
    await mkdir(out, { recursive: true });
    await access(out, constants.W_OK);
  } catch (cause) {
    throw cannotWrite(out, cause);
  }
}

async function sumLine(folder: string, file: string): Promise<string> {
  return `${await sha256Of(join(folder, file))}  ${file}\n`;
}

/** The archive unpacks to the folder `name`. Returns its path. */
export async function writeArchive(
  tree: string,
  name: string,
  out: string,
  { signal }: BuildContext,
): Promise<string> {
  let sums = "";
  for (const file of await listFiles(tree)) sums += await sumLine(tree, file);
  await writeFile(join(tree, SUMS), sums);

  // Folders get entries too, or the installer's umask would decide who can enter them.
  const paths = new Set<string>();
  for (const file of await listFiles(tree)) {
    for (const { index } of file.matchAll(/\//g)) paths.add(file.slice(0, index));
    paths.add(file);
  }
  for (const path of [".", ...paths]) {
    await chmod(join(tree, path), (await stat(join(tree, path))).mode & 0o100 ? 0o755 : 0o644);
  }

  const file = `${name}.tar.gz`;
  const draft = join(out, `.${file}.${process.pid}`);
  const settings = { cwd: tree, prefix: name, portable: true, noDirRecurse: true, strict: true };
  try {
    const entries = create({ ...settings, mtime: new Date("2000-01-01T00:00:00Z") }, [".", ...paths]);
    await pipeline(entries, createGzip(), createWriteStream(draft), { signal });
    await rename(draft, join(out, file));
    await writeFile(join(out, `${file}.sha256`), await sumLine(out, file));
  } catch (cause) {
    await rm(draft, { force: true });
    throw cannotWrite(out, cause);
  }
  return join(out, file);
}
