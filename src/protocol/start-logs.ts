// A service that cannot start answers no task. Its host's start log then holds the reason, as UTF-8 text.
// Only service-package/start-service writes that file, and only this reads it, where the hosts share its folder.
import { readdir, rm, stat } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import type { Profile, Service } from "../profile/model.js";
import { readForeignFile } from "../support/text-file.js";
import { ignore } from "../support/waits.js";
import type { Install } from "../symphony/install.js";
import { HOST_ENV } from "./host-variables.js";

export interface StartFailure {
  host: string;
  reason: string;
  writtenMs: number;
}

const MAX_HOSTS = 100;
const POLL_MS = 250;
const EXTENSION = ".log";

export function startLogFile(prefix: string, host: string): string {
  return `${prefix}.${host}${EXTENSION}`;
}

export function startLogPrefix({ home }: Install, service: Service | undefined): string | undefined {
  return service?.env[HOST_ENV.START_LOG]?.replace(/\$\{(\w+)\}/g, (_, name) =>
    name === "SOAM_HOME" ? home : (process.env[name] ?? ""),
  );
}

export async function readStartFailures(prefix: string | undefined): Promise<StartFailure[]> {
  if (!prefix) return [];
  const folder = dirname(prefix);
  const start = `${basename(prefix)}.`;
  const names = (await readdir(folder).catch(() => [])).filter(
    (name) => name.startsWith(start) && name.endsWith(EXTENSION),
  );
  const read = async (name: string): Promise<StartFailure[]> => {
    const file = await stat(join(folder, name));
    const reason = file.isFile()
      ? (await readForeignFile(join(folder, name), "log")).trim().slice(0, 2000)
      : "";
    return reason
      ? [{ host: name.slice(start.length, -EXTENSION.length), reason, writtenMs: file.mtimeMs }]
      : [];
  };
  // Each start removes its host's file.
  return (
    await Promise.all(
      names
        .sort()
        .slice(0, MAX_HOSTS)
        .map((name) => read(name).catch(() => [])),
    )
  ).flat();
}

/** Removes a profile's logs, or its failures would be taken for those of the next one with the same package. */
export async function removeStartLogs(install: Install, { services }: Profile): Promise<void> {
  for (const prefix of services.map((service) => startLogPrefix(install, service))) {
    if (!prefix) continue;
    for (const { host } of await readStartFailures(prefix))
      await rm(startLogFile(prefix, host)).catch(ignore);
  }
}

/** Reports each host that fails from now on, once. Polls, since a network file system sends no events. */
export async function watchStartFailures(
  prefix: string | undefined,
  onFailure: (failure: StartFailure) => void,
): Promise<{ stop(): Promise<void> }> {
  const before = new Map((await readStartFailures(prefix)).map(({ host, writtenMs }) => [host, writtenMs]));
  const reported = new Set<string>();
  let reading: Promise<void> | undefined;
  const look = (): Promise<void> =>
    (reading ??= readStartFailures(prefix).then((failures) => {
      reading = undefined;
      for (const failure of failures) {
        if (before.get(failure.host) === failure.writtenMs || reported.has(failure.host)) continue;
        reported.add(failure.host);
        onFailure(failure);
      }
    }));
  const timer = setInterval(() => look().catch(ignore), POLL_MS);
  return {
    stop: () => {
      clearInterval(timer);
      return look();
    },
  };
}
