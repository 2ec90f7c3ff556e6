// What `deploy`, `rollback` and `undeploy` have in common.
import type { Command } from "commander";
import type { ChangeOptions, Deployment, DryRun } from "../deploy/change.js";
import { describeVersions } from "../protocol/envelope.js";
import { printable } from "../support/log.js";
import { type GridAccess, type GridFlags, withGridOptions } from "./options/grid.js";
import { jsonOption, print } from "./shared.js";

export interface ChangeFlags extends GridFlags {
  force?: boolean;
  dryRun?: boolean;
  testTimeout: number;
  json?: boolean;
}

export function withChangeOptions(command: Command): Command {
  return withGridOptions(
    command
      .option("--dry-run", "print the commands and the change to the profile, and change nothing")
      .option(
        "--force",
        "go ahead even if that ends open sessions, or drops what soam-bridge did not register",
      ),
  ).addOption(jsonOption());
}

export function changeOptions(
  { force = false, dryRun = false, testTimeout }: ChangeFlags,
  { credentials, signal, log }: GridAccess,
  scratch: string,
): ChangeOptions {
  return { force, dryRun, testTimeoutMs: testTimeout * 1000, credentials, signal, log, scratch };
}

export function printPlan({ commands, difference, refusal }: DryRun): void {
  const lines = [
    ...(commands.length > 0 ? ["It would run:", ...commands.map((line) => `  ${line}`)] : []),
    ...(difference.length > 0
      ? ["The registered profile would change:", ...difference.map((line) => `  ${line}`)]
      : []),
    ...(refusal ? [`As things stand it would be refused: ${refusal}`] : []),
    "Nothing was changed.",
  ];
  print(lines.map(printable).join("\n"));
}

/** `how` completes "APP ... as PACKAGE". */
export function printDeployment(deployed: Deployment, how: string): void {
  const { application, consumer, changed, test, plan, kept = [] } = deployed;
  const where = `${deployed.package ? ` as ${deployed.package}` : ""} in ${consumer}`;
  if (kept.length > 0)
    print(
      [
        "Kept from the registered profile (--reset starts from the defaults):",
        ...kept.map((each) => `  ${printable(each)}`),
      ].join("\n"),
    );
  if (!changed) print(`${application} was already deployed${where}.${plan ? "" : " Nothing was changed."}`);
  if (plan) {
    printPlan(plan);
    return;
  }
  if (changed) print(`${application} ${how}${where}.`);
  if (test) print(printable(`The test task passed on ${test.host}, with ${describeVersions(test)}.`));
  else if (changed) print("No test task was run. If its tasks stay pending, read an instance's log.");
}
