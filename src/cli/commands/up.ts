import { resolve } from "node:path";
import { type Command, Option } from "commander";
import { HIGHEST_PORT } from "../../up/ports.js";
import { bridgeFlagsOf, withBridgeOptions } from "../options/bridge.js";
import { variableOf } from "../options/layers.js";
import { withHostCounts } from "../options/local.js";
import { runUp, type UpFlags } from "../run-up.js";
import { applicationName, wholeNumber } from "../shared.js";

/** The bridge's options that describe a scheduler of somebody else's. */
const NOT_FOR_UP = ["object-storage-address", "monitor-address", "tls-ca", "tls-no-verify"];
const ONLY_FOR_LOCAL = ["hosts", "slots", "gpus"];
/** These mean the same to the command's Executor, and two processes can use them at once. */
const PASSED_ON = [
  ...["gpu-group", "no-live", "no-ship", "service", "session-type", "task-log", "test-timeout"],
  ...["command-timeout", "password-file", "password-on-command-line"],
];

const APPLICATION = new Option("--application <app>").argParser(applicationName);

const givenOptions = (command: Command, names: string[]): Option[] =>
  command.options.filter(
    (option) =>
      names.includes(option.name()) &&
      (command.getOptionValueSource(option.attributeName()) ?? "default") !== "default",
  );

/** Commander would keep it in the place of --ship, so that whichever came last would hide the other. */
function noShipOption(): Option {
  const option = new Option("--no-ship", "send no code with tasks, so that they use what is deployed");
  option.negate = false;
  return option;
}

function variablesFor(command: Command): NodeJS.ProcessEnv {
  const variables = givenOptions(command, PASSED_ON).map((option) => {
    const value = command.getOptionValue(option.attributeName());
    // The command may change its folder.
    const text = ["password-file", "task-log"].includes(option.name()) ? resolve(value) : value;
    return [variableOf(option), String(option.negate ? !value : text)];
  });
  return Object.fromEntries(variables);
}

export function addUp(program: Command): void {
  const command = program
    .command("up")
    .description("start Scaler and the bridge, run a command, and exit with its status")
    .usage("<app> [options] [-- command...]")
    .argument("<app>", "an application made by deploy, or any name with --local", applicationName)
    .argument("[command...]", "gets $SCALER_ADDRESS, and can import soam_bridge (default: stay up)")
    .option("--local", "start a throwaway local grid, and deploy to it")
    .option("--python <path>", "the Python that has Scaler (default: the command's, or else python3)")
    .option(
      "--port <port>",
      "the scheduler's; its storage and monitor take the next two (default: free ones)",
      wholeNumber(1, HIGHEST_PORT),
    )
    .option(
      "--allow-other-accounts",
      "let any account on this host use the scheduler, and so run code as you",
    )
    .addOption(noShipOption());
  withBridgeOptions(command, {});
  command
    .optionsGroup("Options:")
    .option("--no-dashboard", "serve no live page (default: one on a free port of loopback)");
  withHostCounts(command.optionsGroup("With --local:"));
  for (const option of command.options) if (NOT_FOR_UP.includes(option.name())) option.hideHelp();

  command.action(async (_: string, argv: string[]) => {
    // Otherwise the command's own flags could be taken for ours.
    if (argv.length > 0 && process.argv.at(-argv.length - 1) !== "--")
      command.error(`Put -- before the command, as in: soam-bridge up APP -- ${argv.join(" ")}`);
    const flags = (await bridgeFlagsOf(command, { positionals: [APPLICATION] })) as UpFlags;
    for (const { long } of givenOptions(command, NOT_FOR_UP))
      command.error(`up starts its own Scaler, so leave out ${long}. To join another: soam-bridge cluster`);
    for (const { long } of flags.local ? [] : givenOptions(command, ONLY_FOR_LOCAL))
      command.error(`${long} sizes the local grid, so it needs --local.`);
    if (flags.noShip && flags.ship) command.error("--no-ship sends nothing, so leave out it or --ship.");
    // Every host is this machine, whatever this shell has for its real grid.
    if (flags.local && command.getOptionValueSource("liveAddress") !== "cli")
      flags.liveAddress = { host: "127.0.0.1" };
    process.exitCode = await runUp(flags, argv, variablesFor(command));
  });
}
