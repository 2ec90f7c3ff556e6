// `doctor --conformance`: deploys a scratch application, tests each assumption on it, and removes it.
import { randomBytes } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { homedir, hostname } from "node:os";
import { dirname, join, resolve } from "node:path";
import type { TestOptions } from "../../deploy/test-task.js";
import { hasCode, messageOf } from "../../errors.js";
import { readProfile } from "../../profile/read.js";
import { removeStartLogs } from "../../protocol/start-logs.js";
import { ignore } from "../../support/waits.js";
import { type CommandLine, Commands } from "../../symphony/commands.js";
import type { BuildOptions } from "../../symphony/compiler.js";
import { requireUsableConsumer } from "../../symphony/consumers.js";
import { parseResourceList, vemInventory } from "../../symphony/inventory.js";
import { addPackageCommand, removePackageCommand } from "../../symphony/packages.js";
import { requireSdkFiles, shimFor } from "../../symphony/shim.js";
import type { Check } from "./check.js";
import { CheckProcess, type CheckReply, type Verdict } from "./check-process.js";
import { STEPS } from "./checks.js";
import { redactor } from "./redact.js";
import { buildScratchApplication } from "./scratch-application.js";
import { type Declarations, surveyDeclarations, surveyHelp } from "./survey.js";
import { type CommandOutput, printedBy, redactPrinted, Transcript } from "./transcript.js";

export interface CheckResult extends Verdict {
  id: string;
  assumption: string;
}

export interface ConformanceFindings {
  results: CheckResult[];
  /** What the commands that the checks ran printed. */
  commands: CommandOutput[];
  help: CommandOutput[];
  declarations: Declarations[];
}

export interface ConformanceOptions extends TestOptions {
  consumer: string;
  python: string;
  checks: Check[];
  /** Whether to look for `help` and `declarations`. */
  survey: boolean;
  checkTimeoutMs: number;
  build: BuildOptions;
  scratch: string;
  /** Gets each result as it comes, with the site's names still in it. */
  onResult(result: CheckResult): void;
}

/** The findings are free of credentials and of the site's names. */
export async function testConformance(
  site: Commands,
  options: ConformanceOptions,
): Promise<ConformanceFindings> {
  const { consumer, python, credentials, scratch, signal, log } = options;
  const { install } = site;
  const application = `SoamBridgeCheck${randomBytes(4).toString("hex")}`;
  // A grid that is down, or a missing logon, would otherwise show as many wrong assumptions.
  const view = await site.attempt("soamview", ["app"]);
  if (view.status !== 0 && !/No applications found/.test(view.stdout + view.stderr))
    throw site.failure("soamview", ["app"], view);
  await requireUsableConsumer(site, consumer, application);
  const redact = await siteRedactor(site, options);
  // Output is recorded only from here on, since the commands above may print the profiles of the site's own applications.
  const transcript = new Transcript();
  const commands = new Commands(install, {
    ...site.settings,
    onFinished: (command, finished) => transcript.add(printedBy(command, finished)),
  });
  const password = passwordOf(options);

  const results: CheckResult[] = [];
  const record = (id: string, assumption: string, verdict: Verdict): void => {
    results.push({ id, assumption, ...verdict, detail: redact(verdict.detail) });
    options.onResult({
      id,
      assumption,
      ...verdict,
      detail: password ? verdict.detail.replaceAll(password, "PASSWORD") : verdict.detail,
    });
  };
  const step = async <T>(id: keyof typeof STEPS, work: () => Promise<T> | T): Promise<T | undefined> => {
    try {
      const value = await work();
      record(id, STEPS[id], { status: "holds", detail: "" });
      return value;
    } catch (error) {
      if (hasCode(error, "ABORTED")) throw error;
      record(id, STEPS[id], { status: "fails", detail: messageOf(error) });
      return undefined;
    }
  };

  await step("sdk-files", () => requireSdkFiles(install));
  const shim = await step("sdk-compiles", () => shimFor(install, options.build));
  const {
    name: packageName,
    archive,
    xml,
  } = await buildScratchApplication({ application, consumer, python }, install, shim, scratch, signal);
  const profileFile = join(scratch, `${application}.xml`);
  await writeFile(profileFile, xml);
  const checkProcess = new CheckProcess({
    install,
    credentials,
    application,
    consumer,
    python,
    packageName,
    profileFile,
    xml,
    commands: { timeoutMs: commands.settings.timeoutMs, logon: commands.settings.logon },
    startTimeoutMs: options.testTimeoutMs,
  });
  // A removal is listed before its step runs, since a step that is interrupted may still have worked.
  const removals: { line: CommandLine; needed: boolean }[] = [];
  const create = async (line: CommandLine, removal: CommandLine): Promise<void> => {
    const entry = { line: removal, needed: false };
    removals.unshift(entry);
    await commands.runLine(line);
    entry.needed = true;
  };
  try {
    log.info(`Deploying ${application} in ${consumer}`);
    await step("profile", async () => {
      await create(
        addPackageCommand(packageName, archive, consumer),
        removePackageCommand(packageName, consumer),
      );
      await create(["soamreg", profileFile], ["soamunreg", application, "-f"]);
    });
    const whySkipped = new Map<string, string>();
    for (const { id, assumption, needs, startsService } of options.checks) {
      const unmet = needs.find((need) => results.find((each) => each.id === need)?.status !== "holds");
      const timeoutMs = startsService ? options.testTimeoutMs : options.checkTimeoutMs;
      const { printed = [], ...verdict }: CheckReply = unmet
        ? { status: "skipped", detail: `It needs ${unmet}. ${whySkipped.get(unmet) ?? ""}`.trim() }
        : await checkProcess.run(id, { signal, timeoutMs });
      if (!unmet && verdict.status === "skipped") whySkipped.set(id, verdict.detail);
      for (const each of printed) transcript.add(each);
      record(id, assumption, verdict);
    }
  } finally {
    await checkProcess.stop();
    await step("removal", () => remove(commands.uninterruptible(), removals));
    await removeStartLogs(install, readProfile(xml));
  }
  const redacted = (all: CommandOutput[]): CommandOutput[] =>
    all.map((each) => redactPrinted(each, application, redact));
  const include = join(install.sdk, "include");
  return {
    results,
    commands: redacted(transcript.entries),
    help: options.survey ? redacted(await surveyHelp(site)) : [],
    declarations: options.survey ? await surveyDeclarations(include, scratch, options.build) : [],
  };
}

async function remove(commands: Commands, removals: { line: CommandLine; needed: boolean }[]): Promise<void> {
  const problems: string[] = [];
  for (const { line, needed } of removals)
    await commands.runLine(line).catch((error) => needed && problems.push(messageOf(error)));
  if (problems.length > 0)
    throw new Error(`${problems.join("\n")}\nRun that again by hand, to remove what is left.`);
}

function passwordOf({ credentials }: TestOptions): string | undefined {
  return credentials.password ?? process.env.SOAM_PASSWORD;
}

async function siteRedactor(
  commands: Commands,
  options: ConformanceOptions,
): Promise<(text: string) => string> {
  const { home } = commands.install;
  const listed = await commands.attempt("egosh", ["resource", "list", "-ll"]).catch(ignore);
  const hosts = [
    ...parseResourceList(listed?.stdout ?? ""),
    ...((await vemInventory(home).catch(ignore))?.hosts ?? []),
  ];
  return redactor({
    PASSWORD: [passwordOf(options), process.env.SOAM_PASSWORD],
    USER: [process.env.SOAM_USER, process.env.USER, process.env.LOGNAME],
    HOST: [...hosts.map(({ name }) => name), hostname()],
    CONSUMER: [options.consumer],
    FOLDER: [home, homedir(), options.scratch, dirname(process.execPath), dirname(resolve(options.python))],
  });
}
