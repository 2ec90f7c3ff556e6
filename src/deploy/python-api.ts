import { SoamError } from "../errors.js";
import type { Profile } from "../profile/model.js";
import { HOST_ENV } from "../protocol/host-variables.js";
import { findProgram } from "../support/programs.js";
import { type Install, isLocalHome } from "../symphony/install.js";
import {
  missingPythonApi,
  pythonApiFor,
  USUAL_PYTHON_APIS,
  unusualPythonWarning,
} from "../symphony/python-api.js";
import { pythonVersionOf } from "./find-python.js";

const ADVICE = "Give --python one of those, or use the Node runner, which needs no soamapi.";

/** The Pythons of a profile that need the install's soamapi, as far as their versions can be told from here. */
async function pythonRunnersOf({ services }: Profile): Promise<{ python: string; version: string }[]> {
  const runners = [];
  for (const { env } of services) {
    const python = env[HOST_ENV.PYTHON];
    const looksElsewhere =
      /pythonapi/.test(env.PYTHONPATH ?? "") || !/\/lib64$/.test(env.LD_LIBRARY_PATH ?? "");
    if (!env[HOST_ENV.PYTHON_SERVICE] || !python || looksElsewhere) continue;
    const deployed = findProgram(python, env[HOST_ENV.PATH] ?? "");
    const version = await pythonVersionOf(deployed ?? python);
    if (version) runners.push({ python, version });
  }
  return runners;
}

/** Refuses a Python runner that no host could start. What cannot be told from here is left to the test task. */
export async function requirePythonApi(install: Install, profile: Profile): Promise<void> {
  for (const { python, version } of await pythonRunnersOf(profile)) {
    const missing = await missingPythonApi(install, version);
    if (!missing) continue;
    const next = isLocalHome(install.home)
      ? `Or start the local grid with --python-api ${version}.`
      : `If ${python} is another version on the hosts than here, give a name that ends in its version, such as python3.12.`;
    throw new SoamError(
      "REFUSED",
      `--runner python cannot work with ${python}. ${missing}\n${ADVICE} ${next}`,
    );
  }
}

/** For a package, which may be installed on another grid than this machine's. */
export async function pythonApiWarnings(profile: Profile): Promise<string[]> {
  return (await pythonRunnersOf(profile))
    .filter(({ version }) => !pythonApiFor(version, USUAL_PYTHON_APIS))
    .map(({ version }) => `${unusualPythonWarning(version, "--runner python may not start")} ${ADVICE}`);
}
