// Makes what a configuration describes. Nothing here contacts any system.

import { createHash } from "node:crypto";
import { resolve } from "node:path";
import { invalid, SoamError } from "../../errors.js";
import type { Address } from "../../scaler/address.js";
import { Monitor } from "../../scaler/monitor.js";
import { readTlsSettings } from "../../scaler/transport.js";
import { count, type Log } from "../../support/log.js";
import { Commands } from "../../symphony/commands.js";
import { PasswordLockout } from "../../symphony/credentials.js";
import { createProvider } from "../batch/providers.js";
import { createQueueDemand, createQueueMembership } from "../batch/queues.js";
import { PodDemand } from "../kubernetes/demand.js";
import { Kubectl } from "../kubernetes/kubectl.js";
import { NodeMembership } from "../kubernetes/nodes.js";
import type { ClusterMembership, DemandSource, HostProvider, HostType } from "../model.js";
import type { TaskSize } from "../sources/backlog.js";
import { type HostOffer, ScalerMembership, scalerDemand } from "../sources/scaler.js";
import { ScalerNotes } from "../sources/scaler-notes.js";
import { countTasks, SymphonyMembership, symphonyDemand } from "../sources/symphony.js";
import { type Config, tableOf } from "./config.js";
import { isRequestName } from "./requests.js";
import { Rounds } from "./rounds.js";
import { type DaemonState, holdsJobs, STATE_FORMAT } from "./state.js";
import { openStore, peekAtStore } from "./store.js";

export interface Access {
  /** Called only if the configuration needs Symphony. */
  commands(timeoutMs: number): Commands;
  log: Log;
  dryRun?: boolean;
}

export interface Workload {
  demand: DemandSource;
  membership: ClusterMembership;
  /** Which cluster that is, where it can change with no change to the configuration. */
  place?: string;
}

const MONITOR_PORT_OFFSET = 2;
/** Tasks that wait for a host outlast a restart of the daemon that takes less than this. */
const OFFER_SECONDS = 300;
/** Where the hosts of the shipped templates go. */
const JOINED_BY: Record<string, string> = { "symphony-host": "symphony", "scaler-worker": "scaler" };

function taskSizeOf(config: Config): TaskSize {
  const {
    taskCores: cores = 1,
    taskGpus: gpus = 0,
    taskMemoryMiB: memoryMiB = 0,
  } = tableOf(config, "demand");
  const size = { cores, gpus, memoryMiB };
  if (config.hostTypes.some((type) => hasRoomFor(size, type, config))) return size;
  throw invalid(
    `${config.file}: no host type has room for one task of ${count(cores, "core")}, ${count(gpus, "GPU")} and ${memoryMiB} MiB. ` +
      "Lower the task_ keys of [demand] or reserved_cores, or add a larger type.",
  );
}

/** The system that borrowed hosts join. */
function joinedSystem(config: Config): string {
  const { system, hostsJoin, application } = tableOf(config, "demand");
  const template = config.provider?.template ?? "";
  const byTemplate = Object.hasOwn(JOINED_BY, template) ? JOINED_BY[template] : undefined;
  const joined =
    system === "scaler" ? (hostsJoin ?? byTemplate ?? (application ? "symphony" : system)) : system;
  if (byTemplate && byTemplate !== joined)
    throw invalid(
      `${config.file}: hosts must join ${joined}, but the template ${template} joins ${byTemplate}. Name another.`,
    );
  if (joined === "symphony" && !application)
    throw invalid(
      `${config.file}: hosts join Symphony, so demand.application is needed. Name the bridge's application.`,
    );
  return joined;
}

export async function openWorkload(config: Config, access: Access): Promise<Workload> {
  const settings = tableOf(config, "demand");
  const { system, application } = settings;
  const joined = joinedSystem(config);
  const isOwnJob = (name: string): boolean => isRequestName(config.name, name);
  if (system === "kubernetes") {
    const kubectl = await Kubectl.open(settings);
    return {
      place: kubectl.place,
      demand: new PodDemand(kubectl, settings, isOwnJob),
      membership: new NodeMembership(kubectl, isOwnJob, access.log),
    };
  }
  if (system !== "scaler" && system !== "symphony") {
    const queue = { ...settings, system };
    return { demand: createQueueDemand(queue, isOwnJob), membership: createQueueMembership(queue) };
  }
  const size = taskSizeOf(config);
  const timeoutMs = settings.timeoutSeconds * 1000;
  const grid =
    application === undefined ? undefined : { application, commands: gridCommands(access, timeoutMs) };
  const onGrid =
    grid && joined === "symphony"
      ? new SymphonyMembership(grid.commands, grid.application, size.cores, access.log)
      : undefined;
  if (grid && onGrid && system === "symphony")
    return { demand: symphonyDemand(grid.commands, grid.application, size), membership: onGrid };
  return openScaler(config, access, size, grid, onGrid);
}

/** Whether a host of this type could run a task of this size. */
function hasRoomFor({ cores, gpus, memoryMiB }: TaskSize, type: HostType, { policy }: Config): boolean {
  return (
    type.cores - policy.reservedCores >= cores &&
    type.gpus >= gpus &&
    (type.memoryMiB ?? memoryMiB) >= memoryMiB
  );
}

function offerOf(config: Config, application: string, size: TaskSize): HostOffer {
  const { hostTypes, policy, intervalSeconds } = config;
  const types = hostTypes.filter(
    (type) => hasRoomFor(size, type, config) && Math.min(type.maxHosts ?? 1, policy.maxHosts) > 0,
  );
  return {
    application,
    hosts: types.map(({ cores, gpus }) => ({ cores: cores - policy.reservedCores, gpus })),
    seconds: Math.max(OFFER_SECONDS, 3 * intervalSeconds),
  };
}

/** `onGrid` is given if borrowed hosts join Symphony, and so serve the bridges. */
async function openScaler(
  config: Config,
  { log, dryRun }: Access,
  size: TaskSize,
  grid: { application: string; commands: Commands } | undefined,
  onGrid: ClusterMembership | undefined,
): Promise<Workload> {
  const {
    scheduler,
    monitor: address,
    objectStorage,
    tlsCa,
    tlsNoVerify,
    timeoutSeconds,
  } = tableOf(config, "demand");
  const timeoutMs = timeoutSeconds * 1000;
  const tls = await readTlsSettings(tlsCa && resolve(config.folder, tlsCa), !tlsNoVerify);
  const monitor = new Monitor({
    address: address ?? monitorOf(scheduler as Address),
    tls,
    staleMs: timeoutMs,
  });
  const loss = onGrid
    ? "The bridge cannot be asked what its tasks need, or be told which hosts can be borrowed."
    : "Workers cannot be told to leave, so a host goes only when it is found idle.";
  const notes = new ScalerNotes({ scheduler, storage: objectStorage, tls, timeoutMs, loss, log });
  const demand = scalerDemand(monitor, size, {
    countOnGrid: grid && ((signal) => countTasks(grid.commands.until(signal), grid.application)),
    notes: onGrid && notes,
    offer: grid && !dryRun ? offerOf(config, grid.application, size) : undefined,
  });
  const close = (): Promise<void> => {
    notes.close();
    return demand.close();
  };
  return {
    demand: { ...demand, close },
    membership: onGrid ?? new ScalerMembership(monitor, size.cores, notes),
  };
}

function gridCommands(access: Access, timeoutMs: number): Commands {
  const { install, settings } = access.commands(timeoutMs);
  return new Commands(install, {
    ...settings,
    lockout: new PasswordLockout(),
    timeoutName: "demand.timeout_seconds",
  });
}

function monitorOf(scheduler: Address): Address {
  return { ...scheduler, port: scheduler.port + MONITOR_PORT_OFFSET };
}

/** Two daemons that agree in all of this serve the same work from the same state, and so are one. */
function daemonIdOf({ name, state, demand, provider }: Config): string {
  const { system, application, scheduler, monitor, queue, context, namespace, selector } = demand ?? {};
  const work = [system, application, scheduler, monitor, queue, context, namespace, selector];
  return createHash("sha256")
    .update(JSON.stringify([name, state, work, provider?.values]))
    .digest("hex")
    .slice(0, 16);
}

export function openProvider(config: Config, daemonId?: string): Promise<HostProvider> {
  const { folder, name: owner, hostTypes } = config;
  return createProvider(tableOf(config, "provider"), { folder, owner, hostTypes, daemonId });
}

/** Refuses a change of system while there are jobs, since they or their hosts would be looked for in the wrong one. */
function bindToSystem(state: DaemonState, config: Config, provider: HostProvider, { place }: Workload): void {
  const system =
    (provider.place ?? tableOf(config, "provider").system) + (place ? ` (for pods in ${place})` : "");
  if (holdsJobs(state) && state.system !== system) {
    const message = `The state ${config.state} has jobs in ${state.system}, and the provider is now ${system}. Name another state file, or change it back and run: soam-bridge capacity release`;
    throw new SoamError("REFUSED", message);
  }
  state.system = system;
}

/** The whole configuration is checked before the state is touched. */
export async function withRounds<T>(
  config: Config,
  access: Access & { dryRun: boolean },
  use: (rounds: Rounds) => Promise<T>,
): Promise<T> {
  const { dryRun, log } = access;
  const provider = await openProvider(config, daemonIdOf(config));
  const workload = await openWorkload(config, access);
  const store = dryRun
    ? peekAtStore(config.state, STATE_FORMAT)
    : await openStore(config.state, STATE_FORMAT);
  try {
    bindToSystem(store.state, config, provider, workload);
    store.save();
    return await use(
      new Rounds({ ...config, ...workload, provider, store, dryRun, log, now: () => Date.now() / 1000 }),
    );
  } finally {
    await workload.demand.close();
    store.close();
  }
}
