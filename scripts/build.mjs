// Compiles src/ into dist/, and bundles what runs on compute hosts.
import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));

function run(file, ...args) {
  const { status, error } = spawnSync(file, args, { stdio: ["ignore", 2, 2] });
  if (error) throw error;
  // It has said what is wrong.
  if (status !== 0) process.exit(1);
}

// npm runs this for an install from a git URL, and for a global one it leaves the build tools out.
if (!existsSync("node_modules/typescript") || !existsSync("node_modules/esbuild")) {
  run("npm", "ci", "--ignore-scripts", "--include=dev", "--global=false", "--location=project", "--prefix=.");
}

rmSync("dist", { recursive: true, force: true });
run(process.execPath, "node_modules/typescript/bin/tsc");

const { build } = await import("esbuild");
const { metafile } = await build({
  entryPoints: {
    runner: "dist/runner/main.js",
    "js-executor": "dist/runner/js-executor-main.js",
    conformance: "dist/deploy/conformance/service-main.js",
    sdk: "dist/index.js",
  },
  outdir: "dist/bundle",
  outExtension: { ".js": ".mjs" },
  bundle: true,
  platform: "node",
  target: "node20",
  format: "esm",
  external: ["koffi"],
  // The pure JavaScript build: the other one looks for an optional native addon.
  alias: { msgpackr: "./node_modules/msgpackr/index.js" },
  keepNames: true,
  metafile: true,
  logLevel: "warning",
});

const bundled = new Set(
  Object.keys(metafile.inputs).flatMap((file) => /^node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? []),
);
const licences = [".", ...[...bundled].sort()].map((folder) => {
  const { name } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
  const file = readdirSync(folder).find((each) => /^licen[cs]e/i.test(each));
  return `== ${name} ==\n\n${readFileSync(join(folder, file), "utf8")}`;
});
writeFileSync("dist/bundle/LICENSES.txt", licences.join("\n"));
