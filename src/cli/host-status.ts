// What `status APP` says of hosts: the failures that the user's running processes have seen there, and the quarantine.
import { isOnTrial, type QuarantineEntry, QuarantineStore } from "../dispatch/quarantine-store.js";
import { messageOf } from "../errors.js";
import { findMonitors, gather } from "../observe/activity/directory.js";
import type { FailureGroup } from "../observe/activity/queries.js";
import { counted, visible, whole } from "../observe/look/format.js";
import type { Log } from "../support/log.js";
import type { Install } from "../symphony/install.js";
import { entryAsJson, localTime, readEntries } from "./quarantine-entries.js";

const MAX_HOSTS_SHOWN = 10;
const MAX_CAUSES_SHOWN = 3;

export interface HostFailures {
  host: string;
  /** Calls that failed there, and how many of those were then run again. */
  failures: number;
  retried: number;
  causes: { cause: string; failures: number }[];
}

export interface HostStatus {
  /** The worst first. Null if no process that could say is running. */
  hostFailures: HostFailures[] | null;
  quarantine: QuarantineEntry[];
}

export function failuresByHost(groups: FailureGroup[]): HostFailures[] {
  const byHost = new Map<string, HostFailures>();
  for (const { host, cause, count, retried } of groups) {
    if (host === null) continue;
    const sum = byHost.get(host) ?? { host, failures: 0, retried: 0, causes: [] };
    byHost.set(host, sum);
    sum.failures += count;
    sum.retried += retried;
    const known = sum.causes.find((each) => each.cause === cause);
    if (known) known.failures += count;
    else sum.causes.push({ cause, failures: count });
  }
  const mostFirst = (a: { failures: number }, b: { failures: number }): number => b.failures - a.failures;
  for (const { causes } of byHost.values()) causes.sort(mostFirst);
  return [...byHost.values()].sort(mostFirst);
}

export async function hostStatusOf(
  install: Install,
  application: string,
  { log, signal }: { log: Log; signal: AbortSignal },
): Promise<HostStatus> {
  const found = await findMonitors({ signal }).catch((error: unknown) =>
    signal.aborted ? Promise.reject(error) : { monitors: [], problems: [messageOf(error)] },
  );
  const { answers, problems } = await gather(
    found.monitors
      .filter(({ process }) => process.application === application && process.grid === install.home)
      .map((monitor) => monitor.failuresByHost()),
  );
  for (const problem of [...found.problems, ...problems])
    log.warn(`Some failures may be left out. ${problem}`);
  return {
    hostFailures: answers.length > 0 ? failuresByHost(answers.flat()) : null,
    quarantine: await readEntries(new QuarantineStore(install, application), log),
  };
}

export function hostStatusAsJson({ hostFailures, quarantine }: HostStatus, now: number): object {
  return { hostFailures, quarantine: quarantine.map((entry) => entryAsJson(entry, now)) };
}

function describeFailures({ host, failures, retried, causes }: HostFailures): string {
  const named = causes
    .slice(0, MAX_CAUSES_SHOWN)
    .map((each) => `${whole(each.failures)} ${visible(each.cause)}`);
  if (causes.length > named.length) named.push(counted(causes.length - named.length, "other cause"));
  return `${whole(failures)} on ${visible(host)}: ${named.join(", ")}${retried > 0 ? `; ${whole(retried)} ran again` : ""}`;
}

function describeEntry(entry: QuarantineEntry, now: number): string {
  const { host, by, until, reason } = entry;
  const end = until === undefined ? "until it is removed" : `until ${localTime(until)}`;
  const standing = isOnTrial(entry, now) ? "on trial" : `${by === "person" ? "by a person, " : ""}${end}`;
  return visible(`${host}, ${standing}${reason && `: ${reason.replace(/\s+/g, " ")}`}`);
}

/** Rows of a heading and a text. */
export function describeHostStatus({ hostFailures, quarantine }: HostStatus, now: number): string[][] {
  const failures = hostFailures?.slice(0, MAX_HOSTS_SHOWN).map(describeFailures) ?? [
    "unknown, since nothing of yours on this machine is running it",
  ];
  const more = (hostFailures?.length ?? 0) - MAX_HOSTS_SHOWN;
  if (more > 0) failures.push(`and on ${counted(more, "other host")}, which --json lists`);
  const under = (heading: string, lines: string[]): string[][] =>
    (lines.length > 0 ? lines : ["none"]).map((line) => [heading, line]);
  return [
    ...under("Failures", failures),
    ...under(
      "Quarantine",
      quarantine.map((entry) => describeEntry(entry, now)),
    ),
  ];
}
