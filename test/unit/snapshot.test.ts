import {
  chmodSync,
  mkdirSync,
  readdirSync,
  symlinkSync,
  truncateSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { join, relative } from "node:path";
import { describe, expect, it } from "vitest";
import { ClientCode } from "../../src/bridge/client-code.js";
import { importsOf } from "../../src/ship/imports.js";
import { snapshotOf, takeSnapshot } from "../../src/ship/snapshot.js";
import { SnapshotStore } from "../../src/ship/store.js";
import { QUIET } from "../../src/support/log.js";
import { fileOf, folderOf } from "../support/files.js";
import { scratch, succeed } from "../support/processes.js";

function headerOf({ input: { bytes } }) {
  return JSON.parse(bytes.toString("utf8", 10, 10 + bytes.readUInt32LE(6)));
}
const filesOf = (snapshot, folder) => headerOf(snapshot).files.map(({ path }) => relative(folder, path));
const empty = (names) => Object.fromEntries(names.map((name) => [name, ""]));

describe("beside a script", () => {
  it("only modules and packages go, and a folder with no __init__.py only if it is imported", async () => {
    const shipped = [
      ...["fast.cpython-311-x86_64-linux-gnu.so", "my-job.py", "pkg/__init__.py", "pkg/deep/__init__.py"],
      ...["pkg/libhelp.so.1", "pkg/plain/used.py", "tools/curves.py", "tools/more/fit.py", "données.py"],
    ];
    const beside = folderOf({
      ...empty(shipped),
      ...empty(["rates.csv", "libhuge.so", ".hidden.py", "pkg/rates.csv", "pkg/out/a.py", "other/a.py"]),
      ...empty(["tools/unused/a.py", "pkg/__pycache__/__init__.py", "env/pyvenv.cfg", "env/__init__.py"]),
      "my-job.py": "from tools import curves",
      "tools/curves.py": "from .more import fit",
      "pkg/__init__.py": "def f():\n    from .plain.used import x",
    });
    expect(filesOf(await takeSnapshot({ beside }), beside)).toEqual(shipped.sort());
  });

  it("an unrelated folder does not count, however large", async () => {
    const beside = folderOf({ "job.py": "", "downloads/huge.py": "" });
    truncateSync(join(beside, "downloads/huge.py"), 2 ** 30);
    expect(filesOf(await takeSnapshot({ beside }), beside)).toEqual(["job.py"]);
  });

  it("a module of passwords stays home whatever its mode, unless it is a package's", async () => {
    const shipped = ["job.py", "pkg/__init__.py", "pkg/credentials.py"];
    const files = empty([...shipped, "credentials.py", "local_settings.py"]);
    const beside = folderOf({ ...files, "job.py": "import credentials" });
    const snapshot = await takeSnapshot({ beside });
    expect(filesOf(snapshot, beside)).toEqual(shipped);
    expect(snapshot.warning).toMatch(/^Not shipped: "[^"]*credentials.py" \(credentials\)\. To/);
  });

  it("a private module is withheld, and named if it is imported", async () => {
    const beside = folderOf({ "job.py": "import keys", "keys.py": "", "unused.py": "" });
    for (const name of ["keys.py", "unused.py"]) chmodSync(join(beside, name), 0o600);
    const snapshot = await takeSnapshot({ beside });
    expect(filesOf(snapshot, beside)).toEqual(["job.py"]);
    expect(Object.keys(headerOf(snapshot).withheld)).toEqual([join(beside, "keys"), join(beside, "unused")]);
    expect(snapshot.warning).toMatch(/^Not shipped: "[^"]*keys.py" \(not everybody can read it\)\. To/);
    const named = await takeSnapshot({ beside, paths: [join(beside, "keys.py")] });
    expect([filesOf(named, beside), named.warning]).toEqual([["job.py", "keys.py"], undefined]);
  });
});

it.each([
  ["import a.b as c, d  # e", "", "a a.b d"],
  ["from a import (\n  b,  # x, y\n  c as d)", "", "a a.b a.c"],
  ["try: import a; import b", "", "a b"],
  ["from .. import c\nfrom .d import *", "a.b", "a a.c a.b a.b.d"],
  ['importlib.import_module(f"plugins.{name}")', "", "plugins"],
  ["important = 1", "", ""],
])("finds the imports of %j", (source, inPackage, names) => {
  expect([...importsOf(source, inPackage)].join(" ")).toBe(names);
});

describe("of a named folder", () => {
  it("all goes but environments, by-products, journals and credentials", async () => {
    const shipped = ["a b\n.csv", "input.log", "src/model.py"];
    const folder = folderOf({
      ...empty(shipped),
      ...empty([".git/HEAD", "node_modules/a/b.js", "py311/pyvenv.cfg", "base/conda-meta/history"]),
      ...empty([".env", "src/.model.py.swp", "src/__pycache__/model.pyc", "nohup.out", "tasks.jsonl"]),
      "tonight.journal": "SBJL".padEnd(100_000),
    });
    const snapshot = await takeSnapshot({ paths: [folder], exclude: [join(folder, "tasks.jsonl")] });
    expect(filesOf(snapshot, folder)).toEqual(shipped);
    expect(snapshot.warning).toContain('.env" (credentials)');
  });

  it("links are followed, and what cannot be is named", async () => {
    const folder = folderOf({ "a.csv": "" });
    const shared = folderOf({ "b.csv": "" });
    chmodSync(shared, 0o755);
    symlinkSync(shared, join(folder, "shared"));
    symlinkSync("..", join(folder, "loop"));
    symlinkSync("gone", join(folder, "dangling"));
    writeFileSync(Buffer.concat([Buffer.from(`${folder}/`), Buffer.of(0xff)]), "");
    await succeed("mkfifo", [join(folder, "pipe")]);
    const snapshot = await takeSnapshot({ paths: [folder] });
    expect(filesOf(snapshot, folder)).toEqual(["a.csv", "shared/b.csv"]);
    expect(snapshot.warning).toMatch(/leads nowhere.*links to a folder that holds it.*not UTF-8/);
  });

  it("too much is refused, with the largest folders first", async () => {
    const folder = folderOf(empty(["job.py", "small/a", "large/a", "large/b"]));
    for (const name of ["small/a", "large/a", "large/b"]) truncateSync(join(folder, name), 200 * 2 ** 20);
    await expect(takeSnapshot({ paths: [folder] })).rejects.toMatchObject({
      code: "LIMIT_EXCEEDED",
      message: expect.stringMatching(/limit is 100.0 MiB.*\n.*large": 400.0 MiB.*\n.*small": 200.0 MiB/),
    });
  });
});

it.each([
  ["nowhere", "it does not exist"],
  ["env", "it is a Python environment"],
])("refuses to ship %s", async (name, problem) => {
  const path = join(folderOf({ "env/pyvenv.cfg": "" }), name);
  await expect(takeSnapshot({ paths: [path] })).rejects.toThrow(`Cannot ship "${path}": ${problem}`);
});

it("a version follows content, and not times or files that stay home", async () => {
  const beside = folderOf({ "model.py": "RATE = 1" });
  const version = async () => (await takeSnapshot({ beside })).version;
  const first = await version();
  utimesSync(join(beside, "model.py"), 1, 1);
  mkdirSync(join(beside, "out"));
  writeFileSync(join(beside, "out.csv"), "1");
  expect(await version()).toBe(first);
  writeFileSync(join(beside, "model.py"), "RATE = 2");
  utimesSync(join(beside, "model.py"), 1, 1);
  expect(await version()).not.toBe(first);
});

describe("a bridge", () => {
  /** Its made-up archives are just the text of the source. */
  function bridgeOn(source, store = new SnapshotStore(scratch()), maxBytes = undefined) {
    const take = async () => snapshotOf(Buffer.from(source.text));
    const code = new ClientCode({ take, store, log: QUIET, maxBytes });
    return async (client) => String((await code.inputFor(client)).bytes);
  }

  it("gives a client one version, past its memory and its own restart, and its children the same", async () => {
    const source = { text: "first" };
    const store = new SnapshotStore(scratch());
    const codeFor = bridgeOn(source, store, 6);
    expect(await codeFor("a")).toBe("first");
    source.text = "second";
    expect([await codeFor("b"), await codeFor("a")]).toEqual(["second", "first"]);
    const restarted = bridgeOn(source, store);
    const child = `Client|1|code=${snapshotOf(Buffer.from("first")).version}`;
    expect(await Promise.all(["a", child, "c"].map(restarted))).toEqual(["first", "first", "second"]);
  });

  it("fails a client whose version it has had to drop", async () => {
    const source = { text: "first" };
    const folder = scratch();
    const codeFor = bridgeOn(
      source,
      new SnapshotStore(folder, { bytes: 6, snapshots: 9, clients: 9, ageMs: 1e9 }),
      6,
    );
    await codeFor("a");
    const archives = join(folder, "1/archives");
    utimesSync(join(archives, readdirSync(archives)[0]), 1, Date.now() / 1000 - 60);
    source.text = "second";
    await codeFor("b");
    await expect(codeFor("a")).rejects.toThrow(/began with version .* Run the job again/);
  });

  it("works with no folder to save in", async () => {
    const source = { text: "first" };
    const codeFor = bridgeOn(source, new SnapshotStore(fileOf("a file", "")));
    await codeFor("a");
    source.text = "second";
    expect([await codeFor("a"), await codeFor("b")]).toEqual(["first", "second"]);
  });

  it("never gives a new client a snapshot that was begun before it came", async () => {
    const begun = [];
    const take = () => new Promise((resolve) => begun.push(resolve));
    const code = new ClientCode({ take, store: new SnapshotStore(scratch()), log: QUIET });
    const early = code.fresh();
    await expect.poll(() => begun.length).toBe(1);
    const late = [code.fresh(), code.fresh()];
    begun[0](snapshotOf(Buffer.from("first")));
    await expect.poll(() => begun.length).toBe(2);
    begun[1](snapshotOf(Buffer.from("second")));
    const texts = (await Promise.all([early, ...late])).map(({ input }) => String(input.bytes));
    expect(texts).toEqual(["first", "second", "second"]);
  });
});
