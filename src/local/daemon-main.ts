// The process behind `local start`. It tells its parent, once, whether the grid came up.
import { messageOf } from "../errors.js";
import { createLog } from "../support/log-output.js";
import { Broker } from "./broker.js";
import type { LocalGridSettings } from "./settings.js";

export interface DaemonReport {
  error?: string;
}

function report(message: DaemonReport): void {
  process.send?.(message, () => process.connected && process.disconnect());
}

try {
  const signalled = new Promise((resolve) => process.on("SIGTERM", resolve).on("SIGINT", resolve));
  const broker = await Broker.start(JSON.parse(process.argv[2] ?? "") as LocalGridSettings, createLog());
  report({});
  await Promise.race([broker.stopRequested, signalled]);
  await broker.stop();
} catch (error) {
  report({ error: messageOf(error) });
  process.exitCode = 1;
}
