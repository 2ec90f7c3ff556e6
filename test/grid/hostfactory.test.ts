import { Pool } from "soam-bridge";
import { expect, onTestFinished, test } from "vitest";
import { eventually } from "../support/checks.js";
import { openGate } from "../support/gate.js";
import { startGrid } from "../support/grid.js";
import { installPlugIn, PROMPT_POLICY } from "../support/hostfactory.js";
import { command, fixture } from "../support/processes.js";
import { launch, startNativeWorker, startScaler } from "../support/scaler.js";

test("the installed requestor asks once for a backlog's host, and drains it before returning it", async () => {
  const grid = await startGrid({ hosts: 1, slots: 1 });
  onTestFinished(() => grid.stop());
  process.env.SOAM_HOME = grid.home;
  await grid.json(["deploy", "Calls", "--module", fixture("module.ts"), "--json"]);
  const toml = `[demand]\nsystem = "symphony"\napplication = "Calls"\n[hostfactory]\nprovider = "cloud"
[[host_types]]\nname = "c1"\ncores = 1\n[policy]\nmax_hosts = 5\nidle_seconds = 0\n${PROMPT_POLICY}`;
  const { call } = await installPlugIn("requestor", toml, grid.env);

  const gate = await openGate();
  const pool = await Pool.connect("Calls");
  onTestFinished(() => pool.close());
  const results = Promise.all([0, 1].map((label) => pool.call("held", [{ port: gate.port, label }])));
  const first = await gate.next();
  await eventually(() => grid.stateOf("Calls")).toMatchObject({ pending: 1 });
  const answers = await Promise.all([0, 1].map(() => call("getDemandRequests", {})));
  expect(answers.flatMap(({ demand_hosts }) => demand_hosts)).toEqual([
    { prov_name: "cloud", template_name: "c1", ninstances: 1 },
  ]);

  const host = launch(grid, process.execPath, command, "local", "join", "--name", "lent", "--slots", "1");
  const second = await gate.next();
  const input = {
    allocated_hosts: [{ hostname: "lent.cloud.example", ncpus: "1", ncores: "1", launchtime: 1 }],
  };
  const none = { exit: 0, return_hosts: [] };
  expect(await call("getReturnRequests", input)).toEqual(none);
  for (const task of [first, second]) task.release();
  expect(await results).toEqual([0, 1]);
  expect(await call("getReturnRequests", input)).toEqual(none);
  expect(await call("getReturnRequests", input)).toEqual({
    exit: 0,
    return_hosts: [{ hostname: "lent.cloud.example" }],
  });
  expect(await host.finished).toMatchObject({ status: 0 });

  await pool.close();
  await grid.stop();
  expect(await call("getDemandRequests", {})).toEqual({ exit: 1, message: expect.any(String) });
});

test("the installed requestor follows a real Scaler's backlog, and returns a worker's host once it is idle", async () => {
  const scaler = await startScaler("2.2.0");
  const gate = await openGate();
  const toml = `[demand]\nsystem = "scaler"\nmonitor = "${scaler.monitor}"\n[hostfactory]\nprovider = "cloud"
[[host_types]]\nname = "c1"\ncores = 1\n[policy]\nmax_hosts = 5\nidle_seconds = 0\n${PROMPT_POLICY}`;
  const { call } = await installPlugIn("requestor", toml, {});
  scaler.client(`future = client.submit(held, ${gate.port}, 0); input()`);
  await eventually(() => call("getDemandRequests", {})).toMatchObject({ demand_hosts: [{ ninstances: 1 }] });

  startNativeWorker("2.2.0", scaler.address, "--worker-type", "lent");
  const task = await gate.next();
  const input = { allocated_hosts: [{ hostname: "lent" }] };
  expect(await call("getReturnRequests", input)).toEqual({ exit: 0, return_hosts: [] });
  task.release();
  await eventually(() => call("getReturnRequests", input)).toEqual({
    exit: 0,
    return_hosts: [{ hostname: "lent" }],
  });
});
