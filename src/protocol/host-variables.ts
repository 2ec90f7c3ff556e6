// Every variable of ours on a compute host. Profiles store these names, so none may change.

export const VARIABLE_PREFIX = "SOAM_BRIDGE_";

interface Declaration {
  /** A deploy sets its variables in the profile, where the user sets the others with `--set`. */
  setBy: "deploy" | "user" | "grid" | "job script" | "launcher" | "runner";
  meaning: string;
}

/** By what follows the prefix in each name. */
export const HOST_VARIABLES = {
  ADDED: { setBy: "deploy", meaning: "The service was added to a site's own application." },
  ALLOW: { setBy: "deploy", meaning: "The kinds of call that may run, with commas. Only a runner has it." },
  ANSWER_FAILURES: { setBy: "deploy", meaning: "An instance whose set-up fails starts anyway, to say why." },
  DEPLOYED: { setBy: "deploy", meaning: "The record of the deploy, which the next one reads." },
  EXTERNAL: { setBy: "deploy", meaning: "The npm packages that are shipped whole, with commas." },
  LIBRARIES: { setBy: "deploy", meaning: "The folder of the Python libraries in the package." },
  LIBRARIES_PYTHON: { setBy: "deploy", meaning: "The minor version of Python that those libraries are for." },
  NODE: { setBy: "deploy", meaning: "The Node program." },
  NODE_FALLBACK: { setBy: "deploy", meaning: "The Node program to try if that one will not do." },
  PATH: { setBy: "deploy", meaning: "The folder of a bare --python, which is added to PATH." },
  PRELOAD: {
    setBy: "deploy",
    meaning: "The modules and calls that each Python starts with, percent-encoded, with commas.",
  },
  PYTHON: { setBy: "deploy", meaning: "The Python program." },
  PYTHON_SERVICE: { setBy: "deploy", meaning: "The Python module to start as the service, instead of Node." },
  START_LOG: { setBy: "deploy", meaning: "The path of each host's start log, up to the host's name." },
  TASK_MEMORY: { setBy: "deploy", meaning: "The limit on a Python task's memory, in MiB." },
  TASK_TIMEOUT: { setBy: "deploy", meaning: "The limit on a call's time, in seconds." },
  TASKS_PER_INTERPRETER: { setBy: "deploy", meaning: "How many tasks a Python runs before it is replaced." },

  ACCOUNT: {
    setBy: "user",
    meaning: "The folder in which a host's instances keep their account of cores and GPUs.",
  },
  CODE_CACHE: { setBy: "user", meaning: "The folder in which a host makes its cache of shipped code." },
  SETUP_SECONDS: { setBy: "user", meaning: "How long a set-up script may run before it is reported." },

  HOST: {
    setBy: "grid",
    meaning: "The host's name. Only the local grid sets it; elsewhere the runner does.",
  },
  CORES: {
    setBy: "grid",
    meaning:
      "The host's slots, which the runner's account of cores shares out. The local grid and job scripts set it, and a site may.",
  },

  REQUEST: { setBy: "job script", meaning: "The id of the request for a host that capacity has asked for." },

  PACKAGE: { setBy: "launcher", meaning: "The folder of the unpacked package." },
  PREPARED: { setBy: "launcher", meaning: "There is a set-up, so the service itself removes the start log." },
  PROBLEM: { setBy: "launcher", meaning: "Why the set-up failed." },
  SHIM: { setBy: "launcher", meaning: "The shim's library in the package." },

  CODE: {
    setBy: "runner",
    meaning: "The version of the shipped code that a Python has, or was started for.",
  },
  INSTANCE: { setBy: "runner", meaning: "The process id of the instance." },
  TREE: { setBy: "runner", meaning: "The mark by which a child's descendants are found and killed." },
} as const satisfies Record<string, Declaration>;

export type HostVariable = keyof typeof HOST_VARIABLES;

/** The whole names, as in `env[HOST_ENV.ALLOW]`. */
export const HOST_ENV = Object.fromEntries(
  Object.keys(HOST_VARIABLES).map((name) => [name, VARIABLE_PREFIX + name]),
) as { readonly [Name in HostVariable]: `${typeof VARIABLE_PREFIX}${Name}` };
