import { SoamError } from "../../dist/errors.js";
import { findProgram, runProgram } from "../../dist/support/programs.js";

/** What every step of a build is given. */
export interface BuildContext {
  signal: AbortSignal;
  /** Reports progress. */
  say(text: string): void;
}

const TIMEOUT_MS = 900_000;

/** Returns what a program prints. `next` is the advice if it is missing, or fails. */
export async function runTool(
  [name = "", ...args]: string[],
  next: string,
  { signal }: BuildContext,
): Promise<string> {
  const program = findProgram(name);
  if (!program) throw new SoamError("COMMAND_FAILED", `${name} was not found. ${next}`);
  const { status, stdout, stderr } = await runProgram(program, args, { signal, timeoutMs: TIMEOUT_MS });
  if (status === 0) return stdout;
  throw new SoamError("COMMAND_FAILED", `${name} failed. ${next} It said:\n${stderr.trim()}`);
}
