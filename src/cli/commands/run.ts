import { type Command, InvalidArgumentError } from "commander";
import { Pool } from "../../pool/pool.js";
import type { ProgramResult } from "../../pool/types.js";
import { createLog } from "../../support/log-output.js";
import { shellStatus } from "../../support/programs.js";
import { findInstall } from "../../symphony/install.js";
import { shimFor } from "../../symphony/shim.js";
import {
  applicationName,
  buildOptions,
  credentialsFrom,
  passwordFileOption,
  seconds,
  serviceOption,
} from "../shared.js";
import { watchSignals } from "../signals.js";

interface Flags {
  service?: string;
  shell?: boolean;
  timeout?: number;
  env?: Record<string, string>;
  cwd?: string;
  passwordFile?: string;
}

function addVariable(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const split = text.indexOf("=");
  if (split < 1) throw new InvalidArgumentError("Write NAME=VALUE.");
  return { ...earlier, [text.slice(0, split)]: text.slice(split + 1) };
}

function show({ stdout = Buffer.alloc(0), stderr = Buffer.alloc(0) }: Partial<ProgramResult>): void {
  process.stdout.write(stdout);
  process.stderr.write(stderr);
}

export function addRun(program: Command): void {
  program
    .command("run")
    .description("run a program on the grid, with its output and exit status")
    .usage("<app> [options] -- <command...>")
    .argument("<app>", "an application deployed with --allow exec or shell", applicationName)
    .argument("<command...>")
    .option("--shell", "join the words with blanks, and run them with /bin/sh")
    .option("--timeout <seconds>", "kill the program, and all that it started, after this long", seconds)
    .option("--env <name=value>", "set a variable; may be repeated", addVariable)
    .option("--cwd <folder>", "the working folder on the compute host")
    .addOption(serviceOption())
    .addOption(passwordFileOption())
    .action(async (application: string, words: [string, ...string[]], flags: Flags) => {
      const { stop: signal } = watchSignals();
      const install = findInstall();
      const credentials = await credentialsFrom(flags.passwordFile);
      await shimFor(install, buildOptions(signal, createLog()));
      const pool = await Pool.connect(application, {
        ...credentials,
        serviceName: flags.service,
        name: "soam-bridge run",
        // Whoever kills its session means to stop the program.
        reconnectTimeoutMs: 0,
        signal,
      });
      try {
        const options = {
          signal,
          env: flags.env,
          cwd: flags.cwd,
          timeoutMs: flags.timeout && flags.timeout * 1000,
        };
        const ended = await (flags.shell
          ? pool.shell(words.join(" "), options)
          : pool.exec(words[0], words.slice(1), options));
        show(ended);
        process.exitCode = shellStatus(ended.status, ended.signal);
      } catch (error) {
        show(error as Partial<ProgramResult>);
        throw error;
      } finally {
        await pool.close();
      }
    });
}
