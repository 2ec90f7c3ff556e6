import type { Command } from "commander";
import { withRounds } from "../../capacity/daemon/assemble.js";
import { type Config, readConfig } from "../../capacity/daemon/config.js";
import { type DaemonOptions, handBack, runRounds } from "../../capacity/daemon/daemon.js";
import type { Rounds } from "../../capacity/daemon/rounds.js";
import { count } from "../../support/log.js";
import { quoteForShell } from "../../support/programs.js";
import { Commands, DEFAULT_COMMAND_SECONDS } from "../../symphony/commands.js";
import { findInstall } from "../../symphony/install.js";
import { accessFrom, type GridFlags, withLogonOptions } from "../options/grid.js";
import { seconds } from "../shared.js";

interface Flags extends Omit<GridFlags, "commandTimeout"> {
  dryRun?: boolean;
  once?: boolean;
  force?: boolean;
  timeout?: number;
}

async function withDaemon(
  file: string,
  flags: Flags,
  use: (rounds: Rounds, config: Config, pace: DaemonOptions) => Promise<void>,
): Promise<void> {
  const config = await readConfig(file);
  const {
    settings,
    signal: stop,
    stopNow,
    log,
  } = await accessFrom({ ...flags, commandTimeout: DEFAULT_COMMAND_SECONDS });
  const commands = (timeoutMs: number): Commands => new Commands(findInstall(), { ...settings, timeoutMs });
  const pace = { intervalSeconds: config.intervalSeconds, stop, stopNow, log };
  await withRounds(config, { commands, log, dryRun: Boolean(flags.dryRun) }, (rounds) =>
    use(rounds, config, pace),
  );
}

const releaseCommand = (file: string): string => `soam-bridge capacity release ${quoteForShell(file)}`;

export function addCapacityRun(capacity: Command): void {
  withLogonOptions(capacity.command("run"))
    .description("request hosts while work waits, and release them when it does not")
    .argument("<config>", "a TOML file")
    .option("--dry-run", "say what it would do, and change nothing")
    .option("--once", "make one round and exit, keeping the jobs; exit 1 if anything in it failed")
    .action((file: string, flags: Flags) =>
      withDaemon(file, flags, async (rounds, config, pace) => {
        const { log, stop } = pace;
        const held = (): string => count(rounds.requests.live.length, "request");
        log.info(
          `${flags.dryRun ? "Dry run: watching" : "Watching"} ${config.demand?.system}, to borrow up to ` +
            `${count(config.policy.maxHosts, "host")} from ${config.provider?.system}. ${config.state} has ${held()}.`,
        );
        rounds.checkProvider(stop);
        await rounds.checkPermission(stop);
        const succeeded = await runRounds(rounds, pace, Boolean(flags.once));
        if (flags.once) process.exitCode = succeeded ? 0 : 1;
        if (flags.once || flags.dryRun) return;
        const advice = `Start again to adopt them, or give them back with: ${releaseCommand(file)}`;
        if (config.onStop === "keep")
          return log.info(`Stopping, on ${stop.reason}, and keeping ${held()}. ${advice}`);
        log.info(
          `Stopping, on ${stop.reason}: handing back ${held()}, for up to ${config.stopSeconds} s. Signal again to stop now.`,
        );
        await handBack(rounds, pace, { force: false, timeoutSeconds: config.stopSeconds, advice });
      }),
    );
}

export function addCapacityRelease(capacity: Command): void {
  withLogonOptions(capacity.command("release"))
    .description("give back every job of a stopped daemon, each host once its work has ended")
    .argument("<config>", "the daemon's TOML file")
    .option("--force", "do not wait for work, which must then run again")
    .option("--timeout <seconds>", "give up after this long (default: wait for ever)", seconds)
    .action((file: string, flags: Flags) =>
      withDaemon(file, flags, async (rounds, _, pace) => {
        if (rounds.requests.live.length > 0) await rounds.checkPermission(pace.stop);
        await handBack(
          rounds,
          { ...pace, stopNow: pace.stop },
          {
            force: Boolean(flags.force),
            timeoutSeconds: flags.timeout,
            advice: `Try again${flags.force ? "" : ", or do not wait for their work"}: ${releaseCommand(file)} --force`,
          },
        );
      }),
    );
}
