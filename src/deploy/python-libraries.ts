// Puts the users' Python libraries into a package, so that compute hosts need no network and no pip.
import { stat } from "node:fs/promises";
import { basename, join } from "node:path";
import { list } from "tar";
import { invalid, messageOf, SoamError } from "../errors.js";
import type { Profile } from "../profile/model.js";
import type { Setting } from "../profile/settings.js";
import { HOST_ENV } from "../protocol/host-variables.js";
import { shipped } from "../support/files.js";
import type { Log } from "../support/log.js";
import { describeLeftOut, type LeftOut } from "../support/private-files.js";
import { findProgram, runProgram } from "../support/programs.js";
import { readTextFile } from "../support/text-file.js";
import type { Contents } from "./contents.js";
import { pythonVersionOf } from "./find-python.js";
import { copyProject, forgetCopies } from "./local-projects.js";
import { isEditablePointer, withoutEditables } from "./requirements.js";
import { runnerVariable } from "./templates.js";
import { addFiles } from "./user-files.js";

export interface LibraryChoices {
  python?: string | undefined;
  requirements?: string | undefined;
  wheelhouse?: string | undefined;
  pythonEnv?: string | undefined;
}

interface BuildContext {
  /** The paths that the user named, which ship even if they are private. */
  include: string[];
  scratch: string;
  signal: AbortSignal;
  log: Log;
}

export const ENVIRONMENT_ARCHIVE = "python-env.archive";
export const UNPACKER = "unpack-python-env";

const PIP_TIMEOUT_MS = 3_600_000;
/** pip reads a requirements file in the locale's encoding, which on a server is often ASCII. */
const PIP_INSTALL = ["-X", "utf8", "-m", "pip", "install"];
const ASK_TIMEOUT_MS = 60_000;
const onHost = (path: string): string => join(`\${SOAM_DEPLOY_DIR}`, path);

/** `needs` is what the profile must say for the hosts to use them. */
export async function addLibraries(
  contents: Contents,
  choices: LibraryChoices,
  context: BuildContext,
): Promise<{ needs: Setting[]; leftOut: LeftOut[] }> {
  if (choices.pythonEnv)
    return {
      needs: await addEnvironment(contents, choices.pythonEnv, choices.python === undefined),
      leftOut: [],
    };
  if (!choices.requirements) return { needs: [], leftOut: [] };
  const target = join(context.scratch, "site-packages");
  const { version, leftOut } = await install(
    choices as LibraryChoices & { python: string; requirements: string },
    target,
    context,
  );
  await forgetCopies(target);
  await addFiles(contents, [{ path: target }], { takesAll: true });
  // An editable install can still get in, from a requirements file that is included by its URL.
  const pointer = [...contents.keys()].find(isEditablePointer);
  if (pointer) throw editableRefusal(choices.requirements, pointer);
  const needs = [
    runnerVariable("LIBRARIES", onHost("site-packages"), "--requirements"),
    runnerVariable("LIBRARIES_PYTHON", version, "--requirements"),
  ];
  return { needs, leftOut };
}

function editableRefusal(source: string, pointer: string): SoamError {
  return invalid(
    `${source} has an editable install (${basename(pointer)}), which only points to code on this machine. Install it without -e.`,
  );
}

/** Another Python would not see the libraries of a packed environment that has its own. */
export function requireHostsPython({ services }: Profile): void {
  if (services.some(({ env }) => env[HOST_ENV.PYTHON]?.startsWith(onHost("python-env/"))))
    throw invalid(
      "This package runs the Python of its --python-env. Leave out --python, or package it again with both.",
    );
}

/** `version` is that of the Python that the libraries are for. */
async function install(
  { python, requirements, wheelhouse }: LibraryChoices & { python: string; requirements: string },
  target: string,
  { include, scratch, signal, log }: BuildContext,
): Promise<{ version: string; leftOut: LeftOut[] }> {
  if (!/^\s*[^#\s]/m.test(await readTextFile(requirements, "requirements file")))
    throw invalid(`${requirements} names no package. List some, or leave out --requirements.`);
  if (wheelhouse && !(await stat(wheelhouse).catch(() => undefined))?.isDirectory())
    throw invalid(
      `There is no folder ${wheelhouse}. Make one with: pip download -r ${requirements} -d FOLDER`,
    );
  const pythonVersion = await pythonVersionOf(python);
  if (!pythonVersion)
    throw invalid(
      `${python} is not on this machine, so its version is unknown. Name it with its version, as in python3.11.`,
    );
  const leftOut: LeftOut[] = [];
  const copies = new Map<string, string>();
  const plain = await withoutEditables(requirements, scratch, async (project) => {
    const known = copies.get(project);
    if (known) return known;
    const made = await copyProject(project, join(scratch, `project-${copies.size}`), include, signal);
    copies.set(project, made.copy);
    leftOut.push(...made.leftOut);
    return made.copy;
  });
  // Before the build, which may fail for want of one.
  if (leftOut.length > 0) log.warn(describeLeftOut(leftOut));
  const [file, ...pip] = await pipFor(python, pythonVersion, signal);
  const sources = wheelhouse ? ["--no-index", "--find-links", wheelhouse] : [];
  const quietly = ["--no-input", "--disable-pip-version-check", "--no-warn-script-location", "--quiet"];
  log.info(`Installing ${requirements} into the package, for Python ${pythonVersion}`);
  const { status, stderr } = await runProgram(
    file,
    [...pip, ...quietly, ...sources, "--no-compile", "--target", target, "--requirement", plain],
    { signal, timeoutMs: PIP_TIMEOUT_MS },
  );
  if (status === 0) return { version: pythonVersion, leftOut };
  const next = wheelhouse
    ? `Put a wheel for Python ${pythonVersion} of each, and of all that they need, in ${wheelhouse}.`
    : "With no package index, give a folder of wheels with --wheelhouse.";
  throw new SoamError(
    "COMMAND_FAILED",
    `pip could not install ${requirements}. ${next} It said:\n${stderr.trim().slice(-2000)}`,
  );
}

/** The pip command. That of the hosts' own Python is preferred, if it is here, since it picks the right wheels. */
async function pipFor(python: string, version: string, signal: AbortSignal): Promise<[string, ...string[]]> {
  const hasPip = async (program: string): Promise<boolean> =>
    (await runProgram(program, ["-c", "import pip"], { signal, timeoutMs: ASK_TIMEOUT_MS })).status === 0;
  const theirs = findProgram(python);
  const any = findProgram("python3");
  if (theirs && (await hasPip(theirs))) return [theirs, ...PIP_INSTALL];
  if (any && (await hasPip(any)))
    return [any, ...PIP_INSTALL, "--python-version", version, "--only-binary=:all:"];
  throw invalid(
    `--requirements needs pip here, and neither ${python} nor python3 has it. Or pack an environment elsewhere, for --python-env.`,
  );
}

/** The archive goes as it is, since its links and modes matter. */
async function addEnvironment(
  contents: Contents,
  archive: string,
  usesItsPython: boolean,
): Promise<Setting[]> {
  const found: { python?: string; libraries?: string; pointer?: string } = {};
  const note = (key: keyof typeof found, path: string | undefined): void => {
    if (path && path.length < (found[key]?.length ?? Number.POSITIVE_INFINITY)) found[key] = path;
  };
  const onReadEntry = ({ path }: { path: string }): void => {
    if (isEditablePointer(path)) note("pointer", path);
    note("python", /^(?:\.\/)?((?:[^/]+\/)?bin\/python3?)$/.exec(path)?.[1]);
    note("libraries", /^(?:\.\/)?((?:[^/]+\/)*?site-packages)\/./.exec(path)?.[1]);
  };
  await list({ file: archive, strict: true, onReadEntry }).catch((cause: unknown) => {
    throw invalid(
      `Cannot read ${archive}: ${messageOf(cause)}. Give --python-env a .tar or .tar.gz, as conda-pack and venv-pack make.`,
    );
  });
  if (found.pointer) throw editableRefusal(archive, found.pointer);
  if (usesItsPython && !found.python)
    throw invalid(`${archive} has no bin/python. Name the hosts' own with --python.`);
  contents.set(ENVIRONMENT_ARCHIVE, { source: archive });
  contents.set(UNPACKER, { source: shipped(`service-package/${UNPACKER}`) });
  const name = usesItsPython ? "PYTHON" : "LIBRARIES";
  const path = (usesItsPython ? found.python : found.libraries) ?? "";
  return [runnerVariable(name, onHost(join("python-env", path)), "--python-env")];
}
