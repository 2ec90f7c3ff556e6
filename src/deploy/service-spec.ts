// Turns the flags that say what to deploy into one consistent choice. Pure.

import { invalid } from "../errors.js";
import { CALL_KINDS, type CallKind } from "../protocol/envelope.js";
import { HOST_ENV } from "../protocol/host-variables.js";

/** Where the hosts' Node comes from. Undefined means this machine's path for it, or else their PATH. */
export type NodeChoice = { path: string } | "bundled" | undefined;

export type ServiceSpec =
  | {
      kind: "runner";
      allow: CallKind[];
      python: string | undefined;
      module: string | undefined;
      node: NodeChoice;
    }
  | { kind: "python-runner"; python: string }
  /** A user's own ServiceContainer. */
  | { kind: "node"; file: string; node: NodeChoice }
  /** A service in any language. With no files, its program is on the hosts already. */
  | { kind: "any"; files: string | undefined; startCmd: string | undefined };

export interface ServiceChoices {
  /** As the compute hosts know it. */
  python?: string | undefined;
  module?: string | undefined;
  allow?: CallKind[] | undefined;
  runner?: "node" | "python" | undefined;
  service?: string | undefined;
  package?: string | undefined;
  startCmd?: string | undefined;
  profile?: string | undefined;
  include?: string[] | undefined;
  external?: string[] | undefined;
  node?: string | undefined;
  bundleNode?: boolean | undefined;
  requirements?: string | undefined;
  wheelhouse?: string | undefined;
  pythonEnv?: string | undefined;
  setupScript?: string | undefined;
  addService?: string | true | undefined;
}

const RUNNER_FLAGS = ["python", "module", "allow", "runner", "pythonEnv"] as const;
const SERVICE_FLAGS = [
  "python",
  "module",
  "allow",
  "pythonEnv",
  "service",
  "package",
  "startCmd",
  "profile",
] as const;
const HOST_FLAGS = ["requirements", "setupScript"] as const;
const NODE_FLAGS = ["node", "bundleNode"] as const;

/** The flags that would deploy a service with these variables again, as far as they need no file. */
export function runnerChoicesOf(env: Record<string, string | undefined>): ServiceChoices {
  const { [HOST_ENV.ALLOW]: allowed = "", [HOST_ENV.PYTHON]: python } = env;
  const allow = CALL_KINDS.filter((kind) => kind !== "call" && allowed.split(",").includes(kind));
  return {
    ...(allow.includes("scaler") && python && { python }),
    ...(allow.some((kind) => kind !== "scaler") && { allow }),
  };
}

export function fileToBundle(spec: ServiceSpec): string | undefined {
  return spec.kind === "node" ? spec.file : spec.kind === "runner" ? spec.module : undefined;
}

export function parseKinds(text: string): CallKind[] {
  const names = text.split(",").map((name) => name.trim());
  const unknown = names.find((name) => !(CALL_KINDS as readonly string[]).includes(name));
  if (unknown === undefined) return CALL_KINDS.filter((kind) => names.includes(kind));
  throw invalid(`"${unknown}" is not a kind of call. List some of ${CALL_KINDS.join(", ")}, with commas.`);
}

/** False if the flags only change settings, which suits a runner that is deployed already. */
export function namesService(given: ServiceChoices): boolean {
  return SERVICE_FLAGS.some((flag) => given[flag]);
}

export function specOf(given: ServiceChoices): ServiceSpec {
  // Until its archive has been read, a packed environment stands for a Python.
  const choices = { ...given, python: given.python ?? (given.pythonEnv && "python3") };
  const refuse = (reason: string, ...flags: (keyof ServiceChoices)[]): void => {
    const names = flags
      .filter((flag) => given[flag] !== undefined)
      .map((flag) => `--${flag.replace(/[A-Z]/, (letter) => `-${letter.toLowerCase()}`)}`);
    if (names.length > 0) throw invalid(`${reason}, so leave out ${names.join(" and ")}.`);
  };
  if (choices.pythonEnv) refuse("--python-env brings the libraries", "requirements", "wheelhouse");
  if (!choices.requirements) refuse("Without --requirements nothing is installed", "wheelhouse");
  if (choices.requirements && !choices.python) throw invalid("--requirements needs --python PATH.");
  if (choices.addService) refuse("--add-service keeps the application's own profile", "profile");
  if (choices.addService && choices.startCmd && !choices.package)
    throw invalid("--add-service needs a package. Give --package too.");
  if (!choices.module && !choices.service)
    refuse("Without --module or --service nothing is bundled", "external");
  if (choices.bundleNode) refuse("--bundle-node ships this Node", "node");
  const node = choices.bundleNode
    ? "bundled"
    : choices.node === undefined
      ? undefined
      : { path: choices.node };

  if (choices.service) {
    refuse("--service replaces the runner", ...RUNNER_FLAGS, ...HOST_FLAGS, "package", "startCmd");
    return { kind: "node", file: choices.service, node };
  }
  if (!RUNNER_FLAGS.some((flag) => choices[flag])) {
    if (!choices.startCmd && !choices.profile) {
      throw invalid(
        choices.package
          ? "--package needs --start-cmd CMD or --profile FILE, to say how the service starts."
          : "Say what to deploy: --python PATH, --module FILE, --allow KINDS, --service FILE, --package PATH or --profile FILE.",
      );
    }
    refuse("This service has its own start command", ...NODE_FLAGS, ...HOST_FLAGS);
    if (!choices.package) refuse("Without --package there is no package", "include");
    return { kind: "any", files: choices.package, startCmd: choices.startCmd };
  }
  refuse("The runner has its own package", "package", "startCmd");
  if (choices.runner !== "python") return { kind: "runner", ...runnerChoices(choices), node };
  refuse("--runner python runs only Scaler's tasks, with no Node", "module", ...NODE_FLAGS);
  if (choices.allow && choices.allow.join() !== "scaler")
    refuse("--runner python runs only Scaler's tasks", "allow");
  if (!choices.python) throw invalid("--runner python needs --python PATH.");
  return { kind: "python-runner", python: choices.python };
}

function runnerChoices({ python, module, allow }: ServiceChoices): {
  allow: CallKind[];
  python: string | undefined;
  module: string | undefined;
} {
  const needs = [
    ["scaler", "--python", python],
    ["call", "--module", module],
  ] as const;
  const kinds = allow ?? needs.filter(([, , given]) => given).map(([kind]) => kind);
  if (kinds.length === 0)
    throw invalid("Say what the runner runs: --python PATH, --module FILE or --allow KINDS.");
  for (const [kind, flag, given] of needs) {
    if (kinds.includes(kind) && !given) throw invalid(`--allow ${kind} needs ${flag}.`);
    if (!kinds.includes(kind) && given)
      throw invalid(`${flag} has no use unless --allow names ${kind}. Add it.`);
  }
  return { allow: kinds, python, module };
}
