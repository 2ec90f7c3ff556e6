// The options of commands that run Symphony's own, or that send a test task.

import type { Command } from "commander";
import type { Log } from "../../support/log.js";
import { createLog } from "../../support/log-output.js";
import { type CommandSettings, Commands, DEFAULT_COMMAND_SECONDS } from "../../symphony/commands.js";
import type { Credentials } from "../../symphony/credentials.js";
import { findInstall } from "../../symphony/install.js";
import { credentialsFrom, passwordFileOption, seconds } from "../shared.js";
import { watchSignals } from "../signals.js";

export interface GridFlags {
  commandTimeout: number;
  passwordFile?: string;
  passwordOnCommandLine?: boolean;
}

export interface GridAccess {
  settings: CommandSettings;
  credentials: Credentials;
  signal: AbortSignal;
  stopNow: AbortSignal;
  log: Log;
}

export interface ReachedGrid extends GridAccess {
  commands: Commands;
}

export function withGridOptions(command: Command): Command {
  return withLogonOptions(
    command.option(
      "--command-timeout <seconds>",
      "how long each of Symphony's commands may take",
      seconds,
      DEFAULT_COMMAND_SECONDS,
    ),
  );
}

export function withLogonOptions(command: Command): Command {
  return command
    .addOption(passwordFileOption())
    .option(
      "--password-on-command-line",
      "with no logon, give Symphony's commands the password, which other users can then see",
    );
}

export async function accessFrom(
  flags: GridFlags,
  log = createLog(),
  { stop: signal, stopNow } = watchSignals(),
): Promise<GridAccess> {
  const credentials = await credentialsFrom(flags.passwordFile);
  const user = process.env.SOAM_USER;
  const password = credentials.password ?? process.env.SOAM_PASSWORD;
  const logon = flags.passwordOnCommandLine && user && password ? { user, password } : undefined;
  if (flags.passwordOnCommandLine && !logon)
    throw new Error(
      "--password-on-command-line needs a user and a password. Set SOAM_USER, and SOAM_PASSWORD or --password-file.",
    );
  return {
    settings: { signal, logon, timeoutMs: flags.commandTimeout * 1000 },
    credentials,
    signal,
    stopNow,
    log,
  };
}

export async function reachGrid(
  flags: GridFlags,
  log?: Log,
  signals?: ReturnType<typeof watchSignals>,
): Promise<ReachedGrid> {
  const install = findInstall();
  const access = await accessFrom(flags, log, signals);
  return { ...access, commands: new Commands(install, access.settings) };
}
