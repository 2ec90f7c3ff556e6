import { join, resolve } from "node:path";
import { Argument, type Command, InvalidArgumentError } from "commander";
import type { Access } from "../../capacity/daemon/assemble.js";
import { readConfig } from "../../capacity/daemon/config.js";
import { OPERATIONS, type Role } from "../../capacity/hostfactory/contract.js";
import { findConfDir, install } from "../../capacity/hostfactory/install.js";
import { serve } from "../../capacity/hostfactory/serve.js";
import { REGISTERED_NAME } from "../../capacity/hostfactory/settings.js";
import { uninstall } from "../../capacity/hostfactory/uninstall.js";
import { invalid, messageOf } from "../../errors.js";
import type { Log } from "../../support/log.js";
import { createLog } from "../../support/log-output.js";
import { Commands, DEFAULT_COMMAND_SECONDS } from "../../symphony/commands.js";
import { findInstall } from "../../symphony/install.js";
import { accessFrom, type GridFlags, withLogonOptions } from "../options/grid.js";
import { filePath, jsonOption, print, printJson } from "../shared.js";

type LogonFlags = Omit<GridFlags, "commandTimeout">;

interface PlaceFlags {
  confDir?: string;
  name?: string;
  json?: boolean;
}

const roleArgument = (): Argument =>
  new Argument("<role>", "a requestor asks for hosts, and a provider lends them").choices(
    Object.keys(OPERATIONS),
  );

function registeredName(text: string): string {
  if (REGISTERED_NAME.test(text)) return text;
  throw new InvalidArgumentError("Give up to 64 letters, digits, - and _.");
}

async function reach(flags: LogonFlags, log: Log): Promise<Access & { signal: AbortSignal }> {
  const { settings, signal } = await accessFrom({ ...flags, commandTimeout: DEFAULT_COMMAND_SECONDS }, log);
  return { commands: (timeoutMs) => new Commands(findInstall(), { ...settings, timeoutMs }), log, signal };
}

/** HostFactory may read stderr as part of the answer, so under it nothing is logged there. */
function logOf(role: Role): Log {
  const { HF_PROVIDER_LOGDIR, HF_LOGDIR, HF_LOGLEVEL } = process.env;
  const folder = HF_PROVIDER_LOGDIR || HF_LOGDIR;
  const level = /DEBUG|TRACE/.test(HF_LOGLEVEL ?? "") ? "debug" : undefined;
  if (!folder) return createLog({ level });
  try {
    return createLog({ level, paths: [join(folder, `soam-bridge-${role}.log`)] });
  } catch {
    // Requests for hosts must still be served if the log cannot be written.
    return createLog({ level, paths: ["/dev/null"] });
  }
}

function addServe(hostfactory: Command): void {
  withLogonOptions(hostfactory.command("serve"))
    .description("answer one call from HostFactory; the installed scripts run this")
    .addArgument(roleArgument())
    .argument("<operation>", "the script's name, such as getDemandRequests")
    .requiredOption("--config <file>", "a TOML file")
    .option("-f, --file <file>", "the input JSON")
    .action(async (role: Role, operation: string, flags: LogonFlags & { config: string; file?: string }) => {
      let log: Log | undefined;
      try {
        log = logOf(role);
        const { file } = flags;
        if (file === undefined) throw invalid("There is no input. Name its file with -f.");
        const config = await readConfig(flags.config);
        printJson(await serve(role, { ...(await reach(flags, log)), config, operation, file }));
      } catch (error) {
        // HostFactory expects a failure's message on stdout.
        log?.error({ operation }, messageOf(error));
        printJson({ message: messageOf(error) });
        process.exitCode = 1;
      }
    });
}

function withPlaceOptions(command: Command): Command {
  return command
    .option(
      "--conf-dir <folder>",
      "HostFactory's conf folder (default: from $HF_CONFDIR or $EGO_CONFDIR)",
      filePath,
    )
    .option("--name <name>", "what HostFactory calls it (default: the configuration's name)", registeredName)
    .addOption(jsonOption());
}

function addInstall(hostfactory: Command): void {
  withPlaceOptions(withLogonOptions(hostfactory.command("install")))
    .description("write a plug-in's scripts and register it, beside the site's others")
    .addArgument(roleArgument())
    .argument("<config>", "a TOML file, which the scripts read at every call")
    .action(async (role: Role, file: string, flags: LogonFlags & PlaceFlags) => {
      const config = await readConfig(file);
      const { passwordFile, passwordOnCommandLine, name = config.name } = flags;
      const installed = await install({
        ...(await reach(flags, createLog())),
        role,
        name,
        config,
        confDir: findConfDir(flags.confDir),
        flags: [
          ...(passwordFile ? ["--password-file", resolve(passwordFile)] : []),
          ...(passwordOnCommandLine ? ["--password-on-command-line"] : []),
        ],
      });
      if (flags.json) return printJson(installed);
      const use =
        role === "provider" ? `Add ${name} to the providers of a requestor, and restart` : "Restart";
      print(
        [
          `Installed the ${role} ${name}.`,
          `Scripts:      ${installed.scripts}`,
          `Environment:  ${installed.environment}`,
          `Registered:   ${installed.registrations.join(", ")}`,
          `${use} the HostFactory service.`,
        ].join("\n"),
      );
    });
}

function addUninstall(hostfactory: Command): void {
  withPlaceOptions(hostfactory.command("uninstall"))
    .description("remove a plug-in's scripts and entries, and leave the site's others")
    .addArgument(roleArgument())
    .argument("<config>", "the TOML file that it was installed with")
    .option("--force", "even if it still has hosts, which you must then give back yourself")
    .action(async (role: Role, file: string, flags: PlaceFlags & { force?: boolean }) => {
      const config = await readConfig(file);
      const { name = config.name, force = false } = flags;
      const done = await uninstall({ role, name, config, force, confDir: findConfDir(flags.confDir) });
      if (flags.json) return printJson(done);
      const rows = {
        "Removed:": done.removed,
        "Entries from:": done.registrations,
        "Kept:": done.kept,
        "To give back:": done.borrowed,
      };
      print(
        [
          `Uninstalled the ${role} ${name}.`,
          ...Object.entries(rows).flatMap(([label, items]) =>
            items.map((item, index) => `${(index === 0 ? label : "").padEnd(15)}${item}`),
          ),
          "Restart the HostFactory service.",
        ].join("\n"),
      );
    });
}

export function addCapacityHostFactory(capacity: Command): void {
  const hostfactory = capacity.command("hostfactory").description("plug-ins for Symphony's HostFactory");
  addInstall(hostfactory);
  addUninstall(hostfactory);
  addServe(hostfactory);
}
