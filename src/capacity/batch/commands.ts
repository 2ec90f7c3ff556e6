import { SoamError } from "../../errors.js";
import { printable } from "../../support/log.js";
import { type Finished, findProgram, runProgram } from "../../support/programs.js";
import { checkWait } from "../../support/waits.js";

/** Slurm and Torque take default filters from these, which would hide jobs or spare them. */
const FILTERS = /^(SQUEUE_|SINFO_|SCANCEL_|SACCT_|SCONTROL_|PBS_QSTAT_)/;
/** A job inherits the environment, so the password goes. The others would outrank the script's directives, or hide them. */
const NOT_FOR_JOBS = /^(SOAM_PASSWORD|SBATCH_.*|SLURM_HINT|PBS_DPREFIX)$/;
/** SLURM_CLUSTERS may choose one cluster. With several, a job's id or a node's name would not say which is meant. */
const SEVERAL_CLUSTERS = /,|^all$/i;
const MAX_LINE_LENGTH = 65_536;
/** These make the commands print times in UTC, and lists of array tasks in full. */
const READABLE = { TZ: "UTC", LC_ALL: "C", SLURM_TIME_FORMAT: "%s", SLURM_BITSTR_LEN: "0" };
/** kubectl takes default options from ~/.kube/kuberc. With one of them, `delete` asks first, and so deletes nothing. */
const NO_PREFERENCES = { KUBERC: "off" };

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
    return this.#run(program, args, queryEnvironment());
  }

  /** Like `attempt`, for a listing that other users' jobs can make huge. Only the lines that pass `isWanted` are kept. */
  async sift(program: string, args: string[], isWanted: (line: string) => boolean): Promise<Finished> {
    let rest = "";
    const filter = (text: string): string => {
      const lines = (rest + text).split("\n");
      rest = (lines.pop() ?? "").slice(0, MAX_LINE_LENGTH);
      // Joined, so that no slice keeps the whole of `text` in memory.
      return [...lines.filter(isWanted), ""].join("\n");
    };
    const finished = await this.#run(program, args, queryEnvironment(), filter);
    return { ...finished, stdout: finished.stdout + rest };
  }

  /** Returns a command's output. A failure throws, unless what the command printed matches `harmless`. */
  async output(program: string, args: string[], harmless?: RegExp): Promise<string> {
    return outputOf(program, await this.attempt(program, args), harmless);
  }

  #run(
    program: string,
    args: string[],
    env: NodeJS.ProcessEnv,
    filter?: (text: string) => string,
  ): Promise<Finished> {
    this.check(program);
    return runProgram(program, args, { signal: this.#signal, timeoutMs: this.#timeoutMs, env, filter });
  }
}

export function outputOf(program: string, finished: Finished, harmless?: RegExp): string {
  // Some report an error, print nothing and yet exit with 0.
  const isSilentFailure = finished.stdout.trim() === "" && /error|cannot|unable/i.test(finished.stderr);
  if (finished.status === 0 && !isSilentFailure) return finished.stdout;
  if (harmless?.test(finished.stderr + finished.stdout)) return "";
  throw new SoamError("COMMAND_FAILED", describeFailure(program, finished));
}

function queryEnvironment(): NodeJS.ProcessEnv {
  return { ...environmentWithout(FILTERS), ...READABLE, ...NO_PREFERENCES };
}

function environmentWithout(names: RegExp): NodeJS.ProcessEnv {
  const kept = Object.entries(process.env).filter(
    ([name, value = ""]) => !names.test(name) && !(name === "SLURM_CLUSTERS" && SEVERAL_CLUSTERS.test(value)),
  );
  return Object.fromEntries(kept);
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

/** Thrown when a command's output, or a part of it, is in no form that we know. */
export class UnreadableOutput extends SoamError {
  readonly excerpt: string;

  constructor(message: string, excerpt: string) {
    super("COMMAND_FAILED", message);
    this.excerpt = excerpt;
  }
}

export function unreadable(program: string, text: string): SoamError {
  const message = `Cannot read what ${program} printed: "${excerpt(text)}". Check that "system" names the batch system on PATH.`;
  return new UnreadableOutput(message, excerpt(text));
}

/** Keeps a host's name or a job's id from passing for an option, a list or a pattern. */
export function operand(text: string): string {
  if (/^\w[\w.-]*$/.test(text)) return text;
  throw new SoamError("INVALID_ARGUMENT", `${JSON.stringify(text)} is not the name of one host or one job.`);
}
