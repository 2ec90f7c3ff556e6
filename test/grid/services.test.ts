// The bridge on the Python services that sites already have. The fixtures are our own, to the same contracts.
import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { fibonacciOn, HOSTS_ONLY, itRunsTasks } from "../support/behaviour.js";
import { soleError } from "../support/checks.js";
import { freePort } from "../support/gate.js";
import { barePython, pythonOf, pythonVersion, startGrid } from "../support/grid.js";
import { fixture } from "../support/processes.js";
import { launchBridge, shareCluster, startBridge, startScaler } from "../support/scaler.js";
import { setUpByHand } from "../support/site-service.js";

let grid: Awaited<ReturnType<typeof startGrid>>;
let nowhere: string;

beforeAll(async () => {
  grid = await startGrid({ pythonApi: pythonVersion(), hosts: 2, slots: 2 });
  nowhere = `tcp://127.0.0.1:${await freePort()}`;
});
afterAll(() => grid.stop());

const passed = async (bridge) => JSON.parse((await bridge.printed(/.*The test task passed.*/))[0]);

describe.each([
  ["PickleRunner", "pickle_runner.py"],
  ["ScalerService", "scaler_service.py"],
])("on a %s", (service, script) => {
  beforeAll(async () => {
    const python = await barePython({ cloudpickle: true, tblib: true });
    await setUpByHand(grid, service, python, { script, files: HOSTS_ONLY });
  });
  const shared = shareCluster("newest", () => grid, service);

  it("tells which service it is", async () => {
    expect(await passed(shared.bridge)).toMatchObject({ service, encoding: "default-message", node: null });
  });

  itRunsTasks("newest", shared, { hasLiveLink: false });

  it("keeps a large input on each instance, so that tasks need not carry it", async () => {
    const program = shared.client(`
      def carried(data):
          frame = sys._getframe()
          while frame.f_code.co_name != "serve":
              frame = frame.f_back
          return frame.f_locals["length"] > len(data)
      large = client.send_object(bytes(1_000_000))
      show(sum(client.submit(carried, large).result() for _ in range(40)))`);
    // A resend may land on an instance that is warm already.
    expect((await program.shown())[0]).toSatisfy((times) => times >= 1 && times <= 20);
  });

  it("runs nested tasks", async () => {
    await setUpByHand(grid, `Nested${service}`, pythonOf("newest"), { script });
    const scaler = await startScaler("newest");
    await startBridge(grid, scaler.address, `Nested${service}`, "-n", "3", "--nested-depth", "2");
    const program = scaler.client("show(client.submit(fibonacci, 3).result())", {
      setup: fibonacciOn("newest"),
    });
    expect(await program.shown()).toEqual([2]);
  });
});

it("says that a PickleRunner lacks its import, and takes no task", async () => {
  const files = {
    "pickle_runner.py": readFileSync(fixture("pickle_runner.py"), "utf8").replace("import cloudpickle\n", ""),
  };
  await setUpByHand(grid, "AsPrinted", pythonOf("newest"), { files });
  const scaler = await startScaler("newest");
  const diagnosis = /This PickleRunner lacks `import cloudpickle`.*Add that line/;
  expect(soleError(await grid.cli(["cluster", scaler.address, "AsPrinted", "-n", "1"]))).toMatch(diagnosis);
  expect(scaler.scheduler.output.stdout).not.toMatch(/worker.*connected/i);
  expect(await grid.cli(["doctor", "AsPrinted"])).toMatchObject({
    status: 1,
    stdout: expect.stringMatching(diagnosis),
  });
});

describe("where Python's bytes are the shim's second encoding", () => {
  let picky: typeof grid;

  beforeAll(async () => {
    picky = await startGrid({
      pythonApi: pythonVersion(),
      hosts: 1,
      slots: 1,
      env: { SOAM_LOCAL_QUIRKS: "python-data-blocks" },
    });
    const settings = ["sessionTypes.RecoverableAllHistoricalData.abortSessionIfTaskFail=true"];
    await setUpByHand(picky, "PickleRunner", pythonOf("newest"), { settings });
  });
  afterAll(() => picky.stop());

  it("finds it, even if a failed task aborts its session", async () => {
    const scaler = await startScaler("newest");
    const bridge = await startBridge(picky, scaler.address, "PickleRunner", "-n", "1");
    expect(await passed(bridge)).toMatchObject({ service: "PickleRunner", encoding: "data-block" });
    expect(await scaler.client("show(client.submit(pow, 2, 5).result())").shown()).toEqual([32]);
  });

  it("tries only the one that --byte-encoding names", async () => {
    const args = [nowhere, "PickleRunner", "-n", "1", "--byte-encoding"];
    const refused = await picky.cli(["cluster", ...args, "length-prefixed"]);
    expect(refused).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(/With length-prefixed: .*Leave out --byte-encoding/s),
    });
    expect(refused.stderr.match(/With [\w-]+:/g)).toHaveLength(1);
    expect(await passed(launchBridge(picky, ...args, "data-block"))).toMatchObject({
      encoding: "data-block",
    });
  });

  it("finds it for the Python runner too", async () => {
    expect((await picky.deploy("Ours", pythonOf("newest"), "--runner", "python")).test).toMatchObject({
      node: null,
    });
    expect(await passed(launchBridge(picky, nowhere, "Ours", "-n", "1"))).toMatchObject({
      service: "soam-bridge runner",
      encoding: "data-block",
    });
  });
});
