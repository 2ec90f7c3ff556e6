// The entry point of the bundle that goes to compute hosts. Its settings come from the profile.
import { hostname } from "node:os";
import { fileURLToPath } from "node:url";
import { messageOf } from "../errors.js";
import { Runner } from "./service.js";

const host = process.env.SOAM_BRIDGE_HOST || hostname();
const instance = String(process.pid);

try {
  await new Runner({
    host,
    instance,
    allow: process.env.SOAM_BRIDGE_ALLOW?.split(",") ?? [],
    executor: {
      python: process.env.SOAM_BRIDGE_PYTHON || "python3",
      script: fileURLToPath(new URL("python/soam_bridge_executor.py", import.meta.url)),
      env: { ...process.env, SOAM_BRIDGE_HOST: host, SOAM_BRIDGE_INSTANCE: instance },
    },
  }).run();
} catch (error) {
  console.error(`soam-bridge runner on ${host}: ${messageOf(error)}`);
  process.exit(1);
}
