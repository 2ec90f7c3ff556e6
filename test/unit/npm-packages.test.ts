// Shipping npm packages whole, and telling what a bundle will lack. All the packages are made up.
// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are sources
import { cpSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { extract } from "tar";
import { describe, expect, it } from "vitest";
import { bundle } from "../../src/deploy/bundle.js";
import { addFolders } from "../../src/deploy/contents.js";
import { externalsOf, parseExternals } from "../../src/deploy/externals.js";
import { reportMissingFiles } from "../../src/deploy/missing-files.js";
import { addNpmPackages } from "../../src/deploy/npm-packages.js";
import { writePackage } from "../../src/deploy/package.js";
import { addFiles } from "../../src/deploy/user-files.js";
import { parseAssignment, parseRemoval, parseSettings } from "../../src/profile/settings.js";
import { listFiles } from "../../src/support/files.js";
import { folderOf } from "../support/files.js";
import { scratch, succeed } from "../support/processes.js";

/** A package's files, below `at`. */
const made = (at, manifest, files) =>
  Object.fromEntries(
    Object.entries({ "package.json": JSON.stringify(manifest), ...files }).map(([name, text]) => [
      `${at}/${name}`,
      text,
    ]),
  );
const installed = (name, manifest, files) => made(`node_modules/${name}`, manifest, files);
const READS_BESIDE = 'module.exports = require("fs").readFileSync(__dirname + "/data.txt", "utf8");';
const reader = (at, data) => made(at, {}, { "index.js": READS_BESIDE, "data.txt": data });

function link(folder, path, target) {
  mkdirSync(dirname(join(folder, path)), { recursive: true });
  symlinkSync(join(folder, target), join(folder, path));
}

async function pack(entry, external = [], include = []) {
  const { source, files, externals } = await bundle(entry, external);
  const contents = new Map([["module.mjs", { source }]]);
  const leftOut = await addNpmPackages(contents, externals);
  await addFiles(
    contents,
    include.map((path) => ({ path })),
  );
  addFolders(contents);
  const said = [];
  reportMissingFiles(files, contents, {
    warn: (text) => said.push(text),
    info: (text) => said.push(`info: ${text}`),
  });
  return { contents, said, leftOut };
}

const archiveOf = ({ contents }) => writePackage("Risk", contents, scratch(), new AbortController().signal);

/** Runs the package elsewhere, with its sources gone. */
async function runAway(folder, packed) {
  const host = scratch();
  await extract({ file: (await archiveOf(packed)).archive, cwd: host });
  rmSync(folder, { recursive: true });
  return {
    printed: JSON.parse(await succeed(process.execPath, [join(host, "module.mjs")])),
    files: await listFiles(host),
  };
}

describe("an external package", () => {
  it("goes with the versions that it needs, and with nothing else", async () => {
    const folder = folderOf({
      "main.ts":
        'import all from "@desk/curves"; import old from "calendar"; console.log(JSON.stringify([all, old]));',
      ...installed(
        "@desk/curves",
        {
          dependencies: { calendar: "2", hoisted: "1" },
          optionalDependencies: { here: "1", musl: "1", mac: "1", absent: "1" },
          peerDependencies: { peer: "1", "soam-bridge": "*" },
          devDependencies: { tool: "1" },
        },
        {
          "index.js":
            'module.exports = ["calendar", "hoisted", "here", "peer"].map((name) => require(name));',
        },
      ),
      ...reader("node_modules/@desk/curves/node_modules/calendar", "2"),
      ...reader("node_modules/calendar", "1"),
      ...reader("node_modules/peer", "peer"),
      ...reader("node_modules/tool", "tool"),
      ...reader("node_modules/soam-bridge", "sdk"),
      ...installed(
        "hoisted",
        { dependencies: { calendar: "1", "@desk/curves": "1" } },
        { "index.js": 'module.exports = require("calendar");' },
      ),
      ...installed(
        "here",
        { os: ["!win32"], cpu: [process.arch], libc: ["glibc"] },
        { "index.js": 'module.exports = "here";' },
      ),
      ...installed("musl", { libc: ["musl"] }, {}),
      ...installed("mac", { os: ["darwin"] }, {}),
    });
    const packed = await pack(join(folder, "main.ts"), ["@desk/curves", "calendar"]);
    const { printed, files } = await runAway(folder, packed);
    expect([printed, packed.said]).toEqual([[["2", "1", "here", "peer"], "1"], []]);
    expect(files.filter((path) => /tool|musl|mac|soam-bridge/.test(path))).toEqual([]);
  });

  it("shares one copy of a dependency with the bundled code, as it does here", async () => {
    const folder = folderOf({
      "main.js": `import decimal from "decimal"; import digits from "rates"; import old from "old"; import unit from "units";
        decimal.digits = 5; console.log(JSON.stringify([digits(), old.digits, unit]));`,
      ...installed("decimal", {}, { "index.js": "exports.digits = 20;" }),
      ...installed("units", { main: "a.ts" }, { "a.ts": 'export default "bp" as string;' }),
      ...installed(
        "rates",
        { dependencies: { units: "1" }, peerDependencies: { decimal: "2" } },
        { "index.js": 'module.exports = () => require("decimal").digits;' },
      ),
      ...installed("old", {}, { "index.js": 'module.exports = require("decimal");' }),
      ...installed("old/node_modules/decimal", {}, { "index.js": "exports.digits = 10;" }),
    });
    const packed = await pack(join(folder, "main.js"), ["rates"]);
    expect((await runAway(folder, packed)).printed).toEqual([5, 10, "bp"]);
  });

  it("is found through pnpm's and a workspace's links, and a workspace's secrets stay home", async () => {
    const store = "node_modules/.pnpm";
    const folder = folderOf({
      "app/main.js": 'import rates from "rates"; console.log(JSON.stringify(rates));',
      ...made(
        "libs/rates",
        { dependencies: { a: "1" } },
        { "index.js": 'module.exports = require("a");', ".env": "made up" },
      ),
      ...made(
        `${store}/a@1/node_modules/a`,
        { dependencies: { b: "1" } },
        { "index.js": 'module.exports = require("b");' },
      ),
      ...reader(`${store}/b@1/node_modules/b`, "deep"),
    });
    link(folder, "app/node_modules/rates", "libs/rates");
    link(folder, "libs/rates/node_modules/a", `${store}/a@1/node_modules/a`);
    link(folder, `${store}/a@1/node_modules/b`, `${store}/b@1/node_modules/b`);
    const packed = await pack(join(folder, "app/main.js"), ["rates"]);
    const { printed, files } = await runAway(folder, packed);
    expect([printed, files.filter((path) => path.endsWith(".env"))]).toEqual(["deep", []]);
    expect(packed.leftOut).toMatchObject([{ path: join(folder, "libs/rates/.env") }]);
  });

  it("takes every import that worked when it was bundled", async () => {
    const folder = folderOf({
      "main.js": `import { computed } from "cjs"; import deep from "cjs/lib/deep"; import data from "cjs/data.json";
        import { url } from "esm/part"; import loose from "loose/inner"; import { required } from "./old.cjs";
        const later = await import("esm/part"), name = "unseen";
        console.log(JSON.stringify([computed, deep, data, url === later.url, loose, required, (await import(name)).default]));`,
      "old.cjs": 'exports.required = require("cjs/lib/deep");',
      ...installed(
        "cjs",
        {},
        {
          "index.js": 'exports["comp" + "uted"] = 1;',
          "lib/deep.js": "module.exports = 2;",
          "data.json": "3",
        },
      ),
      ...installed(
        "esm",
        { type: "module", exports: { "./part": "./src/p.js" } },
        { "src/p.js": "export const { url } = import.meta;" },
      ),
      ...installed("loose", { type: "module" }, { "inner/index.js": "export default 4;" }),
      ...reader("node_modules/unseen", "5"),
    });
    const packed = await pack(join(folder, "main.js"), ["cjs", "esm", "loose", "unseen"]);
    expect((await runAway(folder, packed)).printed).toEqual([1, 2, 3, true, 4, 2, "5"]);
  });

  it("gives the same archive from any folder, and another name once a file differs", async () => {
    const folder = folderOf({ "main.js": 'import "data";', ...reader("node_modules/data", "1") });
    const copy = scratch();
    cpSync(folder, copy, { recursive: true });
    const archiveIn = async (where) => archiveOf(await pack(join(where, "main.js"), ["data"]));
    const first = await archiveIn(folder);
    const second = await archiveIn(copy);
    expect(readFileSync(second.archive).equals(readFileSync(first.archive))).toBe(true);
    writeFileSync(join(copy, "node_modules/data/data.txt"), "2");
    expect((await archiveIn(copy)).name).not.toBe(first.name);
  });

  it.each([
    ["is not installed", "", {}, /does not import it, and it is not installed.*--unset external/],
    [
      "lacks a dependency",
      'import "a";',
      installed("a", { dependencies: { b: "1" } }, { "index.js": "" }),
      /needs the package b.*npm install/,
    ],
    [
      "is TypeScript",
      'import "a";',
      installed("a", { main: "a.ts" }, { "a.ts": "" }),
      /a is TypeScript.*Compile a/s,
    ],
    [
      "is imported in two versions",
      'import "a"; import "b";',
      {
        ...reader("node_modules/a", "1"),
        ...reader("node_modules/b/node_modules/a", "2"),
        ...installed("b", {}, { "index.js": 'require("a");' }),
      },
      /a is imported from both.*npm dedupe/s,
    ],
  ])("is refused if it %s", async (_, main, files, message) => {
    await expect(pack(join(folderOf({ "main.js": main, ...files }), "main.js"), ["a"])).rejects.toThrow(
      message,
    );
  });
});

it("keeps the earlier deploy's names until a setting replaces them", () => {
  const earlier = { env: { SOAM_BRIDGE_EXTERNAL: "a,b" } };
  expect(externalsOf(["c", "b"], [], earlier)).toEqual({ names: ["a", "b", "c"], kept: ["a"] });
  expect(externalsOf(["c"], [parseRemoval("external")], earlier)).toEqual({ names: ["c"], kept: [] });
  expect(externalsOf([], [parseAssignment("external=b")], earlier).names).toEqual(["b"]);
  expect(externalsOf([], parseSettings('external = "x, @y/z"', "f.toml"), earlier).names).toEqual([
    "@y/z",
    "x",
  ]);
  const listed = (list) => externalsOf([], parseSettings(`external = ${list}`, "f.toml"), earlier).names;
  expect([listed('["x", "@y/z"]'), listed("[]")]).toEqual([["@y/z", "x"], []]);
  expect(() => listed("[1]")).toThrow(/external must be/);
  for (const name of ["a/b", "../a", "@scope", "a@1", "soam-bridge"])
    expect(() => parseExternals(name)).toThrow();
});

describe("a bundle", () => {
  const saidOf = async (source, files = {}, manifest = {}) => {
    const folder = folderOf({
      "main.js": 'import * as all from "lib"; export default all;',
      ...installed("lib", manifest, { "index.js": source, "data/rates.csv": "", "x.wasm": "", ...files }),
      ...reader("node_modules/other", ""),
    });
    return (await pack(join(folder, "main.js"))).said;
  };

  it.each([
    ['export const url = new URL("./x.wasm", import.meta.url);', "x.wasm"],
    ['module.exports = path.join(__dirname, "data", "rates.csv");', "data/rates.csv"],
    ["module.exports = (name) => `${__dirname}/data/${name}`;", "data/"],
    [
      'const here = dirname(fileURLToPath(import.meta.url));\nexport const f = (name) => join(here, "data", name);',
      "data",
    ],
    [
      'function start(o) {\no.folder = __dirname + "/";\n}\nmodule.exports = [start,\n() => locate("x.wasm")];',
      "x.wasm",
    ],
    ['module.exports = require.resolve("./x.wasm");', "x.wasm"],
    ['const require = createRequire(import.meta.url);\nexport const other = require("other");', "other"],
  ])("names the package in which %j will miss a file", async (source, missing) => {
    expect(await saidOf(source)).toEqual([
      `lib is bundled, so on a host it will not find ${missing}. Ship it whole with --external lib.`,
    ]);
  });

  it("names the package with a native addon", async () => {
    const addon = { "prebuilds/linux/a.node": "" };
    expect(await saidOf('module.exports = (p) => process.dlopen(module, p + ".node");', addon)).toEqual([
      expect.stringMatching(/its native addon.*--external lib/),
    ]);
    const platform = made("node_modules/lib-linux", { cpu: ["x64"], main: "a.node" }, { "a.node": "" });
    await expect(saidOf('require("lib-linux");', platform)).rejects.toThrow(
      /native addon.*: --external lib$/,
    );
  });

  it("names only the outer of two packages, and none that is optional", async () => {
    expect(await saidOf('require("other");')).toEqual([expect.stringMatching(/^other .*--external other/)]);
    expect(await saidOf('require("other"); f(__dirname, "x.wasm");')).toEqual([
      expect.stringMatching(/^lib /),
    ]);
    expect(await saidOf('require("other");', {}, { optionalDependencies: { other: "1" } })).toEqual([]);
  });

  it.each([
    "module.exports = (error) => error.stack.includes(__dirname);",
    'module.exports = require("./data.json"); log(__filename, "README.md is elsewhere");',
    '// path.join(__dirname, "x.wasm")\nmodule.exports = "x.wasm";',
    'const require = createRequire(import.meta.url);\nexport const fs = require("node:fs"), no = () => require("absent");',
    'function unused() { return new URL("./x.wasm", import.meta.url); }\nexport const one = 1;',
    'module.exports = path.join(__dirname, "not-here-either.txt");',
  ])("says nothing of %j", async (source) => {
    expect(await saidOf(source, { "data.json": "1" })).toEqual([]);
  });

  it("names the --include for the user's own files, until that is given", async () => {
    const folder = folderOf({
      "src/main.ts": `export const a = new URL("./data/rates.csv", import.meta.url);
        export const b = () => require("./build/own.node");`,
      "src/up.ts": 'export const c = new URL("../curves.bin", import.meta.url);',
      "src/data/rates.csv": "",
      "src/build/own.node": "",
      "curves.bin": "",
    });
    const include = [join(folder, "src/build"), join(folder, "src/data")];
    expect((await pack(join(folder, "src/main.ts"))).said).toEqual(
      include.map((path) => expect.stringContaining(`--include ${path}.`)),
    );
    expect((await pack(join(folder, "src/main.ts"), [], include)).said).toEqual([]);
    expect((await pack(join(folder, "src/up.ts"))).said).toEqual([
      expect.stringMatching(/curves\.bin, and read it from .*SOAM_BRIDGE_PACKAGE/),
    ]);
  });
});
