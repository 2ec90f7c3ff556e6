// Instances stay between calls on a grid and on Developer Edition, and the commands say when they will not.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { eventually } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { startGrid } from "../support/grid.js";
import { cli } from "../support/processes.js";

async function gridOf(edition) {
  const grid = await startGrid({ hosts: 1, slots: 2, edition });
  onTestFinished(grid.stop);
  const succeeding = async (...args) => {
    const finished = await grid.cli(args);
    expect(finished.status, finished.stderr).toBe(0);
    return finished;
  };
  return {
    ...grid,
    succeeding,
    deploy: (...flags) => grid.json(["deploy", "Risk", "--allow", "shell", "--json", ...flags]),
    settlesAt: (counts) => eventually(async () => (await grid.state()).hosts[0]).toMatchObject(counts),
    doctor: async () => (await succeeding("doctor", "Risk")).stdout,
  };
}

it("on a grid, deploy keeps instances without a slot, and doctor says when a setting undoes that", async () => {
  const grid = await gridOf("grid");
  await grid.deploy();
  await grid.settlesAt({ instances: 0, standby: 1 });
  expect(await grid.doctor()).toMatch(/none of the known traps/);
  await grid.deploy("--set", "consumer.enableStandbyService=false");
  await grid.settlesAt({ instances: 0, standby: 0 });
  expect(await grid.doctor()).toMatch(/instances are ended.*enableStandbyService=true/);
});

it("Developer Edition has no EGO and ignores standby, so deploy keeps its slots, and the commands name that setting", async () => {
  const grid = await gridOf("developer");
  expect([grid.env.EGO_TOP, existsSync(join(grid.home, "7.3.2/linux-x86_64/bin/egosh"))]).toEqual([
    process.env.EGO_TOP,
    false,
  ]);
  await grid.deploy();
  await grid.settlesAt({ instances: 1, standby: 0 });
  expect(await grid.deploy()).toMatchObject({ changed: false, kept: [] });
  await grid.deploy("--set", "consumer.taskLowWaterMark=1");
  await grid.settlesAt({ instances: 0, standby: 0 });
  const remedy = /ignores standby.*taskLowWaterMark=0/;
  expect(await grid.doctor()).toMatch(remedy);
  expect(
    (await grid.succeeding("deploy", "Risk", "--allow", "shell", "--add-service", "Extra")).stderr,
  ).toMatch(remedy);

  const { stdout, stderr } = await grid.succeeding("profile", "generate", "Risk");
  const file = fileOf("risk.xml", stdout);
  expect(stderr).toMatch(remedy);
  expect((await grid.succeeding("profile", "check", file)).stdout).toMatch(remedy);
  expect((await cli(["profile", "check", file, "--edition", "developer"])).stdout).toMatch(remedy);
  expect((await grid.succeeding("profile", "check", file, "--edition", "grid")).stdout).toMatch(
    / 0 warnings/,
  );

  await grid.succeeding("local", "resize", "--slots", "3");
  expect(await grid.json(["nodes"])).toMatchObject({ nodes: 1, slots: 3 });
});
