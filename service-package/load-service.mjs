// Loads one of soam-bridge's own services, and leaves the reason in the launcher's log if it cannot run.
import { rmSync, writeFileSync } from "node:fs";

try {
  await import("./main.mjs");
} catch (error) {
  console.error(`soam-bridge: ${error.message}`);
  try {
    rmSync(process.env.SOAM_BRIDGE_START_LOG_FILE, { force: true });
    writeFileSync(process.env.SOAM_BRIDGE_START_LOG_FILE, `${error.message}\n`, { flag: "wx" });
  } finally {
    process.exit(1);
  }
}
