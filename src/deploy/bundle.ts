import { existsSync, realpathSync } from "node:fs";
import { stat } from "node:fs/promises";
import { isBuiltin } from "node:module";
import { dirname, join, relative, resolve } from "node:path";
import type { OnResolveArgs, OnResolveResult, Plugin, PluginBuild } from "esbuild";
import { messageOf, SoamError } from "../errors.js";
import { findPackage, layOut, manifestOf, packageNameOf, SDK_NAME } from "./npm-packages.js";

// Bundled CommonJS code expects these. A user's own declarations of the names must not clash with them.
const COMMONJS_GLOBALS = [
  'import { createRequire as soamCreateRequire } from "node:module";',
  'import { fileURLToPath as soamPathOf } from "node:url";',
  "globalThis.require ??= soamCreateRequire(import.meta.url);",
  "globalThis.__filename ??= soamPathOf(import.meta.url);",
  'globalThis.__dirname ??= soamPathOf(new URL(".", import.meta.url)).slice(0, -1);',
].join(" ");

/** The namespace of modules that only require an external package. */
const REQUIRED = "external";
const DROP_EXTERNALS = "--unset external";

/** The code that one source file has in a bundle, without its comments or what nothing uses. */
export interface BundledFile {
  path: string;
  code: string;
  /** Undefined for a file of the user's own. */
  from: BundledPackage | undefined;
}

export interface BundledPackage {
  name: string;
  folder: string;
  /** The packages that import it, with undefined for the user's own files. */
  importers: Set<BundledPackage | undefined>;
}

export interface Bundle {
  /** One ES module. */
  source: Uint8Array;
  files: BundledFile[];
  /** The real folder of each package that was left out, by name. */
  externals: Map<string, string>;
}

/** Bundles a user's TypeScript or JavaScript file with all that it imports, except the `external` packages. */
export async function bundle(file: string, external: string[]): Promise<Bundle> {
  if (!(await stat(file).catch(() => undefined))?.isFile()) {
    throw new SoamError("INVALID_ARGUMENT", `${file} is not a file. Give the path of a .ts or .js file.`);
  }
  const first = await bundleOnce(file, external, new Map());
  // A bundled copy of what an external package brings would have its own settings and classes, unlike here.
  const bundled = new Map(first.files.map(({ from }) => [from?.folder, from?.name]));
  const shipped = new Map(first.externals);
  for (const folder of layOut(first.externals).values()) {
    const name = bundled.get(folder);
    if (name && !shipped.has(name)) shipped.set(name, folder);
  }
  return shipped.size > first.externals.size ? bundleOnce(file, external, shipped) : first;
}

/** `shipped` has the real folders of more packages to leave out, by name. */
async function bundleOnce(file: string, external: string[], shipped: Map<string, string>): Promise<Bundle> {
  const { build } = await import("esbuild");
  const folder = realpathSync(dirname(file));
  const imports = new Imports(folder, external, shipped);
  const { outputFiles, metafile } = await build({
    entryPoints: [file],
    // Paths in the output are relative to the file, so that the same sources give the same package.
    absWorkingDir: folder,
    outfile: join(folder, "bundle.mjs"),
    write: false,
    bundle: true,
    platform: "node",
    target: "node20",
    format: "esm",
    external: [SDK_NAME],
    plugins: [imports.plugin],
    banner: { js: COMMONJS_GLOBALS },
    keepNames: true,
    sourcemap: "inline",
    sourcesContent: false,
    metafile: true,
    logLevel: "silent",
  }).catch((cause: unknown) => {
    const next = imports.advice ?? "Fix the source, or install what it imports.";
    throw new SoamError("BUILD_FAILED", `Cannot bundle ${file}. ${messageOf(cause)}\n${next}`, { cause });
  });

  // A package for one platform is imported by the one that the user knows.
  const native = [...imports.withAddons].map(
    (each) => ((manifestOf(each.folder).cpu && [...each.importers][0]) || each).name,
  );
  if (native.length > 0) {
    const flags = [...new Set(native)].sort().map((name) => `--external ${name}`);
    throw new SoamError(
      "BUILD_FAILED",
      `Cannot bundle ${file}, since it imports a native addon. Ship its package whole: ${flags.join(" ")}`,
    );
  }
  // The code may load a package by a name that it computes.
  for (const name of external.filter((each) => !imports.externals.has(each))) {
    const found = findPackage(name, folder);
    if (found) imports.externals.set(name, found);
    else
      throw new SoamError(
        "INVALID_ARGUMENT",
        `--external ${name}: ${file} does not import it, and it is not installed there. Check the name, or install it. ` +
          `To drop those of an earlier deploy, pass ${DROP_EXTERNALS}.`,
      );
  }
  const [{ contents, text }] = outputFiles as [(typeof outputFiles)[0]];
  const files = [...codeByInput(text, Object.keys(metafile.inputs))].map(([input, code]) => {
    // What loads an addon names it from the bundled file's folder.
    const path = input.endsWith(".node") ? file : resolve(folder, input);
    return { path, code, from: imports.packageOf(path) };
  });
  return { source: contents, files, externals: imports.externals };
}

/** esbuild starts each input's code with a comment that names it. */
function codeByInput(text: string, inputs: string[]): Map<string, string> {
  const headings = new Set(inputs.map((input) => `// ${input}`));
  const code = new Map<string, string>();
  let input = "";
  for (const line of text.split("\n")) {
    if (headings.has(line)) input = line.slice(3);
    else if (input && !/^\s*(\/\/|\/?\*)/.test(line)) code.set(input, `${code.get(input) ?? ""}${line}\n`);
  }
  return code;
}

function isCommonJs(file: string): boolean {
  if (!file.endsWith(".js")) return /\.(cjs|node)$/.test(file);
  let folder = dirname(file);
  while (!existsSync(join(folder, "package.json"))) folder = dirname(folder);
  return manifestOf(folder).type !== "module";
}

/** Follows a bundle's imports: it keeps the external packages out, and notes which package each file is from. */
class Imports {
  readonly externals: Map<string, string>;
  /** The packages whose native addons are imported. */
  readonly withAddons = new Set<BundledPackage>();
  /** The remedy for an import that it has refused. */
  advice: string | undefined;
  readonly #folder: string;
  readonly #external: string[];
  /** By real folder. */
  readonly #packages = new Map<string, BundledPackage>();

  constructor(folder: string, external: string[], shipped: Map<string, string>) {
    this.externals = new Map(shipped);
    this.#folder = folder;
    this.#external = external;
  }

  readonly plugin: Plugin = {
    name: "soam-bridge",
    setup: (build) => {
      build.onResolve({ filter: /^[^./]/ }, (args) => this.#resolve(build, args));
      build.onLoad({ filter: /^/, namespace: REQUIRED }, ({ path }) => ({
        contents: `module.exports = require(${JSON.stringify(path)});`,
      }));
      build.onLoad({ filter: /\.node$/ }, ({ path }) => this.#loadAddon(path));
    },
  };

  packageOf(file: string): BundledPackage | undefined {
    const folder = dirname(file);
    if (`${this.#folder}/`.startsWith(`${folder}/`) || folder === file) return undefined;
    return this.#packages.get(folder) ?? this.packageOf(folder);
  }

  async #resolve(build: PluginBuild, args: OnResolveArgs): Promise<OnResolveResult | undefined> {
    const { path, importer, resolveDir, kind, namespace, pluginData } = args;
    if (namespace === REQUIRED) return { path, external: true };
    const name = packageNameOf(path);
    if (!name || pluginData || name === SDK_NAME || isBuiltin(path)) return undefined;
    const folder = findPackage(name, resolveDir);
    if (!folder) return undefined;
    const isNamed = this.#external.includes(name);
    if (!isNamed && this.externals.get(name) !== folder) {
      const known = this.#packages.get(folder) ?? { name, folder, importers: new Set() };
      const by = this.packageOf(importer);
      if (by !== known) known.importers.add(by);
      this.#packages.set(folder, known);
      return undefined;
    }

    const other = this.externals.get(name) ?? folder;
    if (other !== folder)
      return this.#refuse(
        `${name} is imported from both ${other} and ${folder}`,
        "Only one can go at the top of the package. Also give --external the package that imports the other, or run npm dedupe.",
      );
    this.externals.set(name, folder);
    if (kind === "require-resolve") return { path, external: true };
    const { path: file, errors } = await build.resolve(path, {
      importer,
      resolveDir,
      kind,
      pluginData: true,
    });
    if (errors.length > 0) return { errors };
    const isTypeScript = /\.[cm]?tsx?$/.test(file);
    // An external package may depend on it only for its types.
    if (isTypeScript && !isNamed) return undefined;
    if (isTypeScript)
      return this.#refuse(
        `${path} is TypeScript, which the hosts' Node does not load from a package`,
        `Compile ${name} and point its package.json at the result, or leave it to be bundled.`,
      );
    if (kind === "require-call") return { path, external: true };
    // Node is stricter with an import than a bundler is: about JSON, the names that CommonJS exports, and extensions.
    if (file.endsWith(".json")) return undefined;
    if (isCommonJs(file)) return { path, namespace: REQUIRED };
    return { path: manifestOf(folder).exports ? path : join(name, relative(folder, file)), external: true };
  }

  /** The user's own is loaded from the same place in the package, if --include puts it there. */
  #loadAddon(path: string): { contents: string } {
    const from = this.packageOf(path);
    if (from) this.withAddons.add(from);
    const place = JSON.stringify(`/${relative(this.#folder, path)}`);
    return { contents: `module.exports = globalThis.require(__dirname + ${place});` };
  }

  #refuse(text: string, advice: string): OnResolveResult {
    this.advice ??= advice;
    return { errors: [{ text }] };
  }
}
