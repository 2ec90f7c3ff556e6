// A short run of scripts/soak, less its set-up.
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";
import { beforeAll, expect, it, onTestFinished } from "vitest";
import { FAULT_KINDS } from "../../bench/soak/plan.js";
import { processesUnder, root, scratch, start } from "../support/processes.js";

// As deep as the source, whose imports of dist/ are relative.
const outdir = join(root, ".cache/soak-test");

beforeAll(() => build({ entryPoints: [join(root, "bench/soak/*.ts")], format: "esm", outdir }));

function soak(...args) {
  const folder = scratch();
  const run = start(process.execPath, [join(outdir, "main.js"), ...args], {
    cwd: root,
    env: { TMPDIR: folder },
  });
  onTestFinished(() => run.stop());
  return { ...run, folder };
}

it("answers each task once and rightly, under every kind of fault", { timeout: 360_000 }, async () => {
  // In this seed's plan, four faults come while a killed bridge is being replaced.
  const { finished, folder } = soak("--seed", "168", "--tasks", "2000", "--minutes", "5");
  const { status, stdout, stderr } = await finished;
  expect(status, stdout + stderr).toBe(0);
  for (const kind of [...FAULT_KINDS, "cancel"])
    expect(stdout).toMatch(new RegExp(`^${kind} +\\d+ +[1-9]`, "m"));
  expect(stdout).toMatch(/^lost +0\nanswered twice +0\nanswered wrongly +0$/m);
  expect([processesUnder(folder), readdirSync(folder)]).toEqual([[], []]);
});

it("fails when time runs out, keeps its logs, and leaves no process", async () => {
  const { finished, folder } = soak("--minutes", "0.03");
  const { status, stdout } = await finished;
  expect([status, stdout]).toEqual([1, expect.stringMatching(/Ran out of time.*Only \d+ of 100000 tasks/s)]);
  expect(existsSync(join(/logs are kept in (\S+)\. /.exec(stdout)[1], "commands.log"))).toBe(true);
  expect(processesUnder(folder)).toEqual([]);
});
