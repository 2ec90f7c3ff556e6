import { access, constants, stat, writeFile } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import type { Command } from "commander";
import { Checklist } from "../../doctor/checklist.js";
import { chooseChecks } from "../../doctor/conformance/checks.js";
import { type CheckResult, testConformance } from "../../doctor/conformance/conformance.js";
import { examine } from "../../doctor/doctor.js";
import { messageOf } from "../../errors.js";
import { withScratch } from "../../support/files.js";
import { count, printable } from "../../support/log.js";
import { isLocalHome } from "../../symphony/install.js";
import { accessFrom, type GridFlags, reachGrid, withGridOptions } from "../options/grid.js";
import { layerEnvironment } from "../options/layers.js";
import { type LiveFlags, liveAddressOption, noLiveOption } from "../options/live.js";
import { consumerOption, hostProgram } from "../options/service.js";
import {
  applicationName,
  buildOptions,
  checked,
  jsonOption,
  ownVersion,
  print,
  printJson,
  seconds,
  serviceOption,
  testTimeoutOption,
} from "../shared.js";

interface Flags extends GridFlags, LiveFlags {
  testTimeout: number;
  json?: boolean;
  service?: string;
  conformance?: boolean;
  consumer?: string;
  python?: string;
  only?: ReturnType<typeof chooseChecks>;
  checkTimeout?: number;
  report?: string;
}

const REPORT_VERSION = 1;

function printLine(status: string, name: string, text: string): void {
  print(
    `${status.padEnd(9)}${printable(name).padEnd(20)} ${printable(text).replaceAll("\n", `\n${" ".repeat(28)}`)}`,
  );
}

async function diagnose(application: string | undefined, flags: Flags): Promise<void> {
  const { settings, credentials, signal, log } = await accessFrom(flags);
  const checklist = new Checklist(({ status, check, host, detail }) => {
    if (!flags.json) printLine(status, host ?? check, detail);
  });
  const build = buildOptions(signal, log);
  const testTimeoutMs = flags.testTimeout * 1000;
  await examine(checklist, {
    application,
    service: flags.service,
    live: flags.live && flags.liveAddress,
    commands: settings,
    credentials,
    build,
    testTimeoutMs,
    signal,
    log,
  });
  const failed = checklist.diagnoses.filter(({ status }) => status === "failed").length;
  process.exitCode = failed > 0 ? 1 : 0;
  if (flags.json) printJson({ ok: failed === 0, checks: checklist.diagnoses });
  else print(failed > 0 ? `${count(failed, "check")} failed.` : "No check failed.");
}

async function runConformance(consumer: string, flags: Flags): Promise<void> {
  const { python = "python3", only: checks = chooseChecks(undefined), checkTimeout = 60 } = flags;
  const file = resolve(flags.report ?? "soam-bridge-conformance.json");
  const unwritable = (error: unknown): never => {
    throw new Error(
      `Cannot write the report ${file}: ${messageOf(error)}. Choose another file with --report.`,
    );
  };
  const earlier = await stat(file).catch(() => undefined);
  if (earlier?.isDirectory()) unwritable("it is a folder");
  await access(earlier ? file : dirname(file), constants.W_OK).catch(unwritable);
  const { commands, credentials, signal, log } = await reachGrid(flags);
  const onResult = ({ status, id, assumption, detail }: CheckResult): void => {
    if (!flags.json) printLine(status, id, status === "holds" ? assumption : `${assumption}\n${detail}`);
    else if (status === "fails") log.info(`${id} fails`);
  };
  const findings = await withScratch("soam-bridge-doctor-", (scratch) =>
    testConformance(commands, {
      consumer,
      python,
      checks,
      survey: !flags.only,
      credentials,
      scratch,
      onResult,
      signal,
      log,
      build: buildOptions(signal, log),
      testTimeoutMs: flags.testTimeout * 1000,
      checkTimeoutMs: checkTimeout * 1000,
    }),
  );
  const total = (status: CheckResult["status"]): number =>
    findings.results.filter((each) => each.status === status).length;
  const { home, version, platform } = commands.install;
  const report = {
    version: REPORT_VERSION,
    ok: total("fails") === 0,
    date: new Date().toISOString(),
    soamBridge: ownVersion(),
    node: process.versions.node,
    grid: { kind: isLocalHome(home) ? "local" : "symphony", version, platform },
    ...findings,
  };
  await writeFile(file, `${JSON.stringify(report, null, 2)}\n`).catch(unwritable);
  process.exitCode = report.ok ? 0 : 1;
  if (flags.json) return printJson(report);
  print(
    `${total("holds")} hold, ${total("fails")} fail and ${total("skipped")} were skipped. The report is ${file}.`,
  );
  if (report.grid.kind === "local") print("This is the local grid, so that says nothing of IBM's software.");
}

export function addDoctor(program: Command): void {
  const liveOptions = [liveAddressOption(), noLiveOption()];
  const command = program
    .command("doctor")
    .description("check the install, the logon, and an application and its hosts; exit 1 on a failure")
    .argument("[app]", "the application's name", applicationName)
    .addOption(serviceOption())
    .addOption(testTimeoutOption());
  for (const option of liveOptions) command.addOption(option);
  withGridOptions(command)
    .addOption(jsonOption())
    .optionsGroup("Conformance:")
    .option(
      "--conformance",
      "instead, test soam-bridge's assumptions about Symphony on a scratch application",
    )
    .addOption(consumerOption("a consumer with no enabled application, for the scratch one"))
    .option(
      "--python <path>",
      "a Python of the hosts' that Symphony has an API for (default: python3)",
      hostProgram,
    )
    .option(
      "--only <ids>",
      "run these checks, with commas, and those that they need",
      checked((ids) => chooseChecks(ids.split(","))),
    )
    .option(
      "--check-timeout <seconds>",
      "how long a check may take once its service runs (default: 60)",
      seconds,
    )
    .option("--report <file>", "where to write the report (default: soam-bridge-conformance.json)")
    .action((application: string | undefined, flags: Flags) => {
      const { conformance, consumer, python, only, checkTimeout, report } = flags;
      if (!conformance) {
        if (consumer || python || only || checkTimeout || report)
          command.error("That option needs --conformance.");
        layerEnvironment(command, liveOptions);
        return diagnose(application, command.opts<Flags>());
      }
      if (application !== undefined)
        command.error("--conformance deploys an application of its own, so leave out APP.");
      if (!consumer)
        return command.error(
          "--conformance needs --consumer: one with no enabled application, where it may deploy its own.",
        );
      return runConformance(consumer, flags);
    });
}
