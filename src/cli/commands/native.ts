import type { Command } from "commander";
import { createLog } from "../../support/log-output.js";
import { findInstall } from "../../symphony/install.js";
import { buildShim } from "../../symphony/shim.js";
import { buildOptions, jsonOption, print, printJson } from "../shared.js";
import { watchSignals } from "../signals.js";

export function addNative(program: Command): void {
  program
    .command("native")
    .description("work with the native shim")
    .command("build")
    .description("compile the shim against $SOAM_HOME, and print its path")
    .addOption(jsonOption())
    .action(async ({ json }: { json?: boolean }) => {
      const shim = await buildShim(findInstall(), buildOptions(watchSignals().stop, createLog()));
      if (json) printJson({ shim });
      else print(shim);
    });
}
