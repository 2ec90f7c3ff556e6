import { counted, percent, whole } from "../../look/format.js";
import { type Name, OTHERS } from "../names.js";
import { type HostSummary, MOST_CAUSES, type Summary, type Tally } from "../summary.js";
import { share } from "./axes.js";
import { type Column, type Html, html, named, table } from "./html.js";

const MOST_ROWS = 200;
const MOST_IN_CELL = 4;

type Count = [name: Name, failures: number];

const mostFirst = (tally: Tally): Count[] => [...tally].sort(([, a], [, b]) => b - a);
const sum = (numbers: number[]): number => numbers.reduce((total, number) => total + number, 0);

function breakdown(tally: Tally, noun: string): Html {
  const counts = mostFirst(tally);
  const rest = counts.slice(MOST_IN_CELL).map(([, failures]) => failures);
  return html`<ul class="counts">
    ${counts.slice(0, MOST_IN_CELL).map(([name, failures]) => html`<li>${named(name, noun)} <b>${whole(failures)}</b></li>`)}
    ${rest.length > 0 && html`<li><i>${counted(rest.length, `more ${noun}`)}</i> <b>${whole(sum(rest))}</b></li>`}
  </ul>`;
}

function meter(part: number, total: number): Html {
  return html`${percent(part, total)}<svg class="meter"><rect width="${share(part, total)}" height="100%"/></svg>`;
}

function leftOut(failures: number[], noun: string): Html | false {
  const rest = failures.slice(MOST_ROWS);
  return (
    rest.length > 0 &&
    html`<p>Not listed: ${counted(rest.length, `more ${noun}`)}, with ${counted(sum(rest), "failure")}.</p>`
  );
}

function byCause({ causes, hosts, outcomes }: Summary): Html {
  const hostsOf = (cause: Name): Tally =>
    new Map(
      hosts.filter((host) => host.causes.has(cause)).map((host) => [host.name, host.causes.get(cause) ?? 0]),
    );
  const columns: Column<Count>[] = [
    { title: "Cause", cell: ([cause]) => named(cause, "cause") },
    { title: "Failed", isNumber: true, cell: ([, failures]) => whole(failures) },
    { title: "Of all failures", isNumber: true, cell: ([, failures]) => meter(failures, outcomes.failed) },
    { title: "Hosts", cell: ([cause]) => breakdown(hostsOf(cause), "host") },
  ];
  const rows = mostFirst(causes);
  const failures = rows.map(([, number]) => number);
  return html`${table("Failures by cause", columns, rows.slice(0, MOST_ROWS))}${leftOut(failures, "cause")}
    ${causes.has(OTHERS) && html`<p>Causes after the log's first ${whole(MOST_CAUSES)} count as one.</p>`}`;
}

function byHost({ hosts, unit }: Summary): Html {
  const columns: Column<HostSummary>[] = [
    { title: "Host", cell: ({ name }) => named(name, "host") },
    { title: "Failed", isNumber: true, cell: ({ failed }) => whole(failed) },
    { title: `Of its ${unit.noun}s`, isNumber: true, cell: ({ failed, calls }) => meter(failed, calls) },
    { title: "Causes", cell: ({ causes }) => breakdown(causes, "cause") },
  ];
  const rows = hosts
    .filter(({ failed }) => failed > 0)
    .sort((a, b) => b.failed - a.failed || a.calls - b.calls);
  const failures = rows.map(({ failed }) => failed);
  return html`${table("Failures by host", columns, rows.slice(0, MOST_ROWS))}${leftOut(failures, "host")}`;
}

export function failures(summary: Summary): Html {
  if (summary.outcomes.failed === 0) return html`<p>No ${summary.unit.noun} failed.</p>`;
  return html`<h3>By host</h3>${byHost(summary)}<h3>By cause</h3>${byCause(summary)}`;
}
