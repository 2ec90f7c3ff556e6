import { SECOND } from "../../../support/durations.js";
import { bytes, dateAndTime, duration, whole } from "../../look/format.js";
import type { SlowTask } from "../run-times.js";
import type { Summary } from "../summary.js";
import { type Column, type Html, html, named, table } from "./html.js";

const NONE = "–";

const COLUMNS: Column<SlowTask>[] = [
  {
    title: "Run time",
    isNumber: true,
    cell: ({ runMs, tookMs }) => html`<b>${runMs === null && "≤ "}${duration(tookMs)}</b>`,
  },
  {
    title: "Task and client",
    cell: ({ task, client }) =>
      html`<code>${named(task, "id")}</code><small>${named(client, "client")}</small>`,
  },
  {
    title: "Host and package",
    cell: (task) => html`${named(task.host, "host")}<small>${named(task.package, "package")}</small>`,
  },
  {
    title: "Outcome",
    cell: ({ outcome, cause }) =>
      outcome === "failed" ? html`<b class="bad">failed</b><small>${named(cause, "cause")}</small>` : outcome,
  },
  { title: "CPU", isNumber: true, cell: ({ cpuMs }) => (cpuMs === null ? NONE : duration(cpuMs)) },
  {
    title: "Memory",
    isNumber: true,
    cell: ({ peakMemoryBytes: peak }) => (peak === null ? NONE : bytes(peak)),
  },
  { title: "Attempts", isNumber: true, cell: ({ attempts }) => whole(attempts) },
  {
    title: "Ended (UTC)",
    isNumber: true,
    cell: ({ ended }) => {
      const [date, time] = dateAndTime(ended, SECOND);
      return html`${time}<small>${date}</small>`;
    },
  },
];

export function slowestTasks({ slowest }: Summary): Html {
  if (slowest.length === 0) return html`<p>No task has a run time.</p>`;
  const untimed =
    slowest.some(({ runMs }) => runMs === null) &&
    " ≤ marks a failure that no host timed: its figure is the time on the grid, with any wait there.";
  return html`<p>By the time measured on the compute host.${untimed}</p>${table("Slowest tasks", COLUMNS, slowest)}`;
}
