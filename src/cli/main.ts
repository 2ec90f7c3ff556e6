import { readFileSync } from "node:fs";
import { Command, CommanderError } from "commander";
import { hasCode, messageOf } from "../errors.js";
import { shipped } from "../support/files.js";
import { printable } from "../support/log.js";
import { addCluster } from "./cluster.js";
import { addDeploy } from "./deploy.js";
import { addLocal } from "./local.js";
import { addNative } from "./native.js";
import { addNodes } from "./nodes.js";
import { addRun } from "./run.js";
import { interruptedStatus } from "./signals.js";

const [FAILURE, MISUSE] = [1, 2];

const { version } = JSON.parse(readFileSync(shipped("package.json"), "utf8")) as { version: string };
const program = new Command("soam-bridge")
  .description("Use an IBM Spectrum Symphony grid from OpenGRIS Scaler or from TypeScript.")
  .version(version)
  .enablePositionalOptions()
  .showHelpAfterError("Add --help to see the usage.")
  .configureOutput({
    outputError: (text, write) => write(`soam-bridge: ${printable(text.replace(/^error: /, "").trim())}\n`),
  })
  .exitOverride();
for (const add of [addDeploy, addCluster, addRun, addNodes, addLocal, addNative]) add(program);

// A reader such as `head` may leave early.
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code !== "EPIPE") throw error;
});

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : MISUSE;
  else {
    process.stderr.write(`soam-bridge: ${printable(messageOf(error))}\n`);
    if (process.env.SOAM_BRIDGE_LOG_LEVEL === "debug") console.error(error);
    process.exitCode = hasCode(error, "ABORTED") ? (interruptedStatus() ?? FAILURE) : FAILURE;
  }
}
