// Lists what goes into a package. Those that soam-bridge makes have all that a compute host needs besides Node or Python.
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { SoamError } from "../errors.js";
import { listFiles, shipped } from "../support/files.js";
import { SHIM_FILE } from "../symphony/shim.js";
import type { ServiceSpec } from "./service-spec.js";

/** The SDK, in the parts that it shares with the runner. scripts/build.mjs makes it. */
export const SDK_FOLDER = "soam-bridge-sdk";

/** `source` is a file to copy, the content, or what a symbolic link points to. */
export type Entry = { source: string | Uint8Array; runs?: boolean; isLink?: true } | "folder";
/** By path in the package. */
export type Contents = Map<string, Entry>;

/** `bundled` is the user's module or service. `shim` is asked for only by a package that needs one. */
export async function contentsOf(
  spec: ServiceSpec,
  bundled: Uint8Array | undefined,
  shim: () => Promise<string>,
): Promise<Contents> {
  if (spec.kind === "any") return new Map();
  if (spec.kind === "python-runner") return new Map([launcher(), ...(await pythonFiles())]);
  const own: [string, Entry][] =
    spec.kind === "node"
      ? []
      : [
          ...ourService("runner"),
          ["js-interpreter.mjs", { source: shipped("dist/bundle/js-interpreter.mjs") }],
          ...(await pythonFiles()),
        ];
  if (bundled) own.push([spec.kind === "node" ? "service.mjs" : "module.mjs", { source: bundled }]);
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

export async function pythonFiles(): Promise<[string, Entry][]> {
  return [
    ...(await filesOf(shipped("service-package"), "", /^python\/.*\.(py|sh)$/)),
    // A module that has both a job's functions and its Executor must import on hosts too.
    ...(await filesOf(shipped("python/soam_bridge"), "python/soam_bridge", /\.py$/)),
  ];
}

export async function sdkFiles(shim: string): Promise<[string, Entry][]> {
  // koffi finds its binary relative to its own files, so it cannot be bundled. The user may ship another at the top.
  const koffi = createRequire(import.meta.url).resolve("koffi");
  const binary = `@koromix/koffi-linux-${process.arch}`;
  return [
    [SHIM_FILE, { source: shim }],
    ["LICENSES.txt", { source: shipped("dist/bundle/LICENSES.txt") }],
    ...(await filesOf(shipped(`dist/bundle/${SDK_FOLDER}`), SDK_FOLDER, /\.mjs$/)),
    [
      "node_modules/soam-bridge/index.mjs",
      { source: Buffer.from(`export * from "../../${SDK_FOLDER}/index.mjs";\n`) },
    ],
    [
      "node_modules/soam-bridge/package.json",
      { source: Buffer.from('{"name":"soam-bridge","exports":"./index.mjs"}\n') },
    ],
    ...(await filesOf(
      dirname(koffi),
      `${SDK_FOLDER}/node_modules/koffi`,
      /^(?!vendor|doc|node_modules).*\.js$|^package\.json$|^LICENSE/,
    )),
    ...(await filesOf(
      dirname(createRequire(koffi).resolve(binary)),
      `${SDK_FOLDER}/node_modules/${binary}`,
      // Symphony, and so the shim, needs glibc.
      /^(?!musl).*\.(js|json|node)$/,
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

export function addFolders(contents: Contents): void {
  // A map's loop also meets what is added during it.
  for (const path of contents.keys()) if (path.includes("/")) contents.set(dirname(path), "folder");
}
