import { dirname, resolve } from "node:path";
import { findProgram, runProgram, USUAL_PATH } from "../support/programs.js";
import { ignore } from "../support/waits.js";

const ASK_TIMEOUT_MS = 10_000;

/**
 * Where this machine has the Python that a bare name means, since the hosts may have no PATH. Undefined for a
 * path, and for a folder that the launcher searches anyway.
 */
export async function folderOfPython(python: string | undefined): Promise<string | undefined> {
  const found = python && !python.includes("/") && findProgram(python);
  if (!found) return undefined;
  // A version manager's shim would choose by the hosts' variables, and not by this shell's.
  const said = await runProgram(found, ["-c", "import sys; print(sys.executable)"], {
    timeoutMs: ASK_TIMEOUT_MS,
  }).catch(ignore);
  const real = said?.stdout.startsWith("/") ? findProgram(python, dirname(said.stdout.trim())) : undefined;
  const folder = resolve(dirname(real ?? found));
  return USUAL_PATH.split(":").includes(folder) ? undefined : folder;
}

/** The version, as X.Y. For a Python that is only on the hosts, it is taken from the name. */
export async function pythonVersionOf(python: string): Promise<string | undefined> {
  const program = findProgram(python);
  const said = program ? (await runProgram(program, ["--version"], { timeoutMs: 30_000 })).stdout : "";
  return /Python (\d+\.\d+)/.exec(said)?.[1] ?? /python(\d+\.\d+)$/.exec(python)?.[1];
}
