import { hasCode, SoamError, TimeoutError } from "../errors.js";
import { type Finished, findProgram, quoteForShell, runProgram } from "../support/programs.js";
import type { PasswordLockout } from "./credentials.js";
import type { Install } from "./install.js";

export interface CommandSettings {
  signal?: AbortSignal | undefined;
  /** The limit for each command, since one can hang when a daemon is stuck. */
  timeoutMs?: number | undefined;
  /** Given only if the user accepts that it shows in the process list. An existing logon is still preferred. */
  logon?: { user: string; password: string } | undefined;
  /** For a caller that runs commands without end. Once the password is rejected, they run without it. */
  lockout?: PasswordLockout;
  /** The name of the timeout's setting, for error messages. The default is --command-timeout. */
  timeoutName?: string;
  /** Called for each command that has ended, as it would be typed but for its logon. */
  onFinished?: (command: string, finished: Finished) => void;
}

export interface CommandResult extends Finished {
  /** Whether the command was given `-u` and `-x`. */
  usedPassword?: boolean;
}

export type CommandLine = [name: string, ...args: string[]];

export const DEFAULT_COMMAND_SECONDS = 60;
export const LOGON_ADVICE =
  "Log on with soamlogon, or set SOAM_USER and SOAM_PASSWORD and pass --password-on-command-line.";

const PASSWORD_ADVICE = "Check SOAM_USER and the password.";

/** A package's transfer gets this many times as long. */
const TRANSFER_FACTOR = 10;
const UNREACHABLE = /Cannot connect to|Unable to (contact|get an entry point)/;
const NOT_LOGGED_ON = /\blog(?:ged)? ?(?:on|in)\b|authenticat|password|user ?(?:name|account)/i;
const HIDDEN = "********";

/** Runs Symphony's commands, with no shell. */
export class Commands {
  readonly install: Install;
  readonly settings: CommandSettings & { timeoutMs: number };
  #needsPassword: Promise<boolean> | undefined;

  constructor(install: Install, settings: CommandSettings = {}) {
    this.install = install;
    this.settings = { ...settings, timeoutMs: settings.timeoutMs ?? DEFAULT_COMMAND_SECONDS * 1000 };
  }

  /** For cleaning up, which must also happen after an interrupt. */
  uninterruptible(): Commands {
    return this.until(undefined);
  }

  /** A copy that `signal` aborts, in place of the original's signal. */
  until(signal: AbortSignal | undefined): Commands {
    return new Commands(this.install, { ...this.settings, signal });
  }

  find(name: string): string | undefined {
    return findProgram(name, this.install.bin) ?? findProgram(name);
  }

  /** Whether commands get `-u` and `-x`. */
  needsPassword(): Promise<boolean> {
    if (!this.settings.logon) return Promise.resolve(false);
    this.#needsPassword ??= this.#start("soamview", ["app"], []).then((view) => {
      const said = view.stdout + view.stderr;
      return view.status !== 0 && !/No applications found/.test(said) && !UNREACHABLE.test(said);
    });
    return this.#needsPassword;
  }

  /** Leaves the exit status for the caller to judge. */
  async attempt(name: string, args: string[]): Promise<CommandResult> {
    const logonOptions = await this.#logonOptions(name);
    const finished = await this.#start(name, args, logonOptions);
    const result = { ...finished, usedPassword: logonOptions.length > 0 };
    const { logon, lockout, onFinished } = this.settings;
    onFinished?.(typed(name, args), finished);
    if (logon && result.status !== 0) lockout?.noteFailure(logon, this.failure(name, args, result));
    return result;
  }

  /** Returns the standard output of a command that must succeed. */
  async run(name: string, args: string[]): Promise<string> {
    const finished = await this.attempt(name, args);
    if (finished.status !== 0) throw this.failure(name, args, finished);
    return finished.stdout;
  }

  runLine([name, ...args]: CommandLine): Promise<string> {
    return this.run(name, args);
  }

  /** The command as it would be typed, with the password hidden. */
  async show([name, ...args]: CommandLine): Promise<string> {
    const logon = await this.#logonOptions(name);
    return typed(name, [...args, ...logon.slice(0, -1)]) + (logon.length > 0 ? ` ${HIDDEN}` : "");
  }

  failure(name: string, args: string[], { status, stdout, stderr, usedPassword }: CommandResult): SoamError {
    const said = this.#hide(`${stderr}\n${stdout}`.trim()).slice(0, 2000) || "(nothing)";
    const how =
      status === 0
        ? "printed what soam-bridge cannot read"
        : `failed with status ${status ?? "none, by a signal"}`;
    const failed = `${typed(name, args)} ${how}: ${said}`;
    if (UNREACHABLE.test(said))
      return new SoamError(
        "CONNECT_FAILED",
        `${failed}\nStart the grid, or check that this host can reach it.`,
      );
    if (status === 0 || !NOT_LOGGED_ON.test(said)) return new SoamError("COMMAND_FAILED", failed);
    const advice = this.settings.logon ? PASSWORD_ADVICE : LOGON_ADVICE;
    const error = new SoamError("COMMAND_FAILED", `${failed}\n${advice}`);
    error.reason = usedPassword ? "PASSWORD_REJECTED" : "NOT_LOGGED_ON";
    return error;
  }

  async #logonOptions(name: string): Promise<string[]> {
    const { logon, lockout } = this.settings;
    if (logon && lockout && !lockout.allows(logon)) return [];
    // egosh has no such options.
    return logon && name !== "egosh" && (await this.needsPassword())
      ? ["-u", logon.user, "-x", logon.password]
      : [];
  }

  async #start(name: string, args: string[], logon: string[]): Promise<Finished> {
    const file = this.find(name);
    if (!file) {
      const message = `${name} is not on PATH or in ${this.install.bin}. Source Symphony's profile.platform.`;
      throw new SoamError("COMMAND_FAILED", message);
    }
    const { signal } = this.settings;
    const timeoutMs =
      this.settings.timeoutMs * (name === "soamdeploy" && args[0] === "add" ? TRANSFER_FACTOR : 1);
    const output = { stdout: "", stderr: "" };
    try {
      return await runProgram(file, [...args, ...logon], { signal, timeoutMs }, output);
    } catch (cause) {
      if (!hasCode(cause, "TIMEOUT")) throw cause;
      const said = this.#hide(`${output.stderr}\n${output.stdout}`.trim()).slice(-2000) || "(nothing)";
      throw new TimeoutError(
        `${typed(name, args)} did not end in ${timeoutMs / 1000} s. It had printed: ${said}\n` +
          `A daemon of the grid may be stuck. If it is only slow, raise ${this.settings.timeoutName ?? "--command-timeout"}.`,
      );
    }
  }

  #hide(text: string): string {
    const password = this.settings.logon?.password;
    return password ? text.replaceAll(password, HIDDEN) : text;
  }
}

function typed(name: string, args: string[]): string {
  return [name, ...args].map(quoteForShell).join(" ");
}

/** A `catch` handler for an optional query. It swallows COMMAND_FAILED, and rethrows anything else, such as an abort. */
export function unlessCommandFailed(error: unknown): undefined {
  if (!hasCode(error, "COMMAND_FAILED")) throw error;
}
