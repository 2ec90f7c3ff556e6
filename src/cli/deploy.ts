import { resolve } from "node:path";
import { type Command, InvalidArgumentError } from "commander";
import { deployRunner } from "../deploy/deploy.js";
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

interface Flags {
  python: string;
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

export function addDeploy(program: Command): void {
  program
    .command("deploy")
    .description("package the runner, register it as an application, and run a test task")
    .argument("<app>", "the application's name", applicationName)
    .requiredOption("--python <path>", "the compute hosts' Python, which needs cloudpickle", pythonPath)
    .option(
      "--consumer <path>",
      "the consumer (default: the registered one, or /APP)",
      checked(checkConsumer),
    )
    .option("--force", "go ahead even if that ends open sessions or replaces another service")
    .addOption(testTimeoutOption())
    .addOption(passwordFileOption())
    .addOption(jsonOption())
    .action(async (application: string, flags: Flags) => {
      const log = createLog();
      const { stop: signal } = watchSignals();
      const install = findInstall();
      const deployed = await deployRunner(new Commands(install, signal), {
        application,
        consumer: flags.consumer,
        python: flags.python,
        credentials: await credentialsFrom(flags.passwordFile),
        shim: await shimFor(install, buildOptions(signal, log)),
        force: flags.force ?? false,
        testTimeoutMs: flags.testTimeout * 1000,
        signal,
        log,
      });
      if (flags.json) return printJson(deployed);
      const { host, python, cloudpickle } = deployed.test;
      print(
        `${application} ${deployed.changed ? "is" : "was already"} deployed as ${deployed.package} in ${deployed.consumer}.`,
      );
      print(
        printable(`The test task passed on ${host}, with Python ${python} and cloudpickle ${cloudpickle}.`),
      );
    });
}
