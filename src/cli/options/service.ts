// The options that say what a service and its profile are, for `deploy`, `package` and `profile generate`.
import { resolve } from "node:path";
import { type Command, InvalidArgumentError, Option } from "commander";
import {
  type DeployedService,
  findDeployed,
  keptChoices,
  type RegisteredProfile,
} from "../../deploy/earlier-deploy.js";
import { externalsOf, isExternalSetting, parseExternals } from "../../deploy/externals.js";
import { folderOfPython } from "../../deploy/find-python.js";
import { inferParts } from "../../deploy/package-parts.js";
import { prepareRelease, type Release, type ReleaseRequest } from "../../deploy/release.js";
import { readRelease } from "../../deploy/release-folder.js";
import {
  namesService,
  parseKinds,
  runnerChoicesOf,
  type ServiceChoices,
  type ServiceSpec,
  specOf,
} from "../../deploy/service-spec.js";
import { RUNNER_SERVICE, runnerVariable, setting } from "../../deploy/templates.js";
import { messageOf, SoamError } from "../../errors.js";
import { SYMPHONY_VARIABLES } from "../../profile/mistakes.js";
import { checkConsumer } from "../../profile/names.js";
import { readProfile } from "../../profile/read.js";
import { parseAssignment, parseRemoval, parseSettings, type Setting } from "../../profile/settings.js";
import { readTextFile } from "../../support/text-file.js";
import { checked } from "../shared.js";
import { type HostFlags, hostSettingsFrom, withHostOptions } from "./host.js";

export interface SettingFlags {
  settings?: string[];
  set?: Setting[];
  unset?: Setting[];
  consumer?: string;
}

export interface ReleaseFlags extends ServiceChoices, SettingFlags, HostFlags {
  from?: string;
  reset?: boolean;
}

/** What decides the archive, or the profile that goes with it. */
const PACKAGING_FLAGS = [
  "module",
  "allow",
  "runner",
  "service",
  "package",
  "startCmd",
  "profile",
  "include",
  "external",
  "bundleNode",
  "requirements",
  "wheelhouse",
  "pythonEnv",
  "setupScript",
  "addService",
];

const repeated =
  <T>(parse: (text: string) => T) =>
  (text: string, earlier: T[] = []): T[] => [...earlier, parse(text)];

function present(text: string): string {
  if (text.trim() === "") throw new InvalidArgumentError("It must not be empty.");
  return text;
}

const absolute = (path: string): string => resolve(present(path));

/** Links are not followed, since a virtualenv's Python is one. A bare name is left to the hosts' PATH. */
export function hostProgram(text: string): string {
  const stray = text.match(/\$\{\w*\}?/g)?.find((each) => !SYMPHONY_VARIABLES.includes(each.slice(2, -1)));
  if (stray)
    throw new InvalidArgumentError(
      `Symphony would read ${stray} as a variable that it does not have. Write the path out.`,
    );
  return present(text).includes("/") && !text.startsWith("${") ? resolve(text) : text;
}

export const consumerOption = (description: string): Option =>
  new Option("--consumer <path>", description).argParser(checked(checkConsumer));

export function withSettingOptions(command: Command): Command {
  return command
    .addOption(consumerOption("the consumer (default: the application's present one, or /APP)"))
    .option(
      "--set <key=value>",
      "set a part of the profile; may be repeated",
      repeated(checked(parseAssignment)),
    )
    .option("--unset <key>", "remove a part of the profile; may be repeated", repeated(checked(parseRemoval)))
    .option("--settings <file>", "read such settings from TOML or JSON; may be repeated", repeated(present));
}

export function withServiceOptions(command: Command): Command {
  command
    .option(
      "--python <path>",
      "run Scaler's tasks with this Python of the hosts', which needs cloudpickle",
      hostProgram,
    )
    .option("--module <file>", "let a Pool call the exports of this .ts or .js file", absolute)
    .option(
      "--allow <kinds>",
      "what may run: scaler, call, eval, exec, shell (default: as the two above imply)",
      checked(parseKinds),
    )
    .addOption(
      new Option(
        "--runner <kind>",
        "python needs no Node on the hosts, and runs only Scaler's tasks",
      ).choices(["node", "python"]),
    )
    .option("--service <file>", "deploy this ServiceContainer instead of the runner", absolute)
    .option("--package <path>", "deploy this folder, file or archive, in any language", absolute)
    .option("--start-cmd <command>", "what starts that service", present)
    .option("--profile <file>", "start from this profile or template, not the built-in one", present)
    .option("--include <path>", "add this file or folder to the package; may be repeated", repeated(absolute))
    .option(
      "--external <name>",
      "ship this npm package whole, with what it needs, instead of bundling it; may be repeated",
      (text, earlier: string[] = []) => [...earlier, ...checked(parseExternals)(present(text))],
    )
    .option("--node <path>", "the hosts' Node (default: this one's path, or else their PATH)", hostProgram)
    .option("--bundle-node", "ship this machine's Node in the package")
    .option("--requirements <file>", "ship these Python libraries in the package, by way of pip", absolute)
    .option("--wheelhouse <folder>", "take them from these wheels, and from no package index", absolute)
    .option(
      "--python-env <archive>",
      "ship this packed Python environment; without --python, its own runs the tasks",
      absolute,
    )
    .option(
      "--setup-script <file>",
      "ship this shell script, which each instance reads as it starts",
      absolute,
    )
    .option(
      "--add-service [name]",
      `add it to the application's own services (default name: ${RUNNER_SERVICE})`,
      present,
    )
    .option("--reset", "start from the defaults, and drop the earlier deploy's settings and files")
    .addOption(
      new Option("--from <folder>", "take exactly the archive that package wrote there").conflicts(
        PACKAGING_FLAGS,
      ),
    );
  return withSettingOptions(withHostOptions(command));
}

/** Gathers the settings. Those from files come first, so that the command line wins. */
export async function settingsFrom({
  settings = [],
  unset = [],
  set = [],
  consumer,
}: SettingFlags): Promise<Setting[]> {
  const files = settings.map(async (file) =>
    parseSettings(await readTextFile(file, "settings file", 1), file),
  );
  return [
    ...(await Promise.all(files)).flat(),
    ...unset,
    ...set,
    ...(consumer ? [setting("consumer", consumer, "--consumer")] : []),
  ];
}

/** These decide what the service is, and only the user has their files. */
const SERVICE_PARTS = ["--module", "--service", "--package", "--profile", "--python-env"];

/** The choices that deploy the registered runner again, for a deploy that names no service. */
function sameRunner(application: string, { service, record }: DeployedService): ServiceChoices {
  const parts = record?.parts ?? inferParts(service);
  if (!parts.some((part) => SERVICE_PARTS.includes(part))) return runnerChoicesOf(service.env);
  throw new SoamError(
    "REFUSED",
    `${application} was deployed with ${parts.join(", ")}, and files cannot be kept. Give ${parts.length > 1 ? "them" : "it"} again.`,
  );
}

/** Reports misuse at once. The result makes the release in `scratch`, given how APP is registered now. */
export async function releaseMaker(
  application: string,
  flags: ReleaseFlags,
  command: Command,
): Promise<
  (
    tools: Pick<ReleaseRequest, "shim" | "signal" | "log" | "output">,
    scratch: string,
    registered?: RegisteredProfile,
  ) => Promise<Release>
> {
  const { from, python, node, profile, include = [], setupScript } = flags;
  const hostSettings = hostSettingsFrom(flags);
  const consumerOf = (registered?: RegisteredProfile): string | undefined =>
    registered && readProfile(registered.xml).consumer;
  if (from !== undefined) {
    if (python) {
      hostSettings.push(
        runnerVariable("PYTHON", python, "--python"),
        runnerVariable("PATH", await folderOfPython(python), "--python"),
      );
    }
    if (node)
      hostSettings.push(
        runnerVariable("NODE", node, "--node"),
        runnerVariable("NODE_FALLBACK", undefined, "--node"),
      );
    const settings = await settingsFrom(flags);
    if (settings.some(isExternalSetting))
      command.error("--from takes the archive as it is, so leave out the setting of external.");
    return (_, scratch, registered) =>
      readRelease(
        from,
        application,
        { settings, hostSettings },
        scratch,
        consumerOf(registered),
        flags.reset ? undefined : registered,
      );
  }
  const checkedSpec = (choices: ServiceChoices): ServiceSpec => {
    try {
      return specOf(choices);
    } catch (error) {
      return command.error(messageOf(error));
    }
  };
  const changes = [...PACKAGING_FLAGS, "node", "set", "unset", "settings", "consumer"];
  const isChange = hostSettings.length > 0 || changes.some((flag) => flag in flags);
  // Flags that only change settings are checked later, against what is deployed.
  if (namesService(flags) || flags.reset || !isChange) checkedSpec(flags);
  const addService = flags.addService === true ? RUNNER_SERVICE : flags.addService;
  const request = {
    application,
    profile,
    include,
    libraries: flags,
    setupScript,
    addService,
    hostSettings,
  };
  const given = await settingsFrom(flags);
  const settings = given.filter((each) => !isExternalSetting(each));
  return async (tools, scratch, registered) => {
    const earlier = flags.reset ? undefined : findDeployed(registered, addService);
    const same = earlier && !namesService(flags) ? sameRunner(application, earlier) : {};
    const choices = earlier ? { ...same, ...keptChoices({ ...flags, ...same }, earlier.service) } : {};
    const { names: external, kept: keptExternal } = externalsOf(
      flags.external ?? [],
      given,
      earlier?.service,
    );
    const spec = checkedSpec({
      ...flags,
      ...choices,
      ...(external.length > keptExternal.length && { external }),
    });
    const release = await prepareRelease(
      { ...request, ...tools, spec, external, settings, earlier, keepsPython: "python" in choices },
      scratch,
      consumerOf(registered),
    );
    const kept = Object.entries(choices).map(([option, value]) => `--${option} ${value}`);
    return {
      ...release,
      kept: [...kept, ...keptExternal.map((name) => `--external ${name}`), ...release.kept],
    };
  };
}
