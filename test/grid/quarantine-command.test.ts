import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it, vi } from "vitest";
import { QuarantineStore } from "../../src/dispatch/quarantine-store.js";
import { findInstall } from "../../src/symphony/install.js";
import { logRecords, soleError } from "../support/checks.js";
import { startGrid, withCommands } from "../support/grid.js";
import { cli, scratch } from "../support/processes.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  grid = await startGrid();
  await grid.registerService("Risk");
});
afterAll(() => {
  vi.unstubAllEnvs();
  return grid.stop();
});

/** The command and a dispatcher's store, with a new folder for their state. */
function fresh(base = grid.env) {
  const state = scratch();
  vi.stubEnv("SOAM_BRIDGE_STATE", state);
  const env = { ...base, SOAM_BRIDGE_STATE: state, TZ: "Asia/Tokyo" };
  const store = new QuarantineStore(findInstall(env), "Risk");
  return { state, store, quarantine: (...args) => cli(["quarantine", ...args], { env }) };
}

it("adds, lists and removes a person's choice", async () => {
  const { store, quarantine } = fresh();
  const added = await quarantine(
    "add",
    "Risk",
    "LOCAL-02.example.com",
    "--for",
    "1h30m",
    "--reason",
    "new disk",
  );
  expect(added).toMatchObject({ status: 0, stderr: "" });
  const [{ since, until }] = await store.list();
  expect(until - since).toBe(90 * 60_000);
  const times = { since: new Date(since).toISOString(), until: new Date(until).toISOString() };
  expect(JSON.parse((await quarantine("list", "Risk", "--json")).stdout)).toEqual({
    application: "Risk",
    hosts: [
      { host: "LOCAL-02.example.com", by: "person", reason: "new disk", count: 1, onTrial: false, ...times },
    ],
  });
  expect(soleError(await quarantine("remove", "Risk", "local-01"))).toMatch(/local-01 is not quarantined/);
  expect([(await quarantine("remove", "Risk", "local-02")).status, await store.list()]).toEqual([0, []]);
});

it("shows a host's words as text, says which host is on trial, and names a damaged file", async () => {
  const { state, store, quarantine } = fresh();
  const reason = "Made up:\nSIGILL \x1b[2J";
  await store.put({ host: "a\x1b[31m", by: "dispatcher", reason, since: 0, until: Date.now() - 1, count: 2 });
  const damaged = join(state, readdirSync(state)[0], "torn.json");
  writeFileSync(damaged, "{");
  const { stdout, stderr } = await quarantine("list", "Risk");
  expect(stdout.split("\n").map((line) => line.split(/ {2,}/))).toEqual([
    ["HOST", "BY", "SINCE", "UNTIL", "TIMES", "REASON"],
    ["a\\x1b[31m", "dispatcher", "1970-01-01 09:00:00", "on trial", "2", "Made up: SIGILL \\x1b[2J"],
    [""],
  ]);
  expect(logRecords(stderr)).toMatchObject([{ level: "warn", msg: expect.stringContaining(damaged) }]);
});

it("refuses slips, and has a way through for a host that is yet to join", async () => {
  const { store, quarantine } = fresh();
  expect(soleError(await quarantine("add", "Rsk", "locl-02"))).toMatch(
    /mean Risk\?.*mean local-02\?.*--force/,
  );
  expect(soleError(await quarantine("add", "Risk", "local-02", "--for", "30"), 2)).toMatch(/with its unit/);
  expect((await quarantine("list", "risk")).stderr).toMatch(/Did you mean Risk\?/);
  expect((await quarantine("add", "Risk", "cloud-7", "--force")).stdout).toMatch(/until you remove it/);
  expect(await store.list()).toMatchObject([{ host: "cloud-7", until: undefined }]);
});

it("adds a host where Symphony's commands do not work", async () => {
  const { store, quarantine } = fresh(withCommands(grid, { soamview: "exit 1", egosh: null }));
  const { status, stderr } = await quarantine("add", "Risk", "node7");
  expect([status, logRecords(stderr).map(({ level }) => level)]).toEqual([0, ["warn", "warn"]]);
  expect(await store.list()).toMatchObject([{ host: "node7" }]);
});
