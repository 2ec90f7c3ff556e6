// Loads one of soam-bridge's own services, and has the launcher log the reason if it cannot run.
import { spawnSync } from "node:child_process";

try {
  await import("./main.mjs");
} catch (error) {
  console.error(`soam-bridge: ${error.message}`);
  try {
    spawnSync("/bin/sh", [`${process.env.SOAM_BRIDGE_PACKAGE}/start-service`, "log", error.message]);
  } finally {
    process.exit(1);
  }
}
