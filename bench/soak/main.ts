// Runs tasks through Scaler and the bridge under random faults, and judges the outcome. scripts/soak runs it.
import { randomInt } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Command, InvalidArgumentError } from "commander";
import { messageOf } from "../../dist/errors.js";
import { ignore } from "../../dist/support/waits.js";
import { Ledger } from "./ledger.js";
import { FEWEST_TASKS, makePlan } from "./plan.js";
import { run } from "./run.js";
import { Testbed } from "./testbed.js";
import { type Findings, judge } from "./verdict.js";

const MOST_TASKS = 1_000_000;
const MOST_MINUTES = 24 * 60;

function between(least: number, most: number, kind: "whole number" | "number"): (text: string) => number {
  return (text) => {
    const value = Number(text);
    if (/^[\d.]+$/.test(text) && value >= least && value <= most && (kind === "number" || value % 1 === 0))
      return value;
    throw new InvalidArgumentError(`Give a ${kind} from ${least} to ${most}.`);
  };
}

const options = new Command("scripts/soak")
  .description("Run tasks through Scaler and the bridge under random faults, and check every answer.")
  .option("--seed <n>", "repeat this plan (default: a new one)", between(0, 2 ** 32, "whole number"))
  .option("--tasks <n>", "how many", between(FEWEST_TASKS, MOST_TASKS, "whole number"), 100_000)
  .option("--minutes <n>", "fail if it takes longer", between(0.01, MOST_MINUTES, "number"), 30)
  .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : 2))
  .parse()
  .opts<{ seed?: number; tasks: number; minutes: number }>();
const { seed = randomInt(2 ** 32), tasks, minutes } = options;

const over = new AbortController();
for (const name of ["SIGINT", "SIGTERM", "SIGHUP"])
  process.on(name, () => over.abort(new Error(`Stopped by ${name}.`)));
// Not even a mistake in this program, or a closed terminal, may skip the clean-up.
process.on("uncaughtException", (error) => over.abort(error));
for (const stream of [process.stdout, process.stderr]) stream.on("error", ignore);
setTimeout(
  () => over.abort(new Error(`Ran out of time: --minutes is ${minutes}.`)),
  minutes * 60_000,
).unref();

const folder = mkdtempSync(join(tmpdir(), "soam-soak-"));
console.error(`== Seed ${seed}, ${tasks} tasks, logs in ${folder}`);
const plan = makePlan(seed, tasks);
const findings: Findings = { plan, ledger: new Ledger(plan.tasks), struck: [], samples: [], mishaps: [] };
const testbed = new Testbed(folder, over);
const started = performance.now();
await run(testbed, findings).catch(testbed.fail);
if (over.signal.aborted) findings.mishaps.push(messageOf(over.signal.reason));
over.abort();
await testbed.end();

const { report, failures } = judge(findings);
console.log(
  `Seed ${seed}, ${tasks} tasks, ${Math.round((performance.now() - started) / 1000)} s\n\n${report}`,
);
if (failures.length === 0) rmSync(folder, { recursive: true, force: true });
else {
  writeFileSync(join(folder, "samples.json"), JSON.stringify(findings.samples));
  writeFileSync(join(folder, "breaches.json"), JSON.stringify(findings.ledger.breaches(), null, 2));
  console.log(
    `The logs are kept in ${folder}. For the same plan: scripts/soak --seed ${seed} --tasks ${tasks}`,
  );
  process.exitCode = 1;
}
