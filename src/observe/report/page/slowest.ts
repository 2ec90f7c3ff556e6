import { SECOND } from "../../../support/durations.js";
import { bytes, counted, dateAndTime, duration, whole } from "../../look/format.js";
import { outcomesOf } from "../../read-log/logged-task.js";
import type { SlowTask } from "../run-times.js";
import type { Summary } from "../summary.js";
import { type Column, type Html, html, NONE, named, table, timeOrNone } from "./html.js";

const COLUMNS: Column<SlowTask>[] = [
  {
    title: "Run time",
    isNumber: true,
    cell: ({ runMs, tookMs, batch, calls }) =>
      html`<b>${runMs === null && "≤ "}${duration(tookMs)}</b>${batch !== null && html`<small>${counted(calls, "call")}</small>`}`,
  },
  {
    title: "Task, function and client",
    cell: ({ task, function: name, client }) =>
      html`<code>${named(task, "id")}</code><small>${name !== null && html`${named(name, "function")} · `}${named(client, "client")}</small>`,
  },
  {
    title: "Host and package",
    cell: (task) => html`${named(task.host, "host")}<small>${named(task.package, "package")}</small>`,
  },
  {
    title: "Outcome",
    cell: (task) => {
      if (task.outcome !== "failed") return task.outcome;
      const { failed } = outcomesOf(task);
      const howMany = task.batch !== null && failed > 0 && `${whole(failed)} `;
      return html`<b class="bad">${howMany}failed</b><small>${named(task.cause, "cause")}</small>`;
    },
  },
  { title: "CPU", isNumber: true, cell: ({ cpuMs }) => timeOrNone(cpuMs) },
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
