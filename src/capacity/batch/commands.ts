import { SoamError } from "../../errors.js";
import { printable } from "../../support/log.js";
import { type Finished, findProgram, runProgram } from "../../support/programs.js";
import { checkWait } from "../../support/waits.js";

/** Slurm takes default filters from these, which would hide jobs or spare them. */
const FILTERS = /^(SQUEUE_|SINFO_|SCANCEL_|SACCT_|SCONTROL_)/;
/** A job inherits the environment, and these would also change what is submitted. */
const NOT_FOR_JOBS = /^(SOAM_PASSWORD|SBATCH_(WAIT|ARRAY_INX|CLUSTERS))$/;
/** These make the commands print times in UTC, and lists of array tasks in full. */
const READABLE = { TZ: "UTC", LC_ALL: "C", SLURM_TIME_FORMAT: "%s", SLURM_BITSTR_LEN: "0" };

/** Runs a batch system's commands with a time limit, and tells their failures apart. */
export class BatchCommands {
  readonly #timeoutMs: number;
  readonly #signal: AbortSignal;

  constructor(timeoutSeconds: number, signal: AbortSignal) {
    this.#timeoutMs = timeoutSeconds * 1000;
    this.#signal = signal;
  }

  /** Throws if the program could not be started, so that a caller knows that nothing was submitted. */
  check(program: string): void {
    checkWait(program, { signal: this.#signal });
    if (findProgram(program)) return;
    const message = `There is no ${program} on PATH. Run this on a submit host, with the batch system's environment.`;
    throw new SoamError("COMMAND_FAILED", message);
  }

  submit(program: string, args: string[]): Promise<Finished> {
    return this.#run(program, args, environmentWithout(NOT_FOR_JOBS));
  }

  attempt(program: string, args: string[]): Promise<Finished> {
    return this.#run(program, args, { ...environmentWithout(FILTERS), ...READABLE });
  }

  /** Returns a command's output. A failure throws, unless what the command printed matches `harmless`. */
  async output(program: string, args: string[], harmless?: RegExp): Promise<string> {
    const finished = await this.attempt(program, args);
    // Some report an error, print nothing and yet exit with 0.
    const isSilentFailure = finished.stdout.trim() === "" && /error|cannot|unable/i.test(finished.stderr);
    if (finished.status === 0 && !isSilentFailure) return finished.stdout;
    if (harmless?.test(finished.stderr + finished.stdout)) return "";
    throw new SoamError("COMMAND_FAILED", describeFailure(program, finished));
  }

  #run(program: string, args: string[], env: NodeJS.ProcessEnv): Promise<Finished> {
    this.check(program);
    return runProgram(program, args, { signal: this.#signal, timeoutMs: this.#timeoutMs, env });
  }
}

function environmentWithout(names: RegExp): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !names.test(name)));
}

export function excerpt(text: string): string {
  return printable(
    text
      .trim()
      .replace(/\s*\n\s*/g, "; ")
      .slice(0, 500),
  );
}

export function describeFailure(program: string, { status, stdout, stderr }: Finished): string {
  const ending = status === null ? "was killed" : `exited with status ${status}`;
  return `${program} ${ending}: ${excerpt(stderr.trim() || stdout) || "it printed nothing"}`;
}

export function unreadable(program: string, text: string): SoamError {
  const message = `Cannot read what ${program} printed: "${excerpt(text)}". Check that "system" names the batch system on PATH.`;
  return new SoamError("COMMAND_FAILED", message);
}

/** Keeps a host's name or a job's id from passing for an option, a list or a pattern. */
export function operand(text: string): string {
  if (/^\w[\w.-]*$/.test(text)) return text;
  throw new SoamError("INVALID_ARGUMENT", `${JSON.stringify(text)} is not the name of one host or one job.`);
}
