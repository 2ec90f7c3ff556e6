// The package and the profile of the application that the conformance checks run against.

import { type Contents, launcher, ourService, pythonFiles, sdkFiles } from "../../deploy/contents.js";
import { type ServicePackage, writePackage } from "../../deploy/package.js";
import { makeProfile, setting } from "../../deploy/templates.js";
import type { Setting } from "../../profile/settings.js";
import { HOST_ENV } from "../../protocol/host-variables.js";
import type { Install } from "../../symphony/install.js";
import { LINK, PROFILE_PATH, PROGRAM } from "./requests.js";

export const PYTHON_SERVICES = { bytes: "PythonBytes", text: "PythonText", ping: "PythonPing" } as const;
export const TIMED_SERVICE = { name: "Timed", seconds: 3 };
/** None retries a task. `kept` outlives its client, and `brief` has grace periods of BRIEF_PERIOD. */
export const SESSION_TYPES = { plain: "Plain", kept: "Kept", brief: "Brief" } as const;
/** Long enough for a task to notice an interrupt, whether in seconds or in milliseconds. */
export const GRACE_PERIOD = 900;
export const BRIEF_PERIOD = 20;

/** Without a shim the Node service cannot start, but Symphony's commands can still be checked. */
export async function buildScratchApplication(
  { application, consumer, python }: { application: string; consumer: string; python: string },
  install: Install,
  shim: string | undefined,
  scratch: string,
  signal: AbortSignal,
): Promise<ServicePackage & { xml: string }> {
  const contents: Contents = new Map([
    launcher(),
    [PROGRAM, { source: Buffer.from("#!/bin/sh\n"), runs: true }],
    [LINK, { source: `../${PROGRAM}`, isLink: true }],
    ...ourService("conformance"),
    ...(await pythonFiles()),
    ...(shim ? await sdkFiles(shim) : []),
  ]);
  const made = await writePackage(application, contents, scratch, signal);
  const defaults = { consumer, packageName: made.name, node: process.execPath };
  const { xml } = await makeProfile(
    application,
    { kind: "node" },
    settingsOf(made.name, python, install),
    defaults,
  );
  return { ...made, xml };
}

function settingsOf(packageName: string, python: string, { version, platform }: Install): Setting[] {
  const under = (prefix: string, values: Record<string, string | number>): Setting[] =>
    Object.entries(values).map(([key, value]) =>
      setting(`${prefix}.${key}`, String(value), "the scratch application"),
    );
  const usualType = {
    taskRetryLimit: 0,
    suspendGracePeriod: GRACE_PERIOD,
    taskCleanupPeriod: GRACE_PERIOD,
    abortSessionIfClientDisconnect: "true",
  };
  const service = (name: string, values: Record<string, string | number>): Setting[] =>
    under(`services.${name}`, {
      packageName,
      startCmd: `/bin/sh \${SOAM_DEPLOY_DIR}/start-service`,
      workDir: `\${SOAM_HOME}/work`,
      [`env.${HOST_ENV.START_LOG}`]: `\${SOAM_HOME}/work/${packageName}_${name}`,
      ...values,
    });
  return [
    // Checks ask an instance what it saw earlier, so it must stay on any edition. The slots are held only for the run.
    ...under("consumer", { taskLowWaterMark: 0 }),
    ...under(`sessionTypes.${SESSION_TYPES.plain}`, usualType),
    ...under(`sessionTypes.${SESSION_TYPES.kept}`, { ...usualType, abortSessionIfClientDisconnect: "false" }),
    ...under(`sessionTypes.${SESSION_TYPES.brief}`, {
      ...usualType,
      suspendGracePeriod: BRIEF_PERIOD,
      taskCleanupPeriod: BRIEF_PERIOD,
    }),
    ...under("service.env", {
      PATH: PROFILE_PATH,
      CHECK_HOME: `\${SOAM_HOME}`,
      CHECK_DEPLOY_DIR: `\${SOAM_DEPLOY_DIR}`,
      CHECK_VERSION: `v\${VERSION_NUM}`,
    }),
    ...service(TIMED_SERVICE.name, {
      [`env.${HOST_ENV.NODE}`]: process.execPath,
      "control.Invoke.timeout.duration": TIMED_SERVICE.seconds,
    }),
    ...Object.entries(PYTHON_SERVICES).flatMap(([reply, name]) =>
      service(name, {
        [`env.${HOST_ENV.PYTHON}`]: python,
        [`env.${HOST_ENV.PYTHON_SERVICE}`]: "soam_bridge_conformance",
        "env.CHECK_REPLY": reply,
      }),
    ),
    ...under("services.*.env", {
      [HOST_ENV.NODE_FALLBACK]: "node",
      LD_LIBRARY_PATH: `\${SOAM_HOME}/${version}/${platform}/lib64`,
    }),
  ];
}
