// Imports between the folders of src point one way. Biome's noImportCycles does the same for single files.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import ts from "typescript";
import { expect, test } from "vitest";
import { root } from "../support/processes.js";

const BASE = ["errors", "support"];
const GRID = [...BASE, "profile", "symphony"];
const CLIENT = [...GRID, "soam", "protocol"];

/** What each folder of src, or file at its top, may import besides itself. A row may name only rows above it. */
const MAY_IMPORT: Record<string, string[]> = {
  errors: [],
  support: ["errors"],
  checkpoint: BASE,
  profile: BASE,
  symphony: [...BASE, "profile"],
  scaler: BASE,
  capacity: [...GRID, "scaler"],
  soam: GRID,
  protocol: [...GRID, "soam"],
  local: [...GRID, "protocol"],
  host: [...BASE, "soam", "protocol"],
  dispatch: CLIENT,
  observe: [...BASE, "protocol", "dispatch"],
  ship: [...BASE, "dispatch"],
  pool: [...CLIENT, "checkpoint", "dispatch", "observe", "ship"],
  bridge: [...CLIENT, "dispatch", "observe", "ship", "scaler"],
  executor: [...CLIENT, "checkpoint", "dispatch", "observe", "ship", "pool", "bridge"],
  deploy: [...CLIENT, "dispatch"],
  doctor: [...CLIENT, "dispatch", "deploy"],
  up: [...GRID, "scaler"],
  cli: [
    ...CLIENT,
    "scaler",
    "local",
    "capacity",
    "dispatch",
    "observe",
    "checkpoint",
    "ship",
    "pool",
    "bridge",
    "executor",
    "deploy",
    "doctor",
    "up",
  ],
  index: [...BASE, "soam", "protocol", "host", "pool"],
};

/** Paths start from src. */
const folderOf = (path: string): string => path.replace(/\/.*|\.[jt]s$/, "");

function wrongImports(file: string, source: string): string[] {
  const folder = folderOf(file);
  const allowed = MAY_IMPORT[folder];
  if (!allowed) return [`src/${file}: ${folder} needs a row in MAY_IMPORT`];
  return ts
    .preProcessFile(source, true, true)
    .importedFiles.filter(({ fileName }) => /^(\.|soam-bridge$)/.test(fileName))
    .map(({ fileName }) => (fileName === "soam-bridge" ? "index.js" : join(dirname(file), fileName)))
    .filter((target) => ![folder, ...allowed].includes(folderOf(target)))
    .map((target) => `src/${file} may not import ${target}`);
}

test("each folder imports only what its row allows", () => {
  const src = join(root, "src");
  const files = readdirSync(src, { recursive: true, encoding: "utf8" }).filter((file) =>
    /\.tsx?$/.test(file),
  );
  expect(new Set(files.map(folderOf))).toEqual(new Set(Object.keys(MAY_IMPORT)));
  expect(files.flatMap((file) => wrongImports(file, readFileSync(join(src, file), "utf8")))).toEqual([]);
});

test("no row names itself or one below it", () => {
  const order = Object.keys(MAY_IMPORT);
  for (const [index, folder] of order.entries())
    expect(order.slice(0, index), folder).toEqual(expect.arrayContaining(MAY_IMPORT[folder]));
});

test.each([
  'import { Pool } from "../pool/pool.js";',
  'import type { Pool } from "../pool/pool.js";',
  'import "../pool/pool.js";',
  'export * from "../pool/pool.js";',
  'export type { Pool } from "../pool/pool.js";',
  'const load = () => import("../pool/pool.js");',
  'type Pool = import("../pool/pool.js").Pool;',
  'import { Pool } from "../index.js";',
  'import { Pool } from "soam-bridge";',
  'import { chart } from "../../bench/peers/chart.js";',
])("a wrong import is found in %s", (source) => {
  expect(wrongImports("soam/made-up.ts", source)).toHaveLength(1);
});
