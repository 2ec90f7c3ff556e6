// Runs the bridge, for `cluster`, `manager` and `up`.

import { Bridge, type BridgeOptions } from "../bridge/bridge.js";
import { hasCode, messageOf } from "../errors.js";
import { TaskLog } from "../observe/task-log.js";
import { QUEUE_SIZE } from "../scaler/scheduler.js";
import type { Log } from "../support/log.js";
import { createLog } from "../support/log-output.js";
import { shimFor } from "../symphony/shim.js";
import { type BridgeFlags, tlsSettingsOf } from "./options/bridge.js";
import { type GridAccess, type ReachedGrid, reachGrid } from "./options/grid.js";
import { logSettingsOf } from "./options/scaler-flags.js";
import type { OpenDashboard } from "./run-dashboard.js";
import { buildOptions, credentialsFrom } from "./shared.js";
import { showStatusLine } from "./status-line.js";

const milliseconds = (seconds: number | undefined): number | undefined => seconds && seconds * 1000;

async function bridgeOptions(
  flags: BridgeFlags,
  { signal: stop, stopNow, log }: GridAccess,
): Promise<BridgeOptions> {
  const { application, baseConcurrency, maxConcurrency, coresPerTask, sizeFrom, nestedDepth } = flags;
  const { transport, dialect, byteEncoding, workerName } = flags;
  return {
    application,
    baseConcurrency,
    coresPerTask,
    shareInputs: flags.shareInputs ?? false,
    preloads: flags.preload?.length ? flags.preload : undefined,
    ship: flags.ship?.length
      ? { paths: flags.ship, exclude: flags.taskLog ? [flags.taskLog] : [] }
      : undefined,
    budgetBytes: flags.memoryBudget * 2 ** 20,
    live: flags.live && flags.liveAddress,
    gpuGroup: flags.gpuGroup,
    sizeFrom,
    nestedDepth,
    byteEncoding,
    workerName,
    stop,
    stopNow,
    log,
    maxConcurrency: maxConcurrency === QUEUE_SIZE ? undefined : maxConcurrency,
    session: {
      type: flags.sessionType,
      name: flags.sessionName,
      tag: flags.sessionTag,
      priority: flags.sessionPriority,
      serviceName: flags.service,
    },
    taskLog:
      flags.taskLog === undefined
        ? undefined
        : await TaskLog.open(flags.taskLog, { application, option: "--task-log", log }),
    readCredentials: () => credentialsFrom(flags.passwordFile),
    scheduler: { address: flags.schedulerAddress, tls: await tlsSettingsOf(flags), transport, dialect },
    terms: {
      queueSize: flags.workerTaskQueueSize,
      heartbeatMs: flags.heartbeatInterval * 1000,
      capabilities: flags.capabilities ?? [],
      managerId: flags.workerManagerId,
    },
    storage: flags.objectStorageAddress,
    monitor: flags.monitorAddress,
    workerScheduler: flags.workerSchedulerAddress,
    workerStorage: flags.workerObjectStorageAddress,
    schedulerTimeoutMs: milliseconds(flags.schedulerTimeout),
    deathTimeoutMs: milliseconds(flags.deathTimeoutSeconds),
    cooldownMs: milliseconds(flags.scaleDownCooldownSeconds),
    objectTimeoutMs: flags.objectTimeout * 1000,
    stallTimeoutMs: flags.stallTimeout * 1000,
    testTimeoutMs: flags.testTimeout * 1000,
    graceMs: flags.gracePeriod * 1000,
  };
}

/** What the command adds. */
interface Surroundings extends Pick<BridgeOptions, "ownScheduler" | "ship" | "snapshotFolder"> {
  /** False while the terminal is a command's. */
  hasStatusLine?: boolean;
  dashboard?: OpenDashboard | undefined;
}

export async function serve(
  flags: BridgeFlags,
  access: ReachedGrid,
  { hasStatusLine = true, dashboard, ...added }: Surroundings = {},
): Promise<void> {
  const { commands, signal, log } = access;
  const options = await bridgeOptions(flags, access);
  const bridge = new Bridge(commands, { ...options, ...added });
  dashboard?.add(bridge.monitor);
  if (flags.tlsNoVerify)
    log.warn("Certificates are not verified, so whoever can intercept the link can run code on the grid");
  const metrics =
    flags.metrics &&
    (await (await import("../observe/metrics.js")).serveMetrics(flags.metrics, () => bridge.status));
  if (metrics) log.info({ url: metrics.url }, `Serving ${metrics.url}/metrics and ${metrics.url}/health`);
  const statusLine = hasStatusLine ? showStatusLine(() => bridge.status) : undefined;
  try {
    await shimFor(commands.install, buildOptions(signal, log));
    await bridge.run();
  } finally {
    statusLine?.stop();
    metrics?.close();
    await options.taskLog?.close();
  }
}

/** A log may be shipped elsewhere, so the token is printed only on a terminal, or on a stream that has no log. */
async function dashboardFor(
  { dashboard: listen }: BridgeFlags,
  log: Log,
  logPaths: string[],
): Promise<OpenDashboard | undefined> {
  if (typeof listen !== "object") return undefined;
  const { isJournal, openDashboard } = await import("./run-dashboard.js");
  const dashboard = await openDashboard(listen, log);
  const { stdout, stderr } = process;
  const isFree = (stream: typeof stdout | typeof stderr, path: string): boolean =>
    stream.isTTY || !(logPaths.includes(path) || isJournal(stream));
  const stream = isFree(stdout, "/dev/stdout") ? stdout : isFree(stderr, "/dev/stderr") && stderr;
  if (stream) stream.write(`The dashboard is at ${dashboard.url}\n`);
  else log.info(dashboard.notice);
  return dashboard;
}

/** `withoutEffect` names the flags and keys that were given, and mean nothing here. */
export async function runBridge(flags: BridgeFlags, withoutEffect: string[]): Promise<void> {
  const logSettings = logSettingsOf(flags);
  const log = createLog(logSettings);
  if (withoutEffect.length > 0)
    log.warn({ withoutEffect }, `Accepted, but without effect in soam-bridge: ${withoutEffect.join(", ")}`);
  const served = reachGrid(flags, log).then(async (access) => {
    const dashboard = await dashboardFor(
      flags,
      log,
      logSettings.paths?.length ? logSettings.paths : ["/dev/stderr"],
    );
    await serve(flags, access, { dashboard }).finally(() => dashboard?.close());
  });
  await served.catch((error: unknown) => {
    // A signal is how the bridge is meant to end, also while it is still starting.
    if (hasCode(error, "ABORTED")) return;
    // Otherwise the reason would be only on stderr, which a site that logs to files may not keep.
    if (logSettings.paths?.some((path) => !path.startsWith("/dev/"))) log.error(messageOf(error));
    throw error;
  });
}
