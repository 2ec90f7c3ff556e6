// What an install offers that no public source shows: its commands' usage, and optional declarations.
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { hasCode, messageOf } from "../../errors.js";
import { listFiles } from "../../support/files.js";
import { Commands } from "../../symphony/commands.js";
import { type BuildOptions, compiles } from "../../symphony/compiler.js";
import { type CommandOutput, printedBy } from "./transcript.js";

export interface Declarations {
  feature: string;
  /** Whether each statement compiles. Null if not even an attested one does, as with no compiler. */
  compiles: Record<string, boolean | null>;
  /** The functions in the headers whose names suggest the feature, in case every guess is wrong. */
  names: string[];
}

const COMMANDS = [
  "egosh",
  "soamcontrol",
  "soamdeploy",
  "soamlogon",
  "soamreg",
  "soamunreg",
  "soamview",
  "symping",
];
const MAX_NAMES = 30;

const PARAMETERS =
  "SessionCreationAttributes& attributes, TaskSubmissionAttributes& task, SessionPtr& session, " +
  "TaskInputHandlePtr& handle, Message* message";
const ATTESTED = "session->sendTaskInput(task)";

/** Most are guesses, from the names that Java, .NET and REST use. */
const FEATURES = [
  {
    feature: "slot ratio",
    name: /Ratio/,
    statements: [
      "attributes.setServiceToSlotRatio(ServiceToSlotRatio(1, 4))",
      "ServiceToSlotRatio ratio(1, 4); attributes.setServiceToSlotRatio(ratio)",
    ],
  },
  {
    feature: "resource group filter",
    name: /ResourceGroup/,
    statements: ['attributes.setResourceGroupFilter("ComputeHosts")'],
  },
  {
    feature: "task priority",
    name: /Priority/,
    statements: [
      "session->sendTaskInput(message, true)",
      "task.setPriorityTask(true)",
      "task.setTaskPriority(1)",
    ],
  },
  {
    feature: "stopping a task",
    name: /kill|cancel|abort|terminate|stop/i,
    statements: [
      'session->killTask("1")',
      'session->killTasks("1")',
      'session->cancelTask("1")',
      "handle->cancel()",
    ],
  },
];

export async function surveyHelp({ install, settings }: Commands): Promise<CommandOutput[]> {
  const commands = new Commands(install, { ...settings, logon: undefined });
  const help: CommandOutput[] = [];
  for (const name of COMMANDS.filter((each) => commands.find(each))) {
    const finished = await commands.attempt(name, ["-h"]).catch((error: unknown) => {
      if (hasCode(error, "ABORTED")) throw error;
      return { status: null, stdout: "", stderr: messageOf(error) };
    });
    help.push(printedBy(`${name} -h`, finished));
  }
  return help;
}

export async function surveyDeclarations(
  include: string,
  scratch: string,
  build: BuildOptions,
): Promise<Declarations[]> {
  const tryStatement = async (statement: string): Promise<boolean> => {
    const source = join(scratch, "probe.cpp");
    await writeFile(
      source,
      `#include "soam.h"\nusing namespace soam;\nvoid probe(${PARAMETERS}) { ${statement}; }\n`,
    );
    return compiles(source, include, build);
  };
  const canTell = await tryStatement(ATTESTED);
  const functions = await functionsIn(include);
  const found: Declarations[] = [];
  for (const { feature, name, statements } of FEATURES) {
    const results: Declarations["compiles"] = {};
    for (const statement of statements) results[statement] = canTell ? await tryStatement(statement) : null;
    found.push({
      feature,
      compiles: results,
      names: functions.filter((each) => name.test(each)).slice(0, MAX_NAMES),
    });
  }
  return found;
}

async function functionsIn(include: string): Promise<string[]> {
  const names = new Set<string>();
  for (const file of await listFiles(include).catch(() => [])) {
    const text = await readFile(join(include, file), "latin1").catch(() => "");
    const code = text.replace(/\/\*[\s\S]*?\*\/|\/\/.*/g, "");
    for (const name of code.match(/\b[A-Za-z]\w{0,63}(?=\s*\()/g) ?? []) names.add(name);
  }
  return [...names].sort();
}
