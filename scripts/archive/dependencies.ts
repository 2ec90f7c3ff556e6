// The lock file's production packages, less what this platform never loads.
import { existsSync } from "node:fs";
import { copyFile, readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { SoamError } from "../../dist/errors.js";
import { listFiles, shipped } from "../../dist/support/files.js";
import { type Dependency, readManifest } from "./contents.js";
import { type BuildContext, runTool } from "./tools.js";

interface Locked {
  dev?: boolean;
  integrity?: string;
  os?: string[];
  cpu?: string[];
}

const UNUSED = [
  // npm's own records, which name its registry.
  /^\.package-lock\.json$|(^|\/)\.bin\//,
  /musl.*\.node$/,
  // zeromq needs only its loader. The rest is a build tool, with other packages bundled in.
  /^cmake-ts\/(?!package\.json$|build\/loader\.m?js$)/,
];
const REGISTRY_ADVICE = "Check that npm can reach a registry, or has these packages in its cache.";

/** A fresh install, so that npm checks each package against the lock file's hash. */
export async function installDependencies(tree: string, context: BuildContext): Promise<Dependency[]> {
  for (const file of ["package.json", "package-lock.json"]) await copyFile(shipped(file), join(tree, file));
  const flags = ["--omit=dev", "--include=optional", "--ignore-scripts", "--prefer-offline", "--no-audit"];
  await runTool(["npm", "ci", ...flags, "--no-fund", "--prefix", tree], REGISTRY_ADVICE, context);
  await rm(join(tree, "package-lock.json"));

  const lock = await readFile(shipped("package-lock.json"), "utf8");
  const { packages } = JSON.parse(lock) as { packages: Record<string, Locked> };
  const dependencies: Dependency[] = [];
  for (const [folder, { dev, integrity, os, cpu }] of Object.entries(packages)) {
    if (!folder || dev || os?.includes("linux") === false || cpu?.includes(process.arch) === false) continue;
    // npm leaves out an optional package that it cannot fetch, and says nothing.
    if (!existsSync(join(tree, folder)))
      throw new SoamError("BUILD_FAILED", `npm did not install ${folder}. ${REGISTRY_ADVICE}`);
    dependencies.push({ folder, manifest: await readManifest(join(tree, folder)), integrity });
  }
  await prune(join(tree, "node_modules"));
  return dependencies;
}

async function prune(modules: string): Promise<void> {
  const addon = await zeromqAddon(modules);
  for (const file of await listFiles(modules)) {
    const isOtherAddon = /^zeromq\/build\/.*\.node$/.test(file) && file !== addon;
    if (isOtherAddon || UNUSED.some((pattern) => pattern.test(file))) await rm(join(modules, file));
  }
}

/** The addon that zeromq's loader tries first. It uses Node-API, so it serves every version of Node. */
async function zeromqAddon(modules: string): Promise<string> {
  const manifest = await readFile(join(modules, "zeromq/build/manifest.json"), "utf8");
  const [first] = Object.entries(JSON.parse(manifest) as Record<string, string>)
    .map(([key, path]) => ({
      path,
      ...(JSON.parse(key) as { os: string; arch: string; libc: string; abi: number }),
    }))
    .filter(({ os, arch, libc }) => os === "linux" && arch === process.arch && libc === "glibc")
    .sort((a, b) => b.abi - a.abi);
  if (first) return join("zeromq/build", first.path);
  throw new SoamError(
    "BUILD_FAILED",
    `zeromq has no binary for ${process.arch}. Build the release on x86-64.`,
  );
}
