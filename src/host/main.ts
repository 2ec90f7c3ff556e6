// The entry point of the bundle that goes to compute hosts. Its settings come from the profile.
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { fileURLToPath } from "node:url";
import type { CallKind } from "../protocol/envelope.js";
import { hostSettingsOf } from "../protocol/host-settings.js";
import { PACKAGE_NAME_FILE } from "../protocol/package-name.js";
import { ignore } from "../support/waits.js";
import { type Engine, NO_SESSION } from "./engine.js";
import { ProcessTrees } from "./process-tree.js";
import { PythonEngine } from "./python-engine.js";

const beside = (file: string): string => fileURLToPath(new URL(file, import.meta.url));

const host = process.env.SOAM_BRIDGE_HOST || hostname();
const instance = String(process.pid);
const settings = hostSettingsOf(process.env);
const processes = new ProcessTrees();
const spawnContext = {
  processes,
  env: { ...settings.env, SOAM_BRIDGE_HOST: host, SOAM_BRIDGE_INSTANCE: instance },
};

const allowed = process.env.SOAM_BRIDGE_ALLOW?.split(",") ?? [];

// Python starts before all else is loaded, which shortens a cold start. So import no library above this.
// If it fails, it does so again when it is needed.
const python = new PythonEngine(
  process.env.SOAM_BRIDGE_PYTHON || "python3",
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

function logStart(problem?: string): void {
  const file = process.env.SOAM_BRIDGE_START_LOG_FILE ?? "";
  try {
    rmSync(file, { force: true });
    if (problem) writeFileSync(file, `${problem}\n`, { flag: "wx" });
  } catch {
    // The reason also goes to the grid, or to the client.
  }
}

await new Runner({
  ...settings,
  logStart,
  host,
  instance,
  codeVersion: existsSync(beside(PACKAGE_NAME_FILE))
    ? readFileSync(beside(PACKAGE_NAME_FILE), "utf8")
    : undefined,
  processes,
  engines: new Map(Object.entries(engines).filter(([kind]) => allowed.includes(kind))),
}).run();
