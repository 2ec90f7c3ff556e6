import { SoamError } from "../errors.js";
import { type Finished, findProgram, quoteForShell, runProgram } from "../support/programs.js";
import type { Install } from "./install.js";

// Symphony's commands can hang when a daemon is stuck.
const DEFAULT_TIMEOUT_MS = 60_000;

/** Runs Symphony's commands under the user's existing logon. */
export class Commands {
  readonly install: Install;
  readonly #signal: AbortSignal | undefined;

  constructor(install: Install, signal?: AbortSignal) {
    this.install = install;
    this.#signal = signal;
  }

  /** Leaves the exit status for the caller to judge. */
  async attempt(name: string, args: string[], timeoutMs = DEFAULT_TIMEOUT_MS): Promise<Finished> {
    const file = findProgram(name, this.install.bin) ?? findProgram(name);
    if (!file) {
      const message = `${name} is not on PATH or in ${this.install.bin}. Source Symphony's profile.platform.`;
      throw new SoamError("COMMAND_FAILED", message);
    }
    return runProgram(file, args, { signal: this.#signal, timeoutMs });
  }

  /** Returns the standard output of a command that must succeed. */
  async run(name: string, args: string[], timeoutMs?: number): Promise<string> {
    const finished = await this.attempt(name, args, timeoutMs);
    if (finished.status !== 0) throw commandFailure(name, args, finished);
    return finished.stdout;
  }
}

export function commandFailure(
  name: string,
  args: string[],
  { status, stdout, stderr }: Finished,
): SoamError {
  const said = `${stderr}\n${stdout}`.trim().slice(0, 2000) || "(nothing)";
  const unreachable = /Cannot connect to|Unable to (contact|get an entry point)/.test(said);
  const next = unreachable ? "\nStart the grid, or check that this host can reach it." : "";
  const command = [name, ...args].map(quoteForShell).join(" ");
  return new SoamError(
    unreachable ? "CONNECT_FAILED" : "COMMAND_FAILED",
    `${command} failed with status ${status}: ${said}${next}`,
  );
}
