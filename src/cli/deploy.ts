import { resolve } from "node:path";
import { type Command, InvalidArgumentError } from "commander";
import { deployService } from "../deploy/deploy.js";
import { parseKinds, type ServiceChoices, type ServiceSpec, specOf } from "../deploy/service-spec.js";
import { messageOf } from "../errors.js";
import { checkConsumer } from "../profile/names.js";
import { createLog, printable } from "../support/log.js";
import { Commands } from "../symphony/commands.js";
import { findInstall } from "../symphony/install.js";
import { shimFor } from "../symphony/shim.js";
import {
  applicationName,
  buildOptions,
  checked,
  credentialsFrom,
  jsonOption,
  passwordFileOption,
  print,
  printJson,
  testTimeoutOption,
} from "./shared.js";
import { watchSignals } from "./signals.js";

interface Flags extends ServiceChoices {
  consumer?: string;
  force?: boolean;
  testTimeout: number;
  passwordFile?: string;
  json?: boolean;
}

/** Links are not followed, since a virtualenv's Python is one. A bare name is left to the hosts' PATH. */
function pythonPath(text: string): string {
  if (text.trim() === "") throw new InvalidArgumentError("Give the path of a Python on the compute hosts.");
  return text.includes("/") ? resolve(text) : text;
}

function absolute(path: string): string {
  return resolve(path);
}

function specOrMisuse(choices: ServiceChoices, command: Command): ServiceSpec {
  try {
    return specOf(choices);
  } catch (error) {
    return command.error(messageOf(error));
  }
}

export function addDeploy(program: Command): void {
  program
    .command("deploy")
    .description("package the runner or your own service, and register it as an application")
    .argument("<app>", "the application's name", applicationName)
    .option(
      "--python <path>",
      "run Scaler's tasks with this Python of the hosts', which needs cloudpickle",
      pythonPath,
    )
    .option("--module <file>", "let a Pool call the exports of this .ts or .js file", absolute)
    .option(
      "--allow <kinds>",
      "what may run: scaler, call, eval, exec, shell (default: as the two above imply)",
      checked(parseKinds),
    )
    .option("--service <file>", "deploy this ServiceContainer instead of the runner", absolute)
    .option(
      "--consumer <path>",
      "the consumer (default: the registered one, or /APP)",
      checked(checkConsumer),
    )
    .option("--force", "go ahead even if that ends open sessions or replaces another service")
    .addOption(testTimeoutOption())
    .addOption(passwordFileOption())
    .addOption(jsonOption())
    .action(async (application: string, flags: Flags, command: Command) => {
      const spec = specOrMisuse(flags, command);
      const log = createLog();
      const { stop: signal } = watchSignals();
      const install = findInstall();
      const deployed = await deployService(new Commands(install, signal), {
        application,
        consumer: flags.consumer,
        spec,
        credentials: await credentialsFrom(flags.passwordFile),
        shim: await shimFor(install, buildOptions(signal, log)),
        force: flags.force ?? false,
        testTimeoutMs: flags.testTimeout * 1000,
        signal,
        log,
      });
      if (flags.json) return printJson(deployed);
      print(
        `${application} ${deployed.changed ? "is" : "was already"} deployed as ${deployed.package} in ${deployed.consumer}.`,
      );
      if (!deployed.test)
        return print("No test task was run. If its tasks stay pending, read an instance's log.");
      const { host, node, python, cloudpickle } = deployed.test;
      const versions = python ? `Python ${python} and cloudpickle ${cloudpickle}` : `Node ${node}`;
      print(printable(`The test task passed on ${host}, with ${versions}.`));
    });
}
