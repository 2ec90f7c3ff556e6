import { SoamError } from "../errors.js";
import { isLocalHome } from "../local/home.js";
import type { Profile } from "../profile/model.js";
import type { Install } from "../symphony/install.js";
import { missingPythonApi } from "../symphony/python-api.js";
import { pythonVersionOf } from "./templates.js";

/** Refuses a Python runner that no host could start. What cannot be told from here is left to the test task. */
export async function requirePythonApi(install: Install, { services }: Profile): Promise<void> {
  for (const { env } of services) {
    const python = env.SOAM_BRIDGE_PYTHON;
    const looksElsewhere =
      /pythonapi/.test(env.PYTHONPATH ?? "") || !/\/lib64$/.test(env.LD_LIBRARY_PATH ?? "");
    if (!env.SOAM_BRIDGE_PYTHON_SERVICE || !python || looksElsewhere) continue;
    const { pythonVersion } = await pythonVersionOf(python);
    const missing = pythonVersion && (await missingPythonApi(install, pythonVersion));
    if (!missing) continue;
    const next = [
      "Give --python one of those, or use the Node runner, which needs no soamapi.",
      isLocalHome(install.home)
        ? `Or start the local grid with --python-api ${pythonVersion}.`
        : `If ${python} is another version on the hosts than here, give a name that ends in its version, such as python3.12.`,
    ];
    throw new SoamError(
      "REFUSED",
      `--runner python cannot work with ${python}. ${missing}\n${next.join(" ")}`,
    );
  }
}
