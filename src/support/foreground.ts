// Runs the user's own command, which keeps the terminal.
import { type ChildProcess, spawn } from "node:child_process";
import { SoamError } from "../errors.js";
import { readProcessIds, shellStatus } from "./programs.js";

export interface Foreground {
  child: ChildProcess;
  /** As a shell would report it. */
  status: Promise<number>;
}

export function runInForeground([file = "", ...args]: string[], env: NodeJS.ProcessEnv): Foreground {
  const child = spawn(file, args, { env, stdio: "inherit" });
  forwardSignals(child);
  const status = new Promise<number>((resolve, reject) => {
    child.on("exit", (code, signal) => resolve(shellStatus(code, signal)));
    child.on("error", (cause) => {
      const message = `Cannot run ${file}: ${cause.message}. Check the name, and that it is on PATH and executable.`;
      reject(new SoamError("COMMAND_FAILED", message, { cause }));
    });
  });
  return { child, status };
}

/** This process outlasts the command, so that the command can end its work in order. */
function forwardSignals(child: ChildProcess): void {
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.on(signal, () => {
      // Ctrl-C reaches the command by itself, and a second one would tell it to hurry.
      if (signal !== "SIGINT" || !ownsTerminal()) child.kill(signal);
    });
  }
}

function ownsTerminal(): boolean {
  const { group, foregroundGroup } = readProcessIds("self");
  return group === foregroundGroup;
}
