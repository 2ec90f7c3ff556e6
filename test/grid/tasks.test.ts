// `tasks`, `logs`, `kill` and `status`, against a real bridge, Pool and Executor.
import { readdirSync } from "node:fs";
import { userInfo } from "node:os";
import { join } from "node:path";
import { Pool } from "soam-bridge";
import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { findMonitors } from "../../src/observe/activity/directory.js";
import { eventually, soleError } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { openGate } from "../support/gate.js";
import { pythonOf, startGrid } from "../support/grid.js";
import { command, fixture, root, scratch, start } from "../support/processes.js";
import { startCluster } from "../support/scaler.js";

const KILLED = new RegExp(`was killed by .*${userInfo().username}.* on .+, with soam-bridge kill`);
let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  process.env.SOAM_BRIDGE_SOCKETS = scratch("s");
  grid = await startGrid({ hosts: 1, slots: 1 });
  process.env.SOAM_HOME = grid.home;
  await grid.deploy(
    "Risk",
    pythonOf("newest"),
    "--module",
    fixture("live-module.ts"),
    "--allow",
    "scaler,call",
  );
});
afterAll(() => grid.stop());

/** Polls in this process, which costs less than the command. */
async function untilListed(filter, count = 1) {
  const list = async () => {
    const { monitors } = await findMonitors();
    const lists = await Promise.all(monitors.map((each) => each.tasks({ limit: 100, ...filter })));
    return lists.flatMap(({ tasks }) =>
      tasks.filter(({ state, waitsFor }) => state !== "running" || !waitsFor),
    );
  };
  await eventually(list).toHaveLength(count);
  return list();
}

function launch(...args) {
  const started = start(process.execPath, [command, ...args], { env: grid.env });
  onTestFinished(() => started.stop("SIGKILL"));
  return started;
}

it("lists, follows and kills Scaler's tasks, whose client asked for no output", async () => {
  const { client, gate, bridge } = await startCluster(grid, "newest", ["-n", "2"]);
  const job = client(`
    def price(port, trade):
        print("pricing", trade, "\\x1b[2J")
        held(port, trade)
        raise ValueError("no curve")
    futures = [client.submit(price, ${gate.port}, trade) for trade in range(2)]
    for future in futures: show(failure(future))`);
  const first = await gate.next();
  const [{ id }] = await untilListed({ states: ["running"], function: "price" });
  await untilListed({}, 2);
  const { tasks } = await grid.json(["tasks", "Risk", "--json"]);
  expect(tasks.toSorted((a, b) => a.state.localeCompare(b.state))).toMatchObject([
    { state: expect.stringMatching(/pending|queued/), host: null, waitsFor: expect.any(String) },
    { id, state: "running", function: "price", host: "local-01", attempt: 1, cores: 1 },
  ]);
  expect((await grid.cli(["tasks", "--state", "running"])).stdout).toMatch(
    new RegExp(
      `^ID +STATE +FUNCTION +CLIENT +HOST +AGE +ATTEMPT +CORES +CPU +MEMORY +NOTE\n${id.slice(0, 12)} +running +price .* MiB\n$`,
    ),
  );

  const follower = launch("logs", id.slice(0, 8), "--follow");
  await follower.printed(/pricing/);
  const killed = await grid.cli(["kill", id.slice(0, 8), "--reason", "it is stuck"]);
  expect(killed).toMatchObject({ status: 0, stdout: `Killed ${id.slice(0, 12)} (price), on local-01.\n` });
  await first.gone;
  expect(await follower.finished).toMatchObject({
    status: 0,
    stdout: `pricing ${first.label} \\x1b[2J\n`,
    stderr: expect.stringMatching(KILLED),
  });

  const second = await gate.next();
  second.release();
  const shown = await job.shown();
  expect(shown[first.label].text).toMatch(new RegExp(`${KILLED.source}: it is stuck`));
  expect(shown[second.label]).toMatchObject({ type: "ValueError" });
  const failed = await grid.cli(["logs", tasks.find((task) => task.id !== id).id]);
  expect(failed.stdout).toMatch(/^pricing \d .*Traceback.*ValueError: no curve\n$/s);
  expect(failed.stderr).toMatch(/\(price\) failed on local-01 after .*: ValueError/);
  expect(soleError(await grid.cli(["kill", id]))).toMatch(/has ended/);

  await grid.cli(["quarantine", "add", "Risk", "node9", "--force", "--reason", "new disk"]);
  expect((await grid.cli(["status", "Risk"])).stdout).toMatch(
    /^Failures +1 on local-01: 1 ValueError\nQuarantine +node9, by a person, until it is removed: new disk$/m,
  );
  await bridge.stop();
  expect(await grid.json(["status", "Risk", "--json"])).toMatchObject({
    hostFailures: null,
    quarantine: [{ host: "node9", by: "person" }],
  });
  expect(readdirSync(process.env.SOAM_BRIDGE_SOCKETS)).toEqual([]);
});

it("kills one item of a Pool's map, and the others go on", async () => {
  const pool = await Pool.connect("Risk");
  onTestFinished(() => pool.close());
  const gate = await openGate();
  const items = [0, 1, 2].map((label) => ({ port: gate.port, label }));
  const settled = pool.map("held", items, { settle: true, label: "revalue", concurrency: 1 });
  const first = await gate.next();
  const [{ id, client }] = await untilListed({ states: ["running"] });
  expect(client).toContain(`[${process.pid}]`);
  const watcher = launch("tasks", "--watch");
  await watcher.printed(/running +revalue .*\nNot yet in a task: 2 more calls/);
  expect(await watcher.stop("SIGINT")).toMatchObject({ status: 0, stderr: "" });
  expect((await grid.cli(["tasks", "Rsk"])).stdout).toMatch(/runs Rsk, only Risk/);

  // The slip spares no other.
  const slip = id.startsWith("f") ? "0" : "f";
  expect(await grid.cli(["kill", slip, id])).toMatchObject({
    status: 1,
    stdout: expect.stringMatching(/^Killed/),
  });
  await first.gone;
  for (const _ of [1, 2]) (await gate.next()).release();
  expect(await settled).toMatchObject([
    { reason: { code: "KILLED", message: expect.stringMatching(KILLED) } },
    { value: 1 },
    { value: 2 },
  ]);
});

it("says that a killed task may run on if there is no live link", async () => {
  const pool = await Pool.connect("Risk", { live: false });
  onTestFinished(() => pool.close());
  const gate = await openGate();
  const failure = pool.call("held", [{ port: gate.port, label: 0 }]).catch((error) => error);
  const first = await gate.next();
  const [{ id }] = await untilListed({ states: ["sent"] });
  expect((await grid.cli(["kill", id])).stdout).toMatch(/^Killed .* no live link .* may start or run on/);
  expect(await failure).toMatchObject({ code: "KILLED" });
  await first.gone;
});

it("shows an Executor's script, label and whole map, and kills one of its calls", async () => {
  const gate = await openGate();
  const script = fileOf(
    "job.py",
    `import socket
from soam_bridge import Executor
def hold(item):
    if item > 0: return
    with socket.create_connection(("127.0.0.1", ${gate.port})) as gate:
        gate.sendall(b"{}\\n")
        gate.recv(1)
with Executor("Risk", ship=False) as grid:
    list(grid.options(label="calibrate").map(hold, range(100_000)))`,
  );
  const job = start(pythonOf("newest"), [script], { env: { ...grid.env, PYTHONPATH: join(root, "python") } });
  onTestFinished(() => job.stop("SIGKILL"));
  const first = await gate.next();
  const [task] = await untilListed({ states: ["running"] });
  expect(task).toMatchObject({ function: "calibrate", client: `job.py[${job.child.pid}]` });
  const [monitor] = (await findMonitors()).monitors;
  expect((await monitor.overview({ since: 0 })).total).toMatchObject({ running: 1, waiting: 99_999 });
  expect((await grid.cli(["kill", task.id])).status).toBe(0);
  await first.gone;
  expect(await job.finished).toMatchObject({ status: 1, stderr: expect.stringMatching(KILLED) });
  expect(await grid.json(["tasks", "--json"])).toMatchObject({ tasks: [] });
});

it("finds the stuck trade of the guide's example", async () => {
  const env = { ...grid.env, PYTHONPATH: join(root, "python"), SOAM_BRIDGE_APPLICATION: "Risk" };
  const job = start(pythonOf("newest"), [join(root, "examples/dashboard/overnight.py")], { env });
  onTestFinished(() => job.stop("SIGKILL"));
  const [{ id }] = await untilListed({ states: ["running"], function: "price" });
  await launch("logs", id, "--follow").printed(/trade 0: the solver has not converged/);
});
