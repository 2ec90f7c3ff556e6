// Sick hosts, and tasks that need cores or GPUs, from Scaler's real client and from a Pool. The GPUs are made up.
import { readFileSync } from "node:fs";
import { Pool } from "soam-bridge";
import { afterAll, afterEach, beforeAll, describe, expect, it, onTestFinished, vi } from "vitest";
import { eventually, soleError } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { openGate } from "../support/gate.js";
import { pythonOf, startGrid } from "../support/grid.js";
import { fixture } from "../support/processes.js";
import { metricsOf, shareCluster, startBridge, startScaler } from "../support/scaler.js";

let grid: Awaited<ReturnType<typeof startGrid>>;
const deploy = (name, ...flags) =>
  grid.deploy(
    name,
    pythonOf("newest"),
    "--module",
    fixture("live-module.ts"),
    "--allow",
    "scaler,call",
    ...flags,
  );

beforeAll(async () => {
  grid = await startGrid({ hosts: 2, slots: 2, gpus: 2, gpuHosts: 1 });
  process.env.SOAM_HOME = grid.home;
  await deploy("Risk");
});
afterAll(() => grid.stop());

const runsIn = (ledger) => readFileSync(ledger, "utf8").split("\n").filter(Boolean);
const quarantine = async (application = "Risk") =>
  (await grid.json(["quarantine", "list", application, "--json"])).hosts;

describe("a Pool", () => {
  async function open(options = {}, application = "Risk") {
    const pool = await Pool.connect(application, options);
    onTestFinished(() => pool.close());
    return pool;
  }
  const items = (length, item) => Array.from({ length }, () => item);
  afterEach(() => void vi.restoreAllMocks());

  it.each([
    ["die", 0, /killed by SIGILL/],
    ["lose a mount", 2, /ENOENT/],
  ])("takes the calls off a host where they %s, and says so", async (how, most, evidence) => {
    const warned = vi.spyOn(process, "emitWarning").mockImplementation(() => {});
    onTestFinished(() => grid.cli(["quarantine", "remove", "Risk", "local-01"]));
    const item = { ledger: fileOf("ledger", ""), sick: "local-01", how };
    const outcomes = await (await open()).map("work", items(40, item), { settle: true });
    const errors = outcomes.flatMap(({ reason }) => reason ?? []);
    expect(errors.length).toBeLessThanOrEqual(most);
    for (const error of errors) expect(error).toMatchObject({ code: "ENOENT", host: "local-01" });
    expect(warned.mock.calls[0][0]).toMatch(/^local-01 is in quarantine for 1 min\./);
    await eventually(quarantine).toMatchObject([
      { host: "local-01", reason: expect.stringMatching(evidence) },
    ]);
  });

  it("runs once a call that throws, fails one that kills every host, and quarantines none", async () => {
    const pool = await open();
    const ledger = fileOf("ledger", "");
    await pool.map("work", items(20, { ledger, sick: "all", how: "throw" }), { settle: true });
    expect(runsIn(ledger)).toHaveLength(20);
    await expect(pool.call("work", [{ ledger, sick: "all", how: "die" }])).rejects.toThrow(
      /^On local-\d+: .*SIGILL[\s\S]*failed on each of local-\d+, local-\d+\.$/,
    );
    expect(runsIn(ledger)).toHaveLength(22);
    const outcomes = await pool.map("work", items(40, { ledger, sick: "all", how: "read" }), {
      settle: true,
    });
    expect([outcomes.filter(({ reason }) => reason?.code === "ENOENT").length, await quarantine()]).toEqual([
      40,
      [],
    ]);
  });

  it("stops trying elsewhere the items of a map that miss a file on every host", async () => {
    const ledger = fileOf("ledger", "");
    const all = Array.from({ length: 50_000 }, (_, index) => ({ index, every: 50, ledger }));
    const outcomes = await (await open()).map("sometimesMissing", all, { settle: true, concurrency: 8 });
    const isRight = ({ value, reason }, index) => (index % 50 ? value === index : reason.code === "ENOENT");
    expect([outcomes.every(isRight), await quarantine()]).toEqual([true, []]);
    expect(runsIn(ledger).length).toBeLessThan(1200);
  });

  it("runs nothing again with a taskRetryLimit of 0, on a host that only another application keeps off", async () => {
    await deploy("Once", "--set", "sessionTypes.*.taskRetryLimit=0");
    await grid.cli(["quarantine", "add", "Risk", "local-01"]);
    onTestFinished(() => grid.cli(["quarantine", "remove", "Risk", "local-01"]));
    const item = { ledger: fileOf("ledger", ""), sick: "local-01", how: "die" };
    expect(new Set(await (await open()).map("work", items(8, item)))).toEqual(new Set(["local-02"]));
    const once = await open({}, "Once");
    const gate = await openGate();
    const calls = items(4, { port: gate.port }).map((each) => once.call("held", [each]));
    const arrived = await gate.several(4);
    for (const { release } of arrived) release();
    await Promise.all(calls);
    expect(arrived.filter(({ host }) => host === "local-01")).toHaveLength(2);
    await expect(once.call("work", [{ ...item, sick: "all" }])).rejects.toThrow(/^On local-\d+: .*SIGILL/);
    expect(runsIn(item.ledger)).toHaveLength(9);
  });

  it("gives wide calls a host each, and calls with GPUs their own, beside ordinary ones", async () => {
    const pool = await open();
    const gate = await openGate();
    const hold = async (...needs) => {
      const calls = needs.map((options, label) => pool.call("held", [{ port: gate.port, label }], options));
      const arrived = (await gate.several(needs.length)).sort((a, b) => a.label - b.label);
      for (const { release } of arrived) release();
      await Promise.all(calls);
      return arrived.map(({ host, threads, gpus }) => `${host} ${threads} [${gpus}]`);
    };
    expect((await hold({ cores: 2 }, { cores: 2 })).sort()).toEqual(["local-01 2 []", "local-02 2 []"]);
    expect((await hold({ gpus: 1 }, { gpus: 1 })).sort()).toEqual(["local-02 1 [0]", "local-02 1 [1]"]);
    const wide = pool.call("held", [{ port: gate.port }], { gpus: 2, cores: 2 });
    const { release, ...seen } = await gate.next();
    expect([seen, await hold({})]).toMatchObject([
      { host: "local-02", threads: "2", gpus: "0,1" },
      ["local-01 1 []"],
    ]);
    release();
    await wide;
    await expect(pool.call("environment", [], { cores: 3 })).rejects.toThrow(/needs 3 cores\. .* is 2 slots/);
    await expect(pool.call("environment", [], { gpus: 3 })).rejects.toThrow(/needs 3 GPUs\. .* is 2 GPUs/);
  });
});

describe("the bridge", () => {
  const shared = shareCluster("newest", () => grid);
  const WORK = `
      def work(ledger, sick, how):
          import time
          host = os.environ["SOAM_BRIDGE_HOST"]
          with open(ledger, "a") as file: file.write(host + "\\n")
          if sick in (host, "all"):
              if how == "die": os.kill(os.getpid(), 4)
              if how == "raise": raise ValueError("its own")
              open("/no/such/mount/curve.csv")
          time.sleep(0.02)
      def failures(count, *args):
          futures = [client.submit(work, *args) for _ in range(count)]
          return [failure(future) for future in futures if future.exception()]`;

  it.each([
    ["die", 0, /killed by SIGILL/],
    ["lose a mount", 2, /FileNotFoundError/],
  ])("takes the tasks off a host where they %s, until a person lets it back", async (how, most, evidence) => {
    const { client, bridge } = shared;
    const [failed] = await client(`${WORK}
      show(failures(40, "${fileOf("ledger", "")}", "local-01", "${how}"))`).shown();
    expect(failed.length).toBeLessThanOrEqual(most);
    for (const { cause } of failed) expect(cause).toContain("local-01");
    const { status, text } = await metricsOf(bridge, "/health");
    expect([status, text]).toEqual([
      200,
      expect.stringMatching(/^degraded\nlocal-01 is in quarantine .* succeeded on local-02\.\n$/),
    ]);
    expect([text, (await metricsOf(bridge))['host_quarantined{host="local-01"}']]).toEqual([
      expect.stringMatching(evidence),
      1,
    ]);
    await eventually(quarantine).toHaveLength(1);
    await grid.cli(["quarantine", "remove", "Risk", "local-01"]);
    await eventually(async () => (await metricsOf(bridge, "/health")).text).toBe("ok\n");
  });

  it("runs once a task that raises, fails one that kills every host, and quarantines none", async () => {
    const raised = fileOf("raised", "");
    const died = fileOf("died", "");
    const shown = await shared
      .client(`${WORK}
      show(len(failures(20, "${raised}", "all", "raise")))
      show(failures(1, "${died}", "all", "die"))
      show(len(failures(40, "${fileOf("ledger", "")}", "all", "read")))`)
      .shown();
    expect(shown).toMatchObject([
      20,
      [{ type: "ProcessorDiedError", text: expect.stringMatching(/^On local-\d+, .*SIGILL/) }],
      40,
    ]);
    expect([runsIn(raised).length, runsIn(died).sort(), await quarantine()]).toEqual([
      20,
      ["local-01", "local-02"],
      [],
    ]);
  });
});

it.each([
  ["the default policy", [], []],
  [
    "allocate=capability",
    ["--policy-content", "allocate=capability; scaling=no"],
    ["--gpu-group", "GpuHosts"],
  ],
])("gives Scaler's tasks their cores and GPUs under %s", async (_, flags, bridgeFlags) => {
  const scaler = await startScaler("newest", { flags });
  await startBridge(grid, scaler.address, "Risk", ...bridgeFlags);
  const gate = await openGate();
  const program = scaler.client(`
    def look():
        held(${gate.port}, None)
        return " ".join(os.environ[name] for name in ["SOAM_BRIDGE_HOST", "OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES"])
    def submit(needs):
        return client.submit_verbose(look, (), {}, capabilities=needs)
    for pair in [[{"cores": 2}, {"cores": 2}], [{"gpu": 1}, {"gpu": -1}]]:
        show(sorted(future.result() for future in [submit(needs) for needs in pair]))
    wide = submit({"gpu": 2, "cores": 2})
    input()
    show([submit({}).result(), wide.result()])
    show([str(submit(needs).exception()) for needs in [{"cores": 3}, {"gpu": 3}, {"cores": 0}]])`);
  for (let pair = 0; pair < 2; pair++) for (const { release } of await gate.several(2)) release();
  const wide = await gate.next();
  program.proceed();
  for (const { release } of [await gate.next(), wide]) release();
  expect(await program.shown()).toEqual([
    ["local-01 2 ", "local-02 2 "],
    ["local-02 1 0", "local-02 1 1"],
    ["local-01 1 ", "local-02 2 0,1"],
    [/needs 3 cores\. .* is 2 slots/, /needs 3 GPUs\. .* is 2 GPUs/, /needs 0 cores/].map((each) =>
      expect.stringMatching(each),
    ),
  ]);
});

it("refuses a --gpu-group that the grid lacks", async () => {
  const refused = await grid.cli(["cluster", "tcp://127.0.0.1:9", "Risk", "--gpu-group", "GpuHost"]);
  expect(soleError(refused)).toMatch(/no resource group GpuHost\. Did you mean "?GpuHosts/);
});
