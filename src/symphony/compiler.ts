import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, readdir, rename, rm, stat, utimes, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { messageOf, SoamError } from "../errors.js";
import { expandHome } from "../support/paths.js";
import { findProgram, runProgram, USUAL_PATH } from "../support/programs.js";
import { ignore } from "../support/waits.js";

export interface BuildOptions {
  signal?: AbortSignal | undefined;
  /** Called before compiling, which happens only if the result is not cached. */
  onCompile?: ((what: string) => void) | undefined;
}

export interface BuildSpec {
  /** Names the cache entry. */
  name: string;
  description: string;
  /** Digests of all that the result depends on, besides the compiler and its flags. */
  inputs: string[];
  /** Generated sources, by name. They are in the folder before the first stage. */
  files: Record<string, string>;
  /** Runs the compiler once for each list of arguments. The lists of a stage run side by side. */
  stages(folder: string): string[][][];
}

// IBM's own flags, and a standard that still allows the exception specifications in its headers.
const FLAGS = ["-std=gnu++11", "-O2", "-fPIC", "-pthread", "-Wno-deprecated", "-DGCC34", "-DLINUX"];
const MAX_CACHED_BUILDS = 32;
const COMPILE_TIMEOUT_MS = 600_000;

const compilerName = (): string => process.env.CXX || "g++";
const allFlags = (): string[] => [...FLAGS, ...words(process.env.SOAM_BRIDGE_CXXFLAGS)];

function cacheFolder(): string {
  const base = process.env.XDG_CACHE_HOME || join(homedir(), ".cache");
  return resolve(expandHome(process.env.SOAM_BRIDGE_CACHE || join(base, "soam-bridge")));
}

/** Returns the folder that holds a build's results, building them first if the cache lacks them. */
export async function buildCached(spec: BuildSpec, { signal, onCompile }: BuildOptions): Promise<string> {
  const compiler = findCompiler(spec.description);
  const flags = allFlags();
  const compile = async (args: string[]): Promise<string> => {
    // The compiler finds its assembler and linker on PATH.
    const env = { ...process.env, PATH: process.env.PATH || USUAL_PATH };
    const wait = { signal, env, timeoutMs: COMPILE_TIMEOUT_MS };
    const { status, stdout, stderr } = await runProgram(compiler, [...flags, ...args], wait);
    if (status === 0) return stdout;
    throw new SoamError(
      "BUILD_FAILED",
      `${compiler} could not build ${spec.description}. Set CXX to a working g++, 4.8 or later. It said:\n` +
        stderr.trim().split("\n").slice(0, 20).join("\n"),
    );
  };

  // Paths are left out: they say where the inputs are, not what they are.
  const stepOptions = spec
    .stages("")
    .flat(2)
    .filter((argument) => !argument.includes("/"));
  const { inputs, files } = spec;
  const key = JSON.stringify([await compile(["--version"]), process.arch, flags, inputs, files, stepOptions]);
  const entry = join(
    cacheFolder(),
    `${spec.name}-${createHash("sha256").update(key).digest("hex").slice(0, 16)}`,
  );
  if (existsSync(entry)) {
    await utimes(entry, new Date(), new Date()).catch(ignore);
    return entry;
  }

  onCompile?.(spec.description);
  const scratch = await makeScratch(spec.name);
  try {
    for (const [name, text] of Object.entries(files)) await writeFile(join(scratch, name), text);
    for (const stage of spec.stages(scratch)) {
      // Every compiler must have ended before the scratch folder can go.
      const failed = (await Promise.allSettled(stage.map(compile))).find(
        ({ status }) => status === "rejected",
      );
      if (failed?.status === "rejected") throw failed.reason;
    }
    await rename(scratch, entry).catch((error: unknown) => {
      // Another process may have built the same thing meanwhile.
      if (!existsSync(entry)) throw error;
    });
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
  await dropOldBuilds().catch(ignore);
  return entry;
}

/** Whether a source passes the compiler's checks, with the flags of a build. False too if there is no compiler. */
export async function compiles(source: string, include: string, { signal }: BuildOptions): Promise<boolean> {
  const compiler = findProgram(compilerName());
  if (!compiler) return false;
  const args = [...allFlags(), "-fsyntax-only", "-isystem", include, source];
  return (await runProgram(compiler, args, { signal, timeoutMs: COMPILE_TIMEOUT_MS })).status === 0;
}

/** A sentence with the compiler's path and version. */
export async function describeCompiler({ signal }: BuildOptions): Promise<string> {
  const compiler = findCompiler("the native shim");
  const { status, stdout } = await runProgram(compiler, ["--version"], {
    signal,
    timeoutMs: COMPILE_TIMEOUT_MS,
  });
  if (status === 0) return `${compiler} is ${stdout.split("\n")[0]}.`;
  throw new SoamError(
    "BUILD_FAILED",
    `${compiler} --version failed. Set CXX to a working g++, 4.8 or later.`,
  );
}

function findCompiler(what: string): string {
  const name = compilerName();
  const compiler = findProgram(name);
  if (compiler) return compiler;
  throw new SoamError(
    "BUILD_FAILED",
    `No C++ compiler: ${name} was not found, and it is needed to build ${what}. ` +
      "Install g++ (apt install g++, or dnf install gcc-c++), or set CXX to its path.",
  );
}

function words(text: string | undefined): string[] {
  return text?.split(/\s+/).filter(Boolean) ?? [];
}

async function makeScratch(name: string): Promise<string> {
  try {
    await mkdir(cacheFolder(), { recursive: true, mode: 0o700 });
    return await mkdtemp(join(cacheFolder(), `${name}-building-`));
  } catch (cause) {
    const message = `Cannot write the build cache: ${messageOf(cause)}. Set SOAM_BRIDGE_CACHE to a folder of yours.`;
    throw new SoamError("BUILD_FAILED", message, { cause });
  }
}

async function dropOldBuilds(): Promise<void> {
  // The folder may be one that the user also keeps other things in.
  const ours = (await readdir(cacheFolder())).filter((name) =>
    /^(shim|local-sdk|account-filter)-([\da-f]{16}|building-\w{6})$/.test(name),
  );
  const entries = await Promise.all(
    ours
      .map((name) => join(cacheFolder(), name))
      .map(async (path) => ({ path, used: (await stat(path)).mtimeMs })),
  );
  for (const { path } of entries.sort((a, b) => b.used - a.used).slice(MAX_CACHED_BUILDS)) {
    await rm(path, { recursive: true, force: true });
  }
}
