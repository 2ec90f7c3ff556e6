// Measures `report` on made-up logs of a million tasks. scripts/bench-report runs it.
import { execFile } from "node:child_process";
import { createWriteStream } from "node:fs";
import { stat } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { promisify } from "node:util";
import { shipped, withScratch } from "../dist/support/files.js";
import { table } from "../dist/support/table.js";
import { madeUpLog } from "./made-up-log.js";

const TASKS = 1_000_000;
const PRINT_USAGE = `data:text/javascript,process.on("exit", () => console.log(JSON.stringify(process.resourceUsage())))`;

const megabytes = (size: number, digits = 0): string => `${(size / 1e6).toFixed(digits)} MB`;

async function measure(hosts: number, folder: string): Promise<string[]> {
  const log = join(folder, "tasks.jsonl");
  const page = `.cache/bench-report-${hosts}.html`;
  await pipeline(
    function* () {
      for (const record of madeUpLog({ tasks: TASKS, hosts, batches: 8, batchMinutes: 150 })) {
        yield `${JSON.stringify(record)}\n`;
      }
    },
    createWriteStream(log, { highWaterMark: 2 ** 20 }),
  );
  const started = performance.now();
  const args = ["--import", PRINT_USAGE, shipped("bin/soam-bridge.js"), "report", log, "--out", page];
  const usage: NodeJS.ResourceUsage = JSON.parse((await promisify(execFile)(process.execPath, args)).stdout);
  return [
    String(hosts),
    megabytes((await stat(log)).size),
    `${((performance.now() - started) / 1000).toFixed(1)} s`,
    `${((usage.userCPUTime + usage.systemCPUTime) / 1e6).toFixed(1)} s`,
    megabytes(usage.maxRSS * 1024),
    megabytes((await stat(page)).size, 2),
    page,
  ];
}

const rows = [["hosts", "log", "elapsed", "CPU", "peak memory", "page", "kept as"]];
for (const hosts of [50, 5000])
  rows.push(await withScratch("soam-bridge-bench-", (folder) => measure(hosts, folder)));
console.log(table(rows));
