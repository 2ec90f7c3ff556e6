// The answers to `soam-bridge local status` and `resize`. Symphony has no such commands.
import type { Application, Grid } from "../grid.js";
import { listHosts } from "../home.js";
import type { GridSession } from "../session.js";
import { checkGpuHosts } from "../settings.js";
import type { Command } from "./command.js";

export interface ApplicationStatus {
  name: string;
  consumer: string;
  enabled: boolean;
  sessions: number;
  pending: number;
  running: number;
  done: number;
  blockedHosts: string[];
  /** Null unless instances are failing to start. */
  startFailure: string | null;
}

export interface GridStatus {
  pid: number;
  /** `instances` hold the `usedSlots` between them, and those on `standby` none. */
  hosts: {
    name: string;
    slots: number;
    usedSlots: number;
    gpus: number;
    instances: number;
    standby: number;
    closed: boolean;
    joined: boolean;
  }[];
  applications: ApplicationStatus[];
}

export function statusOf(grid: Grid, application: Application): ApplicationStatus {
  const sessions = grid.sessionsOf(application);
  const total = (of: (session: GridSession) => number): number =>
    sessions.reduce((sum, each) => sum + of(each), 0);
  return {
    name: application.profile.application,
    consumer: application.profile.consumer,
    enabled: application.enabled,
    sessions: sessions.length,
    pending: total((session) => session.pending),
    running: total((session) => session.running.size),
    done: application.doneTasks + total((session) => session.counts.done),
    startFailure: application.allocations.find((allocation) => allocation.startFailure)?.startFailure ?? null,
    blockedHosts: [
      ...new Set(application.allocations.flatMap((allocation) => [...allocation.blockedHosts])),
    ].sort(),
  };
}

export const status: Command = (grid) =>
  JSON.stringify({
    pid: process.pid,
    hosts: grid.slots.cluster.hosts.map(({ name, slots, used, gpus, instances, standby, closed, left }) => ({
      name,
      slots,
      usedSlots: used,
      gpus,
      instances: instances.size,
      standby: standby.size,
      closed,
      joined: left !== undefined,
    })),
    applications: [...grid.applications.values()].map((application) => statusOf(grid, application)),
  } satisfies GridStatus);

/** An empty count leaves that as it is. */
export const resize: Command = async (grid, request, signal) => {
  const [hosts, slots, gpus, gpuHosts] = request.args.map((count) => (count ? Number(count) : undefined));
  const { cluster } = grid.slots;
  const present = cluster.size;
  const size = {
    hosts: hosts || present.hosts,
    slots: slots || present.slots,
    gpus: gpus ?? present.gpus,
    gpuHosts: gpuHosts ?? present.gpuHosts,
  };
  checkGpuHosts({ ...size, gpuHosts });
  cluster.resize(size);
  if (grid.settings.edition === "developer") await listHosts({ ...grid.settings, ...size });
  return status(grid, request, signal);
};
