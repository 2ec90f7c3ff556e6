// The options that say how the runner shares a compute host. They go in the profile, and never in the archive.
import { type Command, InvalidArgumentError } from "commander";
import { runnerVariable } from "../../deploy/templates.js";
import type { Setting } from "../../profile/settings.js";
import type { HostVariable } from "../../protocol/host-variables.js";
import { encodePreloads, parsePreloads } from "../../protocol/preloads.js";
import { checked, seconds, wholeNumber } from "../shared.js";

export interface HostFlags {
  preload?: string[];
  taskTimeout?: number;
  taskMemory?: number;
  tasksPerInterpreter?: number;
  answerFailures?: boolean;
}

const VARIABLES: HostVariable[] = [
  "PRELOAD",
  "TASK_TIMEOUT",
  "TASK_MEMORY",
  "TASKS_PER_INTERPRETER",
  "ANSWER_FAILURES",
];
const MIB_PER_UNIT: Record<string, number> = { m: 1, g: 1024, t: 1024 ** 2 };
const LEAST_MIB = 32;

const parseList = checked(parsePreloads);

export const preloads = (text: string, earlier: string[] = []): string[] => [...earlier, ...parseList(text)];

export function mebibytes(text: string): number {
  const [, figure, unit = "m"] = /^(\d{1,7}(?:\.\d+)?) ?(?:([mgt])(?:i?b)?)?$/.exec(text.toLowerCase()) ?? [];
  const size = Math.round(Number(figure) * (MIB_PER_UNIT[unit] as number));
  if (size >= LEAST_MIB) return size;
  throw new InvalidArgumentError(`Give a size of ${LEAST_MIB}M or more, such as 512M or 4G.`);
}

export function withHostOptions(command: Command): Command {
  return command
    .option(
      "--preload <list>",
      "import these modules, or call module:function(args), once, before an instance takes a task; may be repeated",
      preloads,
    )
    .option("--task-timeout <seconds>", "kill and fail a task that runs for longer", seconds)
    .option(
      "--task-memory <size>",
      "fail a Python task whose interpreter would use more, such as 4G",
      mebibytes,
    )
    .option("--tasks-per-interpreter <tasks>", "start a new Python after this many", wholeNumber(1, 1e9))
    .option(
      "--answer-failures",
      "have an instance whose set-up fails say why to each task, for hosts that share no folder",
    );
}

export function hostSettingsFrom(flags: HostFlags): Setting[] {
  const { preload = [], taskTimeout, taskMemory, tasksPerInterpreter, answerFailures } = flags;
  return [encodePreloads(preload), taskTimeout, taskMemory, tasksPerInterpreter, answerFailures && 1].flatMap(
    (value, index) => {
      const name = VARIABLES[index] as HostVariable;
      return value ? runnerVariable(name, String(value), `--${name.toLowerCase().replaceAll("_", "-")}`) : [];
    },
  );
}
