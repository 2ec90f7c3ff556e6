import { counted, percent, whole } from "../../look/format.js";
import { type Group, MOST_GROUPS } from "../groups.js";
import { OTHERS } from "../names.js";
import type { Summary } from "../summary.js";
import { type Column, type Html, html, NONE, named, table, timeOrNone, totalTime } from "./html.js";

const MOST_ROWS = 200;

/** Lines of an earlier release have no cores or GPUs, so a sum with any of those is only a bound. */
function sized(ms: number, { unsizedMs }: Group): string {
  return ms === 0 ? NONE : `${unsizedMs > 0 ? "≥ " : ""}${totalTime(ms)}`;
}

function tableOf(title: string, noun: string, groups: Group[], { unit, groups: all }: Summary): Html | false {
  if (groups.every(({ name }) => name === null)) return false;
  const columns: Column<Group>[] = [
    { title, cell: ({ name }) => named(name, noun) },
    { title: unit.title, isNumber: true, cell: ({ calls }) => whole(calls) },
    {
      title: "Failed",
      isNumber: true,
      cell: ({ failed, calls }) =>
        failed === 0 ? "0" : html`<b class="bad">${whole(failed)}</b> (${percent(failed, calls)})`,
    },
    { title: "Median", isNumber: true, cell: ({ times }) => timeOrNone(times.quantile(0.5)) },
    { title: "99th percentile", isNumber: true, cell: ({ times }) => timeOrNone(times.quantile(0.99)) },
    { title: "Run time", isNumber: true, cell: ({ times }) => totalTime(times.totalMs) },
  ];
  if (all.needs.some(({ coreMs }) => coreMs > 0))
    columns.push({ title: "Core time", isNumber: true, cell: (group) => sized(group.coreMs, group) });
  if (all.needs.some(({ gpuMs }) => gpuMs > 0))
    columns.push({ title: "GPU time", isNumber: true, cell: (group) => sized(group.gpuMs, group) });
  const heading = `By ${title[0]?.toLowerCase()}${title.slice(1)}`;
  const rest = groups.slice(MOST_ROWS);
  const restCalls = rest.reduce((sum, { calls }) => sum + calls, 0);
  return html`<h3>${heading}</h3>${table(heading, columns, groups.slice(0, MOST_ROWS))}
    ${rest.length > 0 && html`<p>Not listed: ${counted(rest.length, `more ${noun}`)}, with ${counted(restCalls, unit.noun)}.</p>`}
    ${groups.some(({ name }) => name === OTHERS) && html`<p>Those after the log's first ${whole(MOST_GROUPS)} count as one.</p>`}`;
}

export function groupTables(summary: Summary): Html {
  const { functions, needs, clients } = summary.groups;
  const note = needs.every(({ name }) => name === null)
    ? "This log names no functions, cores or GPUs, since an earlier release wrote it."
    : "Core time is run time multiplied by the cores that were asked for, and GPU time likewise.";
  return html`<p>${note}</p>
    ${tableOf("Function", "function", functions, summary)}
    ${tableOf("Cores and GPUs", "size", needs, summary)}
    ${tableOf("Client", "client", clients, summary)}`;
}
