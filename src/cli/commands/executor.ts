// Not for people to run: python/soam_bridge starts it, with a socket as its standard input.
import { Socket } from "node:net";
import type { Command } from "commander";
import { RUNNER_SESSION_TYPE } from "../../dispatch/runner-client.js";
import { EXECUTOR_PROTOCOL } from "../../executor/messages.js";
import { ExecutorChild, type ExecutorOptions } from "../../executor/serve.js";
import { clientName } from "../../pool/direct-settings.js";
import { QUIET } from "../../support/log.js";
import { shimFor } from "../../symphony/shim.js";
import { type GridFlags, reachGrid, withGridOptions } from "../options/grid.js";
import { layerEnvironment } from "../options/layers.js";
import { type LiveFlags, liveAddressOption, noLiveOption } from "../options/live.js";
import { applicationName, serviceOption, testTimeoutOption } from "../shared.js";

interface Flags extends GridFlags, LiveFlags {
  python: string;
  program: string;
  beside?: string;
  shipped: string[];
  checkpoint?: string;
  taskLog?: string;
  output: boolean;
  service?: string;
  sessionType: string;
  gpuGroup?: string;
  testTimeout: number;
}

function checkProtocol(text: string): string {
  if (Number(text) === EXECUTOR_PROTOCOL) return text;
  const older = Number(text) < EXECUTOR_PROTOCOL ? "the Python package" : "the command";
  throw new Error(
    `The soam-bridge command and its Python package are of different releases. Upgrade ${older}.`,
  );
}

export function addExecutor(program: Command): void {
  const command = withGridOptions(program.command("executor", { hidden: true }))
    .showHelpAfterError(false)
    .argument("<app>", "", applicationName)
    .option("--session-type <name>", "", RUNNER_SESSION_TYPE)
    .option("--gpu-group <group>")
    .option("--task-log <file>")
    .addOption(serviceOption())
    .addOption(liveAddressOption())
    .addOption(noLiveOption())
    .addOption(testTimeoutOption());
  // The environment may set these as it does for the bridge. The others are Python's alone to give.
  const layered = [...command.options];
  command
    .requiredOption("--protocol <version>", "", checkProtocol)
    .requiredOption("--python <version>")
    .option("--program <path>", "", "python")
    .option("--beside <folder>")
    .option("--shipped <path>", "", (path, earlier: string[]) => [...earlier, path], [])
    .option("--checkpoint <file>")
    .option("--no-output")
    .action(async (application: string) => {
      // The variable may name a port that another of the user's programs has.
      const needsLive = command.getOptionValueSource("liveAddress") === "cli";
      layerEnvironment(command, layered);
      await serve(application, command.opts(), needsLive);
    });
}

function taskLogOf({ taskLog }: Flags): ExecutorOptions["taskLog"] {
  if (taskLog === undefined) return undefined;
  const option =
    taskLog === process.env.SOAM_BRIDGE_TASK_LOG ? "--task-log, or SOAM_BRIDGE_TASK_LOG," : "task_log";
  // This process's own output goes to a scratch file.
  const descriptor = ["/dev/stdout", "/dev/stderr"].indexOf(taskLog) + 1;
  return { file: descriptor ? `/proc/${process.ppid}/fd/${descriptor}` : taskLog, option };
}

async function serve(application: string, flags: Flags, needsLive: boolean): Promise<void> {
  const channel = new Socket({ fd: 0, allowHalfOpen: true });
  const gone = new AbortController();
  for (const event of ["end", "error"]) channel.on(event, () => gone.abort());
  try {
    const { commands, credentials, signal } = await reachGrid(flags, QUIET);
    const stop = AbortSignal.any([signal, gone.signal]);
    const { beside, shipped: paths, python, checkpoint, gpuGroup } = flags;
    channel.resume();
    await shimFor(commands.install, { signal: stop });
    await new ExecutorChild(channel, {
      application,
      session: { type: flags.sessionType, name: "soam-bridge executor", serviceName: flags.service },
      testTimeoutMs: flags.testTimeout * 1000,
      commands,
      credentials,
      clientName: clientName(flags.program, process.ppid),
      python,
      ship: beside === undefined ? undefined : { beside, paths },
      checkpoint,
      taskLog: taskLogOf(flags),
      streamOutput: flags.output,
      gpuGroup,
      live: flags.live && flags.liveAddress,
      needsLive,
      stop,
    }).run();
  } finally {
    channel.destroySoon();
  }
}
