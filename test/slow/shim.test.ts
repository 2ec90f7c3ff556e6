import { appendFileSync, cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { readStamp } from "../../src/symphony/stamp.js";
import { soleError } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { startGrid } from "../support/grid.js";
import { cli, fixture, root, run, scratch, succeed } from "../support/processes.js";
import { restamped, unnamedInstall } from "../support/stamps.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  grid = await startGrid();
});
afterAll(() => grid.stop());

it("builds by the same steps in a folder laid out like IBM's, and caches by SDK and compiler", async () => {
  // The layout and variables are IBM's. The files are the local SDK's, since we have no others.
  const home = join(scratch(), "spectrum computing/soam");
  const sdk = join(home, "7.3.1");
  const platform = "linux2.6-glibc2.3-x86_64";
  for (const part of ["include", "src"])
    cpSync(join(grid.home, "7.3.2", part), join(sdk, part), { recursive: true });
  cpSync(join(grid.home, "7.3.2/linux-x86_64/lib64"), join(sdk, platform, "lib64"), { recursive: true });
  mkdirSync(join(home, "conf"));
  appendFileSync(join(sdk, "include/soam.h"), "// another release\n");

  const SOAM_BRIDGE_CACHE = scratch();
  const tools = scratch();
  const CXX = join(tools, "cxx");
  const log = join(tools, "log");
  // The global set-up has really built the local grid's shim, so for that only the steps are noted.
  const wrap = (version) => {
    const compile = `[ "$SOAM_HOME" = '${grid.home}' ] || exec ${process.env.CXX ?? "g++"} "$@"`;
    const script = `case "$*" in *--version) echo ${version};; *) echo "$*" >> ${log}; ${compile};; esac`;
    writeFileSync(CXX, `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  };
  const build = async (env) => {
    writeFileSync(log, "");
    // Optimising would double the time of each build.
    const compiler = { CXX, SOAM_BRIDGE_CACHE, SOAM_BRIDGE_CXXFLAGS: "-O0" };
    const { stdout } = await cli(["native", "build", "--json"], { env: { ...env, ...compiler } });
    const steps = readFileSync(log, "utf8")
      .replace(/building-\w+/g, "")
      .split("\n")
      .filter(Boolean);
    return { ...JSON.parse(stdout), steps: steps.sort() };
  };

  wrap(1);
  const local = await build(grid.env);
  const ibm = await build({ SOAM_HOME: home, BINARY_TYPE: "fail" });
  expect(local.steps).toEqual(Array(3).fill(expect.stringMatching(/^-std=gnu\+\+11 /)));
  const relocated = ibm.steps.map((step) =>
    step.replaceAll(sdk, join(grid.home, "7.3.2")).replace(platform, "linux-x86_64"),
  );
  expect(relocated.sort()).toEqual(local.steps);
  expect(ibm.shim).not.toBe(local.shim);
  expect(await readStamp(ibm.shim)).toMatchObject({ abi: 1, version: "7.3.1", platform });
  expect(await build(grid.env)).toEqual({ shim: local.shim, steps: [] });
  wrap(2);
  expect((await build(grid.env)).steps).toHaveLength(3);
});

it("uses the unattested calls that an SDK has, and names those that it lacks", async () => {
  const flags = { SOAM_BRIDGE_CXXFLAGS: "-O0 -DSOAM_LOCAL_BYTE_ARRAY_CALLS -DSOAM_LOCAL_ATTESTED_ONLY" };
  const other = await startGrid({ env: flags });
  onTestFinished(other.stop);
  await other.cli(["native", "build"]);
  await other.registerService("Echo", { env: { ...flags, ECHO: "byte-array" } });
  const source = `import { BytesMessage, connect } from "soam-bridge";
    const connection = await connect("Echo");
    const as = (bytes) => new BytesMessage(bytes, { encoding: "byte-array" });
    console.log(String((await (await connection.createSession()).submit(as(Buffer.from("probed")), as())).payload));
    const session = await connection.createSession({ commonData: as() });
    console.log(await session.update({ commonData: as() }).catch(String));
    for (const options of [{ slotsPerTask: 2 }, { resourceGroups: ["ComputeHosts"] }])
      console.log(await connection.createSession(options).catch(({ code }) => code));
    console.log(Object.values((await import("./dist/soam/connection.js")).sessionFeatures()).join());
    await connection.close();`;
  expect(
    await succeed(process.execPath, ["--input-type=module", "-e", source], { env: other.env, cwd: root }),
  ).toMatch(
    /^probed\n.*This SDK lacks SessionUpdateAttributes::setCommonData.*\nREFUSED\nREFUSED\nfalse,false\n$/,
  );
});

it("finds each likely spelling of the slot ratio and the group filter", async () => {
  const program = join(scratch(), "probes");
  const includes = [join(root, "native/shim"), join(grid.home, "7.3.2/include")].map((each) => `-I${each}`);
  const library = [`-L${join(grid.home, "7.3.2/linux-x86_64/lib64")}`, "-lsoambase"];
  const build = ["-std=gnu++11", "-w", ...includes, fixture("spellings.cpp"), ...library, "-o", program];
  await succeed(process.env.CXX ?? "g++", build);
  expect(await grid.command(program)).toBe(`${"1:4 A B\n".repeat(5)}lacking\n`);
});

it("refuses a library that is not a shim of this ABI", async () => {
  const SOAM_BRIDGE_SHIM = join(grid.home, "7.3.2/linux-x86_64/lib64/libsoambase.so");
  const source = 'import { connect } from "soam-bridge"; await connect("Echo");';
  const { stderr } = await run(process.execPath, ["--input-type=module", "-e", source], {
    env: { SOAM_BRIDGE_SHIM },
    cwd: root,
  });
  expect(stderr).toMatch(/ABI version none.*native build/);
});

describe.concurrent("SOAM_BRIDGE_SHIM", () => {
  let shim: string;
  const ibm = (changes = {}) => restamped(shim, { name: "IBM's SDK", ...changes });

  beforeAll(async () => {
    ({ shim } = await grid.json(["native", "build", "--json"]));
  });

  it.each([
    [
      "the local grid's on IBM's",
      () => [shim, unnamedInstall(grid)],
      /against the local grid's SDK .* has IBM's SDK/,
    ],
    ["IBM's on the local grid", () => [ibm(), grid.env], /against IBM's SDK, .* has the local grid's SDK/],
    [
      "another version's",
      () => [ibm(), unnamedInstall(grid, "7.3.1")],
      /version 7\.3\.2 .* has .* version 7\.3\.1/,
    ],
    [
      "another processor's",
      () => [ibm({ platform: "linux-ppc64le" }), unnamedInstall(grid)],
      /ppc64le, but .*x86_64/,
    ],
    ["another ABI's", () => [restamped(shim, { abi: 2 }), grid.env], /ABI version 2, .* needs ABI version 1/],
    [
      "half of one",
      () => [fileOf("half.so", readFileSync(shim).subarray(0, 100_000)), grid.env],
      /cut short/,
    ],
  ])("is not packaged if it is %s", async (_, choose, message) => {
    const [SOAM_BRIDGE_SHIM, env] = choose();
    const args = ["package", "App", "--python", "python3", "--out", scratch()];
    expect(soleError(await cli(args, { env: { ...env, SOAM_BRIDGE_SHIM } }))).toMatch(message);
  });

  it("is checked on a compute host against the library that its profile names", async () => {
    const source = 'import { connect } from "soam-bridge"; await connect("Echo");';
    const { stderr } = await run(process.execPath, ["--input-type=module", "-e", source], {
      env: { ...unnamedInstall(grid), LD_LIBRARY_PATH: grid.env.LD_LIBRARY_PATH, SOAM_BRIDGE_SHIM: ibm() },
      cwd: root,
    });
    expect(stderr).toMatch(/against IBM's SDK, .* has the local grid's SDK.*native build/s);
  });

  it("loads after a fix pack, on a host with no headers or compiler", async () => {
    const { SOAM_HOME } = unnamedInstall(grid, "7.3.2.1");
    for (const part of ["include", "src"]) rmSync(join(SOAM_HOME, "7.3.2.1", part), { recursive: true });
    const SOAM_BRIDGE_SHIM = ibm({ platform: "linux2.6-glibc2.3-x86_64" });
    const { status, stdout } = await cli(["doctor"], { env: { SOAM_HOME, SOAM_BRIDGE_SHIM, CXX: "none" } });
    expect(status, stdout).toBe(0);
    expect(stdout).toMatch(/loads.*another build of that libsoambase/);
  });
});
