// The parts of a deploy that only its user has, such as a set-up script. No command gives a package back, so a later
// deploy cannot keep them, and must not drop them unasked.

import type { Service } from "../profile/model.js";
import { HOST_ENV } from "../protocol/host-variables.js";
import { SDK_FOLDER } from "./contents.js";
import { RUN_BITS_SCRIPT } from "./package.js";
import { ENVIRONMENT_ARCHIVE, UNPACKER } from "./python-libraries.js";
import { SETUP_READERS, SETUP_SCRIPT } from "./setup-script.js";
import { LINKS_FOLDER } from "./shared-libraries.js";

/** What soam-bridge puts at the top of any package, and what comes to lie there on a host. */
const OWN_FILES = [
  ...["start-service", "service.mjs", "main.mjs", "js-interpreter.mjs", "python", "node_modules"],
  ...[
    "libsoambridge.so",
    "LICENSES.txt",
    "deployment.xml",
    RUN_BITS_SCRIPT,
    "__pycache__",
    SDK_FOLDER,
    LINKS_FOLDER,
  ],
  // What js-interpreter.mjs is called in the packages of earlier releases.
  "js-executor.mjs",
];

export function usesLauncher(service: Service): boolean {
  return /\/start-service$/.test(service.startCmd);
}

/**
 * Infers the parts of a package that has no record, from its profile and from the `names` at its top, if
 * those are known.
 */
export function inferParts(service: Service, names: string[] = []): string[] {
  if (!usesLauncher(service)) return service.packageName ? ["--package"] : [];
  const { [HOST_ENV.ALLOW]: allow, [HOST_ENV.NODE]: node = "" } = service.env;
  const paths = `${service.env[HOST_ENV.PYTHON]} ${service.env[HOST_ENV.LIBRARIES]}`;
  const known: [part: string, isThere: boolean, files: string[]][] = [
    ["--service", !allow, []],
    ["--module", Boolean(allow?.split(",").includes("call")), ["module.mjs"]],
    ["--bundle-node", node.endsWith("}/runtime/node"), ["runtime"]],
    ["--requirements", paths.includes("}/site-packages"), ["site-packages"]],
    [
      "--python-env",
      paths.includes("}/python-env"),
      [ENVIRONMENT_ARCHIVE, UNPACKER, "python-env", "python-env.lock", "python-env.ready"],
    ],
    [
      "--setup-script",
      names.includes(SETUP_SCRIPT) && names.includes("set-up"),
      [SETUP_SCRIPT, ...SETUP_READERS],
    ],
  ];
  const present = known.filter(([, isThere]) => isThere);
  const explained = [...OWN_FILES, ...present.flatMap(([, , files]) => files)];
  // A grid may keep the archive, or notes of its own, beside what it unpacked.
  const included = names.filter(
    (name) => !explained.includes(name) && !name.includes(service.packageName ?? "/"),
  );
  return [...present.map(([part]) => part), ...included.map((name) => `--include ${name}`)];
}
