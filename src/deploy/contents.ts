// What a package holds. Ours have all that a compute host needs besides Node or Python.
import { existsSync } from "node:fs";
import { readdir, realpath, stat } from "node:fs/promises";
import { createRequire } from "node:module";
import { basename, dirname, join } from "node:path";
import { messageOf, SoamError } from "../errors.js";
import { listFiles, shipped } from "../support/files.js";
import { SHIM_FILE } from "../symphony/shim.js";
import { bundle } from "./bundle.js";
import type { ServiceSpec } from "./service-spec.js";

/** `source` is a file to copy, or the content. */
export type Entry = { source: string | Uint8Array; runs?: boolean } | "folder";
/** By path in the package. */
export type Contents = Map<string, Entry>;

const MAX_FILES = 100_000;
const MAX_BYTES = 4_000_000_000;
/** These change without the service changing. */
const LEFT_OUT = [".git", "__pycache__"];

/** `shim` is asked for only by a package that needs one. */
export async function contentsOf(spec: ServiceSpec, shim: () => Promise<string>): Promise<Contents> {
  if (spec.kind === "any") return new Map();
  if (spec.kind === "python-runner") return new Map([launcher(), ...(await pythonFiles())]);
  const own: [string, Entry][] =
    spec.kind === "node"
      ? [["service.mjs", { source: await bundle(spec.file) }]]
      : [
          ...ourService("runner"),
          ["js-executor.mjs", { source: shipped("dist/bundle/js-executor.mjs") }],
          ...(await pythonFiles()),
        ];
  if (spec.kind === "runner" && spec.module) own.push(["module.mjs", { source: await bundle(spec.module) }]);
  return new Map([
    launcher(),
    ...own,
    ...(await sdkFiles(await shim())),
    ...(spec.node === "bundled" ? thisNode() : []),
  ]);
}

export function launcher(): [string, Entry] {
  return ["start-service", { source: shipped("service-package/start-service"), runs: true }];
}

export function ourService(name: string): [string, Entry][] {
  return [
    ["service.mjs", { source: shipped("service-package/load-service.mjs") }],
    ["main.mjs", { source: shipped(`dist/bundle/${name}.mjs`) }],
  ];
}

export function pythonFiles(): Promise<[string, Entry][]> {
  return filesOf(shipped("service-package"), "", /\.py$/);
}

export async function sdkFiles(shim: string): Promise<[string, Entry][]> {
  // koffi finds its binary relative to its own files, so it cannot be bundled.
  const koffi = createRequire(import.meta.url).resolve("koffi");
  const binary = `@koromix/koffi-linux-${process.arch}`;
  return [
    [SHIM_FILE, { source: shim }],
    ["LICENSES.txt", { source: shipped("dist/bundle/LICENSES.txt") }],
    ["node_modules/soam-bridge/index.mjs", { source: shipped("dist/bundle/sdk.mjs") }],
    [
      "node_modules/soam-bridge/package.json",
      { source: Buffer.from('{"name":"soam-bridge","exports":"./index.mjs"}\n') },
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
  ];
}

async function filesOf(folder: string, target: string, wanted: RegExp): Promise<[string, Entry][]> {
  return (await listFiles(folder))
    .filter((file) => wanted.test(file))
    .map((file) => [join(target, file), { source: join(folder, file) }]);
}

function thisNode(): [string, Entry][] {
  const shared = Object.entries(process.config.variables).some(
    ([name, on]) => /^node_shared/.test(name) && on === true,
  );
  if (shared) {
    const message = `${process.execPath} needs libraries of this system, so it cannot be shipped. Run soam-bridge with a Node from nodejs.org.`;
    throw new SoamError("INVALID_ARGUMENT", message);
  }
  const licence = join(dirname(process.execPath), "../LICENSE");
  const files: [string, Entry][] = [["runtime/node", { source: process.execPath, runs: true }]];
  return existsSync(licence) ? [...files, ["runtime/LICENSE", { source: licence }]] : files;
}

/** Adds a user's files, following links. A folder's own files go at the top if `inPlace`. */
export async function addFiles(
  contents: Contents,
  paths: { path: string; inPlace?: boolean }[],
  output?: string,
): Promise<void> {
  let bytes = 0;
  const realOutput = output && (await realpath(output).catch(() => undefined));
  const add = async (path: string, target: string, within: string[]): Promise<void> => {
    const found = await stat(path).catch((cause: unknown) => {
      throw refusal(path, `${messageOf(cause)}. Check the path, and what it links to`);
    });
    const taken = contents.get(target);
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
    const real = await realpath(path);
    if (!found.isDirectory()) throw refusal(path, "it is neither a file nor a folder. Move it away");
    if (within.includes(real)) throw refusal(path, "it links to a folder that holds it. Remove the link");
    if (real === realOutput && within.length === 0)
      throw refusal(path, "it is also the --out folder. Choose another");
    if (real === realOutput) return;
    if (target) contents.set(target, "folder");
    for (const name of await readdir(path)) {
      if (!LEFT_OUT.includes(name)) await add(join(path, name), join(target, name), [...within, real]);
    }
  };
  addFolders(contents);
  for (const { path, inPlace } of paths) await add(path, inPlace ? "" : basename(path), []);
}

function addFolders(contents: Contents): void {
  // A map's loop also meets what is added during it.
  for (const path of contents.keys()) if (path.includes("/")) contents.set(dirname(path), "folder");
}

function refusal(path: string, problem: string): SoamError {
  return new SoamError("INVALID_ARGUMENT", `Cannot package ${path}: ${problem}.`);
}
