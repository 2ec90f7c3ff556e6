// Builds the runner's service package: all that a compute host needs besides Node and Python.
import { chmod, copyFile, mkdir } from "node:fs/promises";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { create } from "tar";
import { packageNameFor } from "../profile/names.js";
import { digestFiles, listFiles, shipped } from "../support/files.js";
import { SHIM_FILE } from "../symphony/shim.js";

export interface ServicePackage {
  /** Made from the content, so a package is never overwritten. */
  name: string;
  archive: string;
}

const LAUNCHER = "start-runner";

/** Writes the archive into `scratch`, which must be empty. Equal content gives equal bytes. */
export async function packageRunner(
  application: string,
  shim: string,
  scratch: string,
): Promise<ServicePackage> {
  const tree = join(scratch, "package");
  const contents = await runnerContents(shim);
  for (const [target, source] of contents) {
    await mkdir(dirname(join(tree, target)), { recursive: true });
    await copyFile(source, join(tree, target));
    await chmod(join(tree, target), target === LAUNCHER ? 0o755 : 0o644);
  }
  const name = packageNameFor(application, await digestFiles(tree));
  const archive = join(scratch, `${name}.tar.gz`);
  // A fixed date, since some tar programs warn about the epoch.
  const mtime = new Date("2000-01-01T00:00:00Z");
  await create(
    { file: archive, cwd: tree, gzip: true, portable: true, mtime, strict: true },
    [...contents.keys()].sort(),
  );
  return { name, archive };
}

/** Each path in the package, with the file that goes there. */
async function runnerContents(shim: string): Promise<Map<string, string>> {
  const contents = new Map([[SHIM_FILE, shim]]);
  const add = async (folder: string, target: string, wanted: RegExp): Promise<void> => {
    for (const file of await listFiles(folder)) {
      if (wanted.test(file)) contents.set(join(target, file), join(folder, file));
    }
  };
  await add(shipped("service-package"), "", /^start-runner$|\.py$/);
  await add(shipped("dist/bundle"), "", /./);

  // koffi finds its binary relative to its own files, so it cannot be bundled.
  const koffi = createRequire(import.meta.url).resolve("koffi");
  const binary = `@koromix/koffi-linux-${process.arch}`;
  await add(
    dirname(koffi),
    "node_modules/koffi",
    /^(?!vendor|doc|node_modules).*\.js$|^package\.json$|^LICENSE/,
  );
  await add(dirname(createRequire(koffi).resolve(binary)), `node_modules/${binary}`, /\.(js|json|node)$/);
  return contents;
}
