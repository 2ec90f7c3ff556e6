// The life of `soam-bridge cluster`: check both ends, size, join, serve, leave.
import { hasCode, messageOf, SoamError } from "../errors.js";
import { RUNNER_SESSION_TYPE, RunnerClient } from "../runner/client.js";
import { type Address, formatAddress } from "../scaler/address.js";
import { SchedulerLink } from "../scaler/scheduler.js";
import { Storage } from "../scaler/storage.js";
import { type Connection, type ConnectOptions, connect } from "../soam/connection.js";
import type { Session } from "../soam/session.js";
import { MAX_HELD_TASKS } from "../soam/task-flow.js";
import { count, type Log } from "../support/log.js";
import { quoteForShell } from "../support/programs.js";
import { ignore, waitFor } from "../support/waits.js";
import { requireEnabled } from "../symphony/applications.js";
import type { Commands } from "../symphony/commands.js";
import { measureGrid, type SizeSource } from "./sizing.js";
import { Worker } from "./worker.js";

export interface BridgeOptions {
  scheduler: Address;
  /** The default is the address that the scheduler announces. */
  storage: Address | undefined;
  application: string;
  credentials: Pick<ConnectOptions, "user" | "password">;
  baseConcurrency: number | undefined;
  sizeFrom: SizeSource | undefined;
  schedulerTimeoutMs: number;
  testTimeoutMs: number;
  graceMs: number;
  /** Lets running tasks finish, then leaves. */
  stop: AbortSignal;
  /** Leaves without waiting for them. */
  stopNow: AbortSignal;
  log: Log;
}

const STORAGE_TIMEOUT_MS = 30_000;
const CLOSE_TIMEOUT_MS = 10_000;

/** Resolves after an orderly stop. However it ends, the scheduler gets back every unanswered task. */
export async function runBridge(commands: Commands, options: BridgeOptions): Promise<void> {
  const { application, stop: signal, log } = options;
  const { profile } = await requireEnabled(commands, application);
  const scheduler = await SchedulerLink.open(options.scheduler, {
    signal,
    timeoutMs: options.schedulerTimeoutMs,
    onWaiting: () =>
      log.info(
        `Waiting up to ${options.schedulerTimeoutMs / 1000} s for ${formatAddress(options.scheduler)}`,
      ),
  });
  try {
    const concurrency =
      options.baseConcurrency ?? (await measureConcurrency(commands, profile.resourceGroups, options));
    const connection = await connect(application, { ...options.credentials, signal });
    try {
      const { session, runner } = await reachRunner(connection, options);
      await serve(
        new Worker({ scheduler, runner, concurrency, log }),
        scheduler,
        session,
        concurrency,
        options,
      );
    } finally {
      await connection.close({ timeoutMs: CLOSE_TIMEOUT_MS }).catch((error) => log.warn(messageOf(error)));
    }
  } finally {
    await scheduler.leave();
  }
}

async function measureConcurrency(
  commands: Commands,
  resourceGroups: string[],
  { sizeFrom, log }: BridgeOptions,
): Promise<number> {
  const size = await measureGrid(commands, { resourceGroups, sizeFrom, log });
  const { nodes, slots, source } = size;
  const found = `${source} found ${count(nodes, "node")}`;
  if (slots === null) {
    log.warn(
      { nodes, slots, source },
      `${found} with unknown slots, so each gets one task. Set --base-concurrency for more.`,
    );
  } else log.info({ nodes, slots, source }, `${found} with ${count(slots, "slot")} in all`);
  return size.concurrency ?? nodes;
}

async function reachRunner(
  connection: Connection,
  options: BridgeOptions,
): Promise<{ session: Session; runner: RunnerClient }> {
  const { application, testTimeoutMs, stop: signal, log } = options;
  log.info(`Running a test task on ${application}`);
  try {
    // The worker has a limit of its own.
    const session = await connection.createSession({
      type: RUNNER_SESSION_TYPE,
      maxPendingTasks: MAX_HELD_TASKS,
      signal,
    });
    const runner = new RunnerClient(session, (host, reason) =>
      log.warn({ host }, `A task must go elsewhere. On ${host}: ${reason}`),
    );
    const { host, versions, allow } = await runner.probe({ signal, timeoutMs: testTimeoutMs });
    if (!allow.includes("scaler")) throw new SoamError("BAD_MESSAGE", `It allows only ${allow.join(", ")}.`);
    log.info({ host, ...versions }, `The test task passed on ${host}, with Python ${versions.python}`);
    return { session, runner };
  } catch (cause) {
    if (!hasCode(cause, "BAD_MESSAGE", "TASK_FAILED", "SESSION_FAILED")) throw cause;
    throw new SoamError(
      cause.code,
      `${application} does not answer as the soam-bridge runner for Scaler's tasks. ${cause.message.split("\n")[0]}\n` +
        `Deploy that: soam-bridge deploy ${quoteForShell(application)} --python PATH`,
      { cause },
    );
  }
}

async function serve(
  worker: Worker,
  scheduler: SchedulerLink,
  session: Session,
  concurrency: number,
  options: BridgeOptions,
): Promise<void> {
  const { stop, log } = options;
  let storage: Storage | undefined;
  try {
    log.info(`Joining ${formatAddress(options.scheduler)}`);
    const announced = await scheduler.join(worker, stop);
    storage = await Storage.open(options.storage ?? announced, {
      signal: stop,
      timeoutMs: STORAGE_TIMEOUT_MS,
    });
    worker.begin(storage);
    log.info(
      { concurrency },
      `Joined ${formatAddress(options.scheduler)} (Scaler ${scheduler.dialect.releases}), running up to ${count(concurrency, "task")} at once`,
    );

    const ended = Promise.race([worker.stopped, scheduler.ended, storage.ended, session.closed()]);
    const fault = await waitFor(ended, "work", { signal: stop }).catch(() => drain(worker, ended, options));
    if (hasCode(fault, "SESSION_FAILED"))
      fault.message += " Start soam-bridge cluster again once the application is enabled.";
    if (fault) throw fault;
    if (!stop.aborted) log.info("A client shut the cluster down");
  } finally {
    void worker.drain();
    // Before the session closes, which may be slow: until then nobody else could have these tasks.
    await scheduler.leave();
    storage?.close();
    const { succeeded, failed } = worker.totals;
    if (storage)
      log.info({ succeeded, failed }, `Left the scheduler after ${count(succeeded + failed, "task")}`);
  }
}

async function drain(
  worker: Worker,
  ended: Promise<unknown>,
  { graceMs, stopNow, log }: BridgeOptions,
): Promise<void> {
  if (worker.unanswered > 0) {
    log.info(
      `Stopping: ${count(worker.unanswered, "started task")} may take ${graceMs / 1000} s more. Signal again to stop now.`,
    );
  }
  const wait = { signal: stopNow, timeoutMs: graceMs };
  await waitFor(Promise.race([worker.drain(), ended]), "running tasks", wait).catch(ignore);
}
