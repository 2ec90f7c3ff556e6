import { counted, duration, rough, whole } from "../../look/format.js";
import { OTHERS } from "../names.js";
import { type HostSummary, MOST_HOSTS, type Summary } from "../summary.js";
import type { Stretch } from "../time-axis.js";
import { folds, legend, timeLabels } from "./axes.js";
import { type Html, html, named } from "./html.js";

/** A host's row has this height. Its bars have up to LEVELS, and the rest is for failure marks. */
const ROW_HEIGHT = 12;
const LEVELS = 9;
const MOST_UNGROUPED = 64;
const MOST_GROUPS = 48;

const inOrder = new Intl.Collator("en", { numeric: true }).compare;

/** The outline of bars that stand on y = 0, with neighbours of one height joined. */
function outline(cells: Stretch[], heights: number[]): string {
  let path = "";
  let penX = 0;
  let penY = 0;
  let right = 0;
  const turn = (x: number, y: number): void => {
    if (y === penY) return;
    path += `h${x - penX}V${y}`;
    penX = x;
    penY = y;
  };
  for (const [index, { x, width }] of cells.entries()) {
    if (x > right) turn(right, 0);
    turn(x, heights[index] ?? 0);
    right = x + width;
  }
  turn(right, 0);
  return `M0 0${path}`;
}

function failureMarks(cells: Stretch[], failures: number[]): string {
  const runs: { from: number; to: number }[] = [];
  for (const { x, width } of cells.filter((_, index) => failures[index])) {
    const open = runs.at(-1);
    if (open?.to === x) open.to += width;
    else runs.push({ from: x, to: x + width });
  }
  return runs.map(({ from, to }) => `M${from} ${ROW_HEIGHT - 1}H${to}`).join("");
}

function hostRow(host: HostSummary, { axis, hostCells }: Summary, peak: number): Html {
  const heights = host.running.map(
    (mean) => mean && Math.min(LEVELS, Math.round((LEVELS * mean) / peak) || 1),
  );
  return html`<li>
    ${named(host.name, "host")}
    <svg viewBox="0 0 ${axis.columns} ${ROW_HEIGHT}" preserveAspectRatio="none">
      <path d="${outline(hostCells, heights)}"/>
      ${host.failed > 0 && html`<path d="${failureMarks(hostCells, host.failures)}"/>`}
    </svg>
    <span>${whole(host.calls)}</span>${host.failed > 0 && html`<b>${whole(host.failed)}</b>`}
  </li>`;
}

/** Puts hosts in closed groups, which a browser does not lay out, so that a page of thousands loads quickly. */
function grouped(hosts: HostSummary[], lanes: (hosts: HostSummary[]) => Html): Html {
  const size = 20 * Math.ceil(hosts.length / MOST_GROUPS / 20);
  const groups = Array.from({ length: Math.ceil(hosts.length / size) }, (_, index) => {
    const group = hosts.slice(index * size, (index + 1) * size);
    const [first, last] = [group[0], group.at(-1)].map((host) => named(host?.name ?? null, "host"));
    const failed = group.reduce((sum, host) => sum + host.failed, 0);
    return html`<details${index === 0 && size <= MOST_UNGROUPED && html` open`}>
      <summary>${first ?? ""}${group.length > 1 && html` to ${last ?? ""}`}${failed > 0 && html` <b>${whole(failed)} failed</b>`}</summary>
      ${lanes(group)}
    </details>`;
  });
  return html`<div class="groups">${groups}</div>`;
}

export function hostTimelines(summary: Summary): Html {
  const { axis, hostCells, unit } = summary;
  const real = summary.hosts.filter(({ name }) => typeof name === "string");
  real.sort((a, b) => inOrder(String(a.name), String(b.name)));
  const hosts = [...real, ...summary.hosts.filter(({ name }) => typeof name !== "string")];
  // The rows that sum many hosts do not set the scale, since they would flatten the rest.
  const peak = (real.length > 0 ? real : hosts).reduce((most, host) => Math.max(most, ...host.running), 0);
  const cellMs = axis.stepMs * Math.max(...hostCells.map(({ width }) => width));
  const labels = timeLabels(axis);
  const bands = folds(axis);
  const lanes = (group: HostSummary[]): Html => html`<div class="lanes">
    <div class="head"><span>Host</span><span>${unit.title}</span><span>Failed</span></div>
    <div class="body"><svg class="bands">${bands}</svg><ul>${group.map((host) => hostRow(host, summary, peak))}</ul></div>
    <div class="foot">${labels}<div class="unit">Time (UTC)</div></div>
  </div>`;
  const isCapped = hosts.some(({ name }) => name === OTHERS);
  return html`<p>
      All lanes have one scale. Full height is a mean of ${rough(peak)} running.
      ${isCapped && ` The log's first ${counted(MOST_HOSTS, "host")} have a lane each, and the others share the last.`}
    </p>
    <div class="caption">
      <b>Tasks running, mean over ${duration(cellMs)}</b>
      ${legend(
        [
          ["succeeded", "running"],
          ["failed", `a ${unit.noun} failed`],
        ],
        axis,
      )}
    </div>
    ${hosts.length > MOST_UNGROUPED ? grouped(hosts, lanes) : lanes(hosts)}`;
}
