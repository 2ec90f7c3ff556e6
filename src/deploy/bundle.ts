import { stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { messageOf, SoamError } from "../errors.js";

// Bundled CommonJS code expects these. A user's own declarations of the names must not clash with them.
const COMMONJS_GLOBALS = [
  'import { createRequire as soamCreateRequire } from "node:module";',
  'import { fileURLToPath as soamPathOf } from "node:url";',
  "globalThis.require ??= soamCreateRequire(import.meta.url);",
  "globalThis.__filename ??= soamPathOf(import.meta.url);",
  'globalThis.__dirname ??= soamPathOf(new URL(".", import.meta.url)).slice(0, -1);',
].join(" ");

/** One ES module that holds a user's TypeScript or JavaScript file and all that it imports. */
export async function bundle(file: string): Promise<Uint8Array> {
  if (!(await stat(file).catch(() => undefined))?.isFile()) {
    throw new SoamError("INVALID_ARGUMENT", `${file} is not a file. Give the path of a .ts or .js file.`);
  }
  const { build } = await import("esbuild");
  try {
    const { outputFiles } = await build({
      entryPoints: [file],
      // Paths in the output are relative to the file, so that the same sources give the same package.
      absWorkingDir: dirname(file),
      outfile: join(dirname(file), "bundle.mjs"),
      write: false,
      bundle: true,
      platform: "node",
      target: "node20",
      format: "esm",
      // The package brings the copy that matches its shim.
      external: ["soam-bridge"],
      banner: { js: COMMONJS_GLOBALS },
      keepNames: true,
      sourcemap: "inline",
      sourcesContent: false,
      logLevel: "silent",
    });
    return outputFiles[0]?.contents as Uint8Array;
  } catch (cause) {
    const next = "Fix the source, or install what it imports. Native addons cannot be bundled.";
    throw new SoamError("BUILD_FAILED", `Cannot bundle ${file}. ${messageOf(cause)}\n${next}`, { cause });
  }
}
