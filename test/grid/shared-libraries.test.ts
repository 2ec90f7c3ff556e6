// Shared libraries and whole npm packages, on hosts. The libraries are made up.
// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are Symphony's and the loader's variables
import { execFileSync } from "node:child_process";
import { mkdirSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { connect, Pool, TextMessage } from "soam-bridge";
import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { LINKS_FOLDER, linkSharedLibraries } from "../../src/deploy/shared-libraries.js";
import { addFiles } from "../../src/deploy/user-files.js";
import { folderOf } from "../support/files.js";
import { pythonOf, pythonVersion, startGrid } from "../support/grid.js";
import { root, scratch } from "../support/processes.js";

let grid: Awaited<ReturnType<typeof startGrid>>;
const python = pythonOf("newest");

function compile(file, source, ...flags) {
  mkdirSync(dirname(file), { recursive: true });
  execFileSync("gcc", ["-x", "c", "-", "-x", "none", "-fPIC", "-o", file, "-Wl,--no-as-needed", ...flags], {
    input: source,
  });
  return file;
}
const library = (file, soname, source, ...flags) =>
  compile(file, source, "-shared", `-Wl,-soname,${soname}`, ...flags);
const POISON = "#include <unistd.h>\n__attribute__((constructor)) static void end(void) { _exit(9); }";

const folder = folderOf({
  "module.js": `import koffi from "koffi";
    export const load = (path, name) => koffi.load(process.env.SOAM_BRIDGE_PACKAGE + path).func("int " + name + "()")();`,
  "proj/service.py": `import ctypes, os, soamapi
class Service(soamapi.ServiceContainer):
    def on_invoke(self, task):
        message = soamapi.DefaultTextMessage()
        message.set_text(str(ctypes.CDLL(os.path.dirname(__file__) + "/lib/libprice.so").price()))
        task.set_task_output(message)
Service().run()`,
  "proj/start.sh": `#!/bin/sh\nPYTHONPATH=\${LD_LIBRARY_PATH%%:*}/pythonapi exec '${python}' "\${0%/*}/service.py"\n`,
  "proj/check.py": `import ctypes, os
def price(): assert ctypes.CDLL(os.path.dirname(__file__) + "/lib/libprice.so").price() == 42`,
});
const at = (path) => join(folder, path);

beforeAll(async () => {
  symlinkSync(join(root, "node_modules"), at("node_modules"));
  const curve = library(
    at("proj/lib/libcurve.so.1.2"),
    "libcurve.so.1",
    "int calls; int curve() { return 41 + calls++; }",
  );
  symlinkSync("libcurve.so.1.2", at("proj/lib/libcurve.so"));
  const price = library(
    at("proj/lib/libprice.so"),
    "libprice.so",
    "int curve(); int price() { return curve() + 1; }",
    curve,
  );
  compile(at("proj/bin/pricer"), "int price(); int main() { return price(); }", price, curve);
  // Each would end any process that loaded it.
  for (const name of ["libstdc++.so.6", "libz.so.1", "libm.so.6", "libsoambase.so"])
    library(at(`proj/lib/${name}`), name, POISON);
  // No host has this version.
  const old = library(at("libssl.so.0.1"), "libssl.so.0.1", "int old() { return 7; }");
  library(at("libtop.so"), "libtop.so", "int old(); int top() { return old(); }", old);
  library(at("plugins/libplugin.so"), "libplugin.so", "");
  library(
    at("plugins/libhost.so"),
    "libhost.so",
    '#include <dlfcn.h>\nint opens() { return !!dlopen("libplugin.so", RTLD_NOW); }',
  );
  grid = await startGrid({ hosts: 1, slots: 1, pythonApi: pythonVersion() });
  process.env.SOAM_HOME = grid.home;
});
afterAll(() => grid.stop());

it("lets an external koffi, Python and a program load libraries that need others, and replaces none of the host's", async () => {
  const include = ["proj", "plugins", "libtop.so", "libssl.so.0.1"].flatMap((path) => [
    "--include",
    at(path),
  ]);
  const flags = ["--module", at("module.js"), "--allow", "call,shell", ...include];
  const first = await grid.cli(["deploy", "Node", ...flags, "--external", "koffi"]);
  expect(first).toMatchObject({
    status: 0,
    stderr: expect.stringMatching(/own libssl\.so\.0\.1 .*where they have one/),
  });
  const pool = await Pool.connect("Node");
  onTestFinished(() => pool.close());
  expect(await pool.call("load", ["/proj/lib/libprice.so", "price"])).toBe(42);
  // Under either name it is one library, which has been called once.
  expect(await pool.call("load", ["/proj/lib/libcurve.so", "curve"])).toBe(42);
  expect(await pool.call("load", ["/libtop.so", "top"])).toBe(7);
  expect(await pool.call("load", ["/plugins/libhost.so", "opens"])).toBe(1);
  const script = `cd "$SOAM_BRIDGE_PACKAGE/proj"; bin/pricer; echo $?; '${python}' -c 'import zlib, check; check.price()'; echo $?`;
  expect(String((await pool.shell(script)).stdout)).toBe("42\n0\n");

  expect(await grid.json(["deploy", "Node", ...flags, "--json"])).toMatchObject({
    changed: false,
    kept: ["--external koffi"],
  });
  expect((await grid.cli(["deploy", "Node", ...flags, "--unset", "external", "--dry-run"])).stderr).toMatch(
    /--external koffi/,
  );
});

it("does so on the Python runner", async () => {
  const flags = ["--runner", "python", "--include", at("proj"), "--preload", "proj.check:price()"];
  expect(await grid.deploy("Python", python, ...flags)).toMatchObject({ test: { host: "local-01" } });
});

it("does so for a service with its own start command, also with a library path that is kept or given later", async () => {
  const flags = ["--package", at("proj"), "--start-cmd", "start.sh", "--json"];
  await grid.json(["deploy", "Plain", ...flags]);
  expect(await grid.json(["deploy", "Plain", ...flags])).toMatchObject({ changed: false, kept: [] });
  const release = scratch();
  await grid.json(["package", "Plain", "--out", release, ...flags]);
  const path = `service.env.LD_LIBRARY_PATH=${grid.env.LD_LIBRARY_PATH.split(":")[0]}:/opt/site`;
  await grid.json(["deploy", "Plain", "--from", release, "--set", path, "--json"]);
  const connection = await connect("Plain");
  onTestFinished(() => connection.close());
  const session = await connection.createSession();
  expect((await session.submit(new TextMessage(""), new TextMessage())).text).toBe("42");
});

it("adds no links where run paths do the work, and none for a name that two different libraries have", async () => {
  const linked = async (...flags) => {
    const tree = scratch();
    for (const [version, name] of ["a", "b"].entries()) {
      const needed = library(join(tree, name, "libv.so"), "libv.so", `int v() { return ${version}; }`);
      compile(join(tree, name, "run"), "int v(); int main() { return v(); }", needed, ...flags);
    }
    const contents = new Map();
    await addFiles(contents, [{ path: tree, inPlace: true }]);
    const warnings = linkSharedLibraries(contents, true);
    return [warnings, [...contents.keys()].filter((path) => path.startsWith(LINKS_FOLDER))];
  };
  expect(await linked("-Wl,-rpath,${ORIGIN}")).toEqual([[], []]);
  expect(await linked()).toEqual([[expect.stringMatching(/a\/libv\.so and b\/libv\.so differ.*rpath/)], []]);
});

it("adds no links for a wheel whose libraries rely on its module's run path", async () => {
  const wheel = join(scratch(), "site-packages");
  const inner = library(join(wheel, "w.libs/libinner.so"), "libinner.so", "");
  const outer = library(join(wheel, "w.libs/libouter.so"), "libouter.so", "", inner);
  library(
    join(wheel, "w/module.so"),
    "module.so",
    "",
    outer,
    "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../w.libs",
  );
  const contents = new Map();
  await addFiles(contents, [{ path: wheel }]);
  const before = new Map(contents);
  expect([linkSharedLibraries(contents, true), contents]).toEqual([[], before]);
});
