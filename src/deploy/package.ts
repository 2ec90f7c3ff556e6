// Builds a Node service's package: all that a compute host needs besides Node, and Python if that is used.
import { chmod, mkdir, readFile, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { create } from "tar";
import { packageNameFor } from "../profile/names.js";
import { digestFiles, listFiles, shipped } from "../support/files.js";
import { SHIM_FILE } from "../symphony/shim.js";
import { bundle } from "./bundle.js";
import type { ServiceSpec } from "./service-spec.js";

export interface ServicePackage {
  /** Made from the content, so a package is never overwritten. */
  name: string;
  archive: string;
}

/** By path in the package: a file to copy, or the content. */
type Contents = Map<string, string | Uint8Array>;

const LAUNCHER = "start-service";

/** Writes the archive into `scratch`, which must be empty. Equal content gives equal bytes. */
export async function packageService(
  application: string,
  spec: ServiceSpec,
  shim: string,
  scratch: string,
): Promise<ServicePackage> {
  const tree = join(scratch, "package");
  const contents: Contents = new Map([...(await commonContents(shim)), ...(await ownContents(spec))]);
  for (const [target, source] of contents) {
    await mkdir(dirname(join(tree, target)), { recursive: true });
    await writeFile(join(tree, target), typeof source === "string" ? await readFile(source) : source);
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

async function filesOf(folder: string, target: string, wanted: RegExp): Promise<[string, string][]> {
  return (await listFiles(folder))
    .filter((file) => wanted.test(file))
    .map((file) => [join(target, file), join(folder, file)]);
}

async function commonContents(shim: string): Promise<Contents> {
  // koffi finds its binary relative to its own files, so it cannot be bundled.
  const koffi = createRequire(import.meta.url).resolve("koffi");
  const binary = `@koromix/koffi-linux-${process.arch}`;
  return new Map<string, string | Uint8Array>([
    [SHIM_FILE, shim],
    [LAUNCHER, shipped(`service-package/${LAUNCHER}`)],
    ["LICENSES.txt", shipped("dist/bundle/LICENSES.txt")],
    ["node_modules/soam-bridge/index.mjs", shipped("dist/bundle/sdk.mjs")],
    [
      "node_modules/soam-bridge/package.json",
      Buffer.from('{"name":"soam-bridge","exports":"./index.mjs"}\n'),
    ],
    ...(await filesOf(
      dirname(koffi),
      "node_modules/koffi",
      /^(?!vendor|doc|node_modules).*\.js$|^package\.json$|^LICENSE/,
    )),
    ...(await filesOf(
      dirname(createRequire(koffi).resolve(binary)),
      `node_modules/${binary}`,
      /\.(js|json|node)$/,
    )),
  ]);
}

async function ownContents(spec: ServiceSpec): Promise<Contents> {
  if (spec.kind === "own") return new Map([["service.mjs", await bundle(spec.file)]]);
  const contents: Contents = new Map([
    ["service.mjs", shipped("dist/bundle/runner.mjs")],
    ["js-executor.mjs", shipped("dist/bundle/js-executor.mjs")],
    ...(await filesOf(shipped("service-package"), "", /\.py$/)),
  ]);
  return spec.module ? contents.set("module.mjs", await bundle(spec.module)) : contents;
}
