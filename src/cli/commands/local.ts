import { type Command, Option } from "commander";
import { SoamError } from "../../errors.js";
import type { GridStatus } from "../../local/commands/status.js";
import { execInGrid } from "../../local/exec.js";
import { gridEnvironmentScript } from "../../local/home.js";
import { askGrid, lendHost, stopGrid } from "../../local/remote.js";
import { checkGpuHosts, type LocalGridSettings } from "../../local/settings.js";
import { chooseHome, startGrid } from "../../local/start.js";
import { checkConsumer } from "../../profile/names.js";
import { count, printable } from "../../support/log.js";
import { createLog } from "../../support/log-output.js";
import { quoteForShell } from "../../support/programs.js";
import { table } from "../../support/table.js";
import { EDITIONS, type Edition } from "../../symphony/install.js";
import { gpusOption, type HostCounts, withHostCounts } from "../options/local.js";
import { buildOptions, checked, jsonOption, print, printJson, wholeNumber } from "../shared.js";
import { watchSignals } from "../signals.js";

interface Flags extends HostCounts {
  gpuHosts?: number;
  latency: number;
  consumers?: string[];
  pythonApi?: string[];
  edition: Edition;
  dir?: string;
  json?: boolean;
}

const STATUS_TIMEOUT_MS = 10_000;

const dirOption = (): Option =>
  new Option(
    "--dir <folder>",
    "the grid's folder (default: this shell's local grid, or ~/.local/state/soam-bridge/local)",
  );

const gpuHostsOption = (): Option =>
  new Option("--gpu-hosts <count>", "only this many hosts have the GPUs, the last ones").argParser(
    wholeNumber(1, 256),
  );

function withSize(command: Command): Command {
  return withHostCounts(command)
    .addOption(gpuHostsOption())
    .option("--latency <ms>", "delay each task's acknowledgement", wholeNumber(0, 60_000), 0)
    .option(
      "--consumers <paths>",
      "accept only these consumers, with commas (default: any)",
      checked((paths) => paths.split(",").map(checkConsumer)),
    )
    .option(
      "--python-api <versions>",
      "also have soamapi for these versions of Python, with commas (7.3.2 lacks 3.11, 3.13 and 3.14)",
      checked((versions) => versions.split(",").map(checkPythonVersion)),
    )
    .addOption(
      new Option("--edition <name>", "developer has no EGO, and ignores standby services")
        .choices(EDITIONS)
        .default("grid"),
    );
}

function checkPythonVersion(version: string): string {
  if (/^3\.([6-9]|[1-9]\d)(\.\d{1,3})?$/.test(version)) return version;
  throw new Error("Give a version of Python from 3.6 on, such as 3.11 or 3.11.7.");
}

function sizeOf({
  hosts,
  slots,
  gpus,
  gpuHosts,
  latency,
  consumers,
  pythonApi,
  edition,
}: Flags): Omit<LocalGridSettings, "home"> {
  checkGpuHosts({ hosts, slots, gpus, gpuHosts });
  return { hosts, slots, gpus, gpuHosts, latencyMs: latency, consumers, pythonApis: pythonApi, edition };
}

/** `resize` also answers with the status. */
async function readStatus(home: string, name = "status", args: string[] = []): Promise<GridStatus> {
  const request = { name, args, cwd: home, confirmed: false };
  const result = await askGrid(home, request, { timeoutMs: STATUS_TIMEOUT_MS });
  if (!result) throw notRunning(home);
  if (result.status !== 0) throw new SoamError("COMMAND_FAILED", result.text.trim());
  return JSON.parse(result.text) as GridStatus;
}

/** What follows "hosts of so many slots", if any has GPUs. */
function describeGpus(gpus: number | undefined, hosts: number): string {
  return gpus ? `, and ${count(gpus, "GPU")} on ${hosts === 1 ? "1 host" : `each of ${hosts} hosts`}` : "";
}

/** A grid goes on running the code that started it, which would ignore GPUs if it is too old for them. */
async function requireGpuSupport(home: string): Promise<void> {
  if ((await readStatus(home)).hosts.every(({ gpus }) => gpus !== undefined)) return;
  throw new SoamError(
    "REFUSED",
    "An earlier release started this grid, so it cannot have GPUs. Stop it, and start it again.",
  );
}

function notRunning(home: string): SoamError {
  return new SoamError(
    "CONNECT_FAILED",
    `No local grid is running in ${home}. Start one with: soam-bridge local start`,
  );
}

function describe(home: string, { pid, hosts, applications }: GridStatus): string {
  return [
    `The local grid is running in ${home} (process ${pid}).\n`,
    table([
      ["HOST", "SLOTS", "INSTANCES", "STANDBY", "STATUS", "USED SLOTS", "GPUS"],
      ...hosts.map((host) => [
        host.name,
        host.slots,
        host.instances,
        // A grid that an earlier release started gives fewer figures.
        host.standby ?? 0,
        host.closed ? "closed" : "ok",
        host.usedSlots ?? host.instances,
        host.gpus ?? 0,
      ]),
    ]),
    table([
      ["APPLICATION", "STATUS", "SESSIONS", "PENDING", "RUNNING", "DONE", "BLOCKED HOSTS"],
      ...applications.map(({ name, enabled, sessions, pending, running, done, blockedHosts }) => [
        name,
        enabled ? "enabled" : "disabled",
        sessions,
        pending,
        running,
        done,
        blockedHosts.join(",") || "-",
      ]),
    ]),
    ...applications.flatMap(({ startFailure }) => (startFailure ? [printable(startFailure)] : [])),
  ].join("\n");
}

export function addLocal(program: Command): void {
  const local = program
    .command("local")
    .description("a single-machine grid that looks like a Symphony install");
  local.enablePositionalOptions();

  withSize(local.command("exec"))
    .description("run a command inside a throwaway grid, and exit with its status")
    .argument("<command...>")
    .passThroughOptions()
    .action(async (argv: string[], flags: Flags) => {
      const log = createLog();
      process.exitCode = await execInGrid(argv, sizeOf(flags), {
        ...buildOptions(watchSignals().stop, log),
        log,
      });
    });

  withSize(local.command("start"))
    .description("start a grid that stays until it is stopped")
    .addOption(dirOption())
    .action(async (flags: Flags) => {
      const log = createLog();
      const home = chooseHome(flags.dir);
      await startGrid({ ...sizeOf(flags), home }, buildOptions(watchSignals().stop, log));
      print(
        `The local grid is running in ${home}, with ${count(flags.hosts, "host")} of ${count(flags.slots, "slot")}${describeGpus(flags.gpus, flags.gpuHosts ?? flags.hosts)}.`,
      );
      print(
        `To use it in this shell: eval "$(soam-bridge local env${flags.dir ? ` --dir ${quoteForShell(home)}` : ""})"`,
      );
    });

  local
    .command("env")
    .description("print the shell commands that select the running grid")
    .addOption(dirOption())
    .action(async ({ dir }: Flags) => {
      const home = chooseHome(dir);
      await readStatus(home);
      print(gridEnvironmentScript(home));
    });

  local
    .command("status")
    .description("show the grid's hosts and applications; exit 1 if it is not running")
    .addOption(dirOption())
    .addOption(jsonOption())
    .action(async ({ dir, json }: Flags) => {
      const home = chooseHome(dir);
      const status = await readStatus(home);
      if (json) printJson({ home, ...status });
      else print(describe(home, status));
    });

  local
    .command("resize")
    .description("change the running grid's size; slots that go away are reclaimed")
    .option("--hosts <count>", "compute hosts", wholeNumber(1, 256))
    .option("--slots <count>", "slots on each host", wholeNumber(1, 256))
    .addOption(gpusOption("each host"))
    .addOption(gpuHostsOption())
    .addOption(dirOption())
    .action(async ({ dir, hosts, slots, gpus, gpuHosts }: Partial<Flags>, command: Command) => {
      const counts = [hosts, slots, gpus, gpuHosts].map((each) => String(each ?? ""));
      if (!counts.some(Boolean)) command.error("Give --hosts, --slots, --gpus or --gpu-hosts.");
      const home = chooseHome(dir);
      if (gpus || gpuHosts) await requireGpuSupport(home);
      const resized = await readStatus(home, "resize", counts);
      const own = resized.hosts.filter(({ joined }) => !joined);
      const withGpus = own.filter((host) => host.gpus);
      print(
        `The local grid has ${count(own.length, "host")} of ${count(own[0]?.slots ?? 0, "slot")}${describeGpus(withGpus[0]?.gpus, withGpus.length)}.`,
      );
    });

  local
    .command("join")
    .description("add a host to the running grid, for as long as this command runs")
    .requiredOption("--name <name>", "the host's name")
    .option("--slots <count>", "its slots", wholeNumber(1, 256), 2)
    .addOption(gpusOption("it"))
    .addOption(dirOption())
    .action(async ({ dir, name, slots, gpus }: Flags & { name: string }) => {
      const home = chooseHome(dir);
      if (gpus) await requireGpuSupport(home);
      const size = `${count(slots, "slot")}${gpus ? ` and ${count(gpus, "GPU")}` : ""}`;
      const onJoined = (): void => print(`${name} has joined the local grid, with ${size}.`);
      if (!(await lendHost(home, { name, slots, gpus }, onJoined, watchSignals().stop)))
        throw notRunning(home);
      print(`${name} has left the local grid.`);
    });

  local
    .command("stop")
    .description("stop the grid; its packages and applications stay for the next start")
    .addOption(dirOption())
    .action(async ({ dir }: Flags) => {
      const home = chooseHome(dir);
      print((await stopGrid(home)) ? "The local grid has stopped." : `No local grid is running in ${home}.`);
    });
}
