// What the user's Python has, and whether its Scaler can be used.
import { resolve } from "node:path";
import { invalid, SoamError } from "../errors.js";
import { findProgram, quoteForShell, runProgram } from "../support/programs.js";

export interface Python {
  /** Absolute. Links are not followed, since a virtualenv's Python is one. */
  executable: string;
  hasCloudpickle: boolean;
  /** Scaler's release, if it is installed. */
  scaler: string | undefined;
}

const ASK_TIMEOUT_MS = 60_000;

/** Keeps the user's own files, such as a scaler.py, from passing for libraries. */
export const WITHOUT_CURRENT_FOLDER = "import sys\nsys.path[:] = filter(None, sys.path)";

// It imports neither library, since Scaler can take a second to load.
const ASK = String.raw`${WITHOUT_CURRENT_FOLDER}
import json, os, re
from importlib.util import find_spec

def scaler():
    for folder in getattr(find_spec("scaler"), "submodule_search_locations", None) or []:
        for name in ("version.txt", "about.py"):
            if all(os.path.exists(os.path.join(folder, each)) for each in (name, "entry_points")):
                with open(os.path.join(folder, name)) as file:
                    return re.search(r"\d+\.\d+[\w.+]*", file.read()).group()

print("\n" + json.dumps([sys.executable, bool(find_spec("cloudpickle")), scaler()]))
`;

export async function askPython(name: string, signal: AbortSignal): Promise<Python> {
  const next = "Name a Python 3 with --python.";
  const program = findProgram(name);
  if (!program) throw invalid(`There is no ${name}${name.includes("/") ? " to run" : " on PATH"}. ${next}`);
  const { status, stdout, stderr } = await runProgram(program, ["-c", ASK], {
    signal,
    timeoutMs: ASK_TIMEOUT_MS,
  });
  // A site's start-up code may print too.
  const answer = status === 0 && /^\[".*\]$/m.exec(stdout)?.[0];
  if (!answer) {
    const said = stderr.trim() && ` It said:\n${stderr.trim().slice(-2000)}`;
    throw new SoamError("COMMAND_FAILED", `${name} does not answer as Python 3 would. ${next}${said}`);
  }
  const [executable, hasCloudpickle, scaler] = JSON.parse(answer) as [string, boolean, string | null];
  return { executable: resolve(executable || program), hasCloudpickle, scaler: scaler ?? undefined };
}

export const pipInstall = ({ executable }: Python, what: string): string =>
  `${quoteForShell(executable)} -m pip install ${what}`;

function isIn(release: string, from: string, before: string): boolean {
  const compare = (other: string): number => release.localeCompare(other, "en", { numeric: true });
  return compare(from) >= 0 && compare(before) < 0;
}

/** In 1.9, objects go through the scheduler. */
export const hasStorageServer = (release: string): boolean => !isIn(release, "1.9", "1.10");

export function checkScaler(python: Python, release: string): void {
  const refuse = (why: string): never => {
    const upgrade = pipInstall(python, "'opengris-scaler>=2.7'");
    throw new SoamError("REFUSED", `Scaler ${release} ${why}. Upgrade it: ${upgrade}`);
  };
  if (isIn(release, "2.4.5", "2.7")) refuse("can send a task the wrong function or argument, with no error");
  if (isIn(release, "0", "1.9") || isIn(release, "1.10", "1.12.7"))
    refuse("speaks a protocol that soam-bridge does not know");
}
