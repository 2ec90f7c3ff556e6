// The entry point of the bundle that goes to compute hosts. Its settings come from the profile.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { hostname } from "node:os";
import { fileURLToPath } from "node:url";
import type { CallKind } from "../protocol/envelope.js";
import { hostSettingsOf } from "../protocol/host-settings.js";
import { HOST_ENV } from "../protocol/host-variables.js";
import { PACKAGE_NAME_FILE } from "../protocol/package-name.js";
import { ignore } from "../support/waits.js";
import { type Engine, NO_SESSION } from "./engine.js";
import { ProcessTrees } from "./process-tree.js";
import { PythonEngine } from "./python-engine.js";

const MAX_REASON_LENGTH = 10_000;

const beside = (file: string): string => fileURLToPath(new URL(file, import.meta.url));

const host = process.env[HOST_ENV.HOST] || hostname();
const instance = String(process.pid);
const settings = hostSettingsOf(process.env);
const processes = new ProcessTrees(readFileSync(beside("python/soam_bridge_guard.sh"), "utf8"));
const spawnContext = {
  processes,
  threadVariables: settings.threadVariables,
  env: { ...settings.env, [HOST_ENV.HOST]: host, [HOST_ENV.INSTANCE]: instance },
};

const allowed = process.env[HOST_ENV.ALLOW]?.split(",") ?? [];

// Python starts before all else is loaded, which shortens a cold start. So import no library above this
// but koffi, for its pipes. If it fails, it does so again when it is needed.
const python = new PythonEngine(
  process.env[HOST_ENV.PYTHON] || "python3",
  beside("python/soam_bridge_interpreter_main.py"),
  spawnContext,
  settings,
);
if (allowed.includes("scaler") && !settings.problem) python.probe({ sessionId: NO_SESSION }).catch(ignore);

const [{ Runner }, { JsEngine }, { ProgramEngine }] = await Promise.all([
  import("./service.js"),
  import("./js-engine.js"),
  import("./program-engine.js"),
]);
if (settings.tasksPerInterpreter) python.spareInputs = new (await import("./spare-inputs.js")).SpareInputs();
const module = beside("module.mjs");
const javascript = new JsEngine(
  beside("js-interpreter.mjs"),
  existsSync(module) ? module : undefined,
  spawnContext,
);
const programs = new ProgramEngine(spawnContext);
const engines: Record<CallKind, Engine> = {
  scaler: python,
  call: javascript,
  eval: javascript,
  exec: programs,
  shell: programs,
};

/** A failure to write it is ignored, since the reason also goes to the grid or to the client. */
function logStart(problem = ""): void {
  const reason = problem.slice(0, MAX_REASON_LENGTH).replaceAll("\0", " ");
  spawnSync("/bin/sh", [beside("start-service"), "log", reason]);
}

await new Runner({
  ...settings,
  logStart,
  host,
  instance,
  env: process.env,
  codeVersion: existsSync(beside(PACKAGE_NAME_FILE))
    ? readFileSync(beside(PACKAGE_NAME_FILE), "utf8")
    : undefined,
  processes,
  engines: new Map(Object.entries(engines).filter(([kind]) => allowed.includes(kind))),
}).run();
