// A release is what gets deployed: a profile, and the package that it names.

import { basename } from "node:path";
import { RUNNER_SESSION_TYPE } from "../dispatch/runner-client.js";
import { SoamError } from "../errors.js";
import type { GeneratedProfile } from "../profile/generate.js";
import type { Profile } from "../profile/model.js";
import { readProfile } from "../profile/read.js";
import type { Setting } from "../profile/settings.js";
import { HOST_ENV } from "../protocol/host-variables.js";
import type { Log } from "../support/log.js";
import { describeLeftOut, type LeftOut } from "../support/private-files.js";
import { readProfileFile } from "../support/text-file.js";
import { findInstall } from "../symphony/install.js";
import { bundle } from "./bundle.js";
import { addFolders, type Contents, contentsOf } from "./contents.js";
import { RECORD_VARIABLE, recordSetting } from "./deploy-record.js";
import { type DeployedService, keepSettings, listKept, recordedKeys } from "./earlier-deploy.js";
import { folderOfPython } from "./find-python.js";
import { checkHostSettings } from "./host-settings.js";
import { flatKey } from "./kept-settings.js";
import { reportMissingFiles } from "./missing-files.js";
import { addNpmPackages } from "./npm-packages.js";
import { keepOtherElements } from "./other-elements.js";
import { ARCHIVE_ENDING, adoptArchive, type ServicePackage, writePackage } from "./package.js";
import { inferParts } from "./package-parts.js";
import { addLibraries, type LibraryChoices } from "./python-libraries.js";
import { fileToBundle, type ServiceSpec } from "./service-spec.js";
import { setupFiles } from "./setup-script.js";
import { LIBRARY_PATH_KEY, LINKS_FOLDER, linkSharedLibraries, withLinksFolder } from "./shared-libraries.js";
import { anchorStartCommand, contentsOfArchive } from "./start-command.js";
import { makeProfile, runnerVariable, setting, type TemplateKind } from "./templates.js";
import { runsRunner } from "./test-task.js";
import { addFiles } from "./user-files.js";

export interface Release {
  xml: string;
  /** Undefined if the service's files are on the hosts or in the grid already. */
  package: ServicePackage | undefined;
  /** The user supplied the whole profile, so it may replace whatever services are registered. */
  isUsersProfile: boolean;
  /** False if its consumer is only the default, which gives way to that of a registered application. */
  namesConsumer: boolean;
  /** The profile's one service is all that counts, and goes into the application as it is registered. */
  isAddition: boolean;
  /** The files that the user supplied, as in the deploy's record. */
  parts: string[];
  /** The deploy that it follows, unless it starts from the defaults. */
  earlier: DeployedService | undefined;
  /** The settings that it keeps from that deploy, as options. */
  kept: string[];
  /** The keys that it sets itself. */
  givenKeys: string[];
  /** The paths of the private and credential files that its folders had. */
  leftOut: string[];
}

export interface ReleaseRequest {
  /** The Python is the earlier deploy's, so this machine's PATH must not choose another. */
  keepsPython?: boolean;
  application: string;
  spec: ServiceSpec;
  /** A user's profile or template, in place of the built-in one. */
  profile: string | undefined;
  include: string[];
  /** The npm packages that are shipped whole. */
  external: string[];
  /** A folder that is no part of the service, even where it lies among its files. */
  output?: string;
  libraries: LibraryChoices;
  setupScript: string | undefined;
  /** The name under which the service joins the application's others. */
  addService: string | undefined;
  settings: Setting[];
  /** The settings that only some kinds of service use. */
  hostSettings: Setting[];
  earlier: DeployedService | undefined;
  shim(): Promise<string>;
  signal: AbortSignal;
  log: Log;
}

const TEMPLATES: Record<ServiceSpec["kind"], TemplateKind> = {
  runner: "runner",
  "python-runner": "runner",
  node: "node",
  any: "plain",
};

/** The archive is written into `scratch`. `consumer` is the default for a built-in template. */
export async function prepareRelease(
  request: ReleaseRequest,
  scratch: string,
  consumer?: string,
): Promise<Release> {
  const { application, spec, profile: file, addService, earlier, log } = request;
  const shadowed = request.settings.find(({ key }) => ["python", "node", "allow"].includes(key.join(".")));
  if (shadowed && spec.kind !== "any")
    throw new SoamError(
      "INVALID_ARGUMENT",
      `${shadowed.source}: here that is an option. Use --${shadowed.key[0]}.`,
    );
  if (request.addService) requireServiceSettings(request.settings);
  const { made, contents, needs = [], leftOut = [] } = await packageOf(request, scratch);
  const packaging = made || !file ? [setting("service.packageName", made?.name ?? null, "the package")] : [];
  const python = "python" in spec ? spec.python : undefined;
  const folder = request.keepsPython ? earlier?.service.env[HOST_ENV.PATH] : await folderOfPython(python);
  const path = spec.kind === "any" ? [] : [runnerVariable("PATH", folder, "--python")];
  const external = runnerVariable("EXTERNAL", request.external.join() || undefined, "--external");
  const own = [
    ...packaging,
    ...settingsOfSpec(spec, contents),
    ...path,
    ...needs,
    ...(made ? [external] : []),
  ];
  const given = [...request.hostSettings, ...request.settings];
  const usersProfile = file === undefined ? undefined : await readProfileFile(file);
  const kept = await keepSettings(earlier, given, usersProfile);
  const ownKeys = own.map((each) => flatKey(each));
  // A copy of a deployed profile has that deploy's settings already, as the user has since edited them.
  const isCopy = usersProfile?.includes(RECORD_VARIABLE);
  kept.settings = isCopy ? [] : kept.settings.filter((each) => !ownKeys.includes(flatKey(each)));
  const packageName = earlier?.service.packageName;
  const keepsPackage = earlier && packageName && !made && usersProfile?.includes(packageName);
  const parts = keepsPackage ? (earlier.record?.parts ?? inferParts(earlier.service)) : partsOf(request);
  const keys = recordedKeys(given);
  const record = recordSetting({
    parts,
    settings: [...kept.record.settings, ...keys],
    overrides: kept.record.overrides.filter((key) => !keys.includes(key) && !ownKeys.includes(key)),
  });
  const isProfileAlone = file && !made && keys.length === 0 && kept.settings.length === 0;
  const generate = (...last: Setting[]): Promise<GeneratedProfile> =>
    makeProfile(
      application,
      { kind: TEMPLATES[spec.kind], file },
      [
        ...own,
        ...kept.settings,
        ...kept.given,
        ...(addService ? [runnerVariable("ADDED", "1", "--add-service")] : []),
        ...(isProfileAlone ? [] : [record]),
        ...last,
      ],
      {
        ...(consumer && { consumer }),
        ...(made && { packageName: made.name }),
        ...(addService && { serviceName: addService }),
      },
    );
  let generated = await generate();
  if (spec.kind === "any" && contents?.has(LINKS_FOLDER))
    generated = await generate(withLinksFolder(libraryPathOf(readProfile(generated.xml))));
  for (const warning of generated.warnings) log.warn(warning);
  const { xml, names } =
    earlier && !file
      ? keepOtherElements(earlier.xml, generated.xml, Boolean(addService))
      : { ...generated, names: [] };

  const profile = readProfile(xml);
  requirePackageNamed(profile, made);
  checkHostSettings(profile, request.hostSettings);
  if (runsRunner(profile) && !profile.sessionTypes.some(({ name }) => name === RUNNER_SESSION_TYPE))
    log.warn(`The profile has no session type ${RUNNER_SESSION_TYPE}, which cluster, run and Pool ask for.`);
  return {
    xml,
    package: made,
    isUsersProfile: file !== undefined,
    namesConsumer: file !== undefined || setsConsumer(request.settings),
    isAddition: addService !== undefined,
    parts,
    earlier,
    kept: [...listKept(earlier, kept, xml), ...names],
    givenKeys: [...ownKeys, ...keys],
    leftOut: leftOut.map(({ path }) => path),
  };
}

/** Where the profile sets none, setting one must not hide the SDK's libraries. */
function libraryPathOf({ services }: Profile): Setting {
  let path = services.find(({ isDefault }) => isDefault)?.env.LD_LIBRARY_PATH;
  if (!path) {
    const { version, platform } = findInstall();
    path = `\${SOAM_HOME}/${version}/${platform}/lib64`;
  }
  return setting(LIBRARY_PATH_KEY, path, "the shared libraries");
}

function partsOf({ spec, profile, include, libraries, setupScript }: ReleaseRequest): string[] {
  const options = {
    "--profile": profile,
    "--package": spec.kind === "any" && spec.files,
    "--service": spec.kind === "node",
    "--module": spec.kind === "runner" && spec.module,
    "--bundle-node": "node" in spec && spec.node === "bundled",
    "--requirements": libraries.requirements,
    "--python-env": libraries.pythonEnv,
    "--setup-script": setupScript,
  };
  const names = [...new Set(include)].map((path) => basename(path));
  return [
    ...Object.entries(options).flatMap(([option, value]) => (value ? [option] : [])),
    ...names.map((name, at) => {
      const count = names.slice(0, at + 1).filter((each) => each === name).length;
      return `--include ${name}${count > 1 ? ` (${count} of that name)` : ""}`;
    }),
  ];
}

export function requireServiceSettings(settings: Setting[]): void {
  const shared = settings.find(({ key: [section, part] }) => section !== "service" || part === "default");
  if (!shared) return;
  const message = `${shared.source} would change more than the added service. Give only keys that start with "service.".`;
  throw new SoamError("INVALID_ARGUMENT", message);
}

export function setsConsumer(settings: Setting[]): boolean {
  return settings.some(({ key }) => /^consumer(\.@?consumerId)?$/.test(key.join(".")));
}

export function requirePackageNamed({ services }: Profile, made: ServicePackage | undefined): void {
  if (!made || services.some(({ packageName }) => packageName === made.name)) return;
  throw new SoamError(
    "INVALID_ARGUMENT",
    "A package is named by its content, so leave out the setting of packageName.",
  );
}

async function packageOf(
  { application, spec, include, external, output, libraries, setupScript, shim, signal, log }: ReleaseRequest,
  scratch: string,
): Promise<{
  made?: ServicePackage;
  contents?: Contents | undefined;
  needs?: Setting[];
  leftOut?: LeftOut[];
}> {
  const files = spec.kind === "any" ? spec.files : undefined;
  if (spec.kind === "any" && !files) return {};
  if (files && ARCHIVE_ENDING.test(files)) {
    if (include.length > 0)
      throw new SoamError(
        "INVALID_ARGUMENT",
        `${files} is deployed as it is, so --include cannot add to it. Give --package a folder.`,
      );
    const made = await adoptArchive(application, files, scratch);
    return { made, contents: await contentsOfArchive(made.archive, files) };
  }
  const entry = fileToBundle(spec);
  const bundled = entry === undefined ? undefined : await bundle(entry, external);
  const contents = await contentsOf(spec, bundled?.source, shim);
  const ofPackages = bundled ? await addNpmPackages(contents, bundled.externals) : [];
  if (ofPackages.length > 0)
    log.warn(
      `These are private, and were left out of the --external packages: ${ofPackages.map(({ path }) => path).join(", ")}. Open any that is not secret with chmod a+r.`,
    );
  for (const [name, entry] of setupScript ? await setupFiles(setupScript) : []) contents.set(name, entry);
  const { needs, leftOut } = await addLibraries(contents, libraries, { include, scratch, signal, log });
  const ofFolders = await addFiles(
    contents,
    [...(files ? [{ path: files, inPlace: true }] : []), ...include.map((path) => ({ path }))],
    { output },
  );
  if (ofFolders.length > 0) log.warn(describeLeftOut(ofFolders));
  if (contents.size === 0)
    throw new SoamError("INVALID_ARGUMENT", `${files} is empty. Give --package the service's files.`);
  if (bundled) reportMissingFiles(bundled.files, contents, log);
  for (const warning of linkSharedLibraries(contents, spec.kind !== "any")) log.warn(warning);
  addFolders(contents);
  return {
    made: await writePackage(application, contents, scratch, signal),
    contents,
    needs,
    leftOut: [...ofPackages, ...leftOut, ...ofFolders],
  };
}

/** What the flags mean for the profile. */
function settingsOfSpec(spec: ServiceSpec, contents: Contents | undefined): Setting[] {
  if (spec.kind === "any") {
    const { startCmd } = spec;
    if (!startCmd) return [];
    const anchored = spec.files ? anchorStartCommand(startCmd, contents) : startCmd;
    return [
      setting("service.startCmd", anchored, "--start-cmd"),
      runnerVariable("ALLOW", undefined, "--start-cmd"),
    ];
  }
  if (spec.kind === "python-runner")
    return [
      runnerVariable("NODE", undefined, "--runner"),
      runnerVariable("PYTHON", spec.python, "--python"),
      runnerVariable("PYTHON_SERVICE", "soam_bridge_service", "--runner"),
    ];
  const { node } = spec;
  const runner = spec.kind === "runner" ? spec : undefined;
  return [
    runnerVariable("PYTHON_SERVICE", undefined, "--runner"),
    runnerVariable(
      "NODE",
      node === "bundled" ? `\${SOAM_DEPLOY_DIR}/runtime/node` : (node?.path ?? process.execPath),
      "--node",
    ),
    runnerVariable("NODE_FALLBACK", node ? undefined : "node", "--node"),
    runnerVariable("PYTHON", runner?.python, "--python"),
    runnerVariable("ALLOW", runner?.allow.join(","), "--allow"),
  ];
}
