// How `quarantine` and `status` read and show the quarantine.
import { isOnTrial, type QuarantineEntry, type QuarantineStore } from "../dispatch/quarantine-store.js";
import type { Log } from "../support/log.js";

export function localTime(ms: number): string {
  const shifted = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  return shifted.toISOString().replace("T", " ").replace(/\..*/, "");
}

export function entryAsJson(entry: QuarantineEntry, now: number): object {
  return {
    ...entry,
    since: new Date(entry.since).toISOString(),
    until: entry.until === undefined ? null : new Date(entry.until).toISOString(),
    onTrial: isOnTrial(entry, now),
  };
}

export async function readEntries(store: QuarantineStore, log: Log): Promise<QuarantineEntry[]> {
  const { entries, unreadable } = await store.read();
  for (const { file, problem } of unreadable)
    log.warn(`Left out ${file}: ${problem}. Upgrade soam-bridge if a later one wrote it, or else delete it.`);
  return entries;
}
