import { rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { Pool } from "soam-bridge";
import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { deferred } from "../../src/support/waits.js";
import { fileOf } from "../support/files.js";
import { openGate } from "../support/gate.js";
import { startGrid } from "../support/grid.js";
import { fixture, root, scratch, start } from "../support/processes.js";

let grid: Awaited<ReturnType<typeof startGrid>>;
const deploy = (module, ...flags) => grid.json(["deploy", "Draws", "--module", module, "--json", ...flags]);
const newPath = () => join(scratch("journal"), "tonight.journal");

beforeAll(async () => {
  grid = await startGrid({ hosts: 1, slots: 2 });
  process.env.SOAM_HOME = grid.home;
  await deploy(fixture("draws.ts"));
});
afterAll(() => grid.stop());

async function open(options = {}) {
  const pool = await Pool.connect("Draws", options);
  onTestFinished(() => pool.close());
  return pool;
}

/** One run, on a pool of its own. */
async function run(use, options = {}) {
  const pool = await open(options);
  const result = await use(pool);
  await pool.close();
  return result;
}

it("computes only what is missing after kill -9, and keeps a second run out until then", async () => {
  const gate = await openGate();
  const checkpoint = newPath();
  const items = [gate.port, ...Array(500).fill(null)];
  const script = `
    const { Pool } = await import(${JSON.stringify(join(root, "dist/index.js"))});
    const pool = await Pool.connect("Draws");
    let seen = [];
    for await (const { index, value } of pool.stream("drawAfter", ${JSON.stringify(items)}, ${JSON.stringify({ checkpoint })})) {
      seen[index - 1] = value;
      if (Object.keys(seen).length === 500) console.log(JSON.stringify(seen));
    }`;
  const killed = start(process.execPath, ["--input-type=module", "-e", script]);
  onTestFinished(() => void killed.stop("SIGKILL"));
  const [[printed]] = await Promise.all([killed.printed(/^\[.*\]$/m), gate.next()]);

  const pool = await open();
  const shutOut = pool.map("drawAfter", [null], { checkpoint, signal: AbortSignal.timeout(200) });
  await expect(shutOut).rejects.toThrow("Stopped waiting for the checkpoint");
  const reports = [];
  const rerun = pool.map("drawAfter", items, { checkpoint, onProgress: (each) => reports.push(each) });
  await killed.stop("SIGKILL");
  (await gate.next()).release();
  const results = await rerun;
  expect(results).toEqual([expect.any(Number), ...JSON.parse(printed)]);
  expect(new Set(results).size).toBe(501);
  expect(reports.at(-1)).toEqual({ done: 501, failed: 0, resumed: 500, total: 501 });
});

it("answers no call whose function, item, env or context differs, and none that failed", async () => {
  const checkpoint = newPath();
  const env = { A: "1", B: "2" };
  const attempts = async (pool) =>
    (await pool.map("drawUnless", ["fail", () => {}, "pass"], { checkpoint, settle: true })).map(
      ({ value, reason }) => value ?? reason.message,
    );
  const [[first], before] = await run(async (pool) => [
    await pool.map("draw", [1], { checkpoint, env }),
    await attempts(pool),
  ]);
  const draws = await run((pool) => pool.map("draw", [1], { checkpoint, env }), { context: "new" });
  const pool = await open();
  draws.push(
    ...(await pool.map("otherDraw", [1], { checkpoint, env })),
    ...(await pool.map("draw", [2, "1"], { checkpoint, env })),
    ...(await pool.map("draw", [1], { checkpoint, env: { ...env, B: "3" } })),
  );
  expect(draws).not.toContain(first);
  expect(await pool.map("draw", [1], { checkpoint, env: { B: "2", A: "1" } })).toEqual([first]);
  const after = await attempts(pool);
  expect(after).toEqual([
    expect.not.stringContaining(before[0]),
    expect.stringContaining("items[1] is a function"),
    before[2],
  ]);
});

it("resumes equal items and contexts, however V8 has stored them", async () => {
  const checkpoint = newPath();
  const draw = (numbers) => {
    const value = [numbers, new Date(0)];
    return run((pool) => pool.map("draw", [value], { checkpoint }), { context: value });
  };
  expect(await draw([1, 1])).toEqual(await draw(new Array(2).fill(1)));
});

it("takes the maps of all open pools for one run, whatever they call the file", async () => {
  const checkpoint = newPath();
  symlinkSync(checkpoint, `${checkpoint}.link`);
  const drawAll = async () => {
    const pools = [await open(), await open()];
    const draw = (pool, path) => pool.map("draw", [0, 0], { checkpoint: path });
    const draws = await Promise.all([draw(pools[0], checkpoint), draw(pools[1], `${checkpoint}.link`)]);
    await pools[0].close();
    draws.push(await draw(pools[1], checkpoint));
    await pools[1].close();
    return new Set(draws.flat());
  };
  const first = await drawAll();
  expect(first.size).toBe(6);
  expect(await drawAll()).toEqual(first);
});

it("starts a new journal if the file is deleted between two maps", async () => {
  const checkpoint = newPath();
  const draw = (pool) => pool.map("draw", [0], { checkpoint });
  const second = await run(async (pool) => {
    await draw(pool);
    rmSync(checkpoint);
    return draw(pool);
  });
  expect(await run(draw)).toEqual(second);
});

it("refuses a checkpoint that it could not keep", async () => {
  const pool = await open();
  const checkpoint = newPath();
  await expect(open({ checkpoint })).rejects.toThrow(/Only map and stream/);
  await expect(pool.call("draw", [0], { checkpoint })).rejects.toThrow(/Only map and stream/);
  await expect(pool.map("draw", [0], { checkpoint: true })).rejects.toThrow(/checkpoint must be a string/);
  await expect(pool.map("draw", [0], { checkpoint: fileOf("a.csv", "1,2") })).rejects.toThrow(
    /not a journal/,
  );
  await expect(pool.map("absent", [0], { checkpoint })).rejects.toThrow(/exports no function.*absent/);
  await pool.close();
  await expect(pool.map("draw", [0], { checkpoint })).rejects.toMatchObject({ code: "CLOSED" });
});

it("gives no version of the code another's results, even after a map that spanned the deploy", async () => {
  const checkpoint = newPath();
  const edited = fileOf("m.ts", "export const draw = () => 7;");
  const read = deferred();
  async function* items() {
    yield "before";
    await read.promise;
    await deploy(edited, "--force");
    yield "after";
  }
  const spanning = (pool) => pool.map("draw", items(), { checkpoint, onProgress: read.resolve });
  await run((pool) => expect(spanning(pool)).rejects.toThrow(/deployed again/));
  expect(await run((pool) => pool.map("draw", ["before"], { checkpoint }))).toEqual([7]);

  await grid.json(["rollback", "Draws", "--json"]);
  let progress: unknown;
  const onProgress = (latest) => {
    progress = latest;
  };
  const draws = await run((pool) => pool.map("draw", ["before", "after"], { checkpoint, onProgress }));
  expect(draws).not.toContain(7);
  expect(progress).toMatchObject({ done: 2, resumed: 1 });
});
