// The entry point of the bundle that goes to compute hosts. Its settings come from the profile.
import { existsSync } from "node:fs";
import { hostname } from "node:os";
import { fileURLToPath } from "node:url";
import type { Engine } from "./engine.js";
import type { CallKind } from "./envelope.js";
import { JsEngine } from "./js-engine.js";
import { Guardian } from "./process-tree.js";
import { ProgramEngine } from "./program-engine.js";
import { PythonEngine } from "./python-engine.js";
import { Runner } from "./service.js";

const beside = (file: string): string => fileURLToPath(new URL(file, import.meta.url));

const host = process.env.SOAM_BRIDGE_HOST || hostname();
const instance = String(process.pid);
const guardian = new Guardian();
const surroundings = {
  guardian,
  env: { ...process.env, SOAM_BRIDGE_HOST: host, SOAM_BRIDGE_INSTANCE: instance },
};

const module = beside("module.mjs");
const javascript = new JsEngine(
  beside("js-executor.mjs"),
  existsSync(module) ? module : undefined,
  surroundings,
);
const programs = new ProgramEngine(surroundings);
const engines: Record<CallKind, Engine> = {
  scaler: new PythonEngine(
    process.env.SOAM_BRIDGE_PYTHON || "python3",
    beside("python/soam_bridge_executor.py"),
    surroundings,
  ),
  call: javascript,
  eval: javascript,
  exec: programs,
  shell: programs,
};
const allowed = process.env.SOAM_BRIDGE_ALLOW?.split(",") ?? [];

await new Runner({
  host,
  instance,
  guardian,
  engines: new Map(Object.entries(engines).filter(([kind]) => allowed.includes(kind))),
}).run();
