import type { Command } from "commander";
import { Bridge, type BridgeOptions } from "../cluster/bridge.js";
import { hasCode } from "../errors.js";
import { shimFor } from "../symphony/shim.js";
import { type ClusterFlags, clusterFlagsOf, tlsSettingsOf, withClusterOptions } from "./cluster-options.js";
import { type GridAccess, reachGrid } from "./grid-options.js";
import { buildOptions, credentialsFrom } from "./shared.js";
import { showStatusLine } from "./status-line.js";

async function bridgeOptions(
  flags: ClusterFlags,
  { signal: stop, stopNow, log }: GridAccess,
): Promise<BridgeOptions> {
  const {
    application,
    baseConcurrency,
    maxConcurrency,
    coresPerTask,
    sizeFrom,
    nestedDepth,
    capabilities = [],
  } = flags;
  return {
    ...{ application, baseConcurrency, maxConcurrency, coresPerTask, sizeFrom, nestedDepth, capabilities },
    ...{ stop, stopNow, log },
    session: {
      type: flags.sessionType,
      name: flags.sessionName,
      tag: flags.sessionTag,
      priority: flags.sessionPriority,
    },
    readCredentials: () => credentialsFrom(flags.passwordFile),
    scheduler: flags.schedulerAddress,
    storage: flags.objectStorageAddress,
    workerScheduler: flags.workerSchedulerAddress,
    workerStorage: flags.workerObjectStorageAddress,
    tls: await tlsSettingsOf(flags),
    schedulerTimeoutMs: flags.schedulerTimeout && flags.schedulerTimeout * 1000,
    objectTimeoutMs: flags.objectTimeout * 1000,
    stallTimeoutMs: flags.stallTimeout * 1000,
    testTimeoutMs: flags.testTimeout * 1000,
    graceMs: flags.gracePeriod * 1000,
  };
}

async function runCluster(flags: ClusterFlags): Promise<void> {
  const access = await reachGrid(flags);
  const { commands, signal, log } = access;
  const bridge = new Bridge(commands, await bridgeOptions(flags, access));
  if (flags.tlsNoVerify)
    log.warn("Certificates are not verified, so whoever can intercept the link can run code on the grid");
  const metrics =
    flags.metrics &&
    (await (await import("../cluster/metrics.js")).serveMetrics(flags.metrics, () => bridge.status));
  if (metrics) log.info({ url: metrics.url }, `Serving ${metrics.url}/metrics and ${metrics.url}/health`);
  const statusLine = showStatusLine(() => bridge.status);
  try {
    await shimFor(commands.install, buildOptions(signal, log));
    await bridge.run();
  } finally {
    statusLine.stop();
    metrics?.close();
  }
}

export function addCluster(program: Command): void {
  const command = program.command("cluster").description("run a Scaler scheduler's tasks on the grid");
  withClusterOptions(command).action(async () => {
    await runCluster(await clusterFlagsOf(command)).catch((error: unknown) => {
      // A signal is how the bridge is meant to end, also while it is still starting.
      if (!hasCode(error, "ABORTED")) throw error;
    });
  });
}
