// Loads the built-in templates from profiles/, or a user's own file.
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { invalid, SoamError } from "../errors.js";
import { textOf } from "../profile/apply.js";
import { type GeneratedProfile, generateProfile, type ProfileTemplate } from "../profile/generate.js";
import { packageStem } from "../profile/names.js";
import { readProfile } from "../profile/read.js";
import { parseSettings, type Setting } from "../profile/settings.js";
import { HOST_ENV, type HostVariable } from "../protocol/host-variables.js";
import { shipped } from "../support/files.js";
import { didYouMean } from "../support/suggest.js";
import { readProfileFile } from "../support/text-file.js";
import { installIfAny } from "../symphony/install.js";
import {
  minorOf,
  missingPythonApi,
  pythonApiFolder,
  pythonApiFor,
  pythonApisOf,
  USUAL_PYTHON_APIS,
  unusualPythonWarning,
} from "../symphony/python-api.js";
import { pythonVersionOf } from "./find-python.js";

export const RUNNER_SERVICE = "SoamBridgeRunner";
export const TEMPLATE_NAMES = ["runner", "node", "python"] as const;
/** `plain` has no start command of its own. */
export type TemplateKind = (typeof TEMPLATE_NAMES)[number] | "plain";

const OVERLAYS: Record<TemplateKind, string[]> = {
  runner: ["node", "runner"],
  node: ["node"],
  python: ["python"],
  plain: [],
};

export interface TemplateChoice {
  kind: TemplateKind;
  /** Stands in for profiles/application.xml. */
  file?: string | undefined;
}

export function templateNamed(name: string): TemplateChoice {
  const kind = TEMPLATE_NAMES.find((each) => each === name);
  if (kind) return { kind };
  if (existsSync(name) || /[./]/.test(name)) return { kind: "plain", file: name };
  const message = `There is no template ${name}.${didYouMean(name, TEMPLATE_NAMES)} Name one of ${TEMPLATE_NAMES.join(", ")}, or a file.`;
  throw new SoamError("INVALID_ARGUMENT", message);
}

export function setting(key: string, value: string | null, source: string): Setting {
  return { key: key.split("."), value, source, mayBeAbsent: true };
}

/** Removed rather than left empty: no public profile has an empty variable, so Symphony may not accept one. */
export function runnerVariable(name: HostVariable, value: string | undefined, flag: string): Setting {
  return setting(`service.env.${HOST_ENV[name]}`, value ?? null, flag);
}

/** `defaults` fill the placeholders that `settings` do not. */
export async function makeProfile(
  application: string,
  choice: TemplateChoice,
  settings: Setting[],
  defaults: Record<string, string> = {},
): Promise<GeneratedProfile> {
  const template = await loadTemplate(choice, { ...usualValues(application, choice.kind), ...defaults });
  const python = choice.kind === "python" ? await withPythonApi(template, settings) : undefined;
  const generated = generateProfile(template, [
    setting("consumer.applicationName", application, "APP"),
    ...(python?.settings ?? settings),
  ]);
  generated.warnings.push(...(python?.warnings ?? []));
  const { application: named } = readProfile(generated.xml);
  if (named === application) return generated;
  throw new SoamError(
    "INVALID_ARGUMENT",
    `A setting names the application ${named}, not ${application}. Leave it out.`,
  );
}

/** Fills the python template's folder of soamapi, which `pythonVersion` serves only to choose. */
async function withPythonApi(
  { defaults }: ProfileTemplate,
  all: Setting[],
): Promise<{ settings: Setting[]; warnings: string[] }> {
  const given = (name: string): Setting | undefined => all.findLast(({ key }) => key.join(".") === name);
  const settings = all.filter(({ key }) => key.join(".") !== "pythonVersion");
  if (given("pythonApi") || given("service.env.PYTHONPATH")) return { settings, warnings: [] };
  const named = given("pythonVersion");
  const python = String(given("python")?.value ?? defaults.python);
  const version = named ? textOf(named) : await pythonVersionOf(python);
  if (!version || !/^\d+\.\d+(\.\d+)?$/.test(version))
    throw invalid(`Cannot tell which version of Python ${python} is. Give --set pythonVersion=X.Y.`);

  const advice =
    "Set python to one of those, or name the hosts' folder with --set pythonApi=pythonapi_X.Y.Z.";
  const install = installIfAny();
  const missing = install && (await missingPythonApi(install, version));
  if (missing) throw new SoamError("REFUSED", `${missing} ${advice}`);
  const found = pythonApiFor(version, [
    ...USUAL_PYTHON_APIS,
    ...(install ? await pythonApisOf(install) : []),
  ]);
  const pythonApi = pythonApiFolder(found ?? `${minorOf(version)}.0`);
  const warning = unusualPythonWarning(version, `${pythonApi} is a guess`);
  return {
    settings: [setting("pythonApi", pythonApi, "the python template"), ...settings],
    warnings: found ? [] : [`${warning} ${advice}`],
  };
}

async function loadTemplate(
  { kind, file }: TemplateChoice,
  defaults: Record<string, string>,
): Promise<ProfileTemplate> {
  const builtIn = (name: string): Promise<string> => readFile(shipped(`profiles/${name}`), "utf8");
  const overlays = OVERLAYS[kind].map(async (name) =>
    parseSettings(await builtIn(`${name}.toml`), `the ${name} template`),
  );
  return {
    source: file ?? "profiles/application.xml",
    xml: file === undefined ? await builtIn("application.xml") : await readProfileFile(file),
    overlay: (await Promise.all(overlays)).flat(),
    defaults,
  };
}

function usualValues(application: string, kind: TemplateKind): Record<string, string> {
  const { version, platform } = installIfAny() ?? { version: "7.3.2", platform: "linux-x86_64" };
  return {
    application,
    consumer: `/${application}`,
    // Resolved here, since Developer Edition is reported to leave its variables for these two empty.
    version,
    platform,
    serviceName: kind === "runner" ? RUNNER_SERVICE : `${application}Service`,
    packageName: packageStem(application),
    // A bad deployment must not take hosts away until an administrator steps in.
    onStartFailure: "restartService",
    ...(kind === "plain" ? {} : { node: "node", python: "python3", allow: "scaler", script: "service.py" }),
  };
}
