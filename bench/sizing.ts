// Shows how the bridge follows a local grid that goes from 4 to 32 to 8 slots. scripts/bench-sizing runs it.
import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import type { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import type { GridStatus } from "../dist/local/commands/status.js";
import { gridEnvironment, localInstall } from "../dist/local/home.js";
import { askGrid } from "../dist/local/remote.js";
import { withScratch } from "../dist/support/files.js";
import { killGroup } from "../dist/support/programs.js";
import { table } from "../dist/support/table.js";

interface Case {
  taskSeconds: number;
  bridges: number;
  /** How long each size is watched. Its last quarter counts as settled. */
  seconds: [number, number, number];
  withoutSoamview?: boolean;
}

interface Reading {
  seconds: number;
  running: number;
  inFlight: number;
}

// Tasks that were sent cannot be called back, so after a shrink the long ones take minutes to settle.
const CASES: Record<string, Case> = {
  "200ms": { taskSeconds: 0.2, bridges: 1, seconds: [12, 24, 24] },
  "60s": { taskSeconds: 60, bridges: 1, seconds: [20, 30, 400] },
  "two-bridges": { taskSeconds: 0.2, bridges: 2, seconds: [12, 24, 24] },
  "round-trips": { taskSeconds: 0.2, bridges: 1, seconds: [12, 24, 24], withoutSoamview: true },
};
const SLOTS_PER_HOST = 4;
const SIZES = [4, 32, 8];
const SPARE_TASKS = 200;
const SUBMIT_MS = 300_000;
const READ_MS = 100;
const BUSY_SHARE = 0.9;
const WITHIN_SECONDS = 10;

const bin = (name: string): string => join(process.cwd(), ".venv/scaler-newest/bin", name);
const mean = (values: number[]): number => values.reduce((sum, value) => sum + value, 0) / values.length;
const interrupted = new AbortController();
for (const name of ["SIGINT", "SIGTERM"]) process.on(name, () => interrupted.abort());

async function freeAddress(): Promise<string> {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return `tcp://127.0.0.1:${port}`;
}

/** The grid's own counts, which the bridge has no part in. */
async function ask(home: string, name: string, ...args: string[]): Promise<Omit<Reading, "seconds">> {
  const result = await askGrid(home, { name, args, cwd: home, confirmed: false });
  const { applications } = JSON.parse(result?.text ?? "") as GridStatus;
  const { running = 0, pending = 0 } = applications.find((each) => each.name === "Bench") ?? {};
  return { running, inFlight: running + pending };
}

async function watch(home: string, seconds: number): Promise<Reading[]> {
  const readings = [] as Reading[];
  const started = performance.now();
  while (performance.now() - started < seconds * 1000) {
    readings.push({ ...(await ask(home, "status")), seconds: (performance.now() - started) / 1000 });
    await sleep(READ_MS, undefined, { signal: interrupted.signal });
  }
  return readings;
}

function judge(readings: Reading[], slots: number, seconds: number): (string | number)[] {
  const busyIn = (some: Reading[]): number =>
    mean(some.map(({ running }) => Math.min(running, slots))) / slots;
  const secondFrom = (from: number): Reading[] =>
    readings.filter((each) => each.seconds >= from && each.seconds < from + 1);
  const reached =
    readings.find((each) => busyIn(secondFrom(each.seconds)) >= BUSY_SHARE)?.seconds ??
    Number.POSITIVE_INFINITY;
  const later = busyIn(readings.filter((each) => each.seconds >= WITHIN_SECONDS));
  const settled = readings.filter((each) => each.seconds >= 0.75 * seconds).map(({ inFlight }) => inFlight);
  const isMet = reached <= WITHIN_SECONDS && later >= BUSY_SHARE && Math.max(...settled) <= 2 * slots;
  if (!isMet) process.exitCode = 1;
  return [
    slots,
    reached.toFixed(1),
    `${(100 * later).toFixed(0)}%`,
    mean(settled).toFixed(1),
    Math.max(...settled),
    isMet ? "met" : "MISSED",
  ];
}

async function measure(
  { taskSeconds, bridges, seconds, withoutSoamview }: Case,
  home: string,
): Promise<(string | number)[][]> {
  const env = gridEnvironment(home, {
    ...process.env,
    SOAM_BRIDGE_STATE: join(home, "state"),
    SOAM_BRIDGE_LOG_LEVEL: "error",
  });
  const cli = (...args: string[]): Promise<unknown> =>
    promisify(execFile)("bin/soam-bridge.js", args, { env });
  const children: ChildProcess[] = [];
  const start = (file: string, ...args: string[]): Readable => {
    const child = spawn(file, args, { env, detached: true, stdio: ["ignore", "pipe", "inherit"] });
    children.push(child);
    return child.stdout.resume();
  };
  await cli("local", "start", "--dir", home, "--hosts", "1", "--slots", String(SLOTS_PER_HOST));
  try {
    await cli("deploy", "Bench", "--python", bin("python"));
    if (withoutSoamview) {
      const file = join(localInstall(home).bin, "soamview");
      await writeFile(
        file,
        (await readFile(file, "utf8")).replace("\n", '\n[ "$1" != session ] || exit 1\n'),
      );
    }
    const scheduler = await freeAddress();
    const storage = await freeAddress();
    const monitor = await freeAddress();
    start(bin("scaler_object_storage_server"), storage);
    start(bin("scaler_scheduler"), scheduler, "-osa", storage, "-ma", monitor);
    for (let n = 0; n < bridges; n++)
      start("bin/soam-bridge.js", "cluster", scheduler, "Bench", "--monitor-address", monitor);
    await watch(home, 6);
    const slotSeconds = SIZES.reduce((sum, slots, index) => sum + slots * (seconds[index] as number), 0);
    const count = Math.ceil((1.25 * slotSeconds) / taskSeconds) + SPARE_TASKS;
    const client = start(bin("python"), "bench/backlog.py", scheduler, String(taskSeconds), String(count));
    await once(client, "data", {
      signal: AbortSignal.any([interrupted.signal, AbortSignal.timeout(SUBMIT_MS)]),
    });

    const rows: (string | number)[][] = [];
    for (const [index, slots] of SIZES.entries()) {
      await ask(home, "resize", String(slots / SLOTS_PER_HOST), "0");
      rows.push(judge(await watch(home, seconds[index] as number), slots, seconds[index] as number));
    }
    if (children.some(({ exitCode }) => exitCode !== null))
      throw new Error("A process ended before its time.");
    return rows;
  } finally {
    for (const child of children) killGroup(child);
    await cli("local", "stop", "--dir", home);
  }
}

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(CASES);
const rows: (string | number)[][] = [
  ["CASE", "SLOTS", "90% BUSY AFTER (s)", "BUSY FROM 10 s", "SETTLED IN FLIGHT", "AT MOST", "TARGET"],
];
for (const name of names) {
  const chosen = CASES[name];
  if (!chosen) throw new Error(`There is no case ${name}. Choose from: ${Object.keys(CASES).join(", ")}`);
  console.error(`== ${name}`);
  for (const row of await withScratch("soam-bench-", (home) => measure(chosen, home)))
    rows.push([name, ...row]);
}
console.log(table(rows));
