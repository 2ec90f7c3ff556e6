// Turns what the processes have said into what the page shows.
import { MINUTE } from "../../support/durations.js";
import type { HostRow, Overview, Progress } from "../activity/queries.js";
import { answerOf, isFailing, RECENT_MS, type Watched } from "./answer.js";
import type { HostMark, View } from "./view.js";

const RUNNING_SHOWN = 25;
const RARE_SHARE = 0.01;

const inOrder = new Intl.Collator("en", { numeric: true }).compare;

/** Keeps updates short, and lets a figure that has hardly moved count as unchanged. */
const tenths = (number: number): number => Math.round(number * 10) / 10;

function markOf(host: HostRow, now: number): HostMark {
  if (host.standing !== "ok") return host.standing;
  if (isFailing(host, now)) return "failing";
  // On a large grid most hosts have had some failure, and marking them all would hide the bad one.
  const isRare = host.failed < RARE_SHARE * (host.failed + host.succeeded);
  return host.lastFailedAt !== null && now - host.lastFailedAt < (isRare ? MINUTE : RECENT_MS)
    ? "failed"
    : "ok";
}

export function viewOf(watched: Watched[], all: Overview): View {
  const { total, slots, runningTasks, stragglers, clients, functions, failures, time } = all;
  const hosts = all.hosts.toSorted((a, b) => inOrder(a.host, b.host));
  const busy = tenths(hosts.reduce((sum, host) => sum + host.busy, 0));
  // A part's own rate swings as others take its slots, and it cannot end after the whole.
  const withinTotal = (part: Progress): Progress => ({
    ...part,
    leftMs: part.leftMs && Math.min(part.leftMs, total.leftMs ?? part.leftMs),
  });
  return {
    answer: answerOf(watched, all),
    processes: watched.map(({ process: { kind, application, name }, presence }) => ({
      kind,
      application,
      name,
      presence,
    })),
    totals: { ...total, busy, slots, runningTasks, stragglers },
    clients: clients.map(withinTotal),
    functions: functions.map(withinTotal),
    running: all.running.slice(0, RUNNING_SHOWN),
    failures,
    time,
    hostNames: hosts.map(({ host }) => host),
    hostSlots: hosts.map((host) => host.slots),
    hostBusy: hosts.map((host) => tenths(host.busy)),
    hostSucceeded: hosts.map(({ succeeded }) => succeeded),
    hostFailed: hosts.map(({ failed }) => failed),
    hostMarks: hosts.map((host) => markOf(host, all.now)),
    hostReasons: hosts.map(({ reason }) => reason),
  };
}
