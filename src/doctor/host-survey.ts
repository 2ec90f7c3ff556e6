// Asks the runner on as many hosts as tasks can reach whether it can work there.

import { type TestOptions, withRunner } from "../deploy/test-task.js";
import { chooseService } from "../dispatch/choose-service.js";
import { hasCode } from "../errors.js";
import type { Profile } from "../profile/model.js";
import type { LiveAddress, Versions } from "../protocol/envelope.js";
import { startLogPrefix, watchStartFailures } from "../protocol/start-logs.js";
import type { Install } from "../symphony/install.js";
import type { Host } from "../symphony/inventory.js";

export interface HostAnswer {
  host: string;
  versions: Versions;
  abilities?: string[] | undefined;
  linkProblem?: string | undefined;
}

export type HostReport = HostAnswer | { host: string; problem: string };

/**
 * No task can choose its host. So each holds its slot, for longer in each round, which pushes the rest to
 * other hosts.
 */
const HOLDS_MS = [300, 1500, 4000];
const TASKS_IF_UNKNOWN = 20;
const MAX_TASKS = 2000;
const LINK_WAIT_MS = 5000;

export function sameHost(one: string, other: string): boolean {
  const first = `${one.toLowerCase()}.`;
  const second = `${other.toLowerCase()}.`;
  return first.startsWith(second) || second.startsWith(first);
}

/** Ends when every listed host has been heard from, or after the last round, or at the timeout. */
export async function surveyHosts(
  install: Install,
  profile: Profile,
  listed: Host[],
  options: TestOptions,
  live: LiveAddress | undefined,
): Promise<HostReport[]> {
  const reports = new Map<string, HostReport>();
  const complete = new AbortController();
  const record = (report: HostReport): void => {
    // A host on which some instances fail is at fault.
    const known = reports.get(report.host);
    if (!known || "problem" in report) reports.set(report.host, report);
    else if ("versions" in known) known.linkProblem ??= report.linkProblem;
    const heard = [...reports.keys()];
    if (
      heard.length >= listed.length &&
      listed.length > 0 &&
      listed.every(({ name }) => heard.some((host) => sameHost(host, name)))
    )
      complete.abort();
  };
  const tasks = Math.min(
    listed.reduce((sum, { slots }) => sum + (slots ?? 1), 0) || TASKS_IF_UNKNOWN,
    MAX_TASKS,
  );
  // A host behind a firewall must still answer in time.
  const link = live && { live, linkWaitMs: Math.min(LINK_WAIT_MS, options.testTimeoutMs / 4) };
  const prefix = startLogPrefix(install, chooseService(profile, options.service));
  const watch = await watchStartFailures(prefix, ({ host, reason }) => record({ host, problem: reason }));
  const timer = setTimeout(() => complete.abort(), options.testTimeoutMs);
  const signal = AbortSignal.any([options.signal, complete.signal]);
  try {
    await withRunner(profile, { ...options, signal }, async (runner) => {
      const ask = async (holdMs: number): Promise<void> => {
        const reply = await runner.survey({ holdMs, packages: true, ...link }, { signal });
        const { host, linkProblem } = reply;
        if (reply.status === "ready")
          record({ host, versions: reply.versions, abilities: reply.abilities, linkProblem });
        else if ("reason" in reply) record({ host, problem: reply.reason });
      };
      for (const holdMs of HOLDS_MS) await Promise.all(Array.from({ length: tasks }, () => ask(holdMs)));
    });
  } catch (error) {
    if (!hasCode(error, "ABORTED", "TIMEOUT") || options.signal.aborted) throw error;
  } finally {
    clearTimeout(timer);
    await watch.stop();
  }
  return [...reports.values()].sort((a, b) => a.host.localeCompare(b.host, "en", { numeric: true }));
}
