// What can be told of a command before it runs: its Python, and where its modules are.
import { closeSync, existsSync, openSync, readSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, resolve } from "node:path";
import { invalid } from "../errors.js";
import { findProgram } from "../support/programs.js";

export interface PythonCommand {
  /** Undefined if the command is not plainly Python. */
  python: string | undefined;
  /** The folder that Python puts first on its path for a script. Undefined if there is no script. */
  scriptFolder: string | undefined;
}

const isPython = (file: string): boolean => /^(python|pypy)[\d.]*[a-z]?$/.test(basename(file));

/** These modules run a script as Python would. */
const SCRIPT_RUNNERS = /^(cProfile|profile|pdb|trace|coverage|debugpy|memray|pyinstrument|scalene)$/;

/** A shell, a prompt or a notebook holds many runs, with edits between them. */
export function isInteractive([name = "", ...args]: string[]): boolean {
  const isPrompt = isPython(name) || /^(ipython3?|(ba|da|fi|k|z|t?c)?sh)$/.test(basename(name));
  if (isPrompt && args.every((arg) => /^-[ilq]+$/.test(arg))) return true;
  const words = isPython(name) && args[0] === "-m" ? args.slice(1) : [basename(name), ...args];
  return /^(jupyter[ -]?(lab|notebook|console)|notebook|ipykernel(_launcher)?)( |$)/.test(words.join(" "));
}

/** Throws if there is no such program, so that nothing is started for it. */
export function examineCommand([name = "", ...args]: string[]): PythonCommand {
  const program = findProgram(name);
  if (!program) {
    const hint = name.endsWith(".py")
      ? `Write: -- python ${name}`
      : "Check the name, and that it is on PATH.";
    throw invalid(`Cannot run ${name}: there is no such program, or it is not executable. ${hint}`);
  }
  if (isPython(name)) return { python: name, scriptFolder: folderOf(scriptIn(args)) };
  const python = firstLineOf(program)
    .match(/^#!(.*)/)?.[1]
    ?.split(/\s+/)
    .find(isPython);
  const isUsers = name.endsWith(".py") || (python && !isInstalled(resolve(program)));
  return { python, scriptFolder: isUsers ? folderOf(program) : undefined };
}

/** For a Python that is running, and was started in one of these folders. The first is its current one. */
export function moduleFolderOf([name = "", ...args]: string[], starts: string[]): string | undefined {
  if (!isPython(name)) return undefined;
  const script = scriptIn(args);
  // A child of multiprocessing has its parent's modules.
  if (script === undefined) return args.includes("--multiprocessing-fork") ? undefined : starts[0];
  const file = starts.map((start) => resolve(start, script)).find((each) => existsSync(each));
  return file && isInstalled(file) ? starts[0] : folderOf(file);
}

/** An installed command, such as pytest, has none of the user's modules beside it. */
const isInstalled = (file: string): boolean => !file.endsWith(".py") && basename(dirname(file)) === "bin";

/** The script among Python's own arguments. There is none with -c, standard input or most uses of -m. */
function scriptIn(args: string[]): string | undefined {
  for (let index = 0; index < args.length; index++) {
    const arg = args[index] as string;
    if (arg === "--") return args[index + 1];
    if (!arg.startsWith("-")) return arg;
    if (arg === "-m" && SCRIPT_RUNNERS.test(args[index + 1] ?? "") && args.lastIndexOf("-m") === index)
      return args.slice(index).find((each) => each.endsWith(".py") && existsSync(each));
    if (arg === "-" || /^-[^-WX]*[cm]/.test(arg)) return undefined;
    if (/^-[^-WX]*[WX]$|^--check-hash-based-pycs$/.test(arg)) index++;
  }
  return undefined;
}

function folderOf(script: string | undefined): string | undefined {
  if (script === undefined) return undefined;
  const found = statSync(script, { throwIfNoEntry: false });
  if (!found) throw invalid(`There is no script ${resolve(script)}. Check its name.`);
  // A pipe, as from <(…), is in no folder.
  if (found.isDirectory()) return resolve(script);
  return found.isFile() ? dirname(realpathSync(script)) : undefined;
}

function firstLineOf(file: string): string {
  const start = Buffer.alloc(256);
  try {
    const descriptor = openSync(file, "r");
    readSync(descriptor, start);
    closeSync(descriptor);
  } catch {
    // A program may be executable and not readable.
  }
  return start.toString();
}
