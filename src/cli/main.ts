import { Command, CommanderError } from "commander";
import { hasCode, messageOf } from "../errors.js";
import { printable } from "../support/log.js";
import { ownVersion, printError } from "./shared.js";
import { interruptedStatus } from "./signals.js";

const FAILURE = 1;
const MISUSE = 2;

const COMMANDS: Record<string, () => Promise<(program: Command) => void>> = {
  up: async () => (await import("./commands/up.js")).addUp,
  deploy: async () => (await import("./commands/deploy.js")).addDeploy,
  rollback: async () => (await import("./commands/rollback.js")).addRollback,
  undeploy: async () => (await import("./commands/undeploy.js")).addUndeploy,
  status: async () => (await import("./commands/status.js")).addStatus,
  tasks: async () => (await import("./commands/tasks.js")).addTasks,
  logs: async () => (await import("./commands/logs.js")).addLogs,
  kill: async () => (await import("./commands/kill.js")).addKill,
  doctor: async () => (await import("./commands/doctor.js")).addDoctor,
  package: async () => (await import("./commands/package.js")).addPackage,
  profile: async () => (await import("./commands/profile.js")).addProfile,
  cluster: async () => (await import("./commands/cluster.js")).addCluster,
  manager: async () => (await import("./commands/manager.js")).addManager,
  dashboard: async () => (await import("./commands/dashboard.js")).addDashboard,
  report: async () => (await import("./commands/report.js")).addReport,
  run: async () => (await import("./commands/run.js")).addRun,
  nodes: async () => (await import("./commands/nodes.js")).addNodes,
  quarantine: async () => (await import("./commands/quarantine.js")).addQuarantine,
  capacity: async () => (await import("./commands/capacity.js")).addCapacity,
  local: async () => (await import("./commands/local.js")).addLocal,
  executor: async () => (await import("./commands/executor.js")).addExecutor,
  native: async () => (await import("./commands/native.js")).addNative,
};

const program = new Command("soam-bridge")
  .description("Use an IBM Spectrum Symphony grid from OpenGRIS Scaler or from TypeScript.")
  .version(ownVersion())
  .enablePositionalOptions()
  .showHelpAfterError("Add --help to see the usage.")
  .configureOutput({
    outputError: (text, write) => write(`soam-bridge: ${printable(text.replace(/^error: /, "").trim())}\n`),
  })
  .exitOverride();

// Loading every command's libraries would double the time that most take.
const named = Object.entries(COMMANDS).filter(([name]) => name === process.argv[2]);
for (const [, load] of named.length > 0 ? named : Object.entries(COMMANDS)) (await load())(program);

// A reader such as `head` may leave early.
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code !== "EPIPE") throw error;
});

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : MISUSE;
  else {
    printError(messageOf(error));
    if (process.env.SOAM_BRIDGE_LOG_LEVEL === "debug") console.error(error);
    process.exitCode = hasCode(error, "ABORTED") ? (interruptedStatus() ?? FAILURE) : FAILURE;
  }
}
