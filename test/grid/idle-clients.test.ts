// Deploying while a bridge and a Pool are up.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Pool } from "soam-bridge";
import { afterAll, beforeAll, expect, it, onTestFinished, vi } from "vitest";
import { soleError } from "../support/checks.js";
import { folderOf } from "../support/files.js";
import { pythonOf, startGrid } from "../support/grid.js";
import { startBridge, startScaler } from "../support/scaler.js";

let grid: Awaited<ReturnType<typeof startGrid>>;
const folder = folderOf({});
const flags = ["--module", join(folder, "model.js"), "--include", join(folder, "model.py")];
const deploy = (...more) => grid.cli(["deploy", "Risk", "--python", pythonOf("newest"), ...flags, ...more]);

function edit(version, source = "") {
  writeFileSync(join(folder, "model.py"), `VERSION = ${version}\n`);
  writeFileSync(
    join(folder, "model.js"),
    `${source}export const version = () => ${version};\nexport const hang = () => new Promise(() => {});\n`,
  );
}

beforeAll(async () => {
  grid = await startGrid({ hosts: 1 });
  process.env.SOAM_HOME = grid.home;
  edit(1);
  expect(await deploy()).toMatchObject({ status: 0 });
});
afterAll(() => grid.stop());

it("takes an idle bridge and Pool to the new package, with the tasks that come meanwhile, and tells their clients", async () => {
  const scaler = await startScaler("newest");
  const bridge = await startBridge(grid, scaler.address, "Risk", "-n", "1");
  const pool = await Pool.connect("Risk");
  onTestFinished(() => pool.close());
  const warned = vi.spyOn(process, "emitWarning").mockImplementation(() => {});
  onTestFinished(() => warned.mockRestore());
  const client = scaler.client(`
    version = lambda: __import__("model").VERSION
    show(client.submit(version).result())
    input()
    show(client.submit(version).result())`);
  expect(await pool.call("version")).toBe(1);
  await client.printed(/=> 1/);

  edit(2);
  const deploying = deploy();
  await bridge.printed(/Making way for a deploy/);
  client.proceed();
  expect(await deploying).toMatchObject({ status: 0 });
  expect([await client.shown(), await pool.call("version")]).toEqual([[1, 2], 2]);
  const told = /deployed again.* came from Risk_\w{16}, .* from Risk_\w{16}/;
  expect((await client.finished).stderr).toMatch(told);
  expect(warned.mock.calls).toEqual([[expect.stringMatching(told), "SoamBridgeWarning"]]);

  // Neither reconnects in time to keep a package that fails its test from being taken back.
  edit(3, 'throw new Error("made up");');
  expect((await deploy()).stderr).toMatch(/made up.*has its previous profile again/s);
  expect(await grid.cli(["rollback", "Risk"])).toMatchObject({ status: 0 });
  expect(await pool.call("version")).toBe(1);
  expect((await bridge.stop("SIGTERM")).stderr).not.toMatch(/Lost the session/);
});

it("is refused by a Pool that has a task, cannot recover, or is in the middle of a map", async () => {
  edit(4);
  const pool = await Pool.connect("Risk");
  onTestFinished(() => pool.close());
  const cancel = new AbortController();
  const hanging = pool.call("hang", [], { signal: cancel.signal }).catch(({ code }) => code);
  const view = () => grid.command("soamview", "app", "Risk", "-l");
  await vi.waitUntil(async () => /Running tasks: +1/.test(await view()), 30_000);
  expect(soleError(await deploy())).toMatch(/1 open session.*Tasks are on the grid/);
  cancel.abort();
  expect(await hanging).toBe("ABORTED");
  await pool.close();

  const fragile = await Pool.connect("Risk", { reconnectTimeoutMs: 0 });
  onTestFinished(() => fragile.close());
  expect(soleError(await deploy())).toMatch(/1 open session.*makes way only if/);
  await fragile.close();

  const mapping = await Pool.connect("Risk");
  onTestFinished(() => mapping.close());
  async function* items() {
    expect(soleError(await deploy())).toMatch(/1 open session.*in the middle of a run/);
    yield 0;
  }
  expect(await mapping.map("version", items())).toEqual([1]);
});
