import { readFileSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Pool } from "soam-bridge";
import { afterAll, beforeAll, expect, it } from "vitest";
import { TaskLog } from "../../src/observe/task-log.js";
import { eventually, logRecords, soleError } from "../support/checks.js";
import { folderOf } from "../support/files.js";
import { pythonOf, startGrid } from "../support/grid.js";
import { fixture, root, run, scratch } from "../support/processes.js";
import { metricsOf, startCluster } from "../support/scaler.js";

let grid: Awaited<ReturnType<typeof startGrid>>;
let deployed: { package: string };

beforeAll(async () => {
  grid = await startGrid({ hosts: 1, slots: 1 });
  deployed = await grid.deploy("Risk", undefined, "--module", fixture("module.ts"));
});
afterAll(() => grid.stop());

const recordsOf = (file) => logRecords(readFileSync(file, "utf8"));

it("has a line for each task, with who, where, when and why, and no payload", async () => {
  const file = join(scratch(), "tasks.jsonl");
  const { client, bridge, gate, scaler } = await startCluster(grid, "newest", [
    "-n",
    "1",
    "--task-log",
    file,
    "--metrics",
    "0",
  ]);
  const program = client(`
    futures = [client.submit(lambda text: text, "secret"), client.submit(lambda: {}["secret"])]
    futures.append(client.submit(lambda: (os.write(2, b"secret"), os.abort())))
    show(failure(futures[-1])["text"])
    futures += [client.submit(held, ${gate.port}, "secret"), client.submit(abs, 0)]
    input()

    # This is the state that Scaler's GUI sends to a browser.
    from scaler.config.section.webgui import WebGUIConfig
    from scaler.config.types.address import AddressConfig
    from scaler.ui.app import WebUIApp
    gui = WebUIApp(WebGUIConfig(monitor_address=AddressConfig.from_string("${scaler.monitor}")))
    for state in states("${scaler.monitor}"):
        gui._process_scheduler(state)
        processors = [each for manager in gui._build_worker_details("") for worker in manager["workers"] for each in worker["processors"]]
        if any(each["task_id"] == futures[-2].task_id.hex() and each["rss"] > 0 for each in processors):
            break
    show([[each["pid"], each["has_task"]] for each in processors])
    futures[-1].cancel(), futures[-2].cancel()
    show([client.identity.decode(), [f.task_id.hex() for f in futures]])
    os._exit(0)`);
  const running = await gate.next();
  program.proceed();
  const [death, processors, [identity, ids]] = await program.shown();
  expect(processors).toEqual([[running.instance, true]]);
  expect(death).toMatch(/On local-01, .* was killed by SIGABRT\. Its last output:\nsecret/);
  running.release();
  await eventually(() => recordsOf(file)).toHaveLength(5);
  expect(await metricsOf(bridge)).toMatchObject({
    'host_failures_total{host="local-01",kind="died"}': 2,
    'host_failures_total{host="local-01",kind="task"}': 1,
  });
  await bridge.stop();

  const records = recordsOf(file);
  const sent = {
    version: 1,
    client: identity,
    application: "Risk",
    package: deployed.package,
    host: "local-01",
    attempts: 1,
    cores: 1,
    gpus: 0,
    calls: 1,
    session: expect.stringMatching(/^\d+$/),
    symphonyTask: expect.stringMatching(/^\d+$/),
  };
  expect(ids.map((id) => records.find(({ task }) => task === id))).toMatchObject([
    {
      ...sent,
      outcome: "succeeded",
      cause: null,
      instance: expect.any(String),
      runMs: expect.any(Number),
      peakMemoryBytes: expect.any(Number),
    },
    { ...sent, outcome: "failed", cause: "KeyError", failedCalls: [["KeyError", 1]] },
    { ...sent, attempts: 2, outcome: "failed", cause: "Python was killed by SIGABRT" },
    { ...sent, outcome: "canceled" },
    { outcome: "canceled", attempts: 0, host: null, sent: null, symphonyTask: null },
  ]);
  const nameOf = (id) => records.find(({ task }) => task === id).function;
  // No host has run the last one's function.
  expect([ids[0], ids[1], ids[4]].map(nameOf)).toEqual(["<lambda>", "<lambda>", null]);
  const { session, symphonyTask } = records.find(({ task }) => task === ids[1]);
  expect(await grid.command("soamview", "task", `Risk:${session}`)).toMatch(
    new RegExp(`^${symphonyTask} .* ${ids[1]}`, "m"),
  );
  const times = [records[0].received, records[0].sent, records[0].ended].map(Date.parse);
  expect(times).toEqual(times.filter(Boolean).toSorted());
  expect(new Set(records.map(({ symphonyTask }) => symphonyTask)).size).toBe(5);
  expect(readFileSync(file, "utf8")).not.toContain("secret");
  expect((await grid.cli(["report", file])).stdout).toContain("Python was killed by SIGABRT");
});

/** Calls by function: in all, succeeded, and failed. */
function callsIn(file) {
  const counts = {};
  for (const record of recordsOf(file)) {
    const [calls, succeeded, failed] = counts[record.function] ?? [0, 0, 0];
    const failures = record.failedCalls.reduce((sum, [, each]) => sum + each, 0);
    counts[record.function] = [calls + record.calls, succeeded + record.succeededCalls, failed + failures];
  }
  return counts;
}

it("counts each call of a Pool once, whether it closes or its program just exits", async () => {
  const cwd = scratch();
  const source = `
    const { Pool } = await import(${JSON.stringify(join(root, "dist/index.js"))});
    const [first, second] = await Promise.all([1, 2].map(() => Pool.connect("Risk", { taskLog: "tasks.jsonl" })));
    const items = Array.from({ length: 2000 }, (_, n) => (n % 500 ? n : "bad"));
    await first.map("double", items, { settle: true, checkpoint: "journal" });
    await first.close();
    process.chdir("/");
    await second.call("add", [1, 2], { label: "-é <b>\\n".repeat(30) });
    process.exit();`;
  const { status, stderr } = await run(process.execPath, ["--input-type=module", "-e", source], {
    cwd,
    env: grid.env,
  });
  expect([status, stderr]).toEqual([0, ""]);
  const file = join(cwd, "tasks.jsonl");
  expect(callsIn(file)).toEqual({ double: [2000, 1996, 4], ["-é <b>\n".repeat(30)]: [1, 1, 0] });
  expect(recordsOf(file).find(({ cause }) => cause).failedCalls[0][0]).toBe("TypeError");
  const { task, session, symphonyTask, client } = recordsOf(file)[0];
  expect(client).toMatch(/^\w+\[\d+\]$/);
  expect(recordsOf(file)[0].package).toBe(deployed.package);
  expect(await grid.command("soamview", "task", `Risk:${session}`)).toMatch(
    new RegExp(`^${symphonyTask} .* ${task}_double$`, "m"),
  );
});

it("counts each call of an Executor once, and ships no task log", async () => {
  const cwd = folderOf({
    "data/rates.csv": "",
    "data/tasks.jsonl.1": readFileSync(fixture("task-log-0.1.0.jsonl"), "utf8"),
    "job.py": `import os
from soam_bridge import Executor, GridError
for bad in ({"task_log": "no/such/log"}, {"task_log": 7}, {"task_log": "same", "checkpoint": "same"}):
    try:
        Executor("Risk", **bad)
    except (GridError, ValueError) as error:
        print(error)
grid = Executor("Risk", ship="data", task_log="data/tasks.jsonl")
print(grid.submit(os.listdir, "data").result())
inverse = grid.options(label="inverse")
calls = [inverse.submit(divmod, 1, n % 100) for n in range(1000)]`,
  });
  const env = { ...grid.env, PYTHONPATH: join(root, "python") };
  const { status, stdout, stderr } = await run(pythonOf("newest"), ["job.py"], { cwd, env });
  expect([status, ...stdout.trimEnd().split("\n")], stderr).toEqual([
    0,
    expect.stringMatching(/^Cannot open the task log: ENOENT.* Give task_log a file/),
    "task_log must be a path, not 7.",
    expect.stringContaining("are the same file"),
    "['rates.csv']",
  ]);
  expect(callsIn(join(cwd, "data/tasks.jsonl"))).toEqual({ listdir: [1, 1, 0], inverse: [1000, 990, 10] });
});

it("goes on while the disk is full, and catches up once it is not", async () => {
  const file = join(scratch(), "tasks.jsonl");
  symlinkSync("/dev/full", file);
  const { client, bridge } = await startCluster(grid, "newest", ["-n", "1", "--task-log", file]);
  expect(await client("show(client.map(abs, [-1, -2, -3]))").shown()).toEqual([[1, 2, 3]]);
  await bridge.printed(/Cannot write the task log.*ENOSPC/);
  writeFileSync(`${file}.new`, '{"version":1,"task":"cut sho');
  renameSync(`${file}.new`, file);
  expect((await bridge.stop()).status).toBe(0);
  const [cut, ...lines] = readFileSync(file, "utf8").trimEnd().split("\n");
  expect([cut, lines.map((line) => JSON.parse(line).outcome)]).toEqual([
    '{"version":1,"task":"cut sho',
    Array(3).fill("succeeded"),
  ]);
});

it("keeps only so much for a disk that stays full, and says how many lines are lost", async () => {
  const said = [];
  const log = await TaskLog.open("/dev/full", {
    log: { warn() {}, error: (...words) => said.push(words.at(-1)) },
  });
  for (let line = 0; line < 40; line++) log.add({ client: "x".repeat(2 ** 20) });
  await log.close();
  expect([log.dropped, said.at(-1)]).toEqual([9, "The task log /dev/full lacks 40 lines."]);
});

it("refuses to start with a log that it cannot open", async () => {
  expect(
    soleError(await grid.cli(["cluster", "tcp://127.0.0.1:1", "Risk", "--task-log", "/no/such/log"])),
  ).toMatch(/Cannot open the task log: ENOENT/);
  await expect(Pool.connect("Risk", { taskLog: scratch() })).rejects.toThrow(/EISDIR.* Give taskLog a file/);
  await expect(Pool.connect("Risk", { taskLog: true })).rejects.toThrow(/a path as taskLog/);
});
