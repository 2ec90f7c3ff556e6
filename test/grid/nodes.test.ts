// Every command output in this file is made up: IBM has published none for symping or egosh rg.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { soleError } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { startGrid, withCommands } from "../support/grid.js";
import { cli } from "../support/processes.js";
import { startBridge, startScaler } from "../support/scaler.js";

let grid: Awaited<ReturnType<typeof startGrid>>;
const hosts = ["local-01", "local-02", "local-03"].map((name) => ({ name, slots: 4 }));

beforeAll(async () => {
  grid = await startGrid({ hosts: 3, slots: 4 });
  await grid.deploy("Risk");
});
afterAll(() => grid.stop());

async function nodes(scripts, ...args) {
  const { stdout, stderr } = await cli(["nodes", ...args], { env: withCommands(grid, scripts) });
  return { size: JSON.parse(stdout), stderr };
}

it.each([[[]], [["Risk", "--json"]]])(
  "gives symping's nodes times their slots, with arguments %j",
  async (args) => {
    expect(await grid.json(["nodes", ...args])).toEqual({
      nodes: 3,
      slots: 12,
      concurrency: 12,
      source: "symping",
      hosts,
    });
  },
);

it("cuts each host for --cores-per-task, also from a file and with no grid", async () => {
  expect(await grid.json(["nodes", "--cores-per-task", "3"])).toMatchObject({ slots: 12, concurrency: 3 });
  const saved = fileOf(
    "hosts.csv",
    await grid.command("egosh", "resource", "list", "-ll", "-o", "status,ncpus"),
  );
  const { stdout, stderr } = await cli(["nodes", "--from-file", saved, "--cores-per-task", "2"]);
  expect(JSON.parse(stdout)).toEqual({ nodes: 3, slots: 12, concurrency: 6, source: "egosh", hosts });
  expect(stderr).toMatch(/Left out as management hosts.*local-management/);
});

it("asks egosh for the compute hosts where it cannot read the group", async () => {
  const egosh = '[ $1 != rg ] || exit 1; exec $(dirname "$0")/egosh-real "$@"';
  expect((await nodes({ egosh }, "--size-from", "egosh")).size.hosts).toEqual(hosts);
});

it("runs no symping for --size-from egosh", async () => {
  const { size, stderr } = await nodes({ symping: null }, "--size-from", "egosh");
  expect(size).toEqual({ nodes: 3, slots: 12, concurrency: 12, source: "egosh", hosts });
  expect(stderr).toBe("");
});

it("counts only the group's hosts that symping met, and warns of the rest", async () => {
  const { size, stderr } = await nodes({ symping: "echo 'Host: local-02'; echo 'Host: other-group-9'" });
  expect(size).toMatchObject({ nodes: 1, concurrency: 4, source: "symping" });
  expect(stderr).toMatch(/met 1 of the 3 hosts.*--size-from egosh/);
});

it.each([
  ["names no host", "echo 'Round trip: 12 ms on 7 hosts'"],
  ["fails", "echo 'Host: local-01'; exit 1"],
  ["is absent", null],
])("falls back to egosh, and says so, when symping %s", async (_, symping) => {
  const { size, stderr } = await nodes({ symping });
  expect(size).toMatchObject({ nodes: 3, concurrency: 12, source: "egosh" });
  expect(stderr).toMatch(/Using egosh instead/);
  expect(
    soleError(await cli(["nodes", "--size-from", "symping"], { env: withCommands(grid, { symping }) })),
  ).toMatch(/symping/);
});

it("takes slots from vem_resource.conf where there is no egosh", async () => {
  const env = withCommands(grid, { egosh: null, symping: "echo 'Task 1 ran on host desk.example.org.'" });
  writeFileSync(join(env.SOAM_HOME, "conf/vem_resource.conf"), "\uFEFFAGENT: 8000:desk:5:6:LINUX86:1\r\n");
  expect(JSON.parse((await cli(["nodes"], { env })).stdout)).toMatchObject({
    source: "symping",
    hosts: [{ name: "desk", slots: 6 }],
  });
});

it("gives null for slots that it cannot read, and the bridge then starts with one task a node", async () => {
  const scripts = { egosh: "echo 42", symping: "echo 'Host: a1'; echo 'Host: a2'" };
  expect((await nodes(scripts)).size).toMatchObject({ nodes: 2, slots: null, concurrency: null });
  const bridge = await startBridge(
    { env: withCommands(grid, scripts) },
    (await startScaler("newest")).address,
    "Risk",
  );
  expect(bridge.output.stderr).toMatch(/unknown slots.*one task to begin with.*up to 2 tasks/s);
});

it("makes no number out of output that it cannot read", async () => {
  const env = withCommands(grid, { egosh: "echo 42", symping: "echo 42" });
  expect(soleError(await cli(["nodes"], { env }))).toMatch(/Cannot tell the size.*--base-concurrency/);
});
