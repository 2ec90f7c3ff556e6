// What can be told of a command before it runs: its Python, and where its modules are.
import { closeSync, openSync, readSync, realpathSync, statSync } from "node:fs";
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
  // An installed command, such as pytest, has none of the user's modules beside it.
  const isUsers = name.endsWith(".py") || (python && basename(dirname(resolve(program))) !== "bin");
  return { python, scriptFolder: isUsers ? folderOf(program) : undefined };
}

/** The script among Python's own arguments. There is none with -c, -m or standard input. */
function scriptIn(args: string[]): string | undefined {
  for (let index = 0; index < args.length; index++) {
    const arg = args[index] as string;
    if (arg === "--") return args[index + 1];
    if (!arg.startsWith("-")) return arg;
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
