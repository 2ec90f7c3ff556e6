// The users' libraries, shipped to hosts whose Python has none. scripts/test downloads the wheels.
import { readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { soleError } from "../support/checks.js";
import { fileOf, folderOf } from "../support/files.js";
import { openGate } from "../support/gate.js";
import { barePython, pythonOf, pythonVersion, startGrid } from "../support/grid.js";
import { command, root, scratch, succeed } from "../support/processes.js";
import { startBridge, startScaler } from "../support/scaler.js";

let grid: Awaited<ReturnType<typeof startGrid>>;
const wheelhouse = ["--wheelhouse", join(root, ".cache/wheels")];

beforeAll(async () => {
  grid = await startGrid({ hosts: 2, slots: 2, pythonApi: pythonVersion() });
});
afterAll(() => grid.stop());

/** Evaluates an expression in each of the four slots at once. */
async function inEverySlot(application, expression) {
  const scaler = await startScaler("newest");
  const gate = await openGate();
  await startBridge(grid, scaler.address, application, "-n", "4");
  const program = scaler.client(`
    task = lambda n: [held(${gate.port}, n), ${expression}][1]
    show([f.result() for f in [client.submit(task, n) for n in range(4)]])`);
  for (const task of await gate.several(4)) task.release();
  return (await program.shown())[0];
}

it("ships NumPy from a wheelhouse, and each host has one copy", async () => {
  const requirements = fileOf(
    "requirements.txt",
    Buffer.from("\uFEFF# the desk's\r\nnumpy\r\ncloudpickle\r\n", "utf16le"),
  );
  await grid.deploy(
    "Numbers",
    await barePython({}),
    "--requirements",
    requirements,
    ...wheelhouse,
    "--preload",
    "numpy",
  );
  const seen = await inEverySlot(
    "Numbers",
    '(lambda np: [np.linalg.solve([[2, 0], [0, 4]], [2, 8]).tolist(), np.__file__, len(os.listdir("/proc/self/task"))])(sys.modules["numpy"])',
  );
  expect(seen).toEqual(
    Array(4).fill([[1, 2], expect.stringMatching(/\/local-0[12]\/site-packages\/numpy\//), 1]),
  );
  expect(new Set(seen.map(([, file]) => file)).size).toBe(2);
});

it("makes the same package again, and says when the hosts' Python is not the one that it is for", async () => {
  const flags = ["--requirements", fileOf("r.txt", "cloudpickle"), ...wheelhouse];
  const pack = (python, out = scratch()) =>
    grid.json(["package", "Small", "--out", out, "--python", python, ...flags, "--json"]);
  const [one, other] = await Promise.all([pack(pythonOf("newest")), pack(pythonOf("newest"))]);
  expect(one.package).toBe(other.package);
  const folder = dirname((await pack("/only/on/hosts/python3.99")).profile);
  expect(
    (
      await grid.cli([
        "deploy",
        "Small",
        "--from",
        folder,
        "--python",
        pythonOf("newest"),
        "--test-timeout",
        "8",
      ])
    ).stderr,
  ).toMatch(/soam-bridge: The service cannot start.*libraries are for Python 3\.99/s);
});

it("ships the code of an editable requirement, also from a nested file", async () => {
  // A made-up build backend, which needs nothing from an index.
  const backend = `import zipfile
def build_wheel(folder, *rest, **named):
    open("left-behind", "w").close()
    with zipfile.ZipFile(folder + "/lib-1-py3-none-any.whl", "w") as wheel:
        wheel.write("desk.py")
        wheel.writestr("lib-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: lib\\nVersion: 1\\n")
        wheel.writestr("lib-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("lib-1.dist-info/RECORD", "")
    return "lib-1-py3-none-any.whl"
`;
  const cwd = folderOf({
    "r.txt": "-r more/ours.txt",
    "more/ours.txt": "--editable=lib",
    "lib/desk.py": "RATE = 7",
    "lib/backend.py": backend,
    "lib/pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
  });
  const flags = [
    "--runner",
    "python",
    "--python",
    pythonOf("newest"),
    "--requirements",
    "r.txt",
    ...wheelhouse,
  ];
  const printed = await succeed(command, ["package", "Own", "--out", scratch(), ...flags], { cwd });
  expect(await succeed("tar", ["xzOf", printed.split("\n")[0], "site-packages/desk.py"])).toBe("RATE = 7");
  expect(readdirSync(join(cwd, "lib")).sort()).toEqual(["backend.py", "desk.py", "pyproject.toml"]);
  expect(await succeed("tar", ["tzf", printed.split("\n")[0]])).not.toContain("direct_url.json");
});

it.each([
  ["no-such-library", wheelhouse, /pip could not install.*Put a wheel.*no-such-library/s],
  ["# nothing", [], /names no package/],
  ["numpy", ["--wheelhouse", "/no/wheels"], /no folder \/no\/wheels.*pip download/],
])("explains why it cannot install %j", async (text, flags, message) => {
  const args = [
    "package",
    "Bad",
    "--out",
    scratch(),
    "--python",
    pythonOf("newest"),
    "--requirements",
    fileOf("r.txt", text),
  ];
  expect(soleError(await grid.cli([...args, ...flags]))).toMatch(message);
});

it("unpacks a packed environment once on each host, and runs its own Python", async () => {
  const venv = dirname(dirname(await barePython({ cloudpickle: true })));
  const unpackings = scratch();
  // Made up, in the place of conda-pack's.
  const mender = fileOf("conda-unpack", `import tempfile\ntempfile.mkstemp(dir="${unpackings}")`);
  await succeed("cp", [mender, join(venv, "bin")]);
  const archive = join(scratch(), "env.tar.gz");
  await succeed("tar", ["czf", archive, "-C", dirname(venv), "bare env"]);
  const folder = scratch();
  await grid.json(["package", "Packed", "--python-env", archive, "--out", folder, "--json"]);
  expect(soleError(await grid.cli(["deploy", "Packed", "--from", folder, "--python", "python3"]))).toMatch(
    /runs the Python of its --python-env/,
  );
  await grid.json(["deploy", "Packed", "--from", folder, "--json"]);
  expect(await inEverySlot("Packed", "sys.prefix")).toEqual(
    Array(4).fill(expect.stringMatching(/local-0[12]\/python-env\/bare env$/)),
  );
  expect(readdirSync(unpackings)).toHaveLength(2);
});

it("takes only the libraries from an archive when the hosts' Python is named", async () => {
  const folder = folderOf({ "desk.py": "" });
  const archive = join(scratch(), "libraries.tar");
  await succeed("tar", ["cf", archive, "-C", folder, "."]);
  await grid.deploy(
    "Loose",
    pythonOf("newest"),
    "--python-env",
    archive,
    "--preload",
    "desk",
    "--runner",
    "python",
  );
  expect(soleError(await grid.cli(["deploy", "Loose", "--python-env", archive]))).toMatch(
    /has no bin\/python/,
  );
  await succeed("tar", [
    "cf",
    archive,
    "-C",
    folderOf({ "site-packages/__editable__.lib-1.pth": "/lib" }),
    ".",
  ]);
  expect(soleError(await grid.cli(["deploy", "Loose", "--python-env", archive]))).toMatch(
    /only points to code/,
  );
  const notTar = fileOf("env.zip", "PK".padEnd(2000, "x"));
  expect(soleError(await grid.cli(["deploy", "Loose", "--python-env", notTar]))).toMatch(
    /Cannot read .*env\.zip.*\.tar\.gz/,
  );
});
