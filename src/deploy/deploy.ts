import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { messageOf, SoamError } from "../errors.js";
import { readProfile } from "../profile/read.js";
import { RUNNER_SESSION_TYPE, RunnerClient } from "../runner/client.js";
import type { Versions } from "../runner/envelope.js";
import { type ConnectOptions, connect } from "../soam/connection.js";
import { count, type Log } from "../support/log.js";
import { ignore } from "../support/waits.js";
import {
  addPackage,
  countOpenSessions,
  findApplication,
  type RegisteredApplication,
} from "../symphony/applications.js";
import { Commands } from "../symphony/commands.js";
import { packageService } from "./package.js";
import { serviceProfile, wasGenerated } from "./service-profile.js";
import type { ServiceSpec } from "./service-spec.js";

export interface DeployOptions {
  application: string;
  /** The default is the registered application's, or else `/APP`. */
  consumer: string | undefined;
  spec: ServiceSpec;
  shim: string;
  /** Allows ending open sessions, and replacing a service that deploy did not make. */
  force: boolean;
  credentials: Pick<ConnectOptions, "user" | "password">;
  testTimeoutMs: number;
  signal: AbortSignal;
  log: Log;
}

/** What `deploy --json` prints. */
export interface Deployment {
  application: string;
  consumer: string;
  package: string;
  /** False if exactly this was deployed already. */
  changed: boolean;
  /** Null for a user's own service, whose messages are unknown. */
  test: (Versions & { host: string }) | null;
}

export async function deployService(commands: Commands, options: DeployOptions): Promise<Deployment> {
  const scratch = await mkdtemp(join(tmpdir(), "soam-bridge-deploy-"));
  try {
    return await deployFrom(scratch, commands, options);
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

async function deployFrom(scratch: string, commands: Commands, options: DeployOptions): Promise<Deployment> {
  const { application, spec, log } = options;
  const previous = await findApplication(commands, application);
  const consumer = options.consumer ?? previous?.profile.consumer ?? `/${application}`;
  const { name: packageName, archive } = await packageService(application, spec, options.shim, scratch);
  const xml = await serviceProfile(commands.install, { application, consumer, packageName }, spec);
  const changed = !(previous?.enabled && isDeepStrictEqual(previous.profile, readProfile(xml)));
  const deployed = { application, consumer, package: packageName, changed };
  if (!changed) return { ...deployed, test: await runTestTask(options) };

  if (previous && !options.force) await refuseToDisturb(commands, previous);
  const added = await addPackage(commands, packageName, archive, consumer);
  log.info(`${added ? "Added" : "Reusing"} the package ${packageName} in ${consumer}`);
  try {
    await register(commands, xml, previous ? ["-f"] : [], scratch);
    if (!(await findApplication(commands, application))?.enabled) throw stayedDisabled(application, consumer);
    log.info(`Registered ${application}`);
    return { ...deployed, test: await runTestTask(options) };
  } catch (cause) {
    // With commands of its own, so that it also runs after an interrupt.
    const undone = await undo(new Commands(commands.install), application, previous, scratch);
    const code = cause instanceof SoamError ? cause.code : "COMMAND_FAILED";
    throw new SoamError(code, `${messageOf(cause)}\n${undone}`, { cause });
  }
}

async function refuseToDisturb(
  commands: Commands,
  { profile, enabled }: RegisteredApplication,
): Promise<void> {
  const name = profile.application;
  if (!wasGenerated(profile)) {
    const message = `${name} is registered with a service of its own. Choose another name, or replace it with --force.`;
    throw new SoamError("REFUSED", message);
  }
  const sessions = enabled ? await countOpenSessions(commands, name) : 0;
  if (sessions > 0) {
    const message = `${name} has ${count(sessions, "open session")}, which deploying would end. Stop its clients, or pass --force.`;
    throw new SoamError("REFUSED", message);
  }
}

async function register(commands: Commands, xml: string, flags: string[], scratch: string): Promise<void> {
  const file = join(scratch, "profile.xml");
  await writeFile(file, xml);
  await commands.run("soamreg", [file, ...flags]);
}

function stayedDisabled(application: string, consumer: string): SoamError {
  return new SoamError(
    "REFUSED",
    `${application} was registered but stayed disabled. A consumer can have one enabled application, so ` +
      `${consumer} may have another. Choose a consumer with --consumer.`,
  );
}

async function runTestTask({
  application,
  spec,
  credentials,
  testTimeoutMs,
  signal,
  log,
}: DeployOptions): Promise<Deployment["test"]> {
  if (spec.kind === "own") return null;
  log.info(`Running a test task on ${application}`);
  const connection = await connect(application, { ...credentials, signal });
  try {
    const session = await connection.createSession({
      name: "soam-bridge test",
      type: RUNNER_SESSION_TYPE,
      signal,
    });
    const { host, versions } = await new RunnerClient(session).probe({ signal, timeoutMs: testTimeoutMs });
    return { host, ...versions };
  } finally {
    await connection.close().catch(ignore);
  }
}

/** Returns a sentence on the state that the application is left in. */
async function undo(
  commands: Commands,
  application: string,
  previous: RegisteredApplication | undefined,
  scratch: string,
): Promise<string> {
  try {
    const current = await findApplication(commands, application);
    if (current?.xml === previous?.xml && current?.enabled === previous?.enabled)
      return "Nothing was registered.";
    if (!previous) {
      await commands.run("soamunreg", [application, "-f"]);
      return `${application} was unregistered again.`;
    }
    await register(commands, previous.xml, previous.enabled ? ["-f"] : ["-f", "-d"], scratch);
    return `${application} has its previous profile again.`;
  } catch (error) {
    return `Undoing the registration failed too: ${messageOf(error)}`;
  }
}
