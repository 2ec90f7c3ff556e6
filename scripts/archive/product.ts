// soam-bridge's own files: those of its npm package, and a launcher for each command.
import { chmod, copyFile, cp, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { shipped } from "../../dist/support/files.js";
import { type Manifest, readManifest } from "./contents.js";

const LEFT_OUT = ["__pycache__", "node_modules"];

export async function addProduct(tree: string): Promise<Manifest> {
  const manifest = await readManifest(shipped(""));
  const folders = manifest.files?.filter((pattern) => !pattern.startsWith("!")) ?? [];
  for (const path of [...folders, "README.md", "LICENSE"]) {
    await cp(shipped(path), join(tree, path), {
      recursive: true,
      dereference: true,
      filter: (source) => !LEFT_OUT.includes(basename(source)),
    });
  }
  for (const command of Object.keys(manifest.bin ?? {})) {
    await copyFile(shipped("scripts/release-launcher"), join(tree, "bin", command));
    await chmod(join(tree, "bin", command), 0o755);
  }
  // With these, an npm install of the folder would try to build it.
  const installed = { ...manifest, scripts: undefined, devDependencies: undefined, files: undefined };
  await writeFile(join(tree, "package.json"), `${JSON.stringify(installed, null, 2)}\n`);
  return manifest;
}
