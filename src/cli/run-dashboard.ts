// Starts the dashboard for a command, and says where it is without putting its token in a log.
import { fstatSync } from "node:fs";
import { messageOf } from "../errors.js";
import type { Monitor } from "../observe/activity/queries.js";
import { MonitorWatch } from "../observe/activity/watch.js";
import { newSecret } from "../observe/dashboard/access.js";
import { keptToken, tokenFileOf } from "../observe/dashboard/kept-token.js";
import { Processes } from "../observe/dashboard/processes.js";
import { serveDashboard } from "../observe/dashboard/server.js";
import type { Log } from "../support/log.js";
import type { ListenAddress } from "./options/listen.js";

export const FREE_PORT: ListenAddress = { host: "127.0.0.1", port: 0 };

export interface OpenDashboard {
  add(monitor: Monitor): void;
  /** With the token. */
  url: string;
  /** A sentence for a log, with no token. */
  notice: string;
  close(): Promise<void>;
}

/** Whether systemd's journal takes the stream, which is a log that others read. */
export function isJournal({ fd }: { fd: number }): boolean {
  const { dev, ino } = fstatSync(fd, { bigint: true });
  return process.env.JOURNAL_STREAM === `${dev}:${ino}`;
}

function tokenFor(port: number, log: Log): { token: string; file?: string } {
  if (port === 0) return { token: newSecret() };
  const file = tokenFileOf(port);
  try {
    return { token: keptToken(file), file };
  } catch (error) {
    log.warn(
      `The dashboard's address will change with each start, since its token cannot be kept: ${messageOf(error)}`,
    );
    return { token: newSecret() };
  }
}

/** Meets the user's processes on this machine that `shows` picks. Its failure must not stop a job, so the caller decides. */
export interface Search {
  shows(monitor: Monitor): boolean;
  onFailure(error: unknown): void;
}

export async function openDashboard(
  listen: ListenAddress,
  log: Log,
  search?: Search,
): Promise<OpenDashboard> {
  const watch = search && new MonitorWatch((monitor) => search.shows(monitor) && processes.add(monitor));
  const processes: Processes = new Processes(watch && (() => watch.search()));
  const { token, file } = tokenFor(listen.port, log);
  const server = await serveDashboard(listen, token, processes);
  const close = (): Promise<void> => server.close().finally(() => watch?.close());
  await watch
    ?.start()
    .catch(search?.onFailure)
    .catch((error: unknown) => close().then(() => Promise.reject(error)));
  const { address, isOnLoopback } = server;
  if (!isOnLoopback)
    log.warn(
      `The dashboard at ${address} is not encrypted, so whoever can capture its traffic can read tasks' output. An SSH tunnel to loopback is safer.`,
    );
  const where = file
    ? `Its token is in ${file}`
    : "Its token is in no log, and soam-bridge dashboard serves the same page";
  return {
    add: (monitor) => processes.add(monitor),
    url: `${address}?token=${token}`,
    notice: `The dashboard is at ${address}?token=TOKEN. ${where}.`,
    close,
  };
}
