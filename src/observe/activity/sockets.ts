// Where a user's bridges, Pools and Executors listen. A connection carries one request and its answer, each as JSON.
// A request ends as its side closes. Only `last` ends with a line feed, so that the process can tell when its asker has gone.
import { lstat, mkdir, readdir, rm } from "node:fs/promises";
import { connect, type Socket } from "node:net";
import { join, resolve } from "node:path";
import { errnoOf, invalid, messageOf } from "../../errors.js";
import { expandHome } from "../../support/paths.js";
import { ignore } from "../../support/waits.js";
import type { Monitor } from "./queries.js";

export const SOCKET_VERSION = 1;
const SOCKET_NAME = /^((\d+)-[0-9a-f]+)\.sock$/;

export type Method = Exclude<keyof Monitor, "id" | "process">;
export type Request = { version: number; method: Method | "describe"; query?: unknown };
export type Answer = { value: unknown } | { error: string };

export interface SocketFile {
  id: string;
  pid: number;
  path: string;
}

/** Not under TMPDIR or XDG_RUNTIME_DIR, which differ between a job that cron has started and its owner's shell. */
export function socketFolder(): string {
  return resolve(expandHome(process.env.SOAM_BRIDGE_SOCKETS || `/tmp/soam-bridge-${process.geteuid?.()}`));
}

/** Anyone may have made it first. It is what keeps other accounts out, and their sockets too. */
export async function checkFolder(folder: string): Promise<void> {
  const stats = await lstat(folder);
  const advice = "Set SOAM_BRIDGE_SOCKETS to another folder, for the jobs and for this command.";
  if (!stats.isDirectory()) throw invalid(`${folder} is not a folder. ${advice}`);
  if (stats.uid !== process.geteuid?.()) throw invalid(`${folder} belongs to another user. ${advice}`);
  if (stats.mode & 0o077)
    throw invalid(`${folder} is open to other users. Close it with chmod 700. Or: ${advice}`);
}

export async function makeFolder(folder: string): Promise<void> {
  await mkdir(folder, { recursive: true, mode: 0o700 }).catch((cause: unknown) => {
    throw invalid(`${messageOf(cause)}. Set SOAM_BRIDGE_SOCKETS to a folder that you can make.`);
  });
  await checkFolder(folder);
}

export async function listSockets(folder: string): Promise<SocketFile[]> {
  return (await readdir(folder)).sort().flatMap((name) => {
    const [, id, pid] = SOCKET_NAME.exec(name) ?? [];
    return id ? { id, pid: Number(pid), path: join(folder, name) } : [];
  });
}

/** A socket that refuses was left by a process that was killed, and is removed. */
export function connectTo(path: string): Socket {
  return connect(path).on("error", (error) => {
    if (errnoOf(error) === "ECONNREFUSED") rm(path, { force: true }).catch(ignore);
  });
}
