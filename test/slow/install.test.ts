import { cpSync, readFileSync, realpathSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { findProgram } from "../../src/support/programs.js";
import {
  expectTheWholeJob,
  freshCheckout,
  letNpmReachItsRegistry,
  seedBuildCache,
} from "../support/checkout.js";
import { barePython, pythonOf, startGrid } from "../support/grid.js";
import { root, run, scratch, succeed } from "../support/processes.js";
import { startBridge, startScaler } from "../support/scaler.js";

letNpmReachItsRegistry();

/** Runs an install line of the README's, with its last word replaced, and returns the installed command. */
async function installAsTheReadmeSays(line, source) {
  const [, ...args] = line.exec(readFileSync(join(root, "README.md"), "utf8"))[0].split(" ");
  const prefix = scratch("prefix");
  await succeed("npm", [...args.slice(0, -1), source, "--prefix", prefix], { cwd: scratch() });
  return join(prefix, "bin/soam-bridge");
}

async function expectTheJobToRun(installed) {
  const demo = [pythonOf("newest"), join(root, "examples/monte-carlo/demo.py"), "--soam-bridge", installed];
  expectTheWholeJob(await succeed(installed, ["local", "exec", "--", ...demo], { cwd: scratch() }));
  expect(await succeed(join(dirname(installed), "scaler_symphony_cluster"), ["--help"])).toMatch(
    /^Usage: soam-bridge cluster/,
  );
}

it("runs the job when installed from a git URL", { timeout: 900_000 }, async () => {
  const checkout = await freshCheckout();
  const installed = await installAsTheReadmeSays(/^npm install .* git\+\S+/m, `git+file://${checkout}`);
  rmSync(checkout, { recursive: true });
  await expectTheJobToRun(installed);
});

describe("installed from npm pack's tarball", () => {
  let tarball: string;
  let installed: string;

  beforeAll(async () => {
    const [checkout, folder] = [await freshCheckout(), scratch()];
    const name = await succeed("npm", ["pack", "--silent", "--pack-destination", folder], { cwd: checkout });
    tarball = join(folder, name.trim());
    rmSync(checkout, { recursive: true });
    installed = await installAsTheReadmeSays(/^npm install .* \S+\.tgz/m, tarball);
  });

  it("runs the job", async () => {
    await expectTheJobToRun(installed);
  });

  it("deploys a user's module, with the bundler that it installed", async () => {
    const project = scratch();
    writeFileSync(join(project, "one.ts"), "export const one = (): number => 1;");
    const deploy = [installed, "deploy", "One", "--module", "one.ts"];
    expect(await succeed(installed, ["local", "exec", "--", ...deploy], { cwd: project })).toMatch(
      /test task passed/,
    );
  });

  it("is a typed library that shows only its public names", async () => {
    const project = scratch();
    writeFileSync(join(project, "package.json"), '{"type":"module"}');
    await succeed("npm", ["install", tarball], { cwd: project });
    const source = `import * as soam from "soam-bridge";
      export async function echo(text: string): Promise<Buffer> {
        await using connection = await soam.connect("Echo");
        const session = await connection.createSession();
        // @ts-expect-error: a string is not a message
        await session.submit(text, new soam.BytesMessage());
        return (await session.submit(new soam.BytesMessage(Buffer.from(text)), new soam.BytesMessage())).payload;
      }
      console.log(Object.keys(soam).join(" "));`;
    writeFileSync(join(project, "use.ts"), source);
    const options = [
      "--strict",
      "--module",
      "nodenext",
      "--target",
      "es2022",
      "--types",
      "node",
      "--typeRoots",
      join(root, "node_modules/@types"),
    ];
    await succeed(join(root, "node_modules/.bin/tsc"), [...options, "use.ts"], { cwd: project });
    expect(await succeed(process.execPath, ["use.js"], { cwd: project })).toBe(
      "AbortError BytesMessage ConnectionError FailureException FatalException MapError Message MsgpackMessage Pool " +
        "SendError ServiceContainer SessionError SoamError SoamException TaskFailedError TextMessage TimeoutError " +
        "connect sharedContext\n",
    );
    const deep = await run(process.execPath, ["-e", 'import("soam-bridge/dist/soam/hub.js")'], {
      cwd: project,
    });
    expect(deep.stderr).toMatch(/ERR_PACKAGE_PATH_NOT_EXPORTED/);
  });

  it("makes a package that needs no checkout, shim cache or compiler on its hosts", async () => {
    // Instances inherit the grid's PATH, so it goes through a link that can be pointed elsewhere later.
    const [tools, bareTools, HOME] = [join(scratch(), "bin"), scratch(), scratch()];
    symlinkSync(dirname(findProgram(process.env.CXX ?? "g++")), tools);
    const grid = await startGrid({ env: { PATH: tools, HOME } });
    onTestFinished(grid.stop);

    // Copies, since both are removed below.
    const [prefix, SOAM_BRIDGE_CACHE] = [scratch(), seedBuildCache(scratch())];
    cpSync(dirname(dirname(installed)), prefix, { recursive: true, verbatimSymlinks: true });
    const env = { ...grid.env, PATH: process.env.PATH };
    const python = await barePython({ cloudpickle: true });
    await succeed(join(prefix, "bin/soam-bridge"), ["deploy", "Alone", "--python", python], {
      env: { ...env, SOAM_BRIDGE_CACHE },
    });

    for (const gone of [prefix, SOAM_BRIDGE_CACHE, tools]) rmSync(gone, { recursive: true });
    symlinkSync(bareTools, tools);
    // Ends the instance that ran the test task, so that every later one starts without them.
    await grid.command("soamcontrol", "app", "disable", "Alone", "-f");
    await grid.command("soamcontrol", "app", "enable", "Alone");

    const scaler = await startScaler("newest");
    await startBridge({ env }, scaler.address, "Alone");
    const [{ compilers, loaded, environment }] = await scaler
      .client(`
      def look():
          import shutil
          maps = open(f"/proc/{os.getppid()}/maps").read() + open("/proc/self/maps").read()
          return {
              "compilers": [name for name in ("g++", "c++", "cc", "npm") if shutil.which(name)],
              "loaded": sorted({line.split(None, 5)[5] for line in maps.splitlines() if "/" in line}),
              "environment": str(os.environ) + str(sys.path),
          }
      show(client.submit(look).result())`)
      .shown();
    expect(compilers).toEqual([]);
    expect(loaded.filter((file) => /koffi|soambridge/.test(file))).toEqual([
      expect.stringMatching(`^${realpathSync(grid.home)}/deploy/.*/libsoambridge.so$`),
      expect.stringMatching(`^${realpathSync(grid.home)}/deploy/.*/koffi.node$`),
    ]);
    for (const place of [root, dirname(dirname(installed))])
      expect(`${loaded} ${environment}`).not.toContain(place);
    expect(await succeed("ls", ["-A", HOME])).toBe("");
  });
});
