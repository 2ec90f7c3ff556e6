import { readFileSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { TaskLog } from "../../src/observe/task-log.js";
import { eventually, logRecords, soleError } from "../support/checks.js";
import { startGrid } from "../support/grid.js";
import { scratch } from "../support/processes.js";
import { metricsOf, startCluster } from "../support/scaler.js";

let grid: Awaited<ReturnType<typeof startGrid>>;
let deployed: { package: string };

beforeAll(async () => {
  grid = await startGrid({ hosts: 1, slots: 1 });
  deployed = await grid.deploy("Risk");
});
afterAll(() => grid.stop());

const recordsOf = (file) => logRecords(readFileSync(file, "utf8"));

it("has a line for each task, with who, where, when and why, and no payload", async () => {
  const file = join(scratch(), "tasks.jsonl");
  const { client, bridge, gate } = await startCluster(grid, "newest", [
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
    futures[-1].cancel(), futures[-2].cancel()
    show([client.identity.decode(), [f.task_id.hex() for f in futures]])`);
  const running = await gate.next();
  program.proceed();
  const [death, [identity, ids]] = await program.shown();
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
    { ...sent, outcome: "failed", cause: "KeyError" },
    { ...sent, attempts: 2, outcome: "failed", cause: "Python was killed by SIGABRT" },
    { ...sent, outcome: "canceled" },
    { outcome: "canceled", attempts: 0, host: null, sent: null, symphonyTask: null },
  ]);
  const times = [records[0].received, records[0].sent, records[0].ended].map(Date.parse);
  expect(times).toEqual(times.filter(Boolean).toSorted());
  expect(new Set(records.map(({ symphonyTask }) => symphonyTask)).size).toBe(5);
  expect(readFileSync(file, "utf8")).not.toContain("secret");
  expect((await grid.cli(["report", file])).stdout).toContain("Python was killed by SIGABRT");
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
});
