// The answer to `soam-bridge local status`. Symphony has no such command.
import type { Application, Grid } from "../grid.js";
import type { GridSession } from "../session.js";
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
}

export interface GridStatus {
  pid: number;
  hosts: { name: string; slots: number; instances: number }[];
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
    running: total((session) => session.counts.running),
    done: application.doneTasks + total((session) => session.counts.done),
    blockedHosts: [...new Set(application.pools.flatMap((pool) => [...pool.blockedHosts]))].sort(),
  };
}

export const status: Command = (grid) =>
  JSON.stringify({
    pid: process.pid,
    hosts: grid.slots.hosts.map(({ name, slots, instances }) => ({ name, slots, instances: instances.size })),
    applications: [...grid.applications.values()].map((application) => statusOf(grid, application)),
  } satisfies GridStatus);
