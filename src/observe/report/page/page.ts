import { createHash } from "node:crypto";
import { counted, duration, moment, percent, whole } from "../../look/format.js";
import { OTHERS } from "../names.js";
import type { Summary } from "../summary.js";
import { failures } from "./failures.js";
import { groupTables } from "./groups.js";
import { hostTimelines } from "./hosts.js";
import { Html, html, NONE, named, timeOrNone, totalTime } from "./html.js";
import { slowestTasks } from "./slowest.js";
import { STYLE } from "./style.js";
import { throughput } from "./throughput.js";

/** The hosts come last, since there may be thousands. */
const SECTIONS = [
  { id: "throughput", title: "Throughput", render: throughput },
  { id: "functions", title: "Functions and clients", render: groupTables },
  { id: "failures", title: "Failures", render: failures },
  { id: "slowest", title: "Slowest tasks", render: slowestTasks },
  { id: "hosts", title: "Hosts", render: hostTimelines },
];

function figures({ tasks, calls, unit, outcomes, resent, hosts, runMs }: Summary): Html {
  const figure = (title: string, value: string, note: string, isBad = false): Html =>
    html`<div><dt>${title}</dt><dd${isBad && html` class="bad"`}>${value}</dd><dd>${note}</dd></div>`;
  const real = hosts.filter(({ name }) => typeof name === "string");
  const more = hosts.some(({ name }) => name === OTHERS) ? "+" : "";
  const ofAll = (part: number): string => (calls > 0 ? percent(part, calls) : NONE);
  const batches = unit.noun === "call" ? `in ${counted(tasks, "task")}, ` : "";
  return html`<dl>
    ${figure(unit.title, whole(calls), `${batches}${whole(resent)} sent more than once`)}
    ${figure("Succeeded", whole(outcomes.succeeded), ofAll(outcomes.succeeded))}
    ${figure("Failed", whole(outcomes.failed), ofAll(outcomes.failed), outcomes.failed > 0)}
    ${figure("Canceled or moved", whole(outcomes.canceled), ofAll(outcomes.canceled))}
    ${figure("Hosts", whole(real.length) + more, `${totalTime(runMs.total)} of run time`)}
    ${figure("Median run time", timeOrNone(runMs.median), `99th percentile ${timeOrNone(runMs.p99)}`)}
  </dl>`;
}

export function renderPage(summary: Summary, logName: string, warnings: string[]): string {
  const { start, end } = summary;
  const styleHash = createHash("sha256").update(STYLE).digest("base64");
  const applications = [...summary.applications.keys()].map((name, at) => [
    at > 0 && ", ",
    named(name, "application"),
  ]);
  const page = html`<!doctype html>
  <html lang="en">
    <head>
      <meta charset="utf-8">
      <meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'sha256-${styleHash}'; base-uri 'none'; form-action 'none'">
      <meta name="viewport" content="width=device-width, initial-scale=1">
      <title>Task report: ${logName}</title>
      <style>${new Html(STYLE)}</style>
    </head>
    <body>
      <header>
        <h1>Task report: <bdi>${logName}</bdi></h1>
        <p>${applications} · ${moment(start)} to ${moment(end)} UTC · ${duration(end - start)}</p>
        ${warnings.map((warning) => html`<p class="warning">${warning}</p>`)}
        ${figures(summary)}
        ${summary.unit.noun === "call" && html`<p>A task of a Pool or an Executor is a batch of calls. In medians and percentiles, each call has its batch's mean run time.</p>`}
        <nav>${SECTIONS.map(({ id, title }) => html`<a href="#${id}">${title}</a>`)}</nav>
      </header>
      <main>
        ${SECTIONS.map(({ id, title, render }) => html`<section id="${id}"><h2>${title}</h2>${render(summary)}</section>`)}
      </main>
      <footer>Made by soam-bridge report. Each record counts as a task, so one that moved between bridges counts on each.</footer>
    </body>
  </html>`;
  return `${page.markup}\n`;
}
